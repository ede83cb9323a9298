"""Removes flushes on targets whose arithmetic already reads a subnormal operand as zero.

The hardware does that only for ops that it really executes. LLVM or the driver folds constants by
IEEE's rules, which keep subnormals. So a flush is left to an op only if the op has an *opaque*
operand: one whose value no compiler can work out, or else is 0 or NaN, which fold the same way
under both rules.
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

# A rule is told which operands of an op are opaque, and says whether the result is.
_Rule = Callable[[Sequence[bool]], bool]
_OPAQUE_IF: dict[str, _Rule] = {
    **dict.fromkeys(("vyre.flush", "arith.bitcast", "arith.negf", "math.absf"), all),
    "arith.addf": all,
    "arith.subf": all,
    "arith.mulf": any,
    "math.fma": lambda opaque: any(opaque[:2]) and opaque[2],
    "arith.select": lambda opaque: all(opaque[1:]),
    "vyre.fetch": lambda opaque: True,
    "vyre.read": lambda opaque: opaque[0],
}


def _stored(words: ir.Value) -> list[ir.Value]:
    """The values that are written to a buffer, and that a later read of it may therefore return."""
    return [op.operands[-1] for op in users(words) if len(op.operands) > 3]


def _opaque(stage: ir.Operation) -> set[ir.Value]:
    """Finds the opaque values, as an optimistic fixed point.

    It assumes that every value with a rule is opaque, and then removes those whose rule fails.
    """
    rules: dict[ir.Value, tuple[_Rule, Sequence[ir.Value]]]
    rules = {value: (all, sources) for value, sources in float_joins(stage).items()}
    for op in nested(stage, *_OPAQUE_IF):
        rules[op.result] = (_OPAQUE_IF[op.name], list(op.operands))
    for op in nested(stage, "vyre.binding", "vyre.shared"):
        rules[op.result] = (all, _stored(op.result))

    constants = [op.result for op in nested(stage, "arith.constant")]
    opaque = {*rules, *(c for c in constants if known(c) in (0, NAN) or known_float(c) == 0)}
    dependents = defaultdict(list)
    for value, (_, sources) in rules.items():
        for source in sources:
            dependents[source].append(value)
    pending = list(rules)
    while pending:
        value = pending.pop()
        rule, sources = rules[value]
        if value in opaque and not rule([source in opaque for source in sources]):
            opaque.remove(value)
            pending += dependents[value]
    return opaque


def _runs_on_hardware(op: ir.Operation, opaque: set[ir.Value]) -> bool:
    """Whether the op is sure to treat a subnormal operand as zero.

    Its result must be flushed as well, because a compiler may simplify x·1 to x.
    """
    return (
        op.name in _ARITHMETIC
        and any(operand in opaque for operand in op.operands[:2])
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
    """Flushes each float result of a loop, so that the flush in every iteration can go."""
    for loop in nested(stage, *LOOPS):
        for result in filter(is_float, loop.results):
            with ir.InsertionPoint.after(loop), loop.location:
                flushed = build.flush(result)
            result.replace_all_uses_except(flushed, definition(flushed))


def defer_flushes(stage: ir.Operation) -> None:
    """Removes each flush whose result reaches only other flushes and the hardware's arithmetic."""
    _flush_after_loops(stage)
    opaque, copied = _opaque(stage), float_joins(stage)
    observed_directly = []
    for op in nested(stage):
        if op.name in _COPIES:
            copied[op.result] = list(op.operands)
        elif not (op.name.startswith(("scf.", "vyre.flush")) or _runs_on_hardware(op, opaque)):
            observed_directly += op.operands
    observed = _with_sources(observed_directly, copied)
    for op in [op for op in nested(stage, "vyre.flush") if op.result not in observed]:
        replace(op, op.operands)
