"""Decides how the adjoint learns what each load gave, and how it takes each store's cotangent.

A load of memory that the program also writes gets its value in the first of these ways that works:

- It is *pristine* if no write can come before it. It reads the contents from before the launch.
- A local or workgroup array is *replayed* if all its writes come before all its loads. The adjoint
  then fills it again.
- Otherwise it is *logged*, as `logs.py` describes.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from vyre_mlir import ir
from vyre_mlir.autodiff import ssa
from vyre_mlir.autodiff.activity import Vertex
from vyre_mlir.autodiff.code import Code
from vyre_mlir.autodiff.indices import Access, Indices, Threads
from vyre_mlir.autodiff.ssa import Block, Branch, Loop, Op, Path, Value
from vyre_mlir.ir import AtomicOp

_EXTREMA = (AtomicOp.MIN, AtomicOp.MAX)


class Memory:
    def __init__(self, code: Code, active: Collection[Vertex], threads: Threads) -> None:
        self._code, ops = code, code.top.ops
        self._indices = Indices(code, ops, threads)
        self._waits = ssa.has_barrier(ops)
        self._order = {op: at for at, (op, _) in enumerate(ssa.walk(ops))}
        self._declarations = {
            op.buffer: path
            for op, path in ssa.walk(ops)
            if isinstance(op, Value) and isinstance(op.item, ir.Local)
        }
        self.written: set[str] = set()
        self.pristine: set[Value] = set()
        self.replayed: dict[str, Block] = {}  # Each with the block that fills it and reads it.
        # The buffers whose stores only need to read their cotangents, since no others will.
        self.seeds: set[str] = set()
        self.extrema: list[str] = []  # The buffers of global memory with an active atomic extremum.
        for name, accesses in self._indices.accesses.items():
            writes = [each for each in accesses if each.value.writes]
            loads = [each for each in accesses if each.value.reads]
            if not writes:
                continue
            self.written.add(name)
            if ssa.is_global(code.buffers[name]):
                self.pristine |= {it.value for it in loads if self._is_pristine(it, writes)}
                if name in active and not any(each.value in active for each in loads):
                    self.seeds |= {name} if self._is_seed(writes) else set()
            elif (home := self._home(name, writes, loads)) is not None:
                self.replayed[name] = home
            if name in active:
                self._check_extrema(name, writes)

    def _precedes(self, first: Access, second: Access) -> bool:
        """Whether every run of one access comes before every run of another."""
        is_earlier = self._order[first.value] < self._order[second.value]
        return is_earlier and not _shared_loops(first, second)

    def _is_pristine(self, load: Access, writes: Sequence[Access]) -> bool:
        def is_hidden(write: Access) -> bool:
            if self._precedes(load, write) or load.avoids(write):
                return True
            # With no barrier, a write by another thread would be a race.
            is_later = self._order[load.value] < self._order[write.value] or load.excludes(write)
            loops = _shared_loops(load, write)
            is_own = load.digits == write.digits and load.pinned == write.pinned
            return (
                is_later
                and not self._waits
                and (not loops or (is_own and self._indices.differs_by_trip(load, loops)))
            )

        return all(map(is_hidden, writes))

    def _is_seed(self, writes: Sequence[Access]) -> bool:
        stores = [each for each in writes if isinstance(each.value.item, ir.Store)]
        sums = [each for each in writes if each.value.adds]
        return (
            len(stores) + len(sums) == len(writes)
            and self._indices.are_injective(stores)
            and all(self._precedes(store, each) for store in stores for each in sums)
        )

    def _home(self, name: str, writes: Sequence[Access], loads: Sequence[Access]) -> Block | None:
        """The block whose every run gives the array the contents that all its loads see."""
        if any(map(ssa.ends_stage, self._code.top.ops)):
            return None
        paths = [each.path for each in (*writes, *loads)]
        home = self._declarations.get(name, _common(paths))

        def position(access: Access) -> int:
            inner = access.path[len(home) :]
            return self._order[inner[0][0] if inner else access.value]

        if loads and max(map(position, writes)) >= min(map(position, loads)):
            return None
        # Workgroup memory keeps what the block's last run left, so each run must replace just that.
        # A barrier shows that all threads take part in each.
        loops = ssa.loops_on(home)
        block = home[-1][1] if home else self._code.top
        is_replaced = (not loops or ssa.has_barrier(block.ops)) and all(
            _repeats(each, len(home), loops[0] if loops else None) for each in writes
        )
        return block if is_replaced or name in self._declarations else None

    def _check_extrema(self, name: str, writes: Sequence[Access]) -> None:
        """The winner of an atomic extremum is known by the element's last value."""
        extrema = [each for each in writes if is_extremum(each.value)]
        if not extrema:
            return
        ops = {getattr(each.value.item, "op", None) for each in extrema}
        others = [each for each in self._indices.accesses[name] if each not in extrema]
        is_global = ssa.is_global(self._code.buffers[name])
        if (
            len(ops) > 1
            or not (is_global or name in self.replayed)
            or not all(
                self._order[other.value] < self._order[each.value]
                and not (is_global and _shared_loops(other, each))
                for other in others
                if other.value.writes
                for each in extrema
            )
        ):
            raise ssa.refusal(
                extrema[0].value.origin,
                f"an atomic minimum or maximum on {name!r}, which is changed in another way or "
                "is in use between its updates",
                "give that reduction an array of its own",
            )
        self.extrema += [name] if is_global else []


def is_extremum(value: Value) -> bool:
    return isinstance(value.item, ir.Update) and value.item.op in _EXTREMA


def _common(paths: Sequence[Path]) -> Path:
    common = paths[0]
    for path in paths:
        while common != path[: len(common)]:
            common = common[:-1]
    return common


def _shared_loops(one: Access, other: Access) -> list[Loop]:
    return ssa.loops_on(_common([one.path, other.path]))


def _repeats(write: Access, depth: int, outermost: Loop | None) -> bool:
    """Whether a write can be made again, and reaches the same elements in each trip of a loop.

    Only the branches and loops from `depth` on count, since the others hold the loads too.
    """
    if not isinstance(write.value.item, ir.Store):
        return is_extremum(write.value) and outermost is None
    if outermost is None:
        return True
    inner: list[Op] = [op for op, _ in write.path[depth:]]
    pending = [write.value.operands[0]]
    counters = set()
    for op in inner:
        if isinstance(op, Branch):
            pending.append(op.condition)
        elif isinstance(op, Loop):
            pending += [op.start, op.stop, *([op.running.inside] if op.running else [])]
            counters.add(op.counter)
    seen = set(counters)
    while pending:
        value = pending.pop()
        if value.depth >= outermost.counter.depth and value not in seen:
            if value.item is None or value.buffer:
                return False
            seen.add(value)
            pending += value.operands
    return True
