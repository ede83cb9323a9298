"""The types of numbers that a function may use, and how each lies in variables and in buffers."""

import re
from dataclasses import dataclass

from vyre_mlir import ir
from vyre_mlir.containers.dataflow import Value
from vyre_mlir.ir import DataType, Expr
from vyre_mlir.linalg import code
from vyre_mlir.linalg.code import let, refuse
from vyre_mlir.linalg.positions import Position
from vyre_mlir.linalg.scalars import integers, reals
from vyre_mlir.linalg.scalars.integers import Integer
from vyre_mlir.linalg.scalars.reals import Real

Scalar = Integer | Real

OUTPUT = "out"  # The buffer that a program writes.

_FLOAT_BITS = {"f16": 16, "bf16": 16, "f32": 32, "f64": 64}
_WORDS = {1: DataType.U8, 2: DataType.U16, 4: DataType.U32, 8: DataType.U64}
_INTEGER = re.compile(r"[su]?i(1|8|16|32|64)|index")


@dataclass(frozen=True)
class Element:
    """`format` is the name of a float's type, and is empty for an integer."""

    bits: int
    format: str = ""

    @staticmethod
    def named(name: str) -> "Element":
        if name in _FLOAT_BITS:
            return Element(_FLOAT_BITS[name], reals.format_of(name))
        if not (match := _INTEGER.fullmatch(name)):
            refuse(
                f"the type {name} cannot be imported",
                fix="use i1, i8, i16, i32, i64, index, f16, bf16, f32 or f64",
            )
        return Element(int(match[1] or 64))

    @property
    def storage(self) -> DataType:
        if self.format:
            return reals.STORAGE[self.format]
        return _WORDS[self.size]

    @property
    def size(self) -> int:
        """The bytes of one number in a constant."""
        return -(-self.bits // 8)

    def constant(self, number: float) -> Scalar:
        if self.format:
            return reals.constant(self.format, number)
        return integers.constant(self.bits, int(number))


def select(condition: Integer, a: Scalar, b: Scalar) -> Scalar:
    if isinstance(a, Integer) and isinstance(b, Integer):
        return integers.select(condition, a, b)
    assert isinstance(a, Real) and isinstance(b, Real)
    value = let(Expr.select(condition.truth(), a.value, b.value))
    return Real(a.format, value, a.is_exact and b.is_exact)


def _held(scalar: Scalar) -> Expr:
    if isinstance(scalar, Real):
        return scalar.value
    return scalar.widened() if scalar.bits == 64 else scalar.low


class Variable:
    """A number that a loop or a branch changes."""

    def __init__(self, element: Element, first: Scalar) -> None:
        self._element, self._name = element, code.fresh(_held(first), "s")

    def get(self) -> Scalar:
        element, value = self._element, code.fresh(self._name)
        if element.format:
            return Real(element.format, value, element.format != "f64")
        if element.bits == 64:
            return integers.of_wide(value)
        return Integer(element.bits, value, *integers.full_range(element.bits))

    def set(self, scalar: Scalar) -> None:
        code.assign(self._name, _held(scalar))


def load(value: Value, element: Element, position: Position, like: Scalar | None) -> Scalar:
    """`like` is what was stored in every element, if that is known."""
    loaded = code.load(value, position.expr())
    if element.format == reals.DOUBLE:
        return Real(element.format, let(ir.Bitcast(DataType.F64, loaded)))
    if element.format:
        widened = Expr.cast(DataType.F32, loaded) if element.bits == 16 else loaded
        is_exact = like.is_exact if isinstance(like, Real) else element.format != "f64"
        return Real(element.format, let(widened), is_exact)
    if element.bits == 1:
        return integers.boolean(Expr.cast(DataType.U32, loaded).ne(0))
    number = integers.wrapped(element.bits, loaded, None, lambda: loaded)
    return integers.with_bounds(number, like) if isinstance(like, Integer) else number


def store(element: Element, position: Position, scalar: Scalar) -> None:
    value = _held(scalar)
    if isinstance(scalar, Integer) and scalar.bits == 1:
        value = Expr.select(scalar.truth(), 1, 0)
    narrowed = Expr.cast(element.storage, value) if element.bits < 32 else value
    code.add(ir.Store(OUTPUT, position.expr(), narrowed))
