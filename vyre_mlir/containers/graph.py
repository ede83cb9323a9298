"""`vy.ProgramGraph`: one of Vyre's graphs, as its bytes hold it."""

from __future__ import annotations

from dataclasses import dataclass

from vyre_mlir.containers import graph_bytes
from vyre_mlir.containers.records import External, GraphNode, Output
from vyre_mlir.errors import InputError


@dataclass(frozen=True)
class ProgramGraph:
    """Programs that run in order, with the values that pass between their buffers."""

    externals: tuple[External, ...] = ()
    nodes: tuple[GraphNode, ...] = ()

    @staticmethod
    def from_wire(data: bytes | bytearray | memoryview) -> ProgramGraph:
        """Raises `WireError`, whose `kind` is Vyre's label for the fault."""
        if not isinstance(data, bytes | bytearray | memoryview):
            raise InputError(f"a {type(data).__name__} holds no graph", fix="pass the file's bytes")
        return ProgramGraph(*graph_bytes.decode(bytes(data)))

    def to_wire(self) -> bytes:
        return graph_bytes.encode(self.externals, self.nodes)

    @property
    def values(self) -> tuple[External | Output, ...]:
        """Every value, at the position that is its number."""
        return (*self.externals, *(port for node in self.nodes for port in node.outputs))
