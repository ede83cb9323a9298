"""The optimiser: passes on kernel IR, over a few shared analyses. Importing it registers them."""

from vyre_mlir.lowering.optimize import (
    atomics,
    branches,
    coarsen,
    forward,
    guards,
    idle,
    spread,
    unroll,
    widen,
)

__all__ = [
    "atomics",
    "branches",
    "coarsen",
    "forward",
    "guards",
    "idle",
    "spread",
    "unroll",
    "widen",
]
