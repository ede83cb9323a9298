"""Finds the flushes that change nothing. Sizes are exponents: e stands for 2ᵉ.

A flush is idle if its operand is never subnormal, which follows from how the operand was made, or
if nothing that uses its result can tell a subnormal from zero.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering.floats.deferral import defer_flushes
from vyre_mlir.lowering.floats.joins import float_joins, is_float
from vyre_mlir.lowering.floats.reals import known_float
from vyre_mlir.lowering.kernel import remark, stages, target_of
from vyre_mlir.lowering.walk import nested, replace, setting, users

_SUBNORMAL, _NORMAL, _INFINITE = -149, -126, 128


def _exponent(value: ir.Value) -> int | None:
    """⌊log₂|c|⌋ of a constant that is finite and not zero."""
    number = known_float(value)
    return math.frexp(number)[1] - 1 if number and math.isfinite(number) else None


class _Fact(NamedTuple):
    """What holds of a value whenever it is finite and not zero."""

    least: int = _SUBNORMAL  # A bound on its size. Rounding cannot cross a power of two.
    positive: bool = False


_VACUOUS = _Fact(_INFINITE, True)


def _constant(op: ir.Operation) -> _Fact:
    exponent = _exponent(op.result)
    return _VACUOUS if exponent is None else _Fact(exponent, setting(op, "value") > 0)


def _either(*facts: _Fact) -> _Fact:
    return _Fact(min(fact.least for fact in facts), all(fact.positive for fact in facts))


def _difference(op: ir.Operation, a: _Fact, b: _Fact) -> _Fact:
    """Both operands are multiples of the lesser's last place, and so is the result.

    To cancel a constant at all, the other operand must be at least half its size.
    """
    constants = [e - 24 for e in map(_exponent, op.operands) if e is not None]
    return _Fact(max([min(a.least, b.least) - 23, *constants]))


def _sum(op: ir.Operation, a: _Fact, b: _Fact) -> _Fact:
    """Terms of one sign do not cancel."""
    return _either(a, b) if a.positive and b.positive else _difference(op, a, b)


def _product(op: ir.Operation, a: _Fact, b: _Fact) -> _Fact:
    is_square = op.operands[0] == op.operands[1]
    return _Fact(a.least + b.least, is_square or (a.positive and b.positive))


def _quotient(op: ir.Operation, a: _Fact, b: _Fact) -> _Fact:
    """A divisor is below 2¹²⁸, or a constant one below the next power of two."""
    exponent = _exponent(op.operands[1])
    ceiling = _INFINITE if exponent is None else exponent + 1
    return _Fact(a.least - ceiling, a.positive and b.positive)


# From an op and the facts of its float operands, the fact of its result.
_FORWARD: dict[str, Callable[..., _Fact]] = {
    "arith.constant": _constant,
    "vyre.flush": lambda op, a: _Fact(max(a.least, _NORMAL), a.positive),
    "arith.negf": lambda op, a: _Fact(a.least),
    "math.absf": lambda op, a: _Fact(a.least, positive=True),
    "arith.select": lambda op, a, b: _either(a, b),
    "arith.addf": _sum,
    "arith.subf": _difference,
    "arith.mulf": _product,
    "arith.divf": _quotient,
    "math.sqrt": lambda op, a: _Fact(a.least // 2, positive=True),
    **dict.fromkeys(("math.exp", "math.exp2", "math.cosh"), lambda op, a: _Fact(positive=True)),
    # These give whole numbers.
    "arith.sitofp": lambda op: _Fact(0),
    "arith.uitofp": lambda op: _Fact(0, positive=True),
    **dict.fromkeys(
        ("math.floor", "math.ceil", "math.trunc", "math.round", "math.roundeven"),
        lambda op, a: _Fact(0, a.positive),
    ),
}


def _joined(_: None, *facts: _Fact) -> _Fact:
    """Keeps only whether the value is normal, so that the facts of a loop settle quickly."""
    least, positive = _either(*facts)
    return _Fact(_NORMAL if least >= _NORMAL else _SUBNORMAL, positive)


def _facts(stage: ir.Operation) -> dict[ir.Value, _Fact]:
    """Assumes the best of every value that has a rule, and weakens that until all rules hold."""
    rules: dict[ir.Value, tuple[Callable[..., _Fact], ir.Operation | None, Sequence[ir.Value]]] = {}
    for op in nested(stage, *_FORWARD):
        if is_float(op.result):
            rules[op.result] = (_FORWARD[op.name], op, list(filter(is_float, op.operands)))
    rules |= {value: (_joined, None, sources) for value, sources in float_joins(stage).items()}
    dependents = defaultdict(list)
    for value, (_, _, sources) in rules.items():
        for source in sources:
            dependents[source].append(value)

    facts = defaultdict(_Fact, dict.fromkeys(rules, _VACUOUS))
    pending = dict.fromkeys(rules)
    while pending:
        sweep, pending = pending, {}
        for value in sweep:
            pending.pop(value, None)
            rule, op, sources = rules[value]
            least, positive = rule(op, *(facts[source] for source in sources))
            fact = _either(facts[value], _Fact(max(least, _SUBNORMAL), positive))
            if fact != facts[value]:
                facts[value] = fact
                pending |= dict.fromkeys(dependents[value])
    return facts


# A value's *blind spot* is a size below which all numbers, of either sign, have the same effect.
_NONE = _SUBNORMAL - 1


def _as_term(other: ir.Value, blind: int, is_same: bool) -> int:
    """A term 2²⁵ times smaller than the other is lost in the rounding.

    The other is a constant, or else it is either large enough for that or leaves the sum blind.
    """
    exponent = _exponent(other)
    return blind - 27 if exponent is None else max(blind - 27, exponent - 25)


def _as_factor(other: ir.Value, blind: int, is_same: bool) -> int:
    """The square of a number below 2⁻⁷⁵ is +0. A constant factor scales the blind spot."""
    if is_same:
        return max(-75, blind // 2 - 1)
    exponent = _exponent(other)
    return _NONE if exponent is None or blind < _NORMAL else blind - exponent - 2


def _as_compared(other: ir.Value, blind: int, is_same: bool) -> int:
    """All numbers smaller than a constant compare alike with it, as all do with themselves."""
    exponent = _INFINITE if is_same else _exponent(other)
    return _NONE if exponent is None else exponent


# From the other operand and the result's blind spot, an operand's.
_BINARY = {
    "arith.addf": _as_term,
    "arith.subf": _as_term,
    "arith.mulf": _as_factor,
    "arith.cmpf": _as_compared,
}
# From the result's blind spot, an operand's.
_UNARY: dict[str, Callable[[int], int]] = {
    # The result is no larger than the operand.
    **dict.fromkeys(("vyre.flush", "arith.negf", "math.absf", "arith.select"), lambda blind: blind),
    # Near 0 the result is the operand.
    **dict.fromkeys(("math.sin", "math.tanh", "math.atan"), lambda blind: min(blind, -30)),
    # Near 0 the result is exactly 1.
    **dict.fromkeys(("math.exp", "math.exp2", "math.cos", "math.cosh"), lambda blind: -30),
}


def _blind_spot(value: ir.Value, spots: dict[ir.Value, int]) -> int:
    spot = _INFINITE
    for use in value.uses:
        op = use.owner.operation
        if op.name in _UNARY:
            spot = min(spot, _UNARY[op.name](spots.get(op.result, _NONE)))
        elif op.name in _BINARY:
            other = op.operands[1 - use.operand_number]
            spot = min(spot, _BINARY[op.name](other, spots.get(op.result, _NONE), other == value))
        else:
            return _NONE
    return spot


def _is_flushed_again(value: ir.Value) -> bool:
    """Whether it is only shrunk and then flushed, so that a subnormal ends as the same zero."""

    def shrinks(op: ir.Operation) -> bool:
        factors = filter(None, map(known_float, op.operands))
        return op.name == "arith.mulf" and any(abs(factor) <= 1 for factor in factors)

    return all(
        shrinks(op) and all(user.name == "vyre.flush" for user in users(op.result))
        for op in users(value)
    )


def _drop_from(stage: ir.Operation) -> None:
    facts = _facts(stage)
    for op in [op for op in nested(stage, "vyre.flush") if facts[op.operands[0]].least >= _NORMAL]:
        replace(op, op.operands)

    # This comes second because it makes subnormals, of which the facts know nothing.
    spots: dict[ir.Value, int] = {}
    for op in reversed(nested(stage, *_UNARY, *_BINARY)):
        if is_float(op.result):
            spot = _blind_spot(op.result, spots)
            if op.name == "vyre.flush" and (spot >= _NORMAL or _is_flushed_again(op.result)):
                replace(op, op.operands)
            else:
                spots[op.result] = spot


@named_pass("vyre-drop-flushes")
def drop_flushes(module: ir.Operation) -> None:
    """Removes each `vyre.flush` that cannot change a result.

    Either its operand is never subnormal (as with `1 + x`, a square root or a sum of squares), or
    every use gives the same for a subnormal as for zero (as with `1 + x`, `exp x` or `x·x`).
    If the target reads subnormal operands as zeros, that goes for most sums and products.
    """
    for stage in stages(module):
        if total := len(nested(stage, "vyre.flush")):
            if target_of(stage).subnormals_are_zero:
                defer_flushes(stage)
            _drop_from(stage)
            left = len(nested(stage, "vyre.flush"))
            remark(stage, "vyre-drop-flushes", f"left {left} of {total} flushes")
