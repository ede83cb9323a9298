"""The `vyre` MLIR dialect."""
