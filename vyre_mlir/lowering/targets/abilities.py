"""Refuses, at the place in the source, what a device cannot do with 64-bit numbers."""

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.analysis.effects import ATOMICS
from vyre_mlir.lowering.walk import nested


def wide_atomics(stage: ir.Operation) -> list[ir.Operation]:
    return [op for op in nested(stage, *ATOMICS) if build.is_wide(op.result)]
