"""The terms in which each kind of statement and expression declares what it does.

`analysis/effects.py` answers questions about whole trees from these declarations.
"""

import enum
from dataclasses import dataclass
from enum import auto


class Effect(enum.Flag):
    """What a statement or expression may do, apart from accessing the buffers that it names."""

    NONE = 0
    FAULTS = auto()
    """It fails the run on some data, as a Trap or a signed division by zero does."""
    NEEDS_WORD = auto()
    """It converts an operand to a u32, and faults if the value does not fit, as an index does."""
    ASSIGNS = auto()
    """It declares or changes a variable."""
    RETURNS = auto()
    """It ends the invocation."""
    SYNCHRONIZES = auto()
    """It waits for the rest of the workgroup, the grid or the ranks."""
    CROSSES_LANES = auto()
    """It takes values from the other lanes of the subgroup."""
    COMBINES = auto()
    """It folds the values of many invocations into one, as an atomic or a reduction does."""
    VARIES = auto()
    """Its value may differ between invocations even where its operands and memory are equal."""
    ASYNCHRONOUS = auto()
    """It starts or completes a copy, whose write takes place at the wait."""
    SETS_GRID = auto()
    """It decides how many workgroups run."""
    PRINTS = auto()
    """It writes to standard output."""
    UNKNOWN = auto()
    """It may read, write or update any buffer, including those that it does not name."""


EVERY_EFFECT = ~Effect.NONE


@dataclass(frozen=True, slots=True)
class Behaviour:
    """What one kind of item does itself, leaving out its operands and bodies.

    The strings are the names of the item's fields. `reads`, `writes` and `updates` each give the
    field that names a buffer accessed in that way, where an update is an atomic read-modify-write.
    `mentions` gives a field that names a buffer whose contents are not accessed. If the item
    accesses one element only, `index` gives the operand that selects it.
    """

    effects: Effect = Effect.NONE
    reads: str | None = None
    writes: str | None = None
    updates: str | None = None
    mentions: str | None = None
    index: str | None = None


PURE = Behaviour()
UNDECLARED = Behaviour(EVERY_EFFECT)
