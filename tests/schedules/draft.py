"""A kernel while it is written: its lines, and the sizes and arrays that they need.

A size is a name. An array's extents are expressions of sizes, which hold both in the source and
for the launches, so that one kernel can be given arrays for any sizes.
"""

import contextlib
import itertools
import math
import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

MOST_FIXED = 1 << 12  # The product of the constant sizes, which no launch can make smaller.
HEADER = """\
import numpy as np

import vyre_mlir as vy
from vyre_mlir import lang as vl

"""


class Axis(NamedTuple):
    """A thread's coordinate or a loop's variable, which stays below `size`."""

    name: str
    size: str
    row: "Axis | None" = None  # In a ragged loop, the coordinate whose rows share no position.


class Value(NamedTuple):
    text: str
    is_float: bool


@dataclass(frozen=True)
class Scope:
    """What a statement may use."""

    threads: tuple  # The coordinates, from the one that arrays usually have first.
    elements: tuple  # The types to draw a new array's from.
    loops: tuple = ()
    values: tuple = ()

    @property
    def axes(self):
        """The axes that tell apart all threads and iterations."""
        implied = [loop.row for loop in self.loops]
        return tuple(axis for axis in self.threads + self.loops if axis not in implied)

    def inside(self, loop):
        return replace(self, loops=(*self.loops, loop))

    def knowing(self, values):
        return replace(self, values=(*self.values, *values))


@dataclass
class Size:
    least: int
    fixed: int | None = None


@dataclass
class Array:
    element: str
    extents: tuple
    content: str = "numbers"  # Or "zeros", or the "indices" or rising "offsets" into `limit`.
    limit: str = ""
    measured: set = field(default_factory=set)  # The axes from which the kernel takes a size.


class Draft:
    def __init__(self, random):
        self.random = random
        # An optimiser gives up on what is unusual, so most kernels have little of it.
        self.oddness = random.choice((0.0, 0.0, 0.05, 0.15, 0.4))
        self.flat_share = random.choice((0.0, 0.0, 0.0, 0.3, 1.0))
        self.lines, self.depth, self._numbers = [], 1, itertools.count()
        self.sizes, self.arrays, self.scalars = {}, {}, {}
        self.shifts = []  # The scalars that are added to an index.
        self.nests = []  # The product of each one's sizes is a number of iterations.
        self.accesses, self.loops = [], []  # Later statements may use these again.
        self.workgroup, self.threads = (), ()  # The threads are expressions of sizes.
        self.flat_id = ()  # The coordinates that the one id `i` is divided into, if it is.
        self.is_guarded = False  # Whether spare threads do nothing.
        self.spare_threads_race = False

    def chance(self, share):
        return self.random.random() < share

    def is_odd(self):
        return self.chance(self.oddness)

    def pick(self, *choices):
        return self.random.choice(choices)

    def name(self, stem):
        return f"{stem}{next(self._numbers)}"

    def size(self, name, least=1, fixed=None):
        taken = math.prod(size.fixed or 1 for size in self.sizes.values())
        self.sizes[name] = Size(least, fixed if fixed and taken * fixed <= MOST_FIXED else None)
        return name

    def array(self, stem, *fields):
        name = self.name(stem)
        self.arrays[name] = Array(*fields)
        return name

    def shift(self):
        name = self.name("shift")
        self.scalars[name] = "int"
        self.shifts.append(name)
        return name

    def line(self, text):
        self.lines.append("    " * self.depth + text)

    def let(self, value, stem="v"):
        name = self.name(stem)
        self.line(f"{name} = {value.text}")
        return Value(name, value.is_float)

    def enter(self, header):
        """Puts the rest of the current block under `header`."""
        self.line(f"{header}:")
        self.depth += 1

    @contextlib.contextmanager
    def block(self, header):
        """Gives a function that adds a line in front of the block."""
        depth, start, before = self.depth, len(self.lines), []
        self.enter(header)
        yield before.append
        self.depth = depth
        self.lines[start:start] = ["    " * depth + text for text in before]

    def _definitions(self):
        """Gives each size that the lines name a value: a constant, an extent or a parameter."""
        used = set(re.findall(r"\w+", "\n".join(self.lines)))
        for name, size in self.sizes.items():
            if name not in used:
                continue
            places = [
                (array, axis)
                for array, declared in self.arrays.items()
                for axis, extent in enumerate(declared.extents)
                if extent == name
            ]
            if size.fixed is not None:
                yield f"    {name} = {size.fixed}"
            elif places and self.chance(0.8):
                array, axis = self.pick(*places)
                self.arrays[array].measured.add(axis)
                yield f"    {name} = {array}.shape[{axis}]"
            else:
                self.scalars[name] = self.pick("int", "vl.u32")

    def finish(self):
        """The source of a module that defines `kernel`."""
        definitions = list(self._definitions())
        parameters = [
            f"    {name}: vl.Array[vl.{array.element}, {len(array.extents)}],"
            for name, array in self.arrays.items()
        ]
        parameters += [f"    {name}: {annotation}," for name, annotation in self.scalars.items()]
        head = [f"@vy.kernel(workgroup={self.workgroup}, max_trips=2**30)", "def kernel("]
        return "\n".join([HEADER, *head, *parameters, "):", *definitions, *self.lines, ""])
