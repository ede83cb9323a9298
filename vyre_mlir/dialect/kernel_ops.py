"""Kernel IR: the memory, id and subgroup ops that stand beside `arith`, `scf` and `math`.

Memory is made of 32-bit words. Every access has a mask, which holds its bounds guard and its
predicate: where the mask is false a load gives 0 and nothing is written. A load or store of a
`vector<Nxi32>` covers N consecutive words from an index that is a multiple of N.
"""

import re
from typing import Any

from vyre_mlir.dialect import attributes as forms
from vyre_mlir.dialect.attributes import AXIS, IllFormed, Setting
from vyre_mlir.dialect.base import Allocates, Op, Pure, Reads, Type, Updates, Writes
from vyre_mlir.dialect.mlir import ext, ir

Operand: Any = ext.Operand
Result: Any = ext.Result
Word: Any = ir.IntegerType[32]
Flag: Any = ir.IntegerType[1]
Float: Any = ir.F32Type

_COMMON_KINDS = ("add", "and", "or", "xor", "min", "max")


class Words(Type, name="words"):
    """A buffer of 32-bit words, in storage or in workgroup memory."""


class Binding(Op, name="binding", traits=[Pure]):
    """A storage buffer of at least `bytes` bytes; `role` says who provides it."""

    settings = (
        Setting("buffer", forms.TEXT),
        Setting("role", forms.TEXT),
        Setting("bytes", forms.U64),
        Setting("slot", forms.U32, None),
    )
    words: Result[Words]


class Shared(Op, name="shared", traits=[Allocates]):
    """`count` words of workgroup memory, which start as zeros unless the op is marked `dirty`."""

    settings = (Setting("count", forms.U64), Setting("dirty", forms.FLAG, False))
    words: Result[Words]


class Extent(Op, name="extent", traits=[Pure]):
    """How many whole runs of `unit` bytes a storage buffer holds."""

    settings = (Setting("unit", forms.integer(1, 2**64 - 1)),)
    words: Operand[Words]
    count: Result[Word]


class _Access(Op):
    words: Operand[Words]
    index: Operand[Word]
    mask: Operand[Flag]

    def check_rules(self) -> None:
        super().check_rules()
        if not re.fullmatch(r"i32|vector<\d+xi32>", moved := str(self.value.type)):
            raise IllFormed(f"cannot move {moved:.80}. Fix: use i32, or a vector of i32.")


class Fetch(_Access, name="fetch", traits=[Pure]):
    """Loads from a buffer that the stage never writes."""

    value: Result[Any]


class Read(_Access, name="read", traits=[Reads]):
    """Loads from a buffer that may change."""

    value: Result[Any]


class Write(_Access, name="write", traits=[Writes]):
    """Stores to a buffer."""

    value: Operand[Any]


class Update(_Access, name="update", traits=[Updates]):
    """Atomically applies `kind`, without a sign, and gives the old word."""

    settings = (Setting("kind", forms.choice([*_COMMON_KINDS, "exchange"])),)
    value: Operand[Word]
    old: Result[Word]


class SwapIf(_Access, name="swap_if", traits=[Updates]):
    """Atomically stores `value` if the word is `expected`, and gives the old word."""

    expected: Operand[Word]
    value: Operand[Word]
    old: Result[Word]


class Sync(Op, name="sync", traits=[Updates]):
    """Waits for the whole workgroup, and orders both storage and workgroup memory.

    One that is marked `grid` waits for the whole grid, so `vyre-split-stages` cuts there.
    """

    settings = (Setting("grid", forms.FLAG, False),)


class Lane(Op, name="lane", traits=[Pure]):
    """The thread's linear index in its workgroup."""

    index: Result[Word]


class _OnAxis(Op, traits=[Pure]):
    settings = (AXIS,)
    value: Result[Word]


class Group(_OnAxis, name="group"):
    """The workgroup's id on an axis."""


class Grid(_OnAxis, name="grid"):
    """The program's number of workgroups on an axis, at least 1."""


class Launched(_OnAxis, name="launched"):
    """This stage's number of workgroups on an axis, which the optimiser may make differ."""


class Parameter(Op, name="parameter", traits=[Pure]):
    """The push constant in `slot`."""

    settings = (Setting("slot", forms.U32),)
    value: Result[Word]


class _AcrossLanes(Op, traits=[Updates]):
    """Every thread of the workgroup must reach these together, so no pass may merge or move one."""


class Exchange(_AcrossLanes, name="exchange"):
    """`value` as the thread `source` holds it. `source` is a lane of this 32-lane subgroup."""

    value: Operand[Word]
    source: Operand[Word]
    shuffled: Result[Word]


class Combine(_AcrossLanes, name="combine"):
    """`kind`, without a sign, over the lanes of the subgroup."""

    settings = (Setting("kind", forms.choice([*_COMMON_KINDS, "mul"])),)
    value: Operand[Word]
    total: Result[Word]


class Vote(_AcrossLanes, name="vote"):
    """A word with bit i set where `flag` is true in lane i of the subgroup."""

    flag: Operand[Flag]
    bits: Result[Word]


class Flush(Op, name="flush", traits=[Pure]):
    """Turns a subnormal into the zero of its sign. A NaN stays some NaN."""

    value: Operand[Float]
    flushed: Result[Float]
