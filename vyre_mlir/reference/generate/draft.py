"""A program under construction: its random choices, its buffers and their contents."""

import itertools
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from vyre_mlir.ir import Access, BufferDecl, DataType, Expr, Node, Operand, Var
from vyre_mlir.program import Program
from vyre_mlir.reference.invocations import Triple
from vyre_mlir.reference.values import Value

T = TypeVar("T")

EDGE_WORDS = (
    *(0, 1, 2, 3, 7, 31, 32, 33, 255, 256, 0xFFFF, 0x1_0000, 0x100_0001),
    *(0x7FFF_FFFF, 0x8000_0000, 0x8000_0001, 0xFFFF_FFFE, 0xFFFF_FFFF),
)
_EDGE_MAGNITUDES = (0, 1e-45, 1e-39, 2.0**-126, 1e-20, 0.5, 1, 1.5, 2.5, 65520, 2.0**31, 2.0**32)
EDGE_FLOATS = tuple(
    sign * magnitude
    for magnitude in (*_EDGE_MAGNITUDES, 3.4e38, np.inf, np.nan)
    for sign in (1, -1)
)


@dataclass(frozen=True)
class Sample:
    """A program, and the arguments of one run."""

    name: str
    program: Program
    inputs: dict[str, bytes]
    grid: Triple | None


class Draft:
    """The state that all families share. Its random choices follow from `name` alone."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.random = random.Random(name)
        self.workgroup_size: Triple = (1, 1, 1)
        self.grid: Triple | None = None
        self._buffers: list[BufferDecl] = []
        self._inputs: dict[str, bytes] = {}
        self._numbers = itertools.count()

    def finish(self, body: list[Node]) -> Sample:
        program = Program.wrapped(self._buffers, self.workgroup_size, body)
        return Sample(self.name, program, self._inputs, self.grid)

    def one_of(self, *options: T) -> T:
        return self.random.choice(options)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def size(self, most: int) -> int:
        """A size up to `most`, often large: a power of two, one more or less, or any number."""
        power = 1 << round(self.random.triangular(0, 1, 1) * (most.bit_length() - 1))
        size = self.one_of(power, power, power - 1, power + 1, self.random.randint(1, most))
        return max(1, min(size, most))

    def fresh(self, stem: str) -> str:
        return f"{stem}{next(self._numbers)}"

    def let(self, body: list[Node], stem: str, value: Operand) -> Var:
        """Append the binding of a new variable to `body`."""
        name = self.fresh(stem)
        body.append(Node.let_bind(name, value))
        return Var(name)

    def line(self, *widths: int) -> int:
        """Choose a one-dimensional workgroup; returns its width."""
        width = self.one_of(*widths or (1, 7, 32, 48, 64, 64, 100, 128, 256, 256))
        self.workgroup_size = (width, 1, 1)
        return width

    def cover(self, invocations: int) -> None:
        """Sometimes choose an explicit grid, which may be exact, too large or too small."""
        if self.chance(0.25):
            needed = -(-invocations // self.workgroup_size[0])
            self.grid = (max(1, needed + self.one_of(0, 0, 1, 5, -1)), 1, 1)

    def length(self, buffer: str, count: int) -> Expr:
        """A buffer's length, either as a constant or as a value read at run time."""
        return self.one_of(Expr.u32(count), Expr.buf_len(buffer))

    def guard(self, index: Expr, limit: Operand, body: list[Node]) -> list[Node]:
        """Guard `body` with `index < limit`, in one of the ways that people write that."""
        return self.one_of(
            [Node.if_then(index.lt(limit), body)],
            [Node.if_then(index.lt(limit), body)],
            [Node.if_then(Expr.gt(limit, index), body)],
            [Node.if_then(index.ge(limit), [Node.return_()]), *body],
        )

    def noise(self, count: int) -> Value:
        return np.frombuffer(self.random.randbytes(4 * count), np.uint32)

    def words(self, count: int, below: int) -> Value:
        """Random words below a bound. Sometimes one in a hundred is an edge value instead."""
        words = self.noise(count) % np.uint32(below)
        return self._sprinkle(words, EDGE_WORDS, 100) if self.chance(0.5) else words

    def reals(self, count: int, low: float = -2, high: float = 2) -> Value:
        """Random floats from a range, with no edge values."""
        return (low + (high - low) * (self.noise(count) + 0.5) / 2**32).astype(np.float32)

    def contents(self, element: DataType, count: int) -> Value:
        """Any values of a type, with many from the edges of its range."""
        if element == DataType.F32:
            return self._sprinkle(self.reals(count, -50, 50), EDGE_FLOATS, self.one_of(3, 50))
        size = element.packed_size(count) or 0
        words = self.noise(-(-size // 4)) >> np.uint32(self.one_of(0, 0, 24))
        return self._sprinkle(words, EDGE_WORDS, 4).view(np.uint8)[:size]

    def input(self, element: DataType, data: Value) -> str:
        access = Access.UNIFORM if self.chance(0.1) else Access.READ_ONLY
        return self._supplied(self._declare("in", access, element), data)

    def output(self, element: DataType, count: int, *, atomic: bool = False) -> str:
        """A returned buffer, which either starts as zeros or comes with contents."""
        buffer = self._declare("out", Access.READ_WRITE, element)
        if self.chance(0.4):
            return self._supplied(buffer, self.contents(element, count))
        if not any(other.is_output for other in self._buffers) and self.chance(0.6):
            buffer = BufferDecl.output(buffer.name, buffer.binding, element)
        elif atomic or self.chance(0.5):
            buffer = buffer.with_pipeline_live_out(True)
        else:
            buffer = self._declare("out", Access.WRITE_ONLY, element)
        return self._add(buffer.with_count(count))

    def shared(self, element: DataType, count: int) -> str:
        return self._add(BufferDecl.workgroup(self.fresh("shared"), count, element))

    def _declare(self, stem: str, access: Access, element: DataType) -> BufferDecl:
        return BufferDecl.storage(self.fresh(stem), len(self._buffers), access, element)

    def _supplied(self, buffer: BufferDecl, data: Value) -> str:
        """Add a buffer with its contents. It declares its true count, a lower one, or none."""
        self._inputs[buffer.name] = data.tobytes()
        count = buffer.element.element_count(data.nbytes)
        return self._add(
            buffer.with_count(self.one_of(count, count, count, 0, 0, (count + 1) // 2))
        )

    def _add(self, buffer: BufferDecl) -> str:
        self._buffers.append(buffer.with_bytes_extraction(buffer.element == DataType.BYTES))
        return buffer.name

    def _sprinkle(self, data: Value, edges: Sequence[float], one_in: int) -> Value:
        choice = self.noise(len(data))
        picked = np.array(edges, data.dtype)[choice // one_in % len(edges)]
        return np.where(choice % one_in == 0, picked, data)
