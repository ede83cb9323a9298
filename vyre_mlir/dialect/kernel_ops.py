"""Kernel IR: the memory, id and subgroup ops that stand beside `arith`, `scf` and `math`.

A buffer is made of words, which all have 32 bits or all have 64. Every access has a mask, which
combines its bounds check with its predicate. Where the mask is false, a load gives 0 and a store
does nothing. A load or store of a vector covers N consecutive words, from an index that is a
multiple of N.

The lowering takes each op's effects from its traits, and its family from its base class.
"""

import re
from enum import IntEnum
from typing import Any

from vyre_mlir.dialect import attributes as forms
from vyre_mlir.dialect.attributes import AXIS, IllFormed, Setting
from vyre_mlir.dialect.base import Allocates, Converges, Op, Pure, Reads, Type, Updates, Writes
from vyre_mlir.dialect.mlir import ext, ir

Operand: Any = ext.Operand
Result: Any = ext.Result
Word: Any = ir.IntegerType[32]
Flag: Any = ir.IntegerType[1]
Float: Any = ir.F32Type

_COMMON_KINDS = ("add", "and", "or", "xor", "min", "max")
FLOAT_KINDS = ("fadd", "fmin", "fmax")
# The size of each type of element that shares a word with others.
NARROW_BITS = {"u8": 8, "i8": 8, "u16": 16, "i16": 16, "f16": 16, "bf16": 16}


class Words(Type, name="words"):
    """A buffer of 32-bit words, in storage, in workgroup memory or in an invocation's own."""


class WideWords(Type, name="wide_words"):
    """A buffer of 64-bit words. Its indices and its `count` are in those, and it holds `i64`s."""


Buffer: Any = Words | WideWords


class Scope(IntEnum):
    """A set of threads that are compared with each other."""

    THREAD = 0
    WORKGROUP = 1
    GRID = 2


class KernelOp(Op):
    """Any op of kernel IR. Equal operands give equal results in all the threads of `uniform_in`."""

    uniform_in = Scope.THREAD

    @classmethod
    def members(cls) -> list[type["KernelOp"]]:
        """The ops of the family that this class heads."""
        below = [member for child in cls.__subclasses__() for member in child.members()]
        return [cls, *below] if "OPERATION_NAME" in vars(cls) else below

    @classmethod
    def names(cls) -> tuple[str, ...]:
        return tuple(member.OPERATION_NAME for member in cls.members())


class Memory(KernelOp):
    """An op whose result is a buffer."""


class Binding(Memory, name="binding", traits=[Pure]):
    """A storage buffer of at least `bytes` bytes; `role` says who provides it."""

    uniform_in = Scope.GRID
    settings = (
        Setting("buffer", forms.TEXT),
        Setting("role", forms.TEXT),
        Setting("bytes", forms.U64),
        Setting("slot", forms.U32, None),
    )
    words: Result[Buffer]


class Shared(Memory, name="shared", traits=[Allocates]):
    """`count` words of workgroup memory, which start as zeros unless the op is marked `dirty`."""

    uniform_in = Scope.WORKGROUP
    settings = (Setting("count", forms.U64), Setting("dirty", forms.FLAG, False))
    words: Result[Buffer]


class Private(Memory, name="private", traits=[Allocates]):
    """`count` words that belong to one invocation, and start as anything. They take no atomics."""

    settings = (Setting("count", forms.U64),)
    words: Result[Buffer]


class Extent(KernelOp, name="extent", traits=[Pure]):
    """The size of a storage buffer in units of `unit` bytes, rounded down."""

    uniform_in = Scope.GRID
    settings = (Setting("unit", forms.integer(1, 2**64 - 1)),)
    words: Operand[Buffer]
    count: Result[Word]


class Access(KernelOp):
    """A load, a store or an atomic, of the word at `index`."""

    words: Operand[Buffer]
    index: Operand[Word]
    mask: Operand[Flag]

    def check_rules(self) -> None:
        super().check_rules()
        word = self._word()
        if not re.fullmatch(rf"{word}|vector<\d+x{word}>", moved := str(self.value.type)):
            raise IllFormed(f"cannot move {moved:.80}", fix=f"use {word}, or a vector of {word}")

    def _word(self) -> str:
        return "i64" if isinstance(self.words.type, WideWords) else "i32"


class Load(Access):
    """An access that changes nothing."""

    uniform_in = Scope.GRID  # `lowering/analysis/uniformity.py` has the exceptions.


class Fetch(Load, name="fetch", traits=[Pure]):
    """Loads from a buffer that the stage never writes."""

    value: Result[Any]


class Read(Load, name="read", traits=[Reads]):
    """Loads from a buffer that may change."""

    value: Result[Any]


class Write(Access, name="write", traits=[Writes]):
    """Stores to a buffer."""

    value: Operand[Any]


class Atomic(Access, traits=[Updates]):
    """An access that reads and changes a word in one step."""

    def check_rules(self) -> None:
        super().check_rules()
        if {str(it.type) for it in (*list(self.operands)[3:], self.old)} != {word := self._word()}:
            raise IllFormed("must take and give one word of its buffer", fix=f"use {word}")


class Update(Atomic, name="update"):
    """Atomically applies the operator `kind` to a word, and gives the old word.

    "smin" and "smax" are signed. The kinds that start with "f" take the word and `value` as the
    bits of floats, flush them if they are `f32`, and leave a canonical NaN. "fmin" and "fmax" keep
    the old bits unless `value`, which must not be a NaN, is strictly beyond it.

    With an `element` type, only the element at `position` in the word changes. It is widened to 32
    bits, combined with `value`, and narrowed again. A word marked `partial` holds a total that
    another update will take as its `value`, so it need not be flushed or canonical.
    """

    settings = (
        Setting("kind", forms.choice([*_COMMON_KINDS, "smin", "smax", *FLOAT_KINDS, "exchange"])),
        Setting("element", forms.choice(NARROW_BITS), None),
        Setting("position", forms.U32, 0),
        Setting("partial", forms.FLAG, False),
    )
    value: Operand[Any]
    old: Result[Any]

    def check_rules(self) -> None:
        super().check_rules()
        fields = self.fields()
        count = 32 // NARROW_BITS.get(fields["element"], 32)
        if fields["position"] >= count:
            raise IllFormed(
                f"has no element at position {fields['position']}",
                fix=f"give an `element` type and a position below {count}",
            )


class SwapIf(Atomic, name="swap_if"):
    """Compare-exchange: stores `value` if the word equals `expected`. Gives the old word."""

    expected: Operand[Any]
    value: Operand[Any]
    old: Result[Any]


class Sync(KernelOp, name="sync", traits=[Converges]):
    """A barrier: waits for the whole workgroup, and orders both storage and workgroup memory.

    One marked `grid` waits for the whole grid, so `vyre-split-stages` ends the stage there.
    """

    settings = (Setting("grid", forms.FLAG, False),)


class Lane(KernelOp, name="lane", traits=[Pure]):
    """The thread's index in its workgroup, which has one dimension."""

    index: Result[Word]


class _OnAxis(KernelOp, traits=[Pure]):
    uniform_in = Scope.GRID
    settings = (AXIS,)
    value: Result[Word]


class Group(_OnAxis, name="group"):
    """The workgroup's id on an axis."""

    uniform_in = Scope.WORKGROUP


class Grid(_OnAxis, name="grid"):
    """The program's number of workgroups on an axis, at least 1."""


class Launched(_OnAxis, name="launched"):
    """This stage's number of workgroups on an axis, after the optimiser has changed the launch."""


class Parameter(KernelOp, name="parameter", traits=[Pure]):
    """The push constant in `slot`."""

    uniform_in = Scope.GRID
    settings = (Setting("slot", forms.U32),)
    value: Result[Word]


class SubgroupOp(KernelOp, traits=[Converges]):
    """An op that passes values between the 32 lanes of a subgroup."""


class Exchange(SubgroupOp, name="exchange"):
    """A shuffle: the `value` that lane `source` of this subgroup holds."""

    value: Operand[Word]
    source: Operand[Word]
    shuffled: Result[Word]


class Combine(SubgroupOp, name="combine"):
    """A reduction of `value` over the lanes of the subgroup, by the unsigned operator `kind`."""

    settings = (Setting("kind", forms.choice([*_COMMON_KINDS, "mul"])),)
    value: Operand[Word]
    total: Result[Word]


class Vote(SubgroupOp, name="vote"):
    """A ballot: a word in which bit i is set if `flag` is true in lane i of the subgroup."""

    flag: Operand[Flag]
    bits: Result[Word]


class Flush(KernelOp, name="flush", traits=[Pure]):
    """Turns a subnormal into the zero of its sign. A NaN stays some NaN."""

    uniform_in = Scope.GRID
    value: Operand[Float]
    flushed: Result[Float]


class Hide(KernelOp, name="hide", traits=[Pure]):
    """The same float, in a form that no compiler can fold to a constant."""

    uniform_in = Scope.GRID
    value: Operand[Float]
    hidden: Result[Float]


class Length(KernelOp, name="length", traits=[Pure]):
    """√(a² + b²) of two floats of one type, with no overflow or underflow on the way."""

    uniform_in = Scope.GRID
    a: Operand[Any]
    b: Operand[Any]
    length: Result[Any]
