"""Removes the guards and the index arithmetic that ranges prove idle."""

import math
from collections.abc import Callable, Mapping

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering import build
from vyre_mlir.lowering.kernel import remark, stages
from vyre_mlir.lowering.optimize.affine import WORD, atom
from vyre_mlir.lowering.optimize.editing import tidy
from vyre_mlir.lowering.optimize.effects import ACCESSES, MASK
from vyre_mlir.lowering.optimize.ranges import Facts, is_word
from vyre_mlir.lowering.walk import before, body, children, known, nested, rewrite_each

_CONDITIONS = {"scf.if": 0, "arith.select": 0, **dict.fromkeys(ACCESSES, MASK)}
QUOTIENTS, REMAINDERS = ("arith.divui", "arith.shrui"), ("arith.remui", "arith.andi")


def divisor_of(op: ir.Operation) -> int | None:
    """The constant by which an op takes a quotient or a remainder."""
    number = known(op.operands[1])
    if number is not None and op.name == "arith.shrui":
        return 1 << number
    if number is not None and op.name == "arith.andi":
        return number + 1 if (number + 1).bit_count() == 1 else None
    return number or None


def _divide(op: ir.Operation, facts: Facts) -> ir.Value | None:
    """(d·q + g·m + r) / d = q + m / (d/g), where g divides d and 0 ≤ r < g; likewise for `%`.

    This shows that neighbouring lanes share a row, and that their columns are consecutive.
    """
    if not (divisor := divisor_of(op)):
        return None
    wants_quotient = op.name in QUOTIENTS
    whole, rest = facts.exact(op.operands[0]).split(divisor)
    grains = {divisor, 1, *(math.gcd(divisor, weight) for weight in rest.weights.values())}
    for grain in sorted(grains, reverse=True):
        middle, small = rest.split(grain)
        (low, high), (least, most) = facts.span(small), facts.span(middle)
        if low < 0 or high >= grain or least < 0 or most >= WORD:
            continue
        if most * grain < divisor:
            return (whole if wants_quotient else rest).emit()
        if grain == 1 and not whole.weights:
            return None
        part = (build.div if wants_quotient else build.rem)(middle.emit(), divisor // grain)
        return (whole + atom(part) if wants_quotient else atom(part) * grain + small).emit()
    return None


def _extreme(op: ir.Operation, facts: Facts) -> ir.Value | None:
    left, right = op.operands
    low, high = facts.span(facts.exact(left) - facts.exact(right))
    if low < 0 < high:
        return None
    return left if (high <= 0) == (op.name == "arith.minui") else right


def _decided(op: ir.Operation, facts: Facts) -> ir.Value | None:
    truth = facts.decide(op.result)
    return None if truth is None else build.constant(truth)


def _only_value(op: ir.Operation, facts: Facts) -> ir.Value | None:
    low, high = facts.range(op.result)
    return build.constant(low) if low == high else None


Rules = Mapping[str, Callable[[ir.Operation, Facts], ir.Value | None]]
_GUARDS: Rules = {
    "arith.cmpi": _decided,
    **dict.fromkeys(("arith.minui", "arith.maxui"), _extreme),
    **dict.fromkeys(("vyre.lane", "vyre.group", "vyre.launched", "vyre.extent"), _only_value),
}
_DIVISIONS: Rules = dict.fromkeys((*QUOTIENTS, *REMAINDERS), _divide)


def _fold_block(block: ir.Block, facts: Facts, rules: Rules) -> None:
    for op in children(block):
        name = op.name
        if name in rules and (name == "arith.cmpi" or is_word(op.result)):
            with before(op):
                if (value := rules[name](op, facts)) is not None:
                    op.result.replace_all_uses_with(value)
        elif name in _CONDITIONS:
            # The condition may be computed further out, where less is known.
            condition = op.operands[_CONDITIONS[name]]
            if known(condition) is None and (truth := facts.decide(condition)) is not None:
                with before(op):
                    op.operands[_CONDITIONS[name]] = build.constant(truth)
                if name == "arith.select":
                    op.result.replace_all_uses_with(op.operands[1 if truth else 2])
        for number, region in enumerate(op.regions):
            inside = facts.inside(op, number)
            if name == "scf.if" and inside.is_impossible:
                with before(op):
                    op.operands[0] = build.constant(number == 1)
                continue
            for inner in region.blocks:
                _fold_block(inner, inside, rules)


def _never_happens(op: ir.Operation) -> list[ir.Value] | None:
    if known(op.operands[MASK]) != 0:
        return None
    return [build.constant(0, result.type) for result in op.results]


def fold_stage(stage: ir.Operation, *, split_divisions: bool = False) -> None:
    _fold_block(
        body(stage), Facts(stage), {**_GUARDS, **_DIVISIONS} if split_divisions else _GUARDS
    )
    rewrite_each(stage, dict.fromkeys(ACCESSES, _never_happens))
    tidy(stage)


def _guarded(stage: ir.Operation) -> int:
    return sum(known(op.operands[MASK]) is None for op in nested(stage, *ACCESSES))


@named_pass("vyre-fold-guards")
def fold_guards(module: ir.Operation, *, split_divisions: bool = False) -> None:
    """Decides comparisons from the ranges of values.

    Ranges come from ids, declared counts, loop bounds and the conditions around an op. A guard
    goes only if it holds for every grid and every input that is at least its declared length.
    A branch whose conditions contradict each other goes too.
    With `split-divisions` it also takes from a division the part that divides evenly.
    """
    for stage in stages(module):
        guarded = _guarded(stage)
        fold_stage(stage, split_divisions=split_divisions)
        if guarded:
            left = _guarded(stage)
            remark(stage, "vyre-fold-guards", f"{guarded - left} of {guarded} guards were idle")
