"""What the statements and expressions of a program do, according to their classes' declarations.

Ask this module instead of listing kinds of node. A class that declares no `behaviour`, an
extension and an opaque operator have every effect, so a new kind is never taken to be harmless.

    found = effects_of(program.entry())
    found.may_write("out")
    found.only(Effect.ASSIGNS | Effect.FAULTS | Effect.NEEDS_WORD)
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from vyre_mlir import ir
from vyre_mlir.ir import Effect


@dataclass(frozen=True, slots=True)
class Effects:
    """What some items may do when they run.

    `reads`, `writes` and `updates` hold the buffers that the items name for plain reads, plain
    writes and atomic updates. An item with `Effect.UNKNOWN` may access any other buffer too, so
    decide what is safe with the methods, which allow for that.
    """

    flags: Effect
    reads: frozenset[str]
    writes: frozenset[str]
    updates: frozenset[str]

    def has(self, effects: Effect) -> bool:
        """Whether any of `effects` is present."""
        return bool(self.flags & effects)

    def only(self, allowed: Effect) -> bool:
        """Whether nothing happens beyond `allowed` and accesses to the buffers that are named."""
        return self.flags in allowed

    def may_read(self, buffer: str) -> bool:
        """Whether the buffer may be read, plainly or by an atomic."""
        return buffer in self.reads or buffer in self.updates or self.has(Effect.UNKNOWN)

    def may_write(self, buffer: str) -> bool:
        """Whether the buffer may be changed, plainly or by an atomic."""
        return buffer in self.writes or buffer in self.updates or self.has(Effect.UNKNOWN)

    @property
    def changes_memory(self) -> bool:
        """Whether any buffer may be changed."""
        return bool(self.writes or self.updates) or self.has(Effect.UNKNOWN | Effect.ASYNCHRONOUS)

    @property
    def may_fault(self) -> bool:
        """Whether some data may fail the run.

        Types are not known here, so every division and every index counts. A caller that knows its
        indices, loop bounds and cast operands to fit in a u32 can ask `has(Effect.FAULTS)` instead.
        """
        return self.has(Effect.FAULTS | Effect.NEEDS_WORD)

    @property
    def cooperates(self) -> bool:
        """Whether invocations wait for each other or exchange values between lanes."""
        return self.has(Effect.SYNCHRONIZES | Effect.CROSSES_LANES)


def effects_of(items: Sequence[ir.Item]) -> Effects:
    """The effects of some statements or expressions, including all that is nested in them."""
    return _collect(ir.walk(items))


def own_effects(item: ir.Item) -> Effects:
    """The effects of one statement or expression, leaving out its operands and bodies."""
    return _collect([item])


def element_index(item: ir.Item) -> ir.Expr | None:
    """The index of the one element that an item accesses, or None if it may access any other."""
    field = item.own_behaviour().index
    return None if field is None else getattr(item, field)


def _collect(items: Iterable[ir.Item]) -> Effects:
    flags = Effect.NONE
    reads: set[str] = set()
    writes: set[str] = set()
    updates: set[str] = set()
    for item in items:
        does = item.own_behaviour()
        if does is ir.PURE:
            continue
        flags |= does.effects
        for field, buffers in (does.reads, reads), (does.writes, writes), (does.updates, updates):
            if field is not None:
                buffers.add(getattr(item, field))
    return Effects(flags, frozenset(reads), frozenset(writes), frozenset(updates))
