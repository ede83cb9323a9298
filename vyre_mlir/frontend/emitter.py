"""The state of one translation: the statements so far, the variables and the current place.

Every variable is written with Assign, under a name of its own. `declarations.py` later decides
where each Let goes, which frees Python's scopes from Vyre's.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from vyre_mlir import ir
from vyre_mlir.frontend.source import Place, Source
from vyre_mlir.frontend.surroundings import Surroundings
from vyre_mlir.frontend.types import Kind
from vyre_mlir.frontend.values import Form, Value, common_form, describe, form_of
from vyre_mlir.ir import DataType, Expr, Node, Origin

MAX_STATEMENTS = 30_000
MAX_STEPS = 300_000  # Pieces of syntax visited, which bounds code that folds away to nothing.
_MAX_EXPRESSION_DEPTH = 10
_TOO_LARGE = "use `range` in place of `vl.unroll`, or call large helpers in fewer places"


class Emitter:
    def __init__(
        self, place: Place, workgroup: tuple[int, int, int], max_trips: int, forms: list[Form]
    ) -> None:
        self.place = place
        self.workgroup = workgroup
        self.max_trips = max_trips
        self.prologue: list[Node] = []
        self.statements: list[Node] = []
        self.places: dict[Origin | None, Place] = {}
        self.kinds: dict[str, Kind] = {}
        self.shared: list[ir.BufferDecl] = []
        self.written: set[str] = set()
        self.surroundings = Surroundings()
        self.wanted_name = "shared"  # The variable that the current statement assigns.
        self.changing: set[str] = set()  # Variables that a loop around this place assigns.
        self.widened = False
        self._forms = forms  # What earlier attempts learnt about each Cell, in order of creation.
        self._cells = itertools.count()
        self.source_of = functools.cache(Source.of)
        self._names: Counter[str] = Counter()
        self._steps = self._emitted = 0

    def refuse(self, cause: str, fix: str) -> NoReturn:
        raise self.place.error(cause, fix) from None

    def step(self) -> None:
        self._steps += 1
        if self._steps > MAX_STEPS:
            self.refuse(f"inlining and unrolling take over {MAX_STEPS:,} steps", _TOO_LARGE)

    @property
    def exhausted(self) -> bool:
        return self._steps > MAX_STEPS or self._emitted > MAX_STATEMENTS

    def origin(self) -> Origin:
        origin = self.place.origin()
        self.places.setdefault(origin, self.place)
        return origin

    def emit(self, node: Node) -> None:
        self._emitted += 1
        if self._emitted > MAX_STATEMENTS:
            self.refuse(f"the kernel grows past {MAX_STATEMENTS:,} statements", _TOO_LARGE)
        self.statements.append(node if node.origin else node.with_origin(self.origin()))

    def trap(self, message: str) -> None:
        self.emit(ir.Trap(ir.InvocationId(0), message))

    def trap_if(self, condition: Expr, message: str) -> None:
        with self.into([]) as then:
            self.trap(message)
        self.emit(ir.If(condition, tuple(then)))

    @contextmanager
    def into(self, statements: list[Node]) -> Iterator[list[Node]]:
        outer, self.statements = self.statements, statements
        yield statements
        self.statements = outer

    def fresh(self, name: str) -> str:
        """A name not used before. A suffix cannot clash with a Python name."""
        name = name.partition(".")[0]
        self._names[name] += 1
        return name if self._names[name] == 1 else f"{name}.{self._names[name]}"

    def variable(self, name: str, form: Form) -> Any:
        """A new variable, or a tuple of them, with no value yet."""
        if isinstance(form, tuple):
            return tuple(self.variable(name, item) for item in form)
        name = self.fresh(name)
        self.kinds[name] = form
        return Value(ir.Var(name), form)

    def assign(self, variable: Any, value: Any) -> None:
        if isinstance(variable, tuple):
            for pair in zip(variable, value, strict=True):
                self.assign(*pair)
        else:
            self.emit(ir.Assign(variable.expr.name, self.convert(value, variable.kind).expr))

    def define(self, name: str, expr: Expr, kind: Kind) -> Value:
        """Evaluate `expr` here and now, which is what an expression with an effect needs."""
        variable: Value = self.variable(name, kind)
        self.assign(variable, Value(expr, kind))
        return variable

    def hold(self, value: Any, name: str = "t") -> Any:
        """`value` in a form that is cheap to repeat and that later statements cannot change."""
        if isinstance(value, tuple):
            return tuple(self.hold(item, name) for item in value)
        if not isinstance(value, Value):
            return value
        changes = isinstance(value.expr, ir.Var) and value.expr.name in self.changing
        if changes or value.expr.layout.operands:
            return self.define(name, value.expr, value.kind)
        return value

    def value(self, expr: Expr, kind: Kind) -> Value:
        """A result, kept shallow: statements and expressions share the wire's nesting limit."""
        if depth(expr) > _MAX_EXPRESSION_DEPTH:
            return self.define("t", expr, kind)
        return Value(expr, kind)

    def kind(self, value: object) -> Kind:
        """The kind of what must be a number."""
        kind = form_of(value)
        if not isinstance(kind, Kind):
            self.refuse(
                f"expected a number, but this is {describe(value)}",
                "use a number or one element of an array parameter, such as `x[i]`",
            )
        return kind

    def convert(self, value: Any, kind: Kind) -> Value:
        """A number as `kind`. Floats become integers toward zero, and saturate."""
        have = self.kind(value)
        if not isinstance(value, Value):
            return Value(self._literal(value, kind), kind)
        expr = value.expr
        if have is kind:
            return value
        if kind is Kind.BOOL:
            expr = expr.ne(self._literal(0, have))
        elif kind is Kind.F32:
            expr = ir.Cast(DataType.F32, signed(expr) if have is Kind.I32 else expr)
        elif have is Kind.F32 and kind is Kind.I32:
            expr = unsigned(ir.Cast(DataType.I32, expr))
        elif have in (Kind.F32, Kind.BOOL):
            expr = unsigned(expr)
        return self.value(expr, kind)

    def _literal(self, number: float, kind: Kind) -> Expr:
        if kind is Kind.BOOL:
            return ir.LitBool(bool(number))
        if kind is Kind.F32:
            literal = Expr.f32(number)
            # The wire turns a literal -0.0, or a subnormal, into +0.0.
            return -Expr.f32(0.0) if literal.bits >> 23 == 0x100 else literal
        if not -(2**31) <= number < 2**32:
            shown = f"{number}" if abs(number) < 1e30 or number != number else "this constant"
            self.refuse(f"{shown} does not fit in 32 bits", "use a smaller integer, or a float")
        return ir.LitU32(math.trunc(number) % 2**32)

    def cell(self, name: str, first: Form) -> Cell:
        number = next(self._cells)
        if number == len(self._forms):
            self._forms.append(first)
        self._forms[number] = common_form(self._forms[number], first) or first
        return Cell(self, number, name, self.variable(name, self._forms[number]))

    def widen(self, cell: Cell, value: object) -> None:
        form = common_form(self._forms[cell.number], form_of(value))
        if form is None:
            self.refuse(
                f"`{cell.name}` is {describe(value)} here, but {describe(cell.value)} before",
                "keep it a number, or a tuple of numbers of one length",
            )
        self.widened |= form != self._forms[cell.number]
        self._forms[cell.number] = form


class Cell:
    """A variable assigned in several places, whose kind is common to all that it is given.

    That kind is known only at the last assignment. If it turns out wider than was assumed, the
    emitter says so, and the translation starts again with what it has learnt.
    """

    def __init__(self, emitter: Emitter, number: int, name: str, value: Any) -> None:
        self._emitter = emitter
        self.number = number
        self.name = name
        self.value = value

    def assign(self, value: Any) -> None:
        self._emitter.widen(self, value)
        if isinstance(value, tuple):
            value = self._emitter.hold(value)  # Its items may be this cell's own, in another order.
        self._emitter.assign(self.value, value)

    def names(self) -> set[str]:
        def within(value: Any) -> Iterator[str]:
            if isinstance(value, tuple):
                yield from itertools.chain.from_iterable(map(within, value))
            else:
                yield value.expr.name

        return set(within(self.value))


def signed(expr: Expr) -> Expr:
    """A word as an I32."""
    if isinstance(expr, ir.LitU32):
        return ir.LitI32((expr.value ^ 2**31) - 2**31)
    return ir.Cast(DataType.I32, expr)


def unsigned(expr: Expr) -> Expr:
    return ir.Cast(DataType.U32, expr)


def depth(expr: Expr) -> int:
    """The levels of nesting that an expression takes."""
    return 1 + max(map(depth, ir.operands(expr)), default=0)
