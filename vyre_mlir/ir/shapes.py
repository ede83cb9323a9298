"""Conditions on a buffer's declared element count."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

from vyre_mlir.ir.integers import I64, U32


class ShapePredicate(ABC):
    """A condition that the validator checks against a buffer's `count`."""

    __slots__ = ()

    @abstractmethod
    def holds(self, count: int) -> bool:
        """Whether `count` meets the condition."""

    def proves_non_empty(self) -> bool:
        """Whether the form of the condition rules out a count of 0."""
        return False

    def __and__(self, other: ShapePredicate) -> And:
        return And(self, other)

    def __or__(self, other: ShapePredicate) -> Or:
        return Or(self, other)

    def __invert__(self) -> Not:
        return Not(self)


@dataclass(frozen=True, slots=True)
class AtLeast(ShapePredicate):
    n: U32

    def holds(self, count: int) -> bool:
        return count >= self.n

    def proves_non_empty(self) -> bool:
        return self.n > 0


@dataclass(frozen=True, slots=True)
class AtMost(ShapePredicate):
    n: U32

    def holds(self, count: int) -> bool:
        return count <= self.n


@dataclass(frozen=True, slots=True)
class Exactly(ShapePredicate):
    n: U32

    def holds(self, count: int) -> bool:
        return count == self.n

    def proves_non_empty(self) -> bool:
        return self.n > 0


@dataclass(frozen=True, slots=True)
class MultipleOf(ShapePredicate):
    n: U32

    def holds(self, count: int) -> bool:
        return self.n != 0 and count % self.n == 0


@dataclass(frozen=True, slots=True)
class ModEquals(ShapePredicate):
    modulus: U32
    remainder: U32

    def holds(self, count: int) -> bool:
        return self.remainder < self.modulus and count % self.modulus == self.remainder

    def proves_non_empty(self) -> bool:
        return 0 < self.remainder < self.modulus


@dataclass(frozen=True, slots=True)
class AffineRange(ShapePredicate):
    """`min <= count * scale + offset <= max`, in exact arithmetic."""

    scale: I64
    offset: I64
    min: I64
    max: I64

    def holds(self, count: int) -> bool:
        return self.min <= count * self.scale + self.offset <= self.max

    def proves_non_empty(self) -> bool:
        return not self.holds(0)


@dataclass(frozen=True, slots=True)
class And(ShapePredicate):
    a: ShapePredicate
    b: ShapePredicate

    def holds(self, count: int) -> bool:
        return self.a.holds(count) and self.b.holds(count)

    def proves_non_empty(self) -> bool:
        return self.a.proves_non_empty() or self.b.proves_non_empty()


@dataclass(frozen=True, slots=True)
class Or(ShapePredicate):
    a: ShapePredicate
    b: ShapePredicate

    def holds(self, count: int) -> bool:
        return self.a.holds(count) or self.b.holds(count)

    def proves_non_empty(self) -> bool:
        return self.a.proves_non_empty() and self.b.proves_non_empty()


@dataclass(frozen=True, slots=True)
class Not(ShapePredicate):
    a: ShapePredicate

    def holds(self, count: int) -> bool:
        return not self.a.holds(count)
