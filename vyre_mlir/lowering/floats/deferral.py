"""Leaves flushes to hardware whose arithmetic reads a subnormal operand as zero.

A compiler further down folds constants by IEEE's rules, not the hardware's. So an op is trusted
only if one of its operands is *hidden*: no compiler can know it, or else it is 0 or NaN.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.convert.formats import NAN
from vyre_mlir.lowering.floats.joins import LOOPS, float_joins, is_float
from vyre_mlir.lowering.floats.reals import known_float
from vyre_mlir.lowering.walk import definition, known, nested, replace, users

_ARITHMETIC = ("arith.addf", "arith.subf", "arith.mulf", "math.fma")
_COPIES = ("arith.negf", "math.absf", "arith.select")

# From whether each operand of an op is hidden, whether its result is.
_Rule = Callable[[Sequence[bool]], bool]
_HIDES: dict[str, _Rule] = {
    **dict.fromkeys(("vyre.flush", "arith.bitcast", "arith.negf", "math.absf"), all),
    "arith.addf": all,
    "arith.subf": all,
    "arith.mulf": any,
    "math.fma": lambda hidden: any(hidden[:2]) and hidden[2],
    "arith.select": lambda hidden: all(hidden[1:]),
    "vyre.fetch": lambda hidden: True,
    "vyre.read": lambda hidden: hidden[0],
}


def _stored(words: ir.Value) -> list[ir.Value]:
    """The values that a read may give back, besides what the buffer started with."""
    return [op.operands[-1] for op in users(words) if len(op.operands) > 3]


def _hidden(stage: ir.Operation) -> set[ir.Value]:
    """Assumes that every value with a rule is hidden, and drops those whose rule fails."""
    rules: dict[ir.Value, tuple[_Rule, Sequence[ir.Value]]]
    rules = {value: (all, sources) for value, sources in float_joins(stage).items()}
    for op in nested(stage, *_HIDES):
        rules[op.result] = (_HIDES[op.name], list(op.operands))
    for op in nested(stage, "vyre.binding", "vyre.shared"):
        rules[op.result] = (all, _stored(op.result))

    constants = [op.result for op in nested(stage, "arith.constant")]
    hidden = {*rules, *(c for c in constants if known(c) in (0, NAN) or known_float(c) == 0)}
    dependents = defaultdict(list)
    for value, (_, sources) in rules.items():
        for source in sources:
            dependents[source].append(value)
    pending = list(rules)
    while pending:
        value = pending.pop()
        rule, sources = rules[value]
        if value in hidden and not rule([source in hidden for source in sources]):
            hidden.remove(value)
            pending += dependents[value]
    return hidden


def _is_trusted(op: ir.Operation, hidden: set[ir.Value]) -> bool:
    """Its result must be flushed too, since a compiler may turn x·1 into x."""
    return (
        op.name in _ARITHMETIC
        and any(operand in hidden for operand in op.operands[:2])
        and all(user.name == "vyre.flush" for user in users(op.result))
    )


def _with_sources(
    values: Iterable[ir.Value], sources: Mapping[ir.Value, Sequence[ir.Value]]
) -> set[ir.Value]:
    found, pending = set(), list(values)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += sources.get(value, ())
    return found


def _flush_after_loops(stage: ir.Operation) -> None:
    """One flush of a total can then stand for the flush of every step."""
    for loop in nested(stage, *LOOPS):
        for result in filter(is_float, loop.results):
            with ir.InsertionPoint.after(loop), loop.location:
                flushed = build.flush(result)
            result.replace_all_uses_except(flushed, definition(flushed))


def defer_flushes(stage: ir.Operation) -> None:
    """Remove each flush whose result reaches nothing but trusted arithmetic and other flushes."""
    _flush_after_loops(stage)
    hidden, copied = _hidden(stage), float_joins(stage)
    seen = []
    for op in nested(stage):
        if op.name in _COPIES:
            copied[op.result] = list(op.operands)
        elif not (op.name.startswith(("scf.", "vyre.flush")) or _is_trusted(op, hidden)):
            seen += op.operands
    seen_as_they_are = _with_sources(seen, copied)
    for op in [op for op in nested(stage, "vyre.flush") if op.result not in seen_as_they_are]:
        replace(op, op.operands)
