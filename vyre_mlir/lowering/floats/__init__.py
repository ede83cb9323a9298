"""Floats on every target: flushing, exact division and square root, and transcendental functions."""

from vyre_mlir.lowering.floats import expand, flushes

__all__ = ["expand", "flushes"]
