"""Reads and writes the bytes of one of Vyre's graphs."""

import json
import struct
from collections.abc import Callable, Sequence
from typing import TypeVar

from vyre_mlir.containers.elements import element_text, parse_element
from vyre_mlir.containers.records import Contract, External, GraphNode, Input, Lifetime, Output
from vyre_mlir.containers.rules import Checker
from vyre_mlir.errors import WireError
from vyre_mlir.ir import Access, DataType
from vyre_mlir.program import Program
from vyre_mlir.wire.cursor import Cursor, MalformedWire
from vyre_mlir.wire.primitives import u8, u32

T = TypeVar("T")

MAGIC, VERSION = b"VGR0", 2
MAX_BYTES = 2**28
_MAX_RECORDS, _MAX_NAME_BYTES, _MAX_TYPE_BYTES, _MAX_RANK = 1_000_000, 4096, 65_536, 256

# A member's tag is its position.
_ACCESSES = (Access.READ_ONLY, Access.READ_WRITE, Access.WRITE_ONLY, Access.UNIFORM)
_LIFETIMES = tuple(Lifetime)

Parts = tuple[tuple[External, ...], tuple[GraphNode, ...]]


def decode(data: bytes) -> Parts:
    """The externals and the nodes of a valid graph."""
    try:
        return _Reader(data).graph()
    except MalformedWire as error:
        raise WireError(
            f"cannot read the graph: at byte {error.offset}, {error.problem}",
            error.offset,
            "Wire",
            fix="export it again; these bytes are damaged, or are not a graph of Vyre 0.7",
        ) from None


class _Reader(Cursor):
    def __init__(self, data: bytes) -> None:
        super().__init__(data, 0)
        self._elements: dict[bytes, DataType] = {}

    def graph(self) -> Parts:
        if len(self.data) > MAX_BYTES:
            raise self.error(f"it is larger than the limit of {MAX_BYTES:,} bytes")
        if self.take(len(MAGIC)) != MAGIC:
            raise self.error(f"it does not start with {MAGIC.decode()}", 0)
        if (version := self.unsigned(2)) != VERSION:
            raise self.error(f"its version is {version}, and only {VERSION} is read", len(MAGIC))
        externals = self._list("externals", lambda: External(self._name(), self._contract()))
        checker = Checker(externals)
        nodes = self._list("nodes", lambda: self._node(checker))
        self.finish("the last node")
        return externals, nodes

    def _list(self, what: str, read: Callable[[], T], limit: int = _MAX_RECORDS) -> tuple[T, ...]:
        return tuple([read() for _ in range(self.count(f"the number of {what}", limit))])

    def _name(self) -> str:
        if not (name := self.text(self.count("a name's length", _MAX_NAME_BYTES))):
            raise self.error("a name is empty", self.position - 4)
        return name

    def _tag(self, what: str, members: Sequence[T]) -> T:
        if (tag := self.u8()) >= len(members):
            raise self.error(f"{tag} is not a tag of {what}", self.position - 1)
        return members[tag]

    def _element(self) -> DataType:
        start = self.position
        text = self.take(self.count("an element type's length", _MAX_TYPE_BYTES))
        if text not in self._elements:
            try:
                self._elements[text] = parse_element(json.loads(text.decode()))
            except (ValueError, RecursionError) as error:
                raise self.error(f"{text[:40]!r} is not an element type: {error}", start) from None
        return self._elements[text]

    def _extent(self) -> int | str:
        return self._name() if self.boolean() else self.unsigned(8)

    def _contract(self) -> Contract:
        return Contract(
            self._element(),
            self._list("dimensions", self._extent, _MAX_RANK),
            self._tag("an access", _ACCESSES),
            self._tag("a lifetime", _LIFETIMES),
        )

    def _output(self) -> Output:
        buffer, name, contract = self._name(), self._name(), self._contract()
        return Output(buffer, name, contract, self.u32() if self.boolean() else None)

    def _node(self, checker: Checker) -> GraphNode:
        name, length, start = self._name(), self.u32(), self.position
        data = self.take(length)
        try:
            program = Program.from_wire(data)
        except WireError as error:
            raise self.error(f"in node {name!r}, {error.cause}", start) from None
        inputs = self._list("inputs", lambda: Input(self._name(), self.u32(), self._contract()))
        node = GraphNode(name, program, inputs, self._list("outputs", self._output))
        checker.add(node)
        return node


def encode(externals: Sequence[External], nodes: Sequence[GraphNode]) -> bytes:
    """The bytes of a graph. Reading them again applies every limit and rule to it."""
    try:
        start = MAGIC + VERSION.to_bytes(2, "little")
        data = start + _list(_external, externals) + _list(_node, nodes)
    except (struct.error, ValueError) as error:
        raise WireError(
            f"cannot write the graph: {error}",
            kind="Wire",
            fix="use names of valid Unicode, numbers from 0 up, and no workgroup access",
        ) from None
    decode(data)
    return data


def _list(write: Callable[[T], bytes], items: Sequence[T]) -> bytes:
    return u32(len(items)) + b"".join(map(write, items))


def _blob(data: bytes) -> bytes:
    return u32(len(data)) + data


def _name(name: str) -> bytes:
    return _blob(name.encode())


def _extent(extent: int | str) -> bytes:
    return b"\1" + _name(extent) if isinstance(extent, str) else struct.pack("<BQ", 0, extent)


def _contract(contract: Contract) -> bytes:
    tags = u8(_ACCESSES.index(contract.access)) + u8(_LIFETIMES.index(contract.lifetime))
    return _blob(element_text(contract.element)) + _list(_extent, contract.shape) + tags


def _external(value: External) -> bytes:
    return _name(value.name) + _contract(value.contract)


def _input(port: Input) -> bytes:
    return _name(port.buffer) + u32(port.value) + _contract(port.contract)


def _output(port: Output) -> bytes:
    successor = b"\0" if port.successor_of is None else b"\1" + u32(port.successor_of)
    return _name(port.buffer) + _name(port.name) + _contract(port.contract) + successor


def _node(node: GraphNode) -> bytes:
    ports = _list(_input, node.inputs) + _list(_output, node.outputs)
    return _name(node.name) + _blob(node.program.to_wire()) + ports
