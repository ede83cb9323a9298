"""Builds the statements of a program while a Python function is translated.

Every variable gets a unique name and is written with Assign. `declarations.py` decides afterwards
where each Let goes, so the translator can follow Python's scopes and ignore Vyre's.
"""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NoReturn

from vyre_mlir import ir
from vyre_mlir.frontend.conditions import Condition, as_expr, pick
from vyre_mlir.frontend.constants import identity
from vyre_mlir.frontend.places import Place
from vyre_mlir.frontend.signature import FLOATS
from vyre_mlir.frontend.source import Source
from vyre_mlir.frontend.surroundings import Surroundings
from vyre_mlir.frontend.types import SMALLEST_FLOAT, NumberKind, saturated
from vyre_mlir.frontend.values import (
    Provenance,
    Value,
    ValueType,
    common_type,
    describe,
    is_constant,
    tuple_like,
    type_of,
)
from vyre_mlir.ir import DataType, Expr, Node, Origin
from vyre_mlir.program.bindings import WORDS

MAX_STATEMENTS = 30_000
MAX_STEPS = 300_000  # Syntax nodes visited. This also limits unrolled code that emits nothing.
_MAX_EXPRESSION_DEPTH = 10
_MAX_SIGNS_SHOWN = 6
_TOO_LARGE = "use `range` in place of `vl.unroll`, or call large helpers in fewer places"


class Emitter:
    """The state of one attempt at a translation: its statements, variables and current place.

    The rest of the front end calls it `out`.
    """

    def __init__(
        self,
        place: Place,
        workgroup: tuple[int, int, int],
        max_trips: int,
        value_types: list[ValueType],
    ) -> None:
        self.place = place
        self.workgroup = workgroup
        self.max_trips = max_trips
        self.prologue: list[Node] = []  # Statements that go before the kernel's body.
        self.statements: list[Node] = []  # The list to which `emit` appends.
        self.places: dict[Origin | None, Place] = {}
        self.kinds: dict[str, NumberKind] = {}
        self.shared: list[ir.BufferDecl] = []
        self.surroundings = Surroundings()
        self.contended: frozenset[str] = frozenset()  # The buffers on which `+=` is atomic.
        self.plain_updates: list[Node] = []  # The Store of each `+=` that is not.
        self.assigned_name = "shared"  # The current assignment's target, which names a new array.
        self.widened = False  # Whether a mutable variable needs a wider type than it was given.
        # The type of each mutable variable, in order of creation. All attempts share this list.
        self._value_types = value_types
        self._mutable_numbers = itertools.count()
        self.source_of = functools.cache(Source.of)
        self._names: Counter[str] = Counter()
        self._steps = self._emitted = 0

    def refuse(self, cause: str, fix: str) -> NoReturn:
        raise self.place.error(cause, fix) from None

    def step(self) -> None:
        """Counts one unit of work, so that runaway inlining or unrolling ends in an error."""
        self._steps += 1
        if self._steps > MAX_STEPS:
            self.refuse(f"inlining and unrolling take over {MAX_STEPS:,} steps", _TOO_LARGE)

    @property
    def exhausted(self) -> bool:
        return self._steps > MAX_STEPS or self._emitted > MAX_STATEMENTS

    def origin(self) -> Origin:
        """The current place as an `Origin`, which `places` can map back for a later error."""
        origin = self.place.origin()
        self.places.setdefault(origin, self.place)
        return origin

    def emit(self, node: Node) -> None:
        self._emitted += 1
        if self._emitted > MAX_STATEMENTS:
            self.refuse(f"the kernel grows past {MAX_STATEMENTS:,} statements", _TOO_LARGE)
        self.statements.append(node if node.origin else node.with_origin(self.origin()))

    def fail_if(self, condition: Condition, message: str, *values: Any, fix: str) -> None:
        """Makes the run fault where `condition` holds. `message` has a `{}` for each value.

        The thread goes on after a fault, so the code that follows must be harmless on any data.
        """
        if condition is not False:
            failure = self.showing(values, lambda shown: ir.Fail(message, shown, fix))
            self.emit(ir.If(as_expr(condition), (failure,)))

    def showing(self, numbers: Sequence[Any], build: Callable[[tuple[Expr, ...]], Node]) -> Node:
        """Builds a statement that writes `numbers` in a message.

        No Vyre type holds a MIXED integer, so there is one copy of the statement for each sign.
        """
        signs = {
            at: each.negative
            for at, each in enumerate(numbers)
            if isinstance(each, Value) and each.negative is not None
        }
        if len(signs) > _MAX_SIGNS_SHOWN:
            self.refuse(
                f"a message can show {_MAX_SIGNS_SHOWN} integers that mix a u32 with an i32",
                "convert some with `vl.u32(...)` or `vl.i32(...)`",
            )
        if not signs:
            return build(tuple(map(self.shown, numbers))).with_origin(self.origin())
        at, negative = signs.popitem()
        arms = (
            (
                self.showing(
                    [*numbers[:at], Value(numbers[at].expr, kind), *numbers[at + 1 :]], build
                ),
            )
            for kind in (NumberKind.I32, NumberKind.U32)
        )
        return ir.If(negative, *arms, origin=self.origin())

    def shown(self, number: Any) -> Expr:
        """A number as an expression whose Vyre type has its sign.

        A MIXED integer that may be negative counts as an I32. That suits an index, since a value
        which it misreads is then out of range. A message needs `showing`.
        """
        value = self.convert(number, self.kind(number))
        is_signed = value.kind is NumberKind.I32 or value.negative is not None
        return signed(value.expr) if is_signed else value.expr

    @contextmanager
    def into(self, statements: list[Node]) -> Iterator[list[Node]]:
        """Sends the statements that are emitted inside the block to another list."""
        outer, self.statements = self.statements, statements
        yield statements
        self.statements = outer

    def fresh(self, name: str) -> str:
        """Returns a unique name. Its suffix has a dot, so it cannot clash with a Python name."""
        name = name.partition(".")[0]
        self._names[name] += 1
        return name if self._names[name] == 1 else f"{name}.{self._names[name]}"

    def settled(self, kind: NumberKind) -> NumberKind:
        """The kind in which this kernel holds a number of `kind`."""
        return NumberKind.F32 if kind is NumberKind.FLOAT else kind

    def literal(self, number: float, kind: NumberKind) -> Expr:
        return self._literal(number, self.settled(kind))

    def variable(self, name: str, value_type: ValueType) -> Any:
        """Creates a variable, or a tuple of variables, without assigning it."""
        if isinstance(value_type, tuple):
            return tuple_like(value_type, [self.variable(name, item) for item in value_type])
        negative, value_type = None, self.settled(value_type)
        if value_type is NumberKind.MIXED:
            negative = self.variable("negative", NumberKind.BOOL).expr
        name = self.fresh(name)
        self.kinds[name] = value_type
        return Value(ir.Var(name), value_type, negative)

    def assign(self, variable: Any, value: Any) -> None:
        if isinstance(variable, tuple):
            for pair in zip(variable, value, strict=True):
                self.assign(*pair)
            return
        value = self.convert(value, variable.kind)
        if variable.negative is not None:
            value = self.hold(value)  # The new word may depend on the old sign.
            self.emit(ir.Assign(variable.negative.name, as_expr(is_negative(value))))
        self.emit(ir.Assign(variable.expr.name, value.expr))

    def define(self, name: str, expr: Expr, kind: NumberKind) -> Value:
        """Assigns `expr` to a new variable, so that it is evaluated once and at this point."""
        if kind is NumberKind.MIXED:
            self.refuse(
                "this integer mixes a u32 with an i32, and must be one or the other here",
                "convert it with `vl.u32(...)` or `vl.i32(...)`",
            )
        variable: Value = self.variable(name, kind)
        self.assign(variable, Value(expr, kind))
        return replace(variable, provenance=Provenance.ELEMENT) if _reads(expr) else variable

    def hold(self, value: Any, name: str = "t", changing: Container[str] = ()) -> Any:
        """Returns `value` in a form that is cheap to repeat and that no later statement changes.

        Compound expressions and the variables in `changing` are copied to new variables.
        """
        if isinstance(value, tuple) and not is_constant(value):
            return tuple_like(value, [self.hold(item, name, changing) for item in value])
        if not isinstance(value, Value):
            return value

        def copy(expr: Expr, kind: NumberKind) -> Expr:
            changes = isinstance(expr, ir.Var) and expr.name in changing
            return self.define(name, expr, kind).expr if changes or ir.operands(expr) else expr

        word = copy(value.expr, NumberKind.U32 if value.kind is NumberKind.MIXED else value.kind)
        negative = None if value.negative is None else copy(value.negative, NumberKind.BOOL)
        return Value(word, value.kind, negative, value.provenance)

    def let(self, expr: Expr, kind: NumberKind = NumberKind.F32) -> Expr:
        """Returns an expression with the value of `expr` that is cheap to repeat."""
        held: Value = self.hold(Value(expr, kind))
        return held.expr

    def value(self, expr: Expr, kind: NumberKind) -> Value:
        """Wraps an expression as a `Value`, and moves it to a variable if it is deeply nested.

        Statements and expressions count against the same nesting limit of the wire format.
        """
        if depth(expr) > _MAX_EXPRESSION_DEPTH:
            return self.define("t", expr, kind)
        return Value(expr, self.settled(kind))

    def mixed(self, word: Expr, negative: Condition) -> Value:
        """Wraps a word and its sign as a MIXED integer."""
        sign = None if negative is False else self.value(as_expr(negative), NumberKind.BOOL).expr
        return Value(self.value(word, NumberKind.U32).expr, NumberKind.MIXED, sign)

    def kind(self, value: object) -> NumberKind:
        """Returns the kind of a number, and refuses any other value."""
        kind = type_of(value)
        if not isinstance(kind, NumberKind):
            self.refuse(
                f"expected a number, but this is {describe(value)}",
                "use a number or one element of an array parameter, such as `x[i]`",
            )
        return self.settled(kind)

    def convert(self, value: Any, kind: NumberKind) -> Value:
        """Converts a number to `kind`. A float becomes an integer by truncating and saturating."""
        have, kind = self.kind(value), self.settled(kind)
        if kind is NumberKind.MIXED and have is not kind:
            value = self.convert(value, max(have, NumberKind.INT))
            value = self.hold(value) if have is NumberKind.I32 else value
            return self.mixed(value.expr, is_negative(value))
        if not isinstance(value, Value):
            return Value(self._literal(value, kind), kind)
        expr = value.expr
        if have is kind:
            return value
        if kind is NumberKind.BOOL:
            expr = expr.ne(self._literal(0, have))
        elif kind is NumberKind.F32:
            word = expr if value.negative is None else self.let(expr, NumberKind.U32)
            negative = have is NumberKind.I32 or (have is NumberKind.MIXED and is_negative(value))
            expr = pick(negative, ir.Cast(DataType.F32, signed(word)), ir.Cast(DataType.F32, word))
        elif have is NumberKind.F32 and kind is NumberKind.I32:
            expr = unsigned(ir.Cast(DataType.I32, expr))
        elif have in (NumberKind.F32, NumberKind.BOOL):
            expr = unsigned(expr)
        return self.value(expr, kind)

    def _literal(self, number: float, kind: NumberKind) -> Expr:
        if kind is NumberKind.BOOL:
            return ir.LitBool(bool(number))
        if kind is NumberKind.F32:
            literal = Expr.f32(number)
            if not abs(literal.value) < SMALLEST_FLOAT:
                return literal
            # The wire format would turn -0.0 into +0.0, so negate a zero.
            return -Expr.f32(0.0) if literal.bits >> 31 else Expr.f32(0.0)
        if isinstance(number, float):
            number = int(saturated(number, kind))
        if not fits_a_word(number):
            shown = f"{number}" if abs(number) < 1e30 else "this constant"
            self.refuse(f"{shown} does not fit in 32 bits", "use a smaller integer, or a float")
        return ir.LitU32(int(number) % 2**32)

    def mutable(self, name: str, first: ValueType) -> MutableVariable:
        """Creates a variable of type `first`, or of the wider type that earlier attempts found."""
        number = next(self._mutable_numbers)
        if number == len(self._value_types):
            self._value_types.append(first)
        self._value_types[number] = common_type(self._value_types[number], first) or first
        return MutableVariable(self, number, name, self.variable(name, self._value_types[number]))

    def widen(self, mutable: MutableVariable, value: object) -> None:
        """Records that the variable's type must also hold `value`."""
        value_type = common_type(self._value_types[mutable.number], type_of(value))
        if value_type is None:
            self.refuse(
                f"`{mutable.name}` is {describe(value)} here, but {describe(mutable.value)} before",
                "keep it a number, or a tuple of numbers of one length",
            )
        value_type = _one_step(type_of(mutable.value), value_type)
        self.widened |= identity(value_type) != identity(self._value_types[mutable.number])
        self._value_types[mutable.number] = value_type


class MutableVariable:
    """A variable that is assigned in several places, such as the total that a loop carries.

    Its type must hold every value assigned to it, and so is known only after the last assignment.
    If that type is wider than the one assumed, the emitter sets `widened`, and the translation
    starts again with the wider type.
    """

    def __init__(self, emitter: Emitter, number: int, name: str, value: Any) -> None:
        self._emitter = emitter
        self.number = number
        self.name = name
        self.value = value

    def assign(self, value: Any) -> None:
        self._emitter.widen(self, value)
        if isinstance(value, tuple):
            # Evaluate every item before assigning any, for the sake of `p = (p[1], p[0])`.
            value = self._emitter.hold(value)
        self._emitter.assign(self.value, value)

    def names(self) -> set[str]:
        """The names of the program's variables that hold this one. A tuple has several."""

        def within(value: Any) -> Iterator[str]:
            if isinstance(value, tuple):
                yield from itertools.chain.from_iterable(map(within, value))
            else:
                yield from (each.name for each in (value.expr, value.negative) if each is not None)

        return set(within(self.value))


def _one_step(assumed: Any, needed: ValueType) -> ValueType:
    """The type to try next for a variable. A natural becomes a U32 before it becomes MIXED.

    In `h = (h << 5) - h + x[k]` on u32 elements, the difference is signed only for as long as `h`
    is taken to be a natural.
    """
    if isinstance(needed, tuple):
        return tuple_like(needed, map(_one_step, assumed, needed))
    return NumberKind.U32 if needed is NumberKind.MIXED and assumed <= NumberKind.INT else needed


def _reads(expr: Expr) -> bool:
    """Whether an expression reads an element of an array, as opposed to a scalar parameter."""
    reads = (item for item in ir.walk([expr]) if isinstance(item, ir.Load | ir.Atomic | ir.Update))
    return any(item.buffer not in (WORDS, FLOATS) for item in reads)


def fits_a_word(number: float) -> bool:
    return -(2**31) <= number < 2**32


def is_negative(integer: Value) -> Condition:
    """Whether an integer is below zero. It is a plain bool where that is known already."""
    if integer.kind is NumberKind.I32:
        return has_top_bit(integer.expr)
    if isinstance(integer.negative, ir.LitBool):
        return integer.negative.value
    return False if integer.negative is None else integer.negative


def has_top_bit(word: Expr) -> Condition:
    return word.value >= 2**31 if isinstance(word, ir.LitU32) else signed(word).lt(Expr.i32(0))


def signed(expr: Expr) -> Expr:
    """Reinterprets an unsigned word as an I32."""
    if isinstance(expr, ir.LitU32):
        return ir.LitI32((expr.value ^ 2**31) - 2**31)
    return ir.Cast(DataType.I32, expr)


def unsigned(expr: Expr) -> Expr:
    return ir.Cast(DataType.U32, expr)


def depth(expr: Expr) -> int:
    """The number of nesting levels in an expression."""
    return 1 + max(map(depth, ir.operands(expr)), default=0)
