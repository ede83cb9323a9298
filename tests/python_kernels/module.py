"""What a generated module holds apart from its statements: arrays, scalars, constants and a launch.

Everything is declared on first use, so a module has only what its kernel needs. No two threads
communicate: an array is only read, or each thread has elements of its own, or all threads apply
one commutative update to it and none reads it.
"""

import itertools
import math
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
}
FLOAT_EDGES = (
    *(0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -2.5, 0.1, 0.49999997, 255.5, 65520.0, 8388609.0),
    *(2.0**24, 2.0**31, -(2.0**31), 2.0**32, 1e20, -1e20, 3e38, 1e-20, 2.0**-126),
    *(math.inf, -math.inf, math.nan),
)
INTEGER_EDGES = (
    *(0, 1, -1, 31, 32, 33, 127, 128, -128, 255, 256, 32767, -32768, 65535, 2**24 + 1),
    *(-(2**24) - 1, 2**31 - 1, -(2**31), 1 - 2**31, 2**31, 2**31 + 1, 4_000_000_007, 2**32 - 1),
)
LENGTH = 9  # Of an input with one axis. No launch has more threads on an axis.
MATRIX = (3, 4)
BINS = 3  # The length of an array that all threads update.

HEADER = """\
import math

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
    if isinstance(value, np.ndarray):
        element = next(name for name, dtype in DTYPES.items() if value.dtype == dtype)
        if not value.tobytes().strip(b"\0"):
            return f"np.zeros({value.shape}, vl.{element}.dtype)"
        return f"np.array({literal(value.tolist())}, vl.{element}.dtype)"
    return repr(value).replace("inf", "math.inf").replace("nan", "math.nan")


class Module:
    def __init__(self, random):
        self.random = random
        self.edge_share = random.choice((0.0, 0.1, 0.3, 0.7))
        self.definitions = []  # The text of each global and helper.
        self.parameters = {}  # The annotation and the argument, by name.
        self.numbering = itertools.count()
        self.slots = {}  # How many results each thread stores in an output.
        if random.random() < 0.75:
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
        if "f" in element:
            return self.random.choice(FLOAT_EDGES) if at_edge else self.random.randint(-24, 40) / 4
        limits = np.iinfo(DTYPES[element])
        choices = INTEGER_EDGES if at_edge else range(-9, 13)
        return self.random.choice([each for each in choices if limits.min <= each <= limits.max])

    def array(self, name, element, shape):
        if name not in self.parameters:
            numbers = np.array([self.number(element) for _ in range(math.prod(shape))])
            with np.errstate(over="ignore"):
                self.declare(name, element, numbers.astype(DTYPES[element]).reshape(shape))
        return name

    def zeros(self, name, element, shape):
        return self.declare(name, element, np.zeros(shape, DTYPES[element]))

    def declare(self, name, element, array):
        axes = f", {array.ndim}" if array.ndim > 1 else ""
        self.parameters[name] = f"vl.Array[vl.{element}{axes}]", array
        return name

    def new_slot(self, element):
        """An output's name, and a position on its last axis that no other result uses."""
        name = f"out_{element}"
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
