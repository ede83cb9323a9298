"""Removes flushes on targets whose arithmetic already reads a subnormal operand as zero.

The hardware does that only for ops that it really executes. LLVM or the driver folds constants by
IEEE's rules, which keep subnormals. So a flush is left to an op only if the op has an *opaque*
operand: one whose value no compiler can work out, or else is 0 or NaN, which fold the same way
under both rules.
"""

import operator
from collections.abc import Callable, Iterable, Mapping

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.analysis.dataflow import CONTROL_FLOW, LOOPS, join_sources
from vyre_mlir.lowering.analysis.effects import BUFFERS, STORES, unknown_ops
from vyre_mlir.lowering.convert.formats import NAN
from vyre_mlir.lowering.floats.fixed_point import Rules, solve
from vyre_mlir.lowering.floats.reals import is_float, known_float
from vyre_mlir.lowering.walk import (
    after,
    blocks,
    definition,
    known,
    nested,
    replace,
    results_of,
    terminator,
    users,
)

_ARITHMETIC = ("arith.addf", "arith.subf", "arith.mulf", "math.fma")
_COPIES = ("arith.negf", "math.absf", "arith.select")  # These pass a subnormal on unflushed.

_Sources = dict[ir.Value, list[ir.Value]]


def _all(*opaque: bool) -> bool:
    return all(opaque)


# A rule is told which operands of an op are opaque, and says whether the result is.
_OPAQUE_IF: dict[str, Callable[..., bool]] = {
    **dict.fromkeys(("vyre.flush", "arith.bitcast", "arith.negf", "math.absf"), _all),
    "arith.addf": _all,
    "arith.subf": _all,
    "arith.mulf": lambda a, b: a or b,
    "math.fma": lambda a, b, c: (a or b) and c,
    "arith.select": lambda condition, a, b: a and b,
    "vyre.fetch": lambda words, index, mask: True,
    "vyre.read": lambda words, index, mask: words,
}


def _opaque(stage: ir.Operation, joins: _Sources) -> Mapping[ir.Value, bool]:
    """Says of each value whether it is opaque."""
    rules: Rules[bool] = {value: (_all, sources) for value, sources in joins.items()}
    for op in nested(stage, *_OPAQUE_IF):
        rules[op.result] = (_OPAQUE_IF[op.name], list(op.operands))
    for constant in results_of(stage, "arith.constant"):
        if known(constant) in (0, NAN) or known_float(constant) == 0:
            rules[constant] = (_all, [])
    # A compiler may forward a store to a later read, so a buffer is opaque only if everything that
    # is stored in it is. An unknown op might store anything.
    if not unknown_ops(stage):
        for words in results_of(stage, *BUFFERS):
            rules[words] = (_all, [op.operands[-1] for op in users(words) if op.name in STORES])
    return solve(rules, best=True, unknown=False, meet=operator.and_)


def _runs_on_hardware(op: ir.Operation, opaque: Mapping[ir.Value, bool]) -> bool:
    """Whether the op is sure to treat a subnormal operand as zero.

    Its result must be flushed as well, because a compiler may simplify x·1 to x.
    """
    return (
        op.name in _ARITHMETIC
        and any(opaque[operand] for operand in op.operands[:2])
        and all(user.name == "vyre.flush" for user in users(op.result))
    )


def _with_sources(values: Iterable[ir.Value], sources: _Sources) -> set[ir.Value]:
    """The values, and every value of which one of them may be a copy."""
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
            with after(loop):
                flushed = build.flush(result)
            result.replace_all_uses_except(flushed, definition(flushed))


def defer_flushes(stage: ir.Operation) -> None:
    """Removes each flush whose result reaches only other flushes and the hardware's arithmetic."""
    _flush_after_loops(stage)
    copied = {value: sources for value, sources in join_sources(stage).items() if is_float(value)}
    opaque = _opaque(stage, copied)
    control = nested(stage, *CONTROL_FLOW)
    joining = {*control, *(terminator(block) for op in control for block in blocks(op))}
    observed_directly = []
    for op in nested(stage):
        if op.name in _COPIES:
            copied[op.result] = list(op.operands)
        elif not (op in joining or op.name == "vyre.flush" or _runs_on_hardware(op, opaque)):
            observed_directly += op.operands
    observed = _with_sources(observed_directly, copied)
    for op in [op for op in nested(stage, "vyre.flush") if op.result not in observed]:
        replace(op, op.operands)
