"""Removes the flushes of subnormals that cannot change a result.

Two analyses find them. A forward one bounds each float's magnitude from below, which shows that
some operands are never subnormal. A backward one finds the values whose uses cannot tell a
subnormal from zero. Both write a magnitude as an exponent, so e stands for 2ᵉ.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering.analysis.dataflow import join_sources
from vyre_mlir.lowering.floats.deferral import defer_flushes
from vyre_mlir.lowering.floats.fixed_point import Rules, solve
from vyre_mlir.lowering.floats.reals import is_float, known_float
from vyre_mlir.lowering.kernel import remark, stages, target_of
from vyre_mlir.lowering.walk import nested, replace, setting, users

_SUBNORMAL, _NORMAL, _INFINITE = -149, -126, 128


def _exponent(value: ir.Value) -> int | None:
    """Returns ⌊log₂|c|⌋ for a constant c that is finite and not zero, and otherwise None."""
    number = known_float(value)
    return math.frexp(number)[1] - 1 if number and math.isfinite(number) else None


class _Bound(NamedTuple):
    """What is known of a value whenever it is finite and not zero."""

    least: int = _SUBNORMAL  # Its magnitude is at least 2 to this power, even after rounding.
    positive: bool = False


_VACUOUS = _Bound(_INFINITE, True)  # For a value that is always zero, infinite or NaN.


def _constant(op: ir.Operation) -> _Bound:
    exponent = _exponent(op.result)
    return _VACUOUS if exponent is None else _Bound(exponent, setting(op, "value") > 0)


def _either(*bounds: _Bound) -> _Bound:
    """The bound of a value that may be any one of several."""
    return _Bound(min(bound.least for bound in bounds), all(bound.positive for bound in bounds))


def _difference(op: ir.Operation, a: _Bound, b: _Bound) -> _Bound:
    """Bounds a sum or a difference in which the operands may cancel.

    Both operands are multiples of the smaller one's unit in the last place, and so is the result.
    An operand can cancel a constant only if it is at least half as large as that constant.
    """
    constants = [e - 24 for e in map(_exponent, op.operands) if e is not None]
    return _Bound(max([min(a.least, b.least) - 23, *constants]))


def _sum(op: ir.Operation, a: _Bound, b: _Bound) -> _Bound:
    """Positive terms cannot cancel, so their sum is at least as large as either."""
    return _either(a, b) if a.positive and b.positive else _difference(op, a, b)


def _product(op: ir.Operation, a: _Bound, b: _Bound) -> _Bound:
    is_square = op.operands[0] == op.operands[1]
    return _Bound(a.least + b.least, is_square or (a.positive and b.positive))


def _quotient(op: ir.Operation, a: _Bound, b: _Bound) -> _Bound:
    """A finite divisor is below 2¹²⁸, and a constant one is below the next power of two."""
    exponent = _exponent(op.operands[1])
    ceiling = _INFINITE if exponent is None else exponent + 1
    return _Bound(a.least - ceiling, a.positive and b.positive)


# Each rule takes an op and the bounds of its float operands, and gives the bound of its result.
_FORWARD: dict[str, Callable[..., _Bound]] = {
    "arith.constant": _constant,
    "vyre.flush": lambda op, a: _Bound(max(a.least, _NORMAL), a.positive),
    "arith.negf": lambda op, a: _Bound(a.least),
    "math.absf": lambda op, a: _Bound(a.least, positive=True),
    "arith.select": lambda op, a, b: _either(a, b),
    "arith.addf": _sum,
    "arith.subf": _difference,
    "arith.mulf": _product,
    "arith.divf": _quotient,
    "math.sqrt": lambda op, a: _Bound(a.least // 2, positive=True),
    **dict.fromkeys(("math.exp", "math.exp2", "math.cosh"), lambda op, a: _Bound(positive=True)),
    # These give whole numbers.
    "arith.sitofp": lambda op: _Bound(0),
    "arith.uitofp": lambda op: _Bound(0, positive=True),
    **dict.fromkeys(
        ("math.floor", "math.ceil", "math.trunc", "math.round", "math.roundeven"),
        lambda op, a: _Bound(0, a.positive),
    ),
}


def _joined(*bounds: _Bound) -> _Bound:
    """Bounds a result or a block argument of an `scf` op.

    It keeps only whether the value is normal. This widening makes the analysis of a loop converge
    in a few steps.
    """
    least, positive = _either(*bounds)
    return _Bound(_NORMAL if least >= _NORMAL else _SUBNORMAL, positive)


def _forward(op: ir.Operation, *operands: _Bound) -> _Bound:
    """Applies the op's rule. No float but zero is smaller than the least subnormal."""
    least, positive = _FORWARD[op.name](op, *operands)
    return _Bound(max(least, _SUBNORMAL), positive)


def _bounds(stage: ir.Operation) -> dict[ir.Value, _Bound]:
    """Bounds every float in the stage. Nothing is known about the result of an op with no rule."""
    rules: Rules[_Bound] = {
        op.result: (functools.partial(_forward, op), list(filter(is_float, op.operands)))
        for op in nested(stage, *_FORWARD)
        if is_float(op.result)
    }
    for value, sources in join_sources(stage).items():
        if is_float(value):
            rules[value] = (_joined, sources)
    return solve(rules, best=_VACUOUS, unknown=_Bound(), meet=_either)


# A value has the *blind spot* e if its uses give the same results for every number, of either sign,
# whose magnitude is below 2ᵉ.
_NO_BLIND_SPOT = _SUBNORMAL - 1


def _as_term(other: ir.Value, blind: int, is_same: bool) -> int:
    """The blind spot of a term of a sum.

    A term that is 2²⁵ times smaller than the other term is lost in the rounding. If the other term
    is a constant, that gives a blind spot directly. If not, it is either large enough to absorb
    this term, or so small that the whole sum lies in the result's blind spot.
    """
    exponent = _exponent(other)
    return blind - 27 if exponent is None else max(blind - 27, exponent - 25)


def _as_factor(other: ir.Value, blind: int, is_same: bool) -> int:
    """The square of a number below 2⁻⁷⁵ is +0. A constant factor scales the blind spot."""
    if is_same:
        return max(-75, blind // 2 - 1)
    exponent = _exponent(other)
    return _NO_BLIND_SPOT if exponent is None or blind < _NORMAL else blind - exponent - 2


def _as_compared(other: ir.Value, blind: int, is_same: bool) -> int:
    """All numbers of smaller magnitude than a constant compare with it in the same way.

    Comparing a value with itself only tests for NaN, so there the magnitude never matters.
    """
    exponent = _INFINITE if is_same else _exponent(other)
    return _NO_BLIND_SPOT if exponent is None else exponent


# Each rule gives the blind spot of one operand. It takes the other operand, the blind spot of the
# result, and whether both operands are the same value.
_BINARY = {
    "arith.addf": _as_term,
    "arith.subf": _as_term,
    "arith.mulf": _as_factor,
    "arith.cmpf": _as_compared,
}
# Each rule takes the blind spot of the result, and gives that of the operand.
_UNARY: dict[str, Callable[[int], int]] = {
    # The result is no larger than the operand.
    **dict.fromkeys(("vyre.flush", "arith.negf", "math.absf", "arith.select"), lambda blind: blind),
    # Near 0 the result is the operand.
    **dict.fromkeys(("math.sin", "math.tanh", "math.atan"), lambda blind: min(blind, -30)),
    # Near 0 the result is exactly 1.
    **dict.fromkeys(("math.exp", "math.exp2", "math.cos", "math.cosh"), lambda blind: -30),
}


def _blind_spot(value: ir.Value, spots: dict[ir.Value, int]) -> int:
    """The least blind spot over all uses of the value. A use without a rule has none."""
    spot = _INFINITE
    for use in value.uses:
        op = use.owner.operation
        if op.name in _UNARY:
            spot = min(spot, _UNARY[op.name](spots.get(op.result, _NO_BLIND_SPOT)))
        elif op.name in _BINARY:
            other = op.operands[1 - use.operand_number]
            spot = min(
                spot, _BINARY[op.name](other, spots.get(op.result, _NO_BLIND_SPOT), other == value)
            )
        else:
            return _NO_BLIND_SPOT
    return spot


def _is_flushed_again(value: ir.Value) -> bool:
    """Whether every use multiplies the value by a constant of magnitude at most 1, then flushes.

    A subnormal then ends as the same zero, whether or not it is flushed first.
    """

    def shrinks(op: ir.Operation) -> bool:
        factors = filter(None, map(known_float, op.operands))
        return op.name == "arith.mulf" and any(abs(factor) <= 1 for factor in factors)

    return all(
        shrinks(op) and all(user.name == "vyre.flush" for user in users(op.result))
        for op in users(value)
    )


def _drop_from(stage: ir.Operation) -> None:
    bounds = _bounds(stage)
    for op in [op for op in nested(stage, "vyre.flush") if bounds[op.operands[0]].least >= _NORMAL]:
        replace(op, op.operands)

    # This step comes second because it lets subnormals through, which invalidates the bounds.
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

        before:  a = flush x              after:  b = addf x, 1.0
                 b = addf a, 1.0
                 c = flush b

    A flush is redundant if its operand is never subnormal, as with `1 + x`, a square root or a sum
    of flushed squares. It is also redundant if every use gives the same result for a subnormal as
    for zero, as `1 + x`, `exp x` and `x·x` do. On a target that reads subnormal operands as zeros,
    most sums and products are such uses.
    """
    for stage in stages(module):
        if total := len(nested(stage, "vyre.flush")):
            if target_of(stage).subnormals_are_zero:
                defer_flushes(stage)
            _drop_from(stage)
            left = len(nested(stage, "vyre.flush"))
            remark(stage, "vyre-drop-flushes", f"left {left} of {total} flushes")
