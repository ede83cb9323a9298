"""Works out, for the sizes of one run, which elements a gather must visit."""

from __future__ import annotations

import math
from collections.abc import Iterator

from vyre_mlir.analysis.polynomials import Polynomial
from vyre_mlir.autodiff.gathers import Gather, Variant
from vyre_mlir.autodiff.host import Host, is_known, is_known_polynomial
from vyre_mlir.autodiff.indices import Place
from vyre_mlir.autodiff.scatters import Scatter, scales_of
from vyre_mlir.autodiff.ssa import Value

Box = list[range]  # The digits on each axis of a gather's grid.

_MOST_WASTE = 8  # A gather may look at this many times the terms that there are.
_UNKNOWN_TRIPS = 1000


def _range(scatter: Scatter, variable: Value, host: Host) -> range | None:
    """The values that an id or a counter takes, if the host knows them."""
    if variable in scatter.limits:
        return range(min(map(host, scatter.limits[variable])))
    bounds = scatter.loops[variable].start, scatter.loops[variable].stop
    return range(*map(host, bounds)) if all(map(is_known, bounds)) else None


def count_terms(scatter: Scatter, host: Host) -> int:
    ranges = (_range(scatter, each, host) for each in (*scatter.limits, *scatter.loops))
    return math.prod(_UNKNOWN_TRIPS if each is None else len(each) for each in ranges)


def _ends(
    scatter: Scatter, digit: Polynomial, host: Host, without: Value | None = None
) -> tuple[int, int] | None:
    """The least and the greatest value of a digit, or of what it adds to one of its variables."""
    offset = digit - digit.varying
    if not is_known_polynomial(offset):
        return None
    low = high = (host.polynomial(offset) + 2**31) % 2**32 - 2**31
    for variable, scale in (scales_of(digit) or {}).items():
        if (values := _range(scatter, variable, host)) is None:
            return None
        if variable is not without:
            ends = scale * values.start, scale * (values.stop - 1)
            low, high = low + min(ends), high + max(ends)
    return (low, high) if max(-low, high) < 2**31 else None


def _reached(scatter: Scatter, place: Place, host: Host) -> range:
    extent, weight = host.polynomial(place.extent), host.polynomial(place.weight)
    size = -(-extent // max(weight, 1)) if place.radix is None else host.polynomial(place.radix)
    low, high = _ends(scatter, scatter.access.digits[place], host) or (0, size)
    return range(max(low, 0), min(high + 1, size))


def reach(gather: Gather, host: Host) -> Box | None:
    """The elements that may have a term, or None if most of those that it would look at do not."""
    box = []
    for axis in range(gather.rank):
        reached = [_reached(each, each.places[-1 - axis], host) for each in gather.members]
        box.append(range(min(it.start for it in reached), max(it.stop for it in reached)))
    solutions = (_solutions(each, host) for each in gather.members if each.looped)
    return None if any(math.prod(map(len, box)) > _MOST_WASTE * it for it in solutions) else box


def _solutions(scatter: Scatter, host: Host) -> int:
    """At most how many values the solved variables take, for any values of the others."""
    trips = ((_ends(scatter, each, host) or (0, 0))[1] for each in scatter.trips.values())
    ids = (_range(scatter, each, host) for each in scatter.limits if each not in scatter.looped)
    return math.prod(max(each, 0) for each in trips) * math.prod(len(each or ()) for each in ids)


def _certain(scatter: Scatter, place: Place, host: Host) -> range:
    """The digits that have a solution for every value of the other variables."""
    variable, digit = scatter.solved[place], scatter.access.digits[place]
    scale, values = (scales_of(digit) or {})[variable], _range(scatter, variable, host)
    ends = _ends(scatter, digit, host, without=variable)
    if ends is None or values is None or abs(scale) != 1:
        return range(0)
    if scale == 1:
        return range(values.start + ends[1], values.stop + ends[0])
    return range(ends[1] - values.stop + 1, ends[0] - values.start + 1)


def _inner(gather: Gather, box: Box, host: Host) -> Box | None:
    """The elements that have all their terms, and so need no test and no padded load."""
    for each in gather.members:
        is_plain = each.access.value.in_range and not each.conditions
        if not is_plain or not all(_range(each, variable, host) for variable in each.looped):
            return None
    inner = []
    for axis, whole in enumerate(box):
        ranges = [whole, *(_certain(it, it.places[-1 - axis], host) for it in gather.members)]
        inner.append(range(max(it.start for it in ranges), min(it.stop for it in ranges)))
    return inner if all(inner) else None


def divide(gather: Gather, box: Box, host: Host, worth: int) -> Iterator[tuple[Box, Variant]]:
    """Gives the borders launches of their own, if there are `worth` elements or more within."""
    inner = _inner(gather, box, host)
    if inner is not None and inner != box and math.prod(map(len, inner)) < worth:
        inner = None
    main = box if inner is None else inner
    # Threads that start at 0 have aligned accesses, which is worth some that have nothing to do.
    has_offsets = any(4 * each.start > len(each) for each in main)
    has_margin = inner is not None and not has_offsets and any(each.start for each in main)
    yield main, Variant(has_offsets, has_margin, is_inner=inner is not None)
    for axis, (whole, middle) in enumerate(zip(box, main, strict=True)):
        for border in range(whole.start, middle.start), range(middle.stop, whole.stop):
            if border:
                yield [*main[:axis], border, *box[axis + 1 :]], Variant(has_offsets=True)
