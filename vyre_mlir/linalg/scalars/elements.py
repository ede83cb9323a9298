"""The types of numbers that a function may use, and how each lies in variables and in buffers."""

import re
from collections.abc import Sequence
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
_INTEGER = re.compile(r"[su]?i(1|8|16|32|64)|index")


@dataclass(frozen=True)
class Element:
    """`format` is the name of a float's type, and is empty for an integer."""

    bits: int
    format: str = ""

    @staticmethod
    def named(name: str) -> "Element":
        if name in _FLOAT_BITS:
            return Element(_FLOAT_BITS[name], name)
        if not (match := _INTEGER.fullmatch(name)):
            refuse(
                f"the type {name} cannot be imported",
                fix="use i1, i8, i16, i32, i64, index, f16, bf16 or f32",
            )
        return Element(int(match[1] or 64))

    @property
    def storage(self) -> DataType:
        if self.format:
            return reals.NARROW.get(self.format, DataType.F32)
        return {1: DataType.U8, 8: DataType.U8, 16: DataType.U16}.get(self.bits, DataType.U32)

    @property
    def size(self) -> int:
        """The bytes of one number in a constant."""
        return -(-self.bits // 8)

    @property
    def words(self) -> int:
        """How many elements of a buffer, and how many variables, one number takes."""
        return 2 if self == Element(64) else 1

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


def _parts(scalar: Scalar) -> Sequence[Expr]:
    if isinstance(scalar, Real):
        return [scalar.value]
    return scalar.pair() if scalar.bits == 64 else [scalar.low]


def _joined(element: Element, parts: Sequence[Expr]) -> Scalar:
    if element.format:
        return Real(element.format, parts[0], element.format != "f64")
    if element.bits == 64:
        return integers.of_pair((parts[0], parts[1]))
    return Integer(element.bits, parts[0], *integers.full_range(element.bits))


class Variable:
    """A number that a loop or a branch changes."""

    def __init__(self, element: Element, first: Scalar) -> None:
        self._element = element
        self._names = [code.fresh(part, "s") for part in _parts(first)]

    def get(self) -> Scalar:
        return _joined(self._element, [code.fresh(name) for name in self._names])

    def set(self, scalar: Scalar) -> None:
        for name, part in zip(self._names, _parts(scalar), strict=True):
            code.assign(name, part)


def _places(element: Element, position: Position) -> list[Expr]:
    return [(position * element.words + Position(word)).expr() for word in range(element.words)]


def load(value: Value, element: Element, position: Position, like: Scalar | None) -> Scalar:
    """`like` is what was stored in every element, if that is known."""
    parts = [code.load(value, place) for place in _places(element, position)]
    if element.format:
        widened = Expr.cast(DataType.F32, parts[0]) if element.bits == 16 else parts[0]
        is_exact = like.is_exact if isinstance(like, Real) else element.format != "f64"
        return Real(element.format, let(widened), is_exact)
    if element.bits == 1:
        return integers.boolean(Expr.cast(DataType.U32, parts[0]).ne(0))
    number = integers.wrapped(element.bits, parts[0], None, lambda: (parts[0], parts[1]))
    return integers.with_bounds(number, like) if isinstance(like, Integer) else number


def store(element: Element, position: Position, scalar: Scalar) -> None:
    parts = _parts(scalar)
    if isinstance(scalar, Integer) and scalar.bits == 1:
        parts = [Expr.select(scalar.truth(), 1, 0)]
    for place, part in zip(_places(element, position), parts, strict=True):
        narrowed = Expr.cast(element.storage, part) if element.bits < 32 else part
        code.add(ir.Store(OUTPUT, place, narrowed))
