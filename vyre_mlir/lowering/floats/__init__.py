"""Vyre's floats on any target: subnormals, exact division and roots, and transcendentals."""

from vyre_mlir.lowering.floats import expand, flushes

__all__ = ["expand", "flushes"]
