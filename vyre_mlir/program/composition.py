"""Wraps statements and whole programs in Regions that name the operation they belong to."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from vyre_mlir import ir
from vyre_mlir.analysis.regions import mark_self_exclusive_region
from vyre_mlir.program.program import Program


def wrap_region(generator: str, body: Iterable[ir.Node], source: str | None) -> ir.Region:
    return ir.Region(generator, source, tuple(body))


def wrap_anonymous_region(generator: str, body: Iterable[ir.Node]) -> ir.Region:
    return wrap_region(generator, body, None)


def wrap_child_region(generator: str, parent: str, body: Iterable[ir.Node]) -> ir.Region:
    return wrap_region(generator, body, parent)


def reparent_program_children(program: Program, parent: str) -> list[ir.Node]:
    """The top-level statements, each as a Region whose source is `parent`."""

    def reparent(node: ir.Node) -> ir.Node:
        if not isinstance(node, ir.Region):
            return wrap_child_region(f"inline::{parent}", parent, [node])
        if node.generator == ir.ROOT_REGION_GENERATOR:
            return replace(node, generator=f"inline::{parent}", source_region=parent)
        return replace(node, source_region=parent)

    return list(map(reparent, program.entry()))


def tag_program(parent: str, program: Program) -> Program:
    """The program as one Region of the operation `parent`."""
    exclusive = program.is_non_composable_with_self()
    generator = mark_self_exclusive_region(parent) if exclusive else parent
    children = reparent_program_children(program, parent)
    return program.with_rewritten_entry([wrap_anonymous_region(generator, children)])
