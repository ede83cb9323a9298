"""Composes a kernel from a seed: its coordinates, a few parts that compute values, and the stores.

A theme only tilts the choice of parts toward what one mechanism of the optimiser looks for.
"""

import re
from random import Random
from typing import NamedTuple

from tests.schedules import accesses, loops, terms
from tests.schedules.draft import Axis, Draft, Scope
from tests.schedules.loops import REDUCTIONS, STEPS, STORES, SUMS, dense, ragged, short, triangular

WORKGROUPS = {
    1: ((256,), (256,), (256,), (64,), (128,), (96,), (1024,), (1,)),
    2: ((16, 16), (16, 16), (32, 8), (8, 8), (256,), (1, 64), (5, 3)),
    3: ((8, 8, 4), (16, 16, 1), (32, 4, 2), (256,), (3, 2, 5)),
}
WORDS = (
    *[("f32",)] * 6,
    ("u32",),
    ("i32",),
    ("f16",),
    ("u8",),
    ("f32", "f16", "u8"),
    ("i8", "i32"),
)
NARROW = (*[("u8",)] * 3, *[("f16",)] * 2, ("i8",), ("u16",), ("i16", "u8"), ("f16", "f32"))


def each(*choices):
    """A part without a loop, whose value is one of these terms."""

    def part(draft, scope):
        return [draft.let(terms.varied(draft, scope, draft.pick(*choices)(draft, scope)))]

    return part


def over(nests, choices, steps):
    """A part that is one of these nests of loops, around one of these terms."""

    def part(draft, scope):
        return loops.loop(draft, scope, draft.pick(*nests), draft.pick(*choices), steps)

    return part


def scatter(draft, scope):
    value = terms.varied(draft, scope, terms.element(draft, scope))
    accesses.update_shared(draft, scope, value)
    return []


ONE, ROWS = [[dense]], (*[[dense]] * 8, [triangular], [dense, short])
NESTED = [dense, dense], [dense, dense], [dense, short], [short, dense]
WINDOWS = [short], [dense], [short, short], [short, short], [dense, dense]
ROW_TERMS = (*[terms.element] * 11, terms.looked_up)

PARTS = {
    "map": each(terms.element, terms.element, terms.channels, terms.looked_up),
    "transpose": each(terms.transposed),
    "stencil": each(terms.stencil),
    "window": over(WINDOWS, [terms.window], SUMS),
    "product": over((*ONE * 8, [triangular]), [terms.product], SUMS),
    "nested": over(NESTED, [terms.product], REDUCTIONS),
    "pairs": over([[loops.others]], [terms.interaction], SUMS),
    "reduce": over(ROWS, ROW_TERMS, REDUCTIONS),
    "rewrite": over(ONE, ROW_TERMS, STORES),
    "ragged": over([[ragged]], [terms.element, terms.looked_up], (*REDUCTIONS, *STEPS)),
    "scatter": scatter,
    "loop": over((*ROWS, *NESTED), [*ROW_TERMS, terms.product], STEPS),
}


class Theme(NamedTuple):
    ranks: tuple  # The numbers of coordinates to draw from.
    parts: tuple  # The sequences of parts to draw from.
    elements: tuple = WORDS


# A seed takes these in turn, so that a few seeds in a row meet every mechanism.
THEMES = {
    "product": Theme((2, 2, 2, 3), ("product", "product", "product map", "product product")),
    "rows": Theme(
        (1,), ("reduce rewrite", "reduce reduce rewrite") * 2 + ("rewrite", "rewrite reduce")
    ),
    "stencil": Theme((1, 2, 2, 2, 3), ("stencil",), WORDS + NARROW),
    "narrow": Theme((1, 1, 2, 3), ("map", "map", "map map", "map map map map"), NARROW),
    "reduction": Theme((1, 1, 1, 2), ("reduce", "reduce", "reduce reduce", "map reduce")),
    "ragged": Theme((1, 1, 1, 2), ("ragged", "ragged", "ragged ragged", "map ragged")),
    "transpose": Theme((2, 2, 3), ("transpose",), WORDS + NARROW),
    "nested": Theme((1, 1, 2), ("nested", "nested", "pairs", "map product")),
    "window": Theme((1, 2, 2, 3), ("window",)),
    "scatter": Theme((1, 1, 2), ("scatter", "map scatter", "reduce scatter", "loop")),
    "mixture": Theme((1, 2, 3), tuple(f"{first} {last}" for first in PARTS for last in PARTS)),
}


class Case(NamedTuple):
    """A module that defines `kernel`, and the draft that says what a launch of it needs."""

    seed: int
    theme: str
    source: str
    draft: Draft


def _coordinates(draft, rank):
    """Defines the coordinates, from an id for each or by dividing one id."""
    axes = []
    for name in "zyx"[-rank:]:
        fixed = draft.pick(3, 8, 20, 64, 100) if rank > 1 and draft.chance(0.07) else None
        axes.append(Axis(name, draft.size(f"n{name}", fixed=fixed)))
    sizes = [axis.size for axis in axes]
    draft.nests.append(sizes)
    if rank > 1 and draft.chance(0.25):
        draft.flat_id, draft.threads = axes, (" * ".join(sizes),)
        draft.line("i = vl.global_id()")
        quotients = {
            2: ["i // nx"],
            3: [draft.pick("i // (ny * nx)", "i // nx // ny"), "i // nx % ny"],
        }
        for axis, text in zip(axes, [*quotients[rank], "i % nx"], strict=True):
            draft.line(f"{axis.name} = {text}")
        bounds = [("i", draft.threads[0])]
    else:
        by_id = accesses.ordered(draft, axes[::-1], transposed=0.4)
        draft.threads = tuple(axis.size for axis in by_id)
        for number, axis in enumerate(by_id):
            draft.line(f"{axis.name} = vl.global_id({number})")
        bounds = [(axis.name, axis.size) for axis in axes]
    draft.workgroup = draft.pick(*WORKGROUPS[len(draft.threads)])
    draft.is_guarded = draft.chance(0.3)
    if draft.is_guarded and draft.chance(0.5):
        draft.enter(f"if {' and '.join(f'{name} < {size}' for name, size in bounds)}")
    elif draft.is_guarded:
        with draft.block(f"if {' or '.join(f'{name} >= {size}' for name, size in bounds)}"):
            draft.line("return")
    return tuple(axes)


def _conditional(draft, scope, part):
    """The part under a condition. Its values have others where that is false."""
    with draft.block(f"if {terms.condition(draft, scope)}") as before:
        results = [draft.let(value) for value in part(draft, scope)]
        for result in results:
            before(f"{result.text} = {5.0 if result.is_float else 5}")
    return results


def _store(draft, scope, values):
    """Stores the values side by side in one array, or each in its own, or over an input."""
    inputs = accesses.known(draft, scope, lambda access: access.is_own)
    if values and draft.chance(0.2):
        values = [
            *values,
            *(terms.varied(draft, scope, values[0]) for _ in range(draft.pick(1, 2, 3))),
        ]
    elif values and inputs and draft.chance(0.12):
        value = values.pop()  # It may be the input's own, so 1 is added.
        accesses.write(draft, draft.pick(*inputs), value._replace(text=f"{value.text} + 1"))
    is_alike = len({value.is_float for value in values}) == 1
    for group in [values] if is_alike else [[value] for value in values]:
        accesses.store(draft, scope, group)


def generate(seed):
    draft, name = Draft(Random(seed)), list(THEMES)[seed % len(THEMES)]
    theme = THEMES[name]
    scope = Scope(_coordinates(draft, draft.pick(*theme.ranks)), draft.pick(*theme.elements))
    if draft.is_odd():
        draft.enter(f"if {terms.condition(draft, scope)}")
    unused = []  # The compiler would remove these with their loops, so they are stored.
    for part in map(PARTS.get, draft.pick(*theme.parts).split()):
        start = len(draft.lines)
        results = _conditional(draft, scope, part) if draft.is_odd() else part(draft, scope)
        words = re.findall(r"\w+", "\n".join(draft.lines[start:]))
        unused = [value for value in unused if value.text not in words] + results
        scope = scope.knowing(results)
    _store(draft, scope, unused)
    return Case(seed, name, draft.finish(), draft)
