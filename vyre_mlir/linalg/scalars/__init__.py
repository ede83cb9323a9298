"""MLIR's arithmetic on single numbers, spelt out in Vyre's."""
