"""The CPU target: workgroups become tasks, and their lanes become SIMD loops between barriers."""

from vyre_mlir.lowering.targets.cpu import barriers, entry, iterations, sweeps, tasks, vectorize

__all__ = ["barriers", "entry", "iterations", "sweeps", "tasks", "vectorize"]
