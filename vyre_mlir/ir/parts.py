"""The value of a program, without the caches and state that `Program` adds."""

from __future__ import annotations

from dataclasses import dataclass

from vyre_mlir.ir.buffers import BufferDecl
from vyre_mlir.ir.integers import U32
from vyre_mlir.ir.statements import ROOT_REGION_GENERATOR, Node, Region


@dataclass(frozen=True, slots=True)
class ProgramParts:
    """The five fields of a program. Equality is exact: buffer order and float bits count."""

    buffers: tuple[BufferDecl, ...]
    workgroup_size: tuple[U32, U32, U32]
    entry: tuple[Node, ...]
    entry_op_id: str | None = None
    non_composable_with_self: bool = False


def region_violation(entry: tuple[Node, ...]) -> str | None:
    """What keeps an entry from running unwrapped, or None if all its statements are Regions."""
    for position, node in enumerate(entry):
        if not isinstance(node, Region):
            return f"top-level statement {position} is a {type(node).__name__}, not a Region"
    return None if entry else "the entry is empty"


def wrap_entry(entry: tuple[Node, ...]) -> tuple[Node, ...]:
    """The entry itself if it is made of Regions, or else one root Region that holds it."""
    return (Region(ROOT_REGION_GENERATOR, None, entry),) if region_violation(entry) else entry
