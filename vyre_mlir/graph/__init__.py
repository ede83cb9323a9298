"""Graphs of launches: building them, fusing their kernels, and replaying them."""
