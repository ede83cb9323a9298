"""The statements and expressions for what Vyre's wire format cannot say.

`to_wire` writes each one in its plain Vyre form where it has one, and otherwise refuses it.

Two kinds of value are native as well: the signed 64-bit integer, and the double. Only a native node
makes one, and Vyre's operators then take it wherever they take both an I32 and a U64, or an F32. A
double is IEEE binary64, rounded to nearest, and keeps its subnormals. In contrast, Vyre's operators
round what is loaded from an F64 element to an F32. Where the bits of a double can be seen, every
NaN is `DOUBLE_NAN`.
"""

from __future__ import annotations

from collections.abc import Sequence

from vyre_mlir.errors import InputError
from vyre_mlir.ir.buffers import BufferDecl
from vyre_mlir.ir.effects import PURE, Behaviour, Effect
from vyre_mlir.ir.enums import Access, AtomicOp, MathOp, MemoryKind
from vyre_mlir.ir.expressions import Expr, Load, OpaqueExpr
from vyre_mlir.ir.extensions import WideLiteral
from vyre_mlir.ir.integers import U8, U32
from vyre_mlir.ir.messages import MAX_VALUES, check_template
from vyre_mlir.ir.statements import Node
from vyre_mlir.ir.traversal import walk, walk_nodes
from vyre_mlir.ir.tree import Item, kind
from vyre_mlir.ir.types import DataType


@kind
class Convert(Expr):
    """The number `value`, or a Bool as 0 or 1, as one of `CONVERSION_TARGETS`.

    An integer wraps to an integer target. A float is truncated and saturates there, and a NaN gives
    0. A float target takes the nearest value, in one rounding. F64 gives a double. F16 and BF16
    take only floats, and give an F32 that their elements hold exactly.
    """

    target: DataType
    value: Expr

    behaviour = PURE


@kind
class Bitcast(Expr):
    """The bits of `value`, read as one of `BITCAST_TARGETS` that has the same width.

    An F32, on either side, has no subnormals and only one NaN. F64 gives a double.
    """

    target: DataType
    value: Expr

    behaviour = PURE


@kind
class Math(Expr):
    """A function that means what it does in C. The operands are all F32 or all doubles."""

    op: MathOp
    operands: tuple[Expr, ...]

    behaviour = PURE


@kind
class GridSize(Expr):
    """The number of workgroups that run, along one axis."""

    axis: U8

    behaviour = PURE


@kind
class Local(Node):
    """Declares an array of which each invocation has its own copy, and fills that with zeros.

    Load, Store and BufLen name it as they name a buffer, until the enclosing body ends, or a grid
    barrier or a collective comes. No buffer and no visible array has its name, and all arrays of
    one name have one type and size.
    """

    buffer: str
    element: DataType
    count: U32

    behaviour = Behaviour(writes="buffer")

    @property
    def declaration(self) -> BufferDecl:
        """The array as one invocation sees it."""
        access, memory = Access.READ_WRITE, MemoryKind.LOCAL
        return BufferDecl(self.buffer, 0, access, memory, self.element, self.count)


@kind
class Index(Expr):
    """The row-major position of an element in an array of this `shape`, as a U32.

    Each index is an integer of any kind, and is compared with its U32 extent by value. If one is
    out of range, the position is `U32_MAX`, at which no access touches memory. A `checked` index
    then also fails the run, as a deferred `Fail` does. `array` is the name that the error uses.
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
    """An atomic update of a float or integer element, in any writable buffer.

    A narrow element is widened to an F32, an I32 or a U32. The operands and the result, its old
    value, have the widened type. The new value is narrowed as a Cast and a Store would narrow it.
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


DOUBLE_NAN = 0x7FF8_0000_0000_0000
WIDE_TYPES = (DataType.U64, DataType.I64, DataType.F64)
BITCAST_TARGETS = (DataType.U32, DataType.I32, DataType.F32, *WIDE_TYPES)
CONVERSION_TARGETS = (*BITCAST_TARGETS, DataType.F16, DataType.BF16)
MAX_LOCAL_BYTES = 2**16  # In all the local arrays of one invocation.
BITWISE_UPDATES = (AtomicOp.AND, AtomicOp.OR, AtomicOp.XOR)
UPDATE_OPS = (
    AtomicOp.ADD, AtomicOp.MIN, AtomicOp.MAX, AtomicOp.EXCHANGE, AtomicOp.COMPARE_EXCHANGE,
    *BITWISE_UPDATES,
)  # fmt: skip
_WIDENED = {
    **dict.fromkeys((DataType.U8, DataType.U16, DataType.U32), DataType.U32),
    **dict.fromkeys((DataType.I8, DataType.I16, DataType.I32), DataType.I32),
    **dict.fromkeys((DataType.F16, DataType.BF16, DataType.F32), DataType.F32),
    **{each: each for each in WIDE_TYPES},
}
MAX_AXES = MAX_VALUES // 2  # The error of an Index shows each index and each extent.
NATIVE_KINDS = (
    Convert, Bitcast, Math, GridSize, Local, Index, Update, Fail, Print, Threads, Remark,
)  # fmt: skip


def update_type(op: AtomicOp, element: DataType) -> DataType | None:
    """The type of an Update's operands and result, or None if it cannot update such elements."""
    widened = _WIDENED.get(element)
    return None if widened in (DataType.F32, DataType.F64) and op in BITWISE_UPDATES else widened


def wide_literal(type: DataType, value: float) -> Expr:
    """A constant U64, signed 64-bit integer or double."""
    return _as_wide(type, OpaqueExpr(WideLiteral.of(type, value)))


def wide_load(element: DataType, buffer: str, index: Expr) -> Expr:
    """A 64-bit element, as a U64, a signed 64-bit integer or a double. A plain Store writes one."""
    return _as_wide(element, Load(buffer, index))


def _as_wide(type: DataType, value: Expr) -> Expr:
    return value if type == DataType.U64 else Bitcast(type, value)


def wide_value(expr: Expr) -> int | float | None:
    """The number that `wide_literal` was given, or None if it did not make this expression."""
    match expr:
        case Bitcast(target, OpaqueExpr(WideLiteral() as literal)) if target in WIDE_TYPES:
            return WideLiteral(target, literal.bits).value
        case OpaqueExpr(WideLiteral(DataType.U64, bits)):
            return bits
    return None


def local_arrays(nodes: Sequence[Node]) -> dict[str, BufferDecl]:
    """The arrays that some statements declare, at any depth, by name."""
    return {it.buffer: it.declaration for it in walk_nodes(nodes) if isinstance(it, Local)}


def has_native_nodes(items: Sequence[Item]) -> bool:
    return any(isinstance(item, NATIVE_KINDS) for item in walk(items))


def check_form(item: Item) -> None:
    """Raise `InputError` if the fields of a native node do not fit each other."""
    match item:
        case Convert(target) if target not in CONVERSION_TARGETS:
            raise InputError(f"a Convert cannot give {target}", fix=_one_of(CONVERSION_TARGETS))
        case Bitcast(target) if target not in BITCAST_TARGETS:
            raise InputError(f"a Bitcast cannot give {target}", fix=_one_of(BITCAST_TARGETS))
        case Math(op, operands) if len(operands) != op.arity:
            raise InputError(f"{op} has {len(operands)} operands", fix=f"give it {op.arity}")
        case Local(name, element, count) if element not in _WIDENED or not count:
            raise InputError(
                f"the local array {name!r} has {count} elements of {element}",
                fix="give it one or more integers or floats",
            )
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


def _one_of(types: Sequence[DataType]) -> str:
    return f"use one of {', '.join(map(str, types))}"
