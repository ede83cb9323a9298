"""The CPU target: a task loops over workgroups, whose threads become the lanes of SIMD vectors."""

from vyre_mlir.lowering.targets.cpu import barriers, entry, iterations, sweeps, tasks, vectorize

__all__ = ["barriers", "entry", "iterations", "sweeps", "tasks", "vectorize"]
