"""What a generated module holds apart from its statements: arrays, scalars, constants and a launch.

Everything is declared on first use, so a module has only what its kernel needs. No two threads
communicate: an array is only read, or each thread has elements of its own, or all threads apply
one commutative update to it and none reads it.
"""

import itertools
import math
import re
from dataclasses import dataclass

import ml_dtypes
import numpy as np

DTYPES = {
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "i32": np.int32,
    "i16": np.int16,
    "i8": np.int8,
    "u32": np.uint32,
    "u16": np.uint16,
    "u8": np.uint8,
    "bool": np.bool_,
    "f64": np.float64,
    "i64": np.int64,
    "u64": np.uint64,
}
NARROW_TYPES = [name for name in DTYPES if name[1:] not in ("64", "ool")]
FLOAT_EDGES = (
    *(0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -2.5, 0.1, 0.49999997, 255.5, 65520.0, 8388609.0),
    *(2.0**24, 2.0**31, -(2.0**31), 2.0**32, 1e20, -1e20, 3e38, 1e-20, 2.0**-126),
    *(math.inf, -math.inf, math.nan),
)
INTEGER_EDGES = (
    *(0, 1, -1, 31, 32, 33, 127, 128, -128, 255, 256, 32767, -32768, 65535, 2**24 + 1),
    *(-(2**24) - 1, 2**31 - 1, -(2**31), 1 - 2**31, 2**31, 2**31 + 1, 4_000_000_007, 2**32 - 1),
)
DOUBLE_EDGES = (
    *(2.0**53, 2.0**53 + 2, 2.0**63, -(2.0**63), 2.0**64, 1 + 2.0**-52, 1 + 2.0**-24, 1 / 3),
    *(0.49999999999999994, 1e300, -1.7e308, 1e-300, 2.0**-1022, 5e-324, 1e-40, 1e39),
)
LONG_EDGES = (
    *(63, 64, 2**32, -(2**32), 2**40 + 1, 2**53 + 1, -(2**53) - 1, 2**62 + 2**38 + 1),
    *(2**63 - 1, -(2**63), 2**63, 2**64 - 1),
)
LENGTH = 9  # Of an input with one axis. No launch has more threads on an axis.
MATRIX = (3, 4)
WIDENING = "] += 0.125"  # Ends the statement that gives a kernel a 64-bit number for certain.
BINS = 3  # The length of an array that all threads update.

HEADER = """\
import dataclasses
import math
from typing import NamedTuple

import numpy as np

import vyre_mlir as vy
from vyre_mlir import lang as vl
"""


@dataclass(frozen=True)
class Case:
    """A module that defines `kernel`, and one call of it."""

    seed: int
    source: str
    arguments: dict
    threads: tuple  # How many run on each axis.
    passes_threads: bool  # Otherwise the default launch must arrive at that number.

    @property
    def is_wide(self):
        """Whether the kernel takes an array of 64-bit numbers."""
        return any(getattr(it, "dtype", "") in ("f8", "i8", "u8") for it in self.arguments.values())

    def script(self, device):
        """A program that makes the call, and prints the arrays."""
        lines = [self.source, "", "arguments = dict("]
        lines += [f"    {name}={literal(value)}," for name, value in self.arguments.items()]
        launch = f", threads={self.threads}" if self.passes_threads else ""
        call = f"kernel(**arguments{launch}, device={device!r})"
        if device == "interpreter":
            call = f"kernel.interpret(**arguments{launch})"
        lines += [")", call, "print(arguments)", ""]
        return "\n".join(lines)


def literal(value):
    """Source text for a number or an array."""
    if isinstance(value, np.ndarray) and value.dtype.names:
        return f"np.ndarray({value.shape}, np.{value.dtype!r}, bytearray({value.tobytes()}))"
    if isinstance(value, np.ndarray):
        element = next(name for name, dtype in DTYPES.items() if value.dtype == dtype)
        dtype = "bool" if element == "bool" else f"vl.{element}.dtype"
        if not value.tobytes().strip(b"\0"):
            return f"np.zeros({value.shape}, {dtype})"
        return f"np.array({literal(value.tolist())}, {dtype})"
    return repr(value).replace("inf", "math.inf").replace("nan", "math.nan")


def shape_and_scalar(element):
    """Splits a type such as "vec3[f64]" or "u8"."""
    if found := re.fullmatch(r"(vec|mat)(\d)\[(\w+)\]", element):
        return (int(found[2]),) * (1 if found[1] == "vec" else 2), found[3]
    return (), element


def named(stem, element):
    return "_".join([stem, *re.findall(r"\w+", element)])


def spelling(element):
    """The source text for a type."""
    return element if element in ("bool", "Body") else "vl." + element.replace("[", "[vl.")


class Module:
    def __init__(self, random):
        self.random = random
        self.edge_share = random.choice((0.0, 0.1, 0.3, 0.7))
        self.definitions = []  # The text of each global and helper.
        self.parameters = {}  # The annotation and the argument, by name.
        self.numbering = itertools.count()
        self.slots = {}  # How many results each thread stores in an output.
        self.is_wide = random.random() < 0.4
        self.cooperates = random.random() < 0.15
        self.has_dataclass = random.random() < 0.5  # Its struct is otherwise a named tuple.
        self.fields = {"mass": "f32", "place": "vec3[f32]", "tag": "i16", "is_set": "bool"}
        if self.is_wide:
            self.fields |= {"energy": "f64", "serial": "i64"}
        if self.cooperates:  # Such a kernel runs whole workgroups.
            size, groups = random.choice(((2, 3), (3, 3), (4, 2), (8, 1), (1, 2)))
            self.threads, self.own, self.workgroup = (size * groups,), ("i",), (size,)
        elif random.random() < 0.75:
            self.threads, self.own = (random.choice((1, 1, 2, 3, 5, 6, LENGTH)),), ("i",)
            self.workgroup = random.choice(((256,), (1,), (2,), (4,), (64,)))
        else:
            self.threads = random.randint(1, 3), random.randint(1, 3)
            self.own = random.choice((("i", "j"), ("j", "i")))
            self.workgroup = random.choice(((256,), (2, 2), (8, 4), (1, 2)))
        self.own_shape = tuple(self.threads["ij".index(name)] for name in self.own)
        self.passes_threads = random.random() < 0.5

    def number(self, element):
        """A value that fits the element type. It is either small or at an edge."""
        at_edge = self.random.random() < self.edge_share
        if element == "bool":
            return self.random.random() < 0.5
        if element == "f64":
            edge = self.random.choice(FLOAT_EDGES + DOUBLE_EDGES)
            return edge if at_edge else self.random.randint(-60, 100) / 10
        if "f" in element:
            return self.random.choice(FLOAT_EDGES) if at_edge else self.random.randint(-24, 40) / 4
        limits = np.iinfo(DTYPES[element])
        choices = INTEGER_EDGES + LONG_EDGES if at_edge else range(-9, 13)
        return self.random.choice([each for each in choices if limits.min <= each <= limits.max])

    def array(self, name, element, shape):
        if name not in self.parameters:
            array = self.parameters[self.zeros(name, element, shape)][1]
            for field, type in self.fields.items() if element == "Body" else [(..., element)]:
                numbers, scalar = array[field], shape_and_scalar(type)[1]
                with np.errstate(over="ignore"):
                    numbers.flat = [self.number(scalar) for _ in range(numbers.size)]
        return name

    def zeros(self, name, element, shape):
        axes = f", {len(shape)}" if len(shape) > 1 else ""
        annotation = f"vl.Array[{spelling(element)}{axes}]"
        self.parameters[name] = annotation, np.zeros(shape, self._dtype(element))
        return name

    def _dtype(self, element):
        if element == "Body":
            self.define_struct()
            fields = [(name, self._dtype(type)) for name, type in self.fields.items()]
            return np.dtype(fields, align=self.threads[0] % 2 == 0)
        shape, scalar = shape_and_scalar(element)
        return np.dtype((DTYPES[scalar], shape))

    def define_struct(self):
        opening = (
            "@dataclasses.dataclass\nclass Body:"
            if self.has_dataclass
            else "class Body(NamedTuple):"
        )
        fields = [f"{name}: {spelling(type)}" for name, type in self.fields.items()]
        if (text := "\n".join([opening, *indented(fields)])) not in self.definitions:
            self.definitions.insert(0, text)

    def new_slot(self, element):
        """An output's name, and a position on its last axis that no other result uses."""
        name = named("out", element)
        count = self.slots[name] = self.slots.get(name, 0) + 1
        return self.zeros(name, element, (*self.own_shape, count)), count - 1

    def fresh(self, stem):
        return f"{stem}{next(self.numbering)}"

    def scalar(self, annotation, value):
        name = self.fresh("s")
        self.parameters[name] = annotation, value
        return name

    def constant(self, text):
        name = self.fresh("G")
        self.definitions.append(f"{name} = {text}")
        return name

    def define(self, text):
        if text not in self.definitions:
            self.definitions.append(text)

    def case(self, seed, body):
        parameters = ", ".join(f"{name}: {each[0]}" for name, each in self.parameters.items())
        decorator = f"@vy.kernel(workgroup={self.workgroup}, max_trips=64)"
        kernel = "\n".join([decorator, f"def kernel({parameters}):", *indented(body)])
        source = "\n\n".join([HEADER, *self.definitions, kernel]) + "\n"
        arguments = {name: value for name, (_, value) in self.parameters.items()}
        return Case(seed, source, arguments, self.threads, self.passes_threads)


def indented(lines):
    return [f"    {line}" for line in lines]
