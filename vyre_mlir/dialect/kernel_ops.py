"""Kernel IR: the memory, id and subgroup ops that stand beside `arith`, `scf` and `math`.

Memory is made of 32-bit words. Every access has a mask, which holds its bounds guard and its
predicate: where the mask is false a load gives 0 and nothing is written. A load or store of a
`vector<Nxi32>` covers N consecutive words from an index that is a multiple of N.
"""

from typing import Any

from vyre_mlir.dialect.base import Allocates, Pure, Reads, Updates, Vyre, Writes
from vyre_mlir.dialect.mlir import ext, ir

Operand, Result = ext.Operand, ext.Result
Word, Flag, Float = ir.IntegerType[32], ir.IntegerType[1], ir.F32Type


class Words(Vyre.Type, name="words"):
    """A buffer of 32-bit words, in storage or in workgroup memory."""


class Binding(Vyre.Operation, name="binding", traits=[Pure]):
    """A storage buffer of at least `bytes` bytes; `role` says who provides it."""

    buffer: ir.StringAttr
    role: ir.StringAttr
    bytes: ir.IntegerAttr
    words: Result[Words]


class Shared(Vyre.Operation, name="shared", traits=[Allocates]):
    """`count` words of workgroup memory, which start as zeros unless the op is marked `dirty`."""

    count: ir.IntegerAttr
    words: Result[Words]


class Extent(Vyre.Operation, name="extent", traits=[Pure]):
    """How many whole runs of `unit` bytes a storage buffer holds."""

    words: Operand[Words]
    unit: ir.IntegerAttr
    count: Result[Word]


class _Access(Vyre.Operation):
    words: Operand[Words]
    index: Operand[Word]
    mask: Operand[Flag]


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
    """Atomically applies `kind` (add, and, or, xor, min, max, exchange) and gives the old word."""

    value: Operand[Word]
    kind: ir.StringAttr
    old: Result[Word]


class SwapIf(_Access, name="swap_if", traits=[Updates]):
    """Atomically stores `value` if the word is `expected`, and gives the old word."""

    expected: Operand[Word]
    value: Operand[Word]
    old: Result[Word]


class Sync(Vyre.Operation, name="sync", traits=[Updates]):
    """Waits for the whole workgroup, and orders both storage and workgroup memory."""


class Lane(Vyre.Operation, name="lane", traits=[Pure]):
    """The thread's linear index in its workgroup."""

    index: Result[Word]


class _OnAxis(Vyre.Operation, traits=[Pure]):
    axis: ir.IntegerAttr
    value: Result[Word]


class Group(_OnAxis, name="group"):
    """The workgroup's id on an axis."""


class Grid(_OnAxis, name="grid"):
    """The program's number of workgroups on an axis, at least 1."""


class Launched(_OnAxis, name="launched"):
    """This stage's number of workgroups on an axis, which the optimiser sets apart from the grid."""


class Parameter(Vyre.Operation, name="parameter", traits=[Pure]):
    """The push constant in `slot`."""

    slot: ir.IntegerAttr
    value: Result[Word]


class _AcrossLanes(Vyre.Operation, traits=[Updates]):
    """Every thread of the workgroup must reach these together, so no pass may merge or move one."""


class Exchange(_AcrossLanes, name="exchange"):
    """`value` as the thread `source` holds it. `source` is a lane that this 32-lane subgroup has."""

    value: Operand[Word]
    source: Operand[Word]
    shuffled: Result[Word]


class Combine(_AcrossLanes, name="combine"):
    """`kind` (add, mul, min, max, and, or, xor; unsigned) over the lanes of the subgroup."""

    value: Operand[Word]
    kind: ir.StringAttr
    total: Result[Word]


class Vote(_AcrossLanes, name="vote"):
    """A word with bit i set where `flag` is true in lane i of the subgroup."""

    flag: Operand[Flag]
    bits: Result[Word]


class Flush(Vyre.Operation, name="flush", traits=[Pure]):
    """Turns a subnormal into the zero of its sign. A NaN stays some NaN."""

    value: Operand[Float]
    flushed: Result[Float]
