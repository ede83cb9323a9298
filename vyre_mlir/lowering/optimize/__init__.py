"""The optimiser: passes on kernel IR, over a few shared analyses. Importing it registers them."""

from vyre_mlir.lowering.optimize import (  # noqa: F401
    atomics,
    branches,
    clearing,
    coarsen,
    forward,
    guards,
    idle,
    relay,
    scratch,
    sharing,
    spread,
    unroll,
    widen,
)
