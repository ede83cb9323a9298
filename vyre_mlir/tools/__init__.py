"""The three commands: `vyre-mlir`, `vyre-opt` and `vyre-translate`."""
