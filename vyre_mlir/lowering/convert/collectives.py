"""Collectives. Without ranks each is a copy or nothing; with them it is left to the host."""

from collections.abc import Sequence

from vyre_mlir.dialect.locations import describe
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.dialect.source_op import kind_through
from vyre_mlir.dialect.types import kind_type
from vyre_mlir.errors import CompileError
from vyre_mlir.lowering import build
from vyre_mlir.lowering.convert.conversion import Conversion, lowers, refuse
from vyre_mlir.lowering.convert.stages import COLLECTIVE
from vyre_mlir.lowering.convert.statements import end_stage
from vyre_mlir.lowering.convert.survey import COLLECTIVES, is_grid_barrier
from vyre_mlir.lowering.kernel import is_ranked
from vyre_mlir.lowering.walk import rewrite_each, setting


def _copy(source: ir.Value, destination: ir.Value) -> None:
    """Each invocation copies the element at its own id, if both buffers have one."""
    word = ir.IntegerType.get_unsigned(32)
    index = build.emit("vyre.invocation_id", word, axis=0)
    lengths = [build.emit("vyre.buf_len", word, buffer) for buffer in (source, destination)]
    inside = build.emit("vyre.lt", build.int_type(1), index, build.emit("vyre.min", word, *lengths))
    guard = build.create("vyre.if", [inside], regions=2)
    with ir.InsertionPoint(guard.regions[0].blocks.append()):
        element = build.emit("vyre.load", kind_type(kind_through(source)), source, index)
        build.create("vyre.store", [destination, index, element])
        build.create("gpu.yield")


def _expand(op: ir.Operation) -> Sequence[ir.Value]:
    for name in ("group", "root"):
        if number := setting(op, name, 0):
            raise CompileError(
                f"there is one rank, so there is no {name} {number}",
                fix=f"use {name} 0",
                place=describe(op.location),
            )
    if len(op.operands) == 2:
        _copy(*op.operands)
    return ()


@named_pass("vyre-expand-collectives")
def expand_collectives(module: ir.Operation) -> None:
    """For one rank: removes AllReduce and Broadcast, and makes AllGather and ReduceScatter copy.

    A module with `vyre.ranked = true` is for any number of ranks, and keeps its collectives.
    """
    if not is_ranked(module):
        rewrite_each(module, dict.fromkeys(COLLECTIVES, _expand))


@lowers(*COLLECTIVES)
def _end_section(conversion: Conversion, op: ir.Operation) -> None:
    """The code needs only the cut: the host reads the rest from the program."""
    if not is_ranked(op):
        refuse(f"`{op.name}` cannot be converted", fix="run vyre-expand-collectives first")
    if not is_grid_barrier(op):
        refuse(f"some ranks might never reach `{op.name}`", fix="move it out of every If and Loop")
    end_stage(conversion, COLLECTIVE)
