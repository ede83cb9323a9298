"""The launches of a generated kernel: sizes on both sides of each boundary, and their arrays.

A bundle's inputs are drawn again on another machine, so this uses only NumPy's frozen generator,
and no function that a C library might round differently.
"""

import functools
import itertools
import math
from random import Random
from typing import NamedTuple

import numpy as np

DTYPES = {
    "f32": np.float32,
    "f16": np.float16,
    "u32": np.uint32,
    "i32": np.int32,
    "u16": np.uint16,
    "i16": np.int16,
    "u8": np.uint8,
    "i8": np.int8,
}
WORK = 1 << 19  # About the most threads of a launch, and half the most elements of an array.
REUSE = 8  # A nest of loops may have this many times as many iterations, over all threads.
SPECIAL_FLOATS = math.nan, math.nan, math.inf, -math.inf, 0.0, -0.0, 1e-40, -1e-40, 3e38


class Style(NamedTuple):
    """How the sizes of one launch are drawn."""

    multiple: int  # Each size is a multiple of this, if the work allows.
    share: int = 1  # The launch does one in this many of the most work.
    nudged: str = "none"  # Whether "one" size or "all" are one more or less than that multiple.
    long: str = ""  # Whether a "loop" or a "thread" axis gets nearly all the work.
    extreme: int | None = None  # One size is this, or the least that it may be.
    is_spoilt: bool = False  # An index is likely to be just out of range.


STYLES = (
    Style(1, 1 << 62),
    Style(1, 1 << 14),
    Style(1, 64, extreme=3),
    Style(4, 64, extreme=1),
    Style(16, 64, extreme=0),
    Style(4, 256),
    Style(4, 8),
    Style(8, 16),
    Style(16, 16),
    Style(128),
    Style(4, 64, "one"),
    Style(16, 8, "one"),
    Style(16, 32, "all"),
    Style(128, 2, "one"),
    Style(32, 4, "one"),
    Style(128, 1, "all"),
    Style(1, 4),
    Style(16, 2, long="thread"),
    Style(1, 4, long="thread"),
    Style(16, 4, long="loop"),
    Style(1, 8, long="loop"),
    Style(1, 1 << 10, is_spoilt=True),
    Style(4, 64, is_spoilt=True),
    Style(16, 16, is_spoilt=True),
    Style(128, 4, is_spoilt=True),
    Style(16, 16, "all", is_spoilt=True),
    Style(4, 8, long="thread", is_spoilt=True),
    Style(4, 16, long="loop", is_spoilt=True),
)


class Launch(NamedTuple):
    sizes: dict
    arguments: dict
    threads: tuple
    flaw: str  # What was done to put an index out of range, if anything.

    def __str__(self):
        shapes = {name: getattr(value, "shape", value) for name, value in self.arguments.items()}
        flaw = f", where {self.flaw}" if self.flaw else ""
        return f"sizes {self.sizes}, threads {self.threads}, arguments {shapes}{flaw}"


@functools.cache
def _compiled(expression):
    return compile(expression, "<size>", "eval")


def _evaluate(expression, sizes):
    return max(0, eval(_compiled(expression), {}, sizes))


def _powers_of_two(draft, style, work, random):
    """Shares out the work, by doubling sizes for as long as every nest and array has room."""
    sizes = {name: size.fixed or 1 for name, size in draft.sizes.items()}
    free = [name for name, size in draft.sizes.items() if size.fixed is None]
    threads = [name for name in free if name in draft.nests[0]]
    loops = [name for name in free if name not in threads and any(name in it for it in draft.nests)]
    room = work // style.share
    limits = [(draft.nests[0], room), *((nest, REUSE * room) for nest in draft.nests)]
    limits += [(array.extents, 2 * room) for array in draft.arrays.values()]

    def double(name):
        grown = sizes | dict.fromkeys(draft.shifts, 0) | {name: 2 * sizes[name]}
        for factors, most in limits:
            count = math.prod(_evaluate(factor, grown) for factor in factors)
            if count > most and any(name in factor for factor in factors):
                return False
        sizes[name] *= 2
        return True

    # All sizes first reach the multiple together, so that whole tiles occur.
    for _ in range(style.multiple.bit_length() - 1):
        for name in free:
            double(name)
    weights = {name: random.choice((2, 3, 4)) for name in free}
    if favoured := {"thread": threads, "loop": loops}.get(style.long):
        weights[random.choice(favoured)] = random.choice((10, 40))
    while weights:
        [name] = random.choices(list(weights), list(weights.values()))
        # A size that no loop runs over, such as a table's, would otherwise always be the largest.
        if (name not in threads + loops and random.random() < 0.15) or not double(name):
            del weights[name]
    return sizes, free, loops


def _sizes(draft, style, work, random):
    sizes, free, loops = _powers_of_two(draft, style, work, random)
    nudged = {"none": [], "one": random.sample(free, min(1, len(free))), "all": free}[style.nudged]
    for name in free:
        multiple = min(style.multiple, sizes[name])
        steps = sizes[name] // multiple
        sizes[name] = multiple * random.randint(steps - steps // 3, steps + steps // 2)
        sizes[name] += random.choice((-1, 1)) if name in nudged else 0
    if style.extreme is not None and free:
        sizes[random.choice(loops or free if style.extreme == 0 else free)] = style.extreme
    return {name: max(size, draft.sizes[name].least) for name, size in sizes.items()}


def _numbers(element, count, flavour, numbers):
    """Ordinary numbers make the order of a float sum matter. The others make ties, or are edges."""
    dtype = DTYPES[element]
    if flavour == "ties":
        values = np.array([0.0, -0.0, 1, 2, 2, -1, -2]) if element[0] == "f" else np.arange(-1, 4)
        return values.astype(dtype)[numbers.randint(len(values), size=count, dtype=np.uint8)]
    if flavour == "zeros":  # The extreme of a row is then a zero of either sign.
        values = np.array([0.0, -0.0] if element[0] == "f" else [0, 0])
        return values.astype(dtype)[numbers.randint(2, size=count, dtype=np.uint8)]
    words = numbers.randint(2**32, size=count, dtype=np.uint32).view(np.int32)
    if element[0] != "f":
        values, limits = words.astype(dtype), np.iinfo(dtype)
        special = limits.min, limits.max, 0, 2
    else:
        values, special = (
            (words.astype(np.float32) / np.float32(2**29)).astype(dtype),
            SPECIAL_FLOATS,
        )
    if flavour == "special" and count:
        places = numbers.randint(count, size=1 + count // numbers.choice((8, 200, 5000)))
        with np.errstate(over="ignore"):
            values[places] = np.array(special).astype(dtype)[places % len(special)]
    return values


def _offsets(count, rows, total, numbers):
    """The starts of rows that are alike, or mostly empty, or far shorter than one of them."""
    cuts = numbers.randint(total + 1, size=max(rows - 1, 0))
    match numbers.randint(4):
        case 0:
            cuts = np.arange(1, rows) * total // rows
        case 1:
            cuts -= cuts % (1 + total // numbers.choice((2, 10, 100)))
        case 2:
            cuts = np.where(cuts < total // 2, cuts // 8, total - (total - cuts) // 8)
    return np.concatenate([[0], np.sort(cuts), np.full(count, total)])[:count]


def _contents(array, shape, sizes, flavour, numbers):
    count, limit = math.prod(shape), sizes.get(array.limit)
    match array.content:
        case "numbers":
            values = _numbers(array.element, count, flavour, numbers)
        case "indices":
            values = numbers.randint(limit, size=count)
        case "offsets":
            values = _offsets(count, _evaluate(array.extents[0], sizes) - 1, limit, numbers)
        case _:
            values = np.zeros(count)
    return values.astype(DTYPES[array.element], copy=False).reshape(shape)


_NO_FLAW = "", "", None


def _flaws(draft):
    """The ways to put an index just out of range, none of which lets two threads race."""
    for name, array in draft.arrays.items():
        axes = (axis for axis in range(len(array.extents)) if axis not in array.measured)
        yield from (("is short", name, axis) for axis in axes)
        if array.content == "indices":
            yield "has one index too large", name, None
    yield from (("is -1", name, None) for name in draft.shifts)
    if not draft.is_guarded and not draft.spare_threads_race:
        yield from (("has one more", "threads", axis) for axis in range(len(draft.threads)))


def _launch(draft, style, work, flaws, random):
    sizes, numbers = (
        _sizes(draft, style, work, random),
        np.random.RandomState(random.getrandbits(32)),
    )
    flaw, culprit, place = next(flaws) if style.is_spoilt else _NO_FLAW
    for name in draft.shifts:
        sizes[name] = -1 if name == culprit else random.choice((0, 0, 1, 3, 4, 16))
    arguments = {name: sizes[name] for name in draft.scalars}
    flavour = random.choice((*["ordinary"] * 4, "ties", "ties", "special", "special", "zeros"))
    has_slack = random.random() < 0.25  # A row is then longer than the loop over it.
    for name, array in draft.arrays.items():
        shape = [_evaluate(extent, sizes) for extent in array.extents]
        for axis, extent in enumerate(shape):
            if (name, axis) == (culprit, place):
                # Taking a whole multiple keeps the launch in the version for such sizes.
                shape[axis] = max(0, extent - random.choice((1, 1, min(style.multiple, 16))))
            elif has_slack and axis not in array.measured and name != culprit:
                shape[axis] += min(extent, random.choice((0, 1, 4, 16)))
        values = arguments[name] = _contents(array, shape, sizes, flavour, numbers)
        if (name, None) == (culprit, place) and values.size:
            values.flat[random.choice((0, -1, random.randrange(values.size)))] = sizes[array.limit]
    threads = [_evaluate(count, sizes) for count in draft.threads]
    if culprit == "threads":
        threads[place] += 1
    elif draft.is_guarded:
        threads = [count + random.choice((0, 0, 1, -count % 16)) for count in threads]
    where = "" if place is None else f" on axis {place}"
    return Launch(sizes, arguments, tuple(threads), flaw and f"`{culprit}` {flaw}{where}")


def launches(case, work=WORK):
    """One launch in each style. Its arrays are made only when it is reached."""
    flaws = list(_flaws(case.draft)) or [_NO_FLAW]
    in_turn = itertools.cycle(Random(case.seed).sample(flaws, len(flaws)))
    for number, style in enumerate(STYLES):
        yield _launch(case.draft, style, work, in_turn, Random(f"{case.seed} {number}"))
