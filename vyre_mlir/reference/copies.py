"""Asynchronous copies, which read their source at the start and write at the wait."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from vyre_mlir.errors import CompileError, KernelFault
from vyre_mlir.ir import AsyncLoad, AsyncStore
from vyre_mlir.reference.invocations import Invocations
from vyre_mlir.reference.memory import BufferState
from vyre_mlir.reference.values import Value, spread

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class _Transfer:
    destination: BufferState
    start: int
    data: Value


class Copies:
    """The pending copies of a batch, by tag and by the invocation that started each."""

    def __init__(self, buffers: Mapping[str, BufferState]) -> None:
        self._buffers = buffers
        self._pending: dict[str, dict[int, _Transfer]] = {}

    def start(
        self, node: AsyncLoad | AsyncStore, offset: Value, size: Value, active: Invocations
    ) -> None:
        source, destination = self._buffer(node.source), self._buffer(node.destination)
        pending = self._pending.setdefault(node.tag, {})
        if not pending.keys().isdisjoint(active.numbers.tolist()):
            raise KernelFault(
                f"a copy tagged {node.tag!r} is still pending",
                fix="wait for it first, or use another tag",
            )
        columns = [spread(each, len(active)) for each in (active.workgroups, offset, size)]
        for (_, place, length), alike in _runs(np.column_stack(columns).tolist(), active):
            read_at, write_at = (place, 0) if isinstance(node, AsyncLoad) else (0, place)
            length = max(0, min(length, destination.size - write_at))
            transfer = _Transfer(destination, write_at, source.read_bytes(read_at, length, alike))
            pending.update(dict.fromkeys(alike.numbers.tolist(), transfer))

    def wait(self, tag: str, active: Invocations) -> None:
        try:
            transfers = [
                self._pending[tag].pop(invocation) for invocation in active.numbers.tolist()
            ]
        except KeyError:
            raise KernelFault(
                f"no copy tagged {tag!r} is pending", fix="start one before waiting for it"
            ) from None
        for transfer, alike in _runs(transfers, active):
            transfer.destination.write_bytes(transfer.start, transfer.data, alike)

    def require_finished(self) -> None:
        for tag, pending in self._pending.items():
            if pending:
                raise KernelFault(
                    f"an invocation ended while its copy tagged {tag!r} was pending",
                    fix="wait for the copy on every path",
                )

    def _buffer(self, name: str) -> BufferState:
        if name not in self._buffers:
            raise CompileError(f"there is no buffer {name!r}", fix="declare it")
        return self._buffers[name]


def _runs(keys: Iterable[T], active: Invocations) -> Iterator[tuple[T, Invocations]]:
    """Group consecutive invocations that have equal keys, so that they can share one copy."""
    start = 0
    for key, run in itertools.groupby(keys):
        end = start + len(list(run))
        yield key, Invocations(active.batch, active.numbers[start:end])
        start = end
