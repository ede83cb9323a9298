"""The functions of `vyre_mlir.lang` for ids, workgroup arrays, subgroups and unrolling."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from vyre_mlir import ir
from vyre_mlir.frontend.emitter import Emitter
from vyre_mlir.frontend.operators import integer
from vyre_mlir.frontend.types import ELEMENT_FIX, ELEMENTS, NumberKind, scalar_type
from vyre_mlir.frontend.values import ArrayRef, Intrinsic, Value, describe
from vyre_mlir.ir import Expr, SubgroupReduceOp

SUBGROUP_SIZE = 32
_MAX_SHARED_ELEMENTS = 1 << 24


def _axis(out: Emitter, axis: Any) -> int:
    if type(axis) is not int or not 0 <= axis <= 2:
        out.refuse("an axis must be a constant", "write 0, 1 or 2, for x, y or z")
    return axis


@Intrinsic
def global_id(out: Emitter, axis: int = 0) -> Value:
    """This thread's index in the whole launch, along an axis."""
    return Value(ir.InvocationId(_axis(out, axis)), NumberKind.INT)


@Intrinsic
def local_id(out: Emitter, axis: int = 0) -> Value:
    """This thread's index within its workgroup, along an axis."""
    return Value(ir.LocalId(_axis(out, axis)), NumberKind.INT)


@Intrinsic
def group_id(out: Emitter, axis: int = 0) -> Value:
    """The index of this thread's workgroup, along an axis."""
    return Value(ir.WorkgroupId(_axis(out, axis)), NumberKind.INT)


@Intrinsic
def group_size(out: Emitter, axis: int = 0) -> int:
    """The number of threads in a workgroup along an axis. It is a compile-time constant."""
    return out.workgroup[_axis(out, axis)]


@Intrinsic
def lane_id(out: Emitter) -> Value:
    """This thread's position in its subgroup, from 0 to 31."""
    return Value(ir.SubgroupLocalId(), NumberKind.INT)


@Intrinsic
def shared(out: Emitter, shape: Any, dtype: Any) -> ArrayRef:
    """An array that the threads of a workgroup share. It holds zeros when the workgroup starts."""
    shape = shape if isinstance(shape, tuple) else (shape,)
    constant = 0 < len(shape) <= 8 and all(type(each) is int and each > 0 for each in shape)
    if not constant or math.prod(shape) > _MAX_SHARED_ELEMENTS:
        out.refuse(
            f"a workgroup array needs a constant shape of 1 to {_MAX_SHARED_ELEMENTS:,} elements",
            "write `vl.shared(256, vl.f32)`; a size may be a global or a `vl.Const` parameter",
        )
    element = scalar_type(dtype)
    if element is None or element not in ELEMENTS:
        out.refuse("a workgroup array cannot hold this type", ELEMENT_FIX)
    name, size = out.fresh(out.assigned_name), math.prod(shape)
    out.shared.append(ir.BufferDecl.workgroup(name, size, element.element))
    return ArrayRef(name, element, shape, size, shared=True)


@Intrinsic
def barrier(out: Emitter) -> None:
    """Wait until the whole workgroup arrives here. Its earlier writes are then visible."""
    out.emit(ir.Barrier())


def _in_every_lane(out: Emitter, operand: Value, otherwise: float) -> Value:
    """Copies `operand` to a variable that is initialised at the start of the kernel.

    Vyre evaluates a subgroup operation's operands in every lane, even in one that has returned or
    taken another branch, and it faults if a variable is not defined in that lane.
    """
    offered: Value = out.variable("offered", operand.kind)
    with out.into(out.prologue):
        out.assign(offered, otherwise)
    out.assign(offered, operand)
    return offered


def _across_lanes(
    out: Emitter, operand: Value, neutral: float, build: Callable[[Expr], Expr], kind: NumberKind
) -> Value:
    """Emits a subgroup operation to which inactive lanes contribute `neutral`.

    The operand's variable is reset afterwards, because the lane may be inactive the next time.
    """
    offered = _in_every_lane(out, operand, neutral)
    result = out.define("lanes", build(offered.expr), kind)
    out.assign(offered, neutral)
    return result


def _reduction(
    name: str, op: SubgroupReduceOp, neutral_word: int, neutral_float: float | None
) -> Intrinsic:
    """Defines a subgroup reduction. `neutral_float` is None if it takes only integers."""

    def build(out: Emitter, value: Any) -> Value:
        def reduce(expr: Expr) -> Expr:
            return ir.SubgroupReduce(op, expr)

        if neutral_float is not None and out.kind(value) is NumberKind.F32:
            return _across_lanes(
                out, out.convert(value, NumberKind.F32), neutral_float, reduce, NumberKind.F32
            )
        value = integer(out, value, f"the operand of `subgroup_{name}`")
        if value.kind is NumberKind.I32 and op in (SubgroupReduceOp.MIN, SubgroupReduceOp.MAX):
            # Flipping the top bit maps signed order onto unsigned order.
            flipped = Value(value.expr ^ 2**31, NumberKind.U32)
            return _across_lanes(
                out, flipped, neutral_word, lambda each: reduce(each) ^ 2**31, NumberKind.I32
            )
        return _across_lanes(out, value, neutral_word, reduce, value.kind)

    return Intrinsic(build, f"subgroup_{name}", f"The {name} of `value` over the subgroup.")


subgroup_sum = _reduction("sum", SubgroupReduceOp.ADD, 0, 0.0)
subgroup_product = _reduction("product", SubgroupReduceOp.MUL, 1, 1.0)
subgroup_min = _reduction("min", SubgroupReduceOp.MIN, ir.U32_MAX, math.inf)
subgroup_max = _reduction("max", SubgroupReduceOp.MAX, 0, -math.inf)
subgroup_and = _reduction("and", SubgroupReduceOp.AND, ir.U32_MAX, None)
subgroup_or = _reduction("or", SubgroupReduceOp.OR, 0, None)
subgroup_xor = _reduction("xor", SubgroupReduceOp.XOR, 0, None)


@Intrinsic
def subgroup_ballot(out: Emitter, condition: Any) -> Value:
    """A u32 whose bit i is set if `condition` holds in lane i."""
    return _across_lanes(
        out, out.convert(condition, NumberKind.BOOL), 0, ir.SubgroupBallot, NumberKind.U32
    )


@Intrinsic
def subgroup_shuffle(out: Emitter, value: Any, lane: Any) -> Value:
    """The `value` of the given lane, or zero if that lane does not reach this call."""
    kind = out.kind(value)
    source = _in_every_lane(out, integer(out, lane, "a lane"), 0).expr
    operand = out.convert(value, max(kind, NumberKind.INT))
    result = _across_lanes(
        out, operand, 0, lambda expr: ir.SubgroupShuffle(expr, source), operand.kind
    )
    return out.convert(result, kind)


MAX_UNROLL = 1024


def items_of(out: Emitter, sequence: Any) -> tuple[Any, ...]:
    """The items of a sequence whose length is known at compile time."""
    if not isinstance(sequence, tuple | range | bytes | str):
        out.refuse(
            f"expected a tuple or a constant range, but this is {describe(sequence)}",
            "write a `for` statement over `range(...)`",
        )
    if sequence[MAX_UNROLL:]:
        out.refuse(f"cannot unroll over {MAX_UNROLL} items", "loop over `range(...)` instead")
    return tuple(sequence)


@Intrinsic
def unroll(out: Emitter, sequence: Any) -> tuple[Any, ...]:
    """In `for k in unroll(range(4))` the body is repeated, and `k` is a constant in each copy."""
    return items_of(out, sequence)
