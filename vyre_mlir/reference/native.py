"""The values of the native nodes: positions, the operands of updates, and those of messages."""

from collections.abc import Sequence

import numpy as np

from vyre_mlir import ir
from vyre_mlir.errors import CompileError, InputError
from vyre_mlir.ir import messages
from vyre_mlir.ir.native import update_type
from vyre_mlir.reference.invocations import Invocations
from vyre_mlir.reference.operators import refusal
from vyre_mlir.reference.values import BOOL, DOUBLE, F32, INTEGERS, U32, Value
from vyre_mlir.reference.wide import KINDS

_TYPES = {kind: type for type, kind in KINDS.items()}
_SHOWN = {**dict.fromkeys(INTEGERS, int), F32: float, DOUBLE: messages.Double, BOOL: bool}


def flatten(indices: Sequence[Value], shape: Sequence[Value]) -> tuple[Value, Value | None]:
    """The value of an `Index`, and where it is out of range, which is None if that is nowhere."""
    position, outside = _on_axis(indices[0], shape[0])
    for axis in range(1, len(shape)):
        index, misses = _on_axis(indices[axis], shape[axis])
        position, outside = position * shape[axis] + index, outside | misses
    if not np.count_nonzero(outside):
        return position, None
    return np.where(outside, U32.type(ir.U32_MAX), position), outside


def _on_axis(index: Value, extent: Value) -> tuple[Value, Value]:
    """An index as a word, and where it is out of range."""
    if extent.dtype == U32:
        if index.dtype == U32:
            return index, index >= extent
        if index.dtype in INTEGERS:
            return index.astype(U32), (index < 0) | (index >= extent)
    raise refusal("an index with its extent", index, extent)


def check_update(op: ir.AtomicOp, element: ir.DataType, operands: Sequence[Value]) -> None:
    if any(_TYPES.get(each.dtype) != update_type(op, element) for each in operands):
        raise refusal(f"an update of {element} elements", *operands)


def check_shown(template: str, values: Sequence[Value]) -> None:
    """Raise `CompileError` unless the template can show values of these kinds."""
    for value in values:
        if value.dtype not in _SHOWN:
            raise refusal("a field of a message", value)
    try:
        messages.check_template(template, [_SHOWN[each.dtype] for each in values])
    except InputError as error:
        raise CompileError(error.cause, fix=error.fix) from None


def numbers_at(values: Sequence[Value], position: int) -> list[messages.Number]:
    """The entry of each value for one invocation."""
    entries = [value[position % len(value)] for value in values]
    return [messages.Double(it[0]) if it.dtype == DOUBLE else it.item() for it in entries]


def cause(template: str, values: Sequence[Value], active: Invocations, position: int) -> str:
    """The cause of a fault in the invocation at `position`."""
    filled = messages.fill(template, numbers_at(values, position))
    return messages.in_thread(filled, active.thread(position))
