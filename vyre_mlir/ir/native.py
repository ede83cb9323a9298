"""The statements and expressions for what Vyre's wire format cannot say.

`to_wire` writes each one in its plain Vyre form where it has one, and otherwise refuses it.
"""

from __future__ import annotations

from collections.abc import Sequence

from vyre_mlir.errors import InputError
from vyre_mlir.ir.effects import PURE, Behaviour, Effect
from vyre_mlir.ir.enums import AtomicOp
from vyre_mlir.ir.expressions import Expr
from vyre_mlir.ir.integers import U32
from vyre_mlir.ir.messages import MAX_VALUES, check_template
from vyre_mlir.ir.statements import Node
from vyre_mlir.ir.traversal import walk
from vyre_mlir.ir.tree import Item, kind
from vyre_mlir.ir.types import DataType


@kind
class Index(Expr):
    """The row-major position of an element in an array of this `shape`, as a U32.

    Each index is a U32 or an I32, and is compared with its U32 extent by value. If one is out of
    range, the position is `U32_MAX`, at which no access touches memory. A `checked` index then
    also fails the run, as a deferred `Fail` does. `array` is the name that the error uses.
    """

    array: str
    indices: tuple[Expr, ...]
    shape: tuple[Expr, ...]
    checked: bool = True

    behaviour = Behaviour(Effect.FAULTS)

    def own_behaviour(self) -> Behaviour:
        return self.behaviour if self.checked else PURE

    def signature(self) -> tuple[object, ...]:
        return Index, *self.attributes(), len(self.indices)


@kind
class Update(Expr):
    """An atomic update of a float or integer element of up to 32 bits, in any writable buffer.

    The element is widened to an F32, an I32 or a U32, which is also the type of the operands and
    of the result, its old value. The new value is narrowed as a Cast and a Store would narrow it.
    `op` is ADD, MIN, MAX, EXCHANGE or COMPARE_EXCHANGE, or for integers also AND, OR or XOR.

    MIN and MAX keep the old value unless `value` is strictly beyond it. COMPARE_EXCHANGE compares
    with `==`, except that a NaN equals a NaN, and 0.0 differs from -0.0. Out of bounds, nothing
    changes and the result is 0.
    """

    op: AtomicOp
    buffer: str
    index: Expr
    expected: Expr | None
    value: Expr

    behaviour = Behaviour(
        Effect.NEEDS_WORD | Effect.COMBINES | Effect.VARIES, updates="buffer", index="index"
    )


@kind
class Fail(Node):
    """Fails the run with a `KernelFault` that names this statement's place and the thread.

    `message` is a template of `messages.py`, with a field for each of `values`. A launch waits to
    learn whether it has failed, unless the failure is `deferred` to the next call that waits.
    """

    message: str
    values: tuple[Expr, ...] = ()
    fix: str = ""
    deferred: bool = True

    behaviour = Behaviour(Effect.FAULTS)


@kind
class Print(Node):
    """Writes `message`, a template with a field for each of `values`, to standard output."""

    message: str
    values: tuple[Expr, ...] = ()

    behaviour = Behaviour(Effect.PRINTS)


@kind
class Threads(Node):
    """Says how many threads a run needs on each axis, for a caller who gives no grid.

    The counts are three words of a uniform buffer, from element `index` on. The grid is then just
    large enough to cover them, and nothing runs if one is 0. A count of `U32_MAX` is unknown, and
    the caller must then give the grid.
    """

    count_buffer: str
    index: U32

    behaviour = Behaviour(mentions="count_buffer")

    @property
    def count_offset(self) -> int:
        """Where the counts start, in bytes, as for an `IndirectDispatch`."""
        return 4 * self.index


@kind
class Remark(Node):
    """Does nothing at run time. The compiler adds `text` to the kernel's remarks."""

    text: str

    behaviour = PURE


BITWISE_UPDATES = (AtomicOp.AND, AtomicOp.OR, AtomicOp.XOR)
UPDATE_OPS = (
    AtomicOp.ADD, AtomicOp.MIN, AtomicOp.MAX, AtomicOp.EXCHANGE, AtomicOp.COMPARE_EXCHANGE,
    *BITWISE_UPDATES,
)  # fmt: skip
_WIDENED = {
    **dict.fromkeys((DataType.U8, DataType.U16, DataType.U32), DataType.U32),
    **dict.fromkeys((DataType.I8, DataType.I16, DataType.I32), DataType.I32),
    **dict.fromkeys((DataType.F16, DataType.BF16, DataType.F32), DataType.F32),
}
MAX_AXES = MAX_VALUES // 2  # The error of an Index shows each index and each extent.
NATIVE_KINDS = (Index, Update, Fail, Print, Threads, Remark)


def update_type(op: AtomicOp, element: DataType) -> DataType | None:
    """The type of an Update's operands and result, or None if it cannot update such elements."""
    widened = _WIDENED.get(element)
    return None if widened == DataType.F32 and op in BITWISE_UPDATES else widened


def has_native_nodes(items: Sequence[Item]) -> bool:
    return any(isinstance(item, NATIVE_KINDS) for item in walk(items))


def check_form(item: Item) -> None:
    """Raise `InputError` if the fields of a native node do not fit each other."""
    match item:
        case Index(_, indices, shape) if not 1 <= len(indices) == len(shape) <= MAX_AXES:
            raise InputError(
                f"an Index has {len(indices)} indices and {len(shape)} extents",
                fix=f"give it one of each for every axis, with from 1 to {MAX_AXES} axes",
            )
        case Update(op) if op not in UPDATE_OPS:
            raise InputError(f"an Update cannot {op}", fix="use an Atomic, on a buffer of u32")
        case Update(op) if (item.expected is not None) != (op is AtomicOp.COMPARE_EXCHANGE):
            raise InputError(
                f"the expected value of an Update does not fit its operator {op}",
                fix="give one to compare_exchange, and None to any other",
            )
        case Fail(message, values) | Print(message, values):
            check_template(message, [None] * len(values))
