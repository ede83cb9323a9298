"""Builds `arith` ops that evaluate a version's formulas, as `artifact/versions.py` does in Python.

A range is two `i64` values. The lower one is below 2³², and the upper one less than 2³² above it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from vyre_mlir.artifact.versions import WORD, Leaf, Term, Version
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.build import add, and_, equal, less, max_, min_, mul, or_, select, sub

Span = tuple[ir.Value, ir.Value]


class Values(NamedTuple):
    """The range of a term. It means nothing where the flag `reached` is false."""

    span: Span
    reached: ir.Value


def wide(number: ir.Value | int) -> ir.Value:
    """A number, or an unsigned integer of any width, as an `i64`."""
    if isinstance(number, int):
        return build.constant(number, build.int_type(64))
    return build.resize(number, 64)


def _choose(flag: ir.Value, a: Span, b: Span) -> Span:
    return select(flag, a[0], b[0]), select(flag, a[1], b[1])


def _any_if(flag: ir.Value, span: Span) -> Span:
    return _choose(flag, (wide(0), wide(WORD - 1)), span)


def _is_single(span: Span) -> ir.Value:
    return equal(*span)


def _unsigned(span: Span) -> Span:
    return span if span[0] is span[1] else _any_if(less(WORD - 1, span[1]), span)


def _product(a: Span, b: Span) -> Span:
    def centred(span: Span) -> Span:
        turn = select(less(span[0], WORD // 2), wide(0), WORD)
        return sub(span[0], turn), sub(span[1], turn)

    a, b = centred(a), centred(b)
    corners = [mul(x, y) for x in a for y in b]
    # The corners can pass 64 bits only if one of these distances between them is too large anyway.
    width_a, width_b = sub(a[1], a[0]), sub(b[1], b[0])
    distances = (
        mul(width_a, build.max_signed(b[0], sub(0, b[0]))),
        mul(width_b, build.max_signed(a[0], sub(0, a[0]))),
        build.shr(mul(width_a, width_b), 1),
    )
    span = functools.reduce(build.min_signed, corners), functools.reduce(build.max_signed, corners)
    return _any_if(less(WORD - 1, functools.reduce(max_, distances)), span)


def _quotient(a: Span, b: Span) -> Span:
    return _any_if(equal(b[0], 0), (build.div(a[0], max_(b[1], 1)), build.div(a[1], max_(b[0], 1))))


def _remainder(a: Span, b: Span) -> Span:
    divisor = max_(b[0], 1)
    is_one_turn = and_(_is_single(b), equal(*(build.div(end, divisor) for end in a)))
    exact = build.rem(a[0], divisor), build.rem(a[1], divisor)
    bounded = wide(0), min_(a[1], sub(b[1], 1))
    return _any_if(equal(b[0], 0), _choose(or_(less(a[1], b[0]), is_one_turn), exact, bounded))


def _bits(exact: Callable[..., ir.Value], most: Callable[..., ir.Value]) -> Callable[..., Span]:
    def apply(a: Span, b: Span) -> Span:
        one = exact(a[0], b[0])
        return _choose(and_(_is_single(a), _is_single(b)), (one, one), (wide(0), most(a[1], b[1])))

    return apply


def _ones(a: ir.Value, b: ir.Value) -> ir.Value:
    ones = or_(a, b)
    for shift in (1, 2, 4, 8, 16):
        ones = or_(ones, build.shr(ones, shift))
    return ones


def _equal(a: Span, b: Span) -> Span:
    is_apart = or_(less(a[1], b[0]), less(b[1], a[0]))
    return wide(and_(equal(a[0], b[1]), equal(a[1], b[0]))), wide(build.not_(is_apart))


def _other_than(a: Span, b: Span) -> Span:
    narrowed = add(a[0], wide(equal(a[0], b[0]))), sub(a[1], wide(equal(a[1], b[0])))
    return _choose(_is_single(b), narrowed, a)


def _is(span: Span, number: int) -> ir.Value:
    return and_(equal(span[0], number), equal(span[1], number))


def _select(flag: Span, a: Span, b: Span) -> Span:
    either = min_(a[0], b[0]), max_(a[1], b[1])
    return _choose(_is(flag, 1), a, _choose(_is(flag, 0), b, either))


_MODULAR: dict[str, Callable[..., Span]] = {
    "add": lambda a, b: (add(a[0], b[0]), add(a[1], b[1])),
    "sub": lambda a, b: (sub(a[0], b[1]), sub(a[1], b[0])),
    "mul": _product,
}
# Each of these gives one value if each operand has one.
_EXACT: dict[str, Callable[..., Span]] = _MODULAR | {
    "min": lambda a, b: (min_(a[0], b[0]), min_(a[1], b[1])),
    "max": lambda a, b: (max_(a[0], b[0]), max_(a[1], b[1])),
    "and": _bits(and_, min_),
    "or": _bits(or_, _ones),
    "xor": _bits(build.xor, _ones),
    "less": lambda a, b: (wide(less(a[1], b[0])), wide(less(a[0], b[1]))),
    "equal": _equal,
}
# Only these can leave a range empty.
_NARROWING: dict[str, Callable[..., Span]] = {
    "count": lambda a, b: (a[0], sub(b[1], 1)),
    "below": lambda a, b: (a[0], build.min_signed(a[1], sub(b[1], 1))),
    "at_most": lambda a, b: (a[0], min_(a[1], b[1])),
    "above": lambda a, b: (max_(a[0], add(b[0], 1)), a[1]),
    "at_least": lambda a, b: (max_(a[0], b[0]), a[1]),
    "other_than": _other_than,
}
_OTHERS: dict[str, Callable[..., Span]] = {"div": _quotient, "rem": _remainder, "select": _select}
OPERATORS = _EXACT | _NARROWING | _OTHERS


def apply(operator: str, operands: Sequence[Values]) -> Values:
    """The range of one operator's result."""
    spans = [it.span if operator in _MODULAR else _unsigned(it.span) for it in operands]
    low, high = OPERATORS[operator](*spans)
    reached = functools.reduce(and_, (it.reached for it in operands))
    if operator in _EXACT and all(span[0] is span[1] for span in spans):
        low = high = and_(low, WORD - 1)
    elif operator in _MODULAR:
        width, low = sub(high, low), and_(low, WORD - 1)
        low, high = _any_if(less(WORD - 1, width), (low, add(low, width)))
    elif operator in _NARROWING:
        reached = and_(reached, build.compare("sle", low, high))
    return Values((low, high), reached)


def evaluate(version: Version, read: Callable[[Term], ir.Value]) -> tuple[ir.Value, list[ir.Value]]:
    """Whether a version suits the launch, and its own grid, which is empty if it has none.

    `read` gives the `i64` of each leaf that is not a constant.
    """
    suits = always = build.constant(True)
    found: list[Values] = []
    for term in version.terms:
        if term.operands:
            found.append(apply(term.operator, [found[place] for place in term.operands]))
        else:
            leaf = wide(term.number) if term.operator == Leaf.CONSTANT else read(term)
            found.append(Values((leaf, leaf), always))
    for span, reached in (found[place] for place in version.requires):
        suits = and_(suits, or_(_is(span, 1), build.not_(reached)))
    counts = (found[place] for place in version.grid)
    return suits, [select(reached, _unsigned(span)[0], 0) for span, reached in counts]
