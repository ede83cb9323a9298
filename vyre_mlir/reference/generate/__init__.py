"""Seeded programs with their inputs. Each is valid, race-free and free of faults.

A device must give the interpreter's result on every one: atomics commute or have a single user,
and an approximate float only flows where its error cannot grow past the tolerance.
"""

from collections.abc import Callable

from vyre_mlir.errors import InputError
from vyre_mlir.ir import Node
from vyre_mlir.reference.generate import products, reductions, streams
from vyre_mlir.reference.generate.draft import Case, Draft
from vyre_mlir.reference.generate.freeform import freeform

# Shapes that the optimiser looks for, each with near misses that it must leave alone.
TEMPLATES: dict[str, Callable[[Draft], list[Node]]] = {
    family.__name__: family
    for family in (
        streams.elementwise,
        streams.window,
        streams.automaton,
        streams.hash_chain,
        streams.traversal,
        reductions.narrow_loop,
        reductions.scatter_histogram,
        reductions.gather_histogram,
        reductions.tree,
        reductions.scan,
        reductions.normalise,
        products.matmul,
        products.tiled_matmul,
        products.attention,
    )
}
FAMILIES = {"freeform": freeform, **TEMPLATES}


def generate(seed: int, family: str | None = None) -> Case:
    """The case of that seed. Even seeds are free-form, and odd ones take the templates in turn."""
    if family is None:
        family = list(TEMPLATES)[seed // 2 % len(TEMPLATES)] if seed % 2 else "freeform"
    if family not in FAMILIES:
        raise InputError(f"There is no family {family!r}", fix=f"use one of {', '.join(FAMILIES)}")
    draft = Draft(f"{family}-{seed}")
    return draft.finish(FAMILIES[family](draft))


__all__ = ["FAMILIES", "TEMPLATES", "Case", "generate"]
