"""Plans the launches of an adjoint, for the sizes of one run."""

from __future__ import annotations

import itertools
import math
import struct
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from vyre_mlir import ir
from vyre_mlir.analysis.grid import Grid
from vyre_mlir.autodiff import gathers, names, ssa
from vyre_mlir.autodiff.boxes import Box, count_terms, divide, reach
from vyre_mlir.autodiff.code import Code, element_for, to_bits
from vyre_mlir.autodiff.copying import Copier
from vyre_mlir.autodiff.derivation import Derivation, measuring
from vyre_mlir.autodiff.gathers import Gather, Variant
from vyre_mlir.autodiff.host import Host
from vyre_mlir.autodiff.indices import Threads
from vyre_mlir.autodiff.liveness import prune, writes_to
from vyre_mlir.autodiff.scatters import Scatters
from vyre_mlir.autodiff.ssa import Branch, Loop, Op, Value
from vyre_mlir.autodiff.writing import Stage, write
from vyre_mlir.errors import InputError
from vyre_mlir.ir import DataType

_MANY_ROWS, _MANY_ROWS_FACTOR = 1024, 16
_MOST_STEPS_TRIED = 256
_LEAST_IDS = 32  # A part takes no fewer values of the id along which it steps.
_FOLD = 64  # The partial sums that one thread adds up, where there are many.


class Scratch(NamedTuple):
    length: int
    element: DataType
    is_zeroed: bool = False


@dataclass(frozen=True)
class Launch:
    """`scratch` has the buffers to allocate first."""

    stage: Stage
    grid: Grid
    words: bytes
    scratch: Mapping[str, Scratch]


@dataclass(frozen=True)
class Tuning:
    """What the plan needs to know of a device."""

    threads: int  # About this many threads keep it busy.
    atomics: int  # About this many atomics on shared elements take as long as a few launches.
    serial: int = 32  # One thread adds up this many numbers in the time of a launch.
    side: int = 1  # A thread does best to read this many neighbouring elements.


def launch(
    stage: Stage, host: Host, grid: Grid, scratch: Mapping[str, Scratch] | None = None
) -> Launch:
    words = struct.pack(f"<{len(stage.words)}I", *map(host.word, stage.words))
    return Launch(stage, grid, words, scratch or {})


class Planner:
    """The programs of one derivation, each of which is built when a run first needs it."""

    def __init__(self, derivation: Derivation, threads: Threads) -> None:
        self.derivation, self._threads = derivation, threads
        self.whole = write(derivation.code, derivation.ops, threads, "an adjoint")

    @cached_property
    def measuring(self) -> Stage:
        assert self.derivation.log is not None
        return write(*measuring(self.derivation.log), self._threads, "measures an adjoint's log")

    @cached_property
    def _scatters(self) -> Scatters:
        scatters = Scatters(self.derivation, self._threads)
        for element in {element_for(each.kind) for each in scatters.saved}:
            name = names.saved(element)
            scatters.code.buffers[name] = ir.BufferDecl.read_write(name, 0, element)
        return scatters

    @cached_property
    def _gathers(self) -> list[Gather]:
        return gathers.group(self._scatters)

    @cached_property
    def _main(self) -> Stage | None:
        """All but the gathers and the clearing of what they read."""
        scatters, cotangents = self._scatters, self.derivation.cotangents
        saver = _Saver(scatters)
        saver.block(ssa.Block(self.derivation.ops))
        code = saver.code
        kept = cotangents | {names.saved(element_for(each.kind)) for each in scatters.saved}
        roots = writes_to(code.top.ops, kept)
        title = "an adjoint without its gathers"
        return (
            write(code, prune(code.top.ops, roots, kept), self._threads, title) if roots else None
        )

    @cached_property
    def _clearing(self) -> Stage | None:
        code, clears = self.derivation.code, self._scatters.clears
        ops = prune(self.derivation.ops, clears, code.buffers)
        return write(code, ops, self._threads, "clears cotangents") if clears else None

    def plan(self, host: Host, grid: Grid, tuning: Tuning, depth: int) -> list[Launch]:
        """`depth` is what `measuring` has found, if the log's own is unknown."""
        log, scratch = self.derivation.log, {}
        if log is not None and not log.is_local:
            depth = log.depth or depth
            host = host.given({names.DEPTH: depth})
            scratch[names.LOG] = Scratch(_log_length(depth * host.threads), log.element)
        terms = sum(count_terms(each, host) for each in self._scatters.found)
        boxes = [reach(each, host) for each in self._gathers] if terms > tuning.atomics else []
        saved = Counter(element_for(each.kind) for each in self._scatters.saved)
        if not boxes or None in boxes or host.threads * max(saved.values(), default=0) > ir.U32_MAX:
            return [launch(self.whole, host, grid, scratch)]
        scratch |= {names.saved(it): Scratch(host.threads * n, it) for it, n in saved.items()}
        launches = [launch(self._main, host, grid, scratch)] if self._main else []
        for gather, box in zip(self._gathers, boxes, strict=True):
            for part, variant in divide(gather, box or [], host, tuning.threads):
                launches += _gathering(gather, part, variant, host, tuning)
        return launches + ([launch(self._clearing, host, grid)] if self._clearing else [])


def _log_length(entries: int) -> int:
    if entries > ir.U32_MAX:
        raise InputError(
            f"the gradient must log {entries:,} loads of what the launch itself wrote, which is "
            "more than one array can hold",
            fix="split the launch, or write its results to another array than it reads",
        )
    return max(entries, 1)


class _Saver(Copier):
    def __init__(self, scatters: Scatters) -> None:
        super().__init__(Code(dict(scatters.code.buffers), scatters.code.fixed))
        self._scatters, self._saved = scatters, set(scatters.saved)
        self._omitted = {*scatters.clears, *(each.access.value for each in scatters.found)}

    def op(self, op: Op) -> None:
        if op in self._omitted:
            return
        super().op(op)
        results = [each.final for each in op.carried] if isinstance(op, Loop) else [op]
        for value in op.results if isinstance(op, Branch) else results:
            if isinstance(value, Value) and value in self._saved:
                ids = self._scatters.threads.ids
                bits = to_bits(self.code, self[value], element_for(value.kind))
                self.code(ir.Store(*self._scatters.saved_position(value, ids), bits))


def _gathering(
    gather: Gather, box: Box, variant: Variant, host: Host, tuning: Tuning
) -> Iterator[Launch]:
    counts = [len(each) if variant.has_offsets else each.stop for each in box]
    limits = {bounds: min(map(host, bounds)) for bounds in gather.limits}
    host = host.given({names.first(axis): each.start for axis, each in enumerate(box)})
    host = host.given({name: limits[bounds] for bounds, name in gather.limits.items()})
    is_padded = not variant.is_inner and all(
        host(extent) <= limits[each.limits[id]]
        for each in gather.members
        for id, extent in each.padding.items()
    )
    ends = [{limits[each.limits[id]] for each in gather.members} for id in gather.part_ids]
    if not all(box) or {0} in ends:
        return
    variant = replace(variant, is_padded=is_padded)
    block = gather.block(tuning.side, all(host(each) % tuning.side == 0 for each in gather.pitches))
    parts = [-(-max(each) // side) for each, side in zip(ends, block, strict=True)]
    lengths = list(block)
    if parts:
        wanted = tuning.threads // math.prod([*counts, *parts[:-1], *block[:1]])
        steps = _steps(parts[-1], wanted, _LEAST_IDS // block[-1])
        host, parts[-1] = host.given({names.STEPS: steps}), -(-parts[-1] // steps)
        lengths[-1] *= steps
    if math.prod(parts) <= 2:
        yield _covering(gather.summing(variant), host, counts)
        return
    is_even = all(
        each == {n * length} for each, n, length in zip(ends, parts, lengths, strict=True)
    )
    variant = replace(variant, block=block, is_even=is_even)
    yield from _in_parts(gather, variant, host, counts, parts, tuning)


def _in_parts(
    gather: Gather,
    variant: Variant,
    host: Host,
    counts: Sequence[int],
    parts: Sequence[int],
    tuning: Tuning,
) -> Iterator[Launch]:
    rows, left = len(gather.slots) * math.prod(counts), math.prod(parts)
    # Many elements keep the device busy while each adds up its own.
    serial = tuning.serial * (_MANY_ROWS_FACTOR if rows >= _MANY_ROWS else 1)
    folds = next(each for each in itertools.count() if left <= serial * _FOLD**each)
    variant = replace(variant, in_rows=folds > 0 or not counts)
    pitch = left + -left % _FOLD**folds
    partials = {names.PARTIALS: Scratch(rows * pitch, gather.element, is_zeroed=pitch > left)}
    summing = gather.summing(variant)
    yield _covering(summing, host.given({names.PITCH: pitch}), [*counts, *parts], partials)
    for _ in range(folds):
        pitch //= _FOLD
        folded = {names.FOLDED: Scratch(rows * pitch, gather.element)}
        stage = gathers.folding(gather.element)
        yield _covering(stage, host.given({names.PITCH: _FOLD}), [rows * pitch], folded)
    finishing = gather.finishing(
        Variant(variant.has_offsets, variant.has_margin, in_rows=variant.in_rows)
    )
    yield _covering(finishing, host.given({names.PITCH: pitch}), counts)


def _covering(
    stage: Stage, host: Host, threads: Sequence[int], scratch: Mapping[str, Scratch] | None = None
) -> Launch:
    host = host.given({names.count(axis): each for axis, each in enumerate(threads)})
    sides = zip((*threads, 1, 1, 1), stage.program.workgroup_size(), strict=False)
    x, y, z = (-(-each // size) for each, size in sides)
    return launch(stage, host, (x, y, z), scratch)


def _steps(blocks: int, parts: int, least: int) -> int:
    """The steps of a part. A number that divides the blocks leaves every index in range."""
    least = max(-(-blocks // max(parts, 1)), least)
    near = range(least, least + min(least, _MOST_STEPS_TRIED))
    return next((each for each in near if blocks % each == 0), least)
