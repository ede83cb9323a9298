"""Floats on every target: flushes, exact division and square root, and transcendentals."""

from vyre_mlir.lowering.floats import expand, flushes

__all__ = ["expand", "flushes"]
