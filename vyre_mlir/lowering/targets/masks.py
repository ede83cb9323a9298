"""Turns the mask of an access into a branch, on any GPU."""

from collections.abc import Callable

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.walk import known


def masked(mask: ir.Value, action: Callable[[], list[ir.Value]], *, gives: int) -> list[ir.Value]:
    """Build `action`, which gives that many words, so that it runs only where the mask is true."""
    if known(mask) == 1:
        return action()
    zeros = (lambda: [0] * gives) if gives else None
    return build.branch(mask, action, zeros, [build.int_type()] * gives)
