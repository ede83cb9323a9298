"""Plans the launches of an adjoint, for the sizes of one run."""

from __future__ import annotations

import math
import struct
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from vyre_mlir import ir
from vyre_mlir.analysis.grid import Grid
from vyre_mlir.autodiff import gathers, names, ssa
from vyre_mlir.autodiff.code import Code, element_for, to_bits
from vyre_mlir.autodiff.copying import Copier
from vyre_mlir.autodiff.derivation import Derivation, measuring
from vyre_mlir.autodiff.gathers import Gather, Variant
from vyre_mlir.autodiff.host import Host, is_known, is_known_polynomial
from vyre_mlir.autodiff.indices import Place, Threads
from vyre_mlir.autodiff.liveness import prune, writes_to
from vyre_mlir.autodiff.scatters import Scatter, Scatters, scales_of
from vyre_mlir.autodiff.ssa import Branch, Loop, Op, Value
from vyre_mlir.autodiff.writing import Stage, write
from vyre_mlir.errors import InputError
from vyre_mlir.ir import DataType

_MOST_WASTE = 8  # A gather may look at this many times the terms that there are.
_UNKNOWN_TRIPS = 1000
_LEAST_IDS = 32  # A part takes no fewer values of the id along which it steps.
_FOLD = 256  # The partial sums that one thread adds up, where there are many.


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
        terms = sum(_terms(each, host) for each in self._scatters.found)
        boxes = [_box(each, host) for each in self._gathers] if terms > tuning.atomics else []
        saved = Counter(element_for(each.kind) for each in self._scatters.saved)
        if not boxes or None in boxes or host.threads * max(saved.values(), default=0) > ir.U32_MAX:
            return [launch(self.whole, host, grid, scratch)]
        scratch |= {names.saved(it): Scratch(host.threads * n, it) for it, n in saved.items()}
        launches = [launch(self._main, host, grid, scratch)] if self._main else []
        for gather, box in zip(self._gathers, boxes, strict=True):
            launches += _gathering(gather, box or [], host, tuning)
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
                ids = [ir.InvocationId(axis) for axis in range(3)]
                bits = to_bits(self.code, self[value], element_for(value.kind))
                self.code(ir.Store(*self._scatters.saved_position(value, ids), bits))


def _range(scatter: Scatter, variable: Value, host: Host) -> range | None:
    """The values that an id or a counter takes, if the host knows them."""
    if variable in scatter.limits:
        return range(min(map(host, scatter.limits[variable])))
    bounds = scatter.loops[variable].start, scatter.loops[variable].stop
    return range(*map(host, bounds)) if all(map(is_known, bounds)) else None


def _terms(scatter: Scatter, host: Host) -> int:
    ranges = (_range(scatter, each, host) for each in (*scatter.limits, *scatter.loops))
    return math.prod(_UNKNOWN_TRIPS if each is None else len(each) for each in ranges)


def _reach(scatter: Scatter, place: Place, host: Host) -> range:
    """The values that a digit may have."""
    extent, weight = host.polynomial(place.extent), host.polynomial(place.weight)
    size = -(-extent // max(weight, 1)) if place.radix is None else host.polynomial(place.radix)
    digit = scatter.access.digits[place]
    offset = digit - digit.varying
    if not is_known_polynomial(offset):
        return range(size)
    low = high = (host.polynomial(offset) + 2**31) % 2**32 - 2**31
    for variable, scale in (scales_of(digit) or {}).items():
        if (values := _range(scatter, variable, host)) is None:
            return range(size)
        ends = scale * values.start, scale * (values.stop - 1)
        low, high = low + min(ends), high + max(ends)
    return range(max(low, 0), min(high + 1, size)) if max(-low, high) < 2**31 else range(size)


def _box(gather: Gather, host: Host) -> list[range] | None:
    """The digits on each axis of a gather's grid, or None if most threads would find no term."""
    box = []
    for axis in range(gather.rank):
        reached = [_reach(each, each.places[-1 - axis], host) for each in gather.members]
        box.append(range(min(it.start for it in reached), max(it.stop for it in reached)))
    for each in gather.members:
        ranges = [_range(each, variable, host) for variable in each.solved.values()]
        if each.looped and None not in ranges:
            solutions = math.prod(len(it or ()) for it in ranges)
            if math.prod(map(len, box)) > _MOST_WASTE * solutions:
                return None
    return box


def _gathering(
    gather: Gather, box: Sequence[range], host: Host, tuning: Tuning
) -> Iterator[Launch]:
    # Threads that start at 0 have aligned accesses, which is worth some that have nothing to do.
    has_offsets = any(4 * each.start > len(each) for each in box)
    counts = [len(each) if has_offsets else each.stop for each in box]
    limits = {bounds: min(map(host, bounds)) for bounds in gather.limits}
    host = host.given({names.first(axis): each.start for axis, each in enumerate(box)})
    host = host.given({name: limits[bounds] for bounds, name in gather.limits.items()})
    is_padded = all(
        host(extent) <= limits[each.limits[id]]
        for each in gather.members
        for id, extent in each.padding.items()
    )
    ends = [{limits[each.limits[id]] for each in gather.members} for id in gather.part_ids]
    if 0 in counts or {0} in ends:
        return
    block = gather.block(tuning.side, all(host(each) % tuning.side == 0 for each in gather.pitches))
    parts = [-(-max(each) // side) for each, side in zip(ends, block, strict=True)]
    lengths = list(block)
    if parts:
        wanted = tuning.threads // (math.prod(counts) * math.prod(parts[:-1]) * block[0])
        steps = _steps(parts[-1], wanted, _LEAST_IDS // block[-1])
        host, parts[-1] = host.given({names.STEPS: steps}), -(-parts[-1] // steps)
        lengths[-1] *= steps
    if math.prod(parts) <= 2:
        yield _covering(gather.summing(Variant(has_offsets, is_padded)), host, counts)
        return
    is_even = all(
        each == {n * length} for each, n, length in zip(ends, parts, lengths, strict=True)
    )
    variant = Variant(has_offsets, is_padded, block, is_even)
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
    pitch = left + -left % _FOLD if left > 4 * _FOLD else left
    partials = {names.PARTIALS: Scratch(rows * pitch, gather.element, is_zeroed=pitch > left)}
    summing, finishing = gather.summing(variant), gather.finishing(Variant(variant.has_offsets))
    yield _covering(summing, host.given({names.PITCH: pitch}), [*counts, *parts], partials)
    while pitch > tuning.serial:
        run = _FOLD if pitch > 4 * _FOLD and pitch % _FOLD == 0 else pitch
        pitch //= run
        folded = {names.FOLDED: Scratch(rows * pitch, gather.element)}
        stage = gathers.folding(gather.element)
        yield _covering(stage, host.given({names.PITCH: run}), [rows * pitch], folded)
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
    near = range(least, least + min(least, _FOLD))
    return next((each for each in near if blocks % each == 0), least)
