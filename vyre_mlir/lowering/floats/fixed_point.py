"""Solves a forward analysis over SSA values, in which loops make the facts depend on each other."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

from vyre_mlir.dialect.mlir import ir

Fact = TypeVar("Fact")
# For each value, the function that gives its fact, and the values whose facts that function takes.
Rules = dict[ir.Value, tuple[Callable[..., Fact], Sequence[ir.Value]]]


def solve(
    rules: Rules[Fact], *, best: Fact, unknown: Fact, meet: Callable[[Fact, Fact], Fact]
) -> defaultdict[ir.Value, Fact]:
    """Returns facts that satisfy all the rules, as an optimistic fixed point.

    Each value with a rule starts at `best`, and any other at `unknown`. A value's fact is then
    combined by `meet` with what its rule gives, so facts only weaken, until none changes.
    """
    dependents = defaultdict(list)
    for value, (_, sources) in rules.items():
        for source in sources:
            dependents[source].append(value)

    facts = defaultdict(lambda: unknown, dict.fromkeys(rules, best))
    pending = dict.fromkeys(rules)
    while pending:
        sweep, pending = pending, {}
        for value in sweep:
            pending.pop(value, None)
            rule, sources = rules[value]
            fact = meet(facts[value], rule(*(facts[source] for source in sources)))
            if fact != facts[value]:
                facts[value] = fact
                pending |= dict.fromkeys(dependents[value])
    return facts
