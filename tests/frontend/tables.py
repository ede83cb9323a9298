"""Runs a table of expressions on every pair of operands, in a kernel and in Python."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

import vyre_mlir as vy
from tests.frontend.cells import run_cell
from vyre_mlir import lang as vl

RAISED = ZeroDivisionError, ValueError, OverflowError


@dataclass(frozen=True)
class Operands:
    """Values of one type. `read` turns an element `{}` of their array into an operand."""

    element: object
    values: list
    read: str = "{}"

    @property
    def array(self):
        return np.array(self.values, self.element.dtype)


EDGES = [0, 1, 2, 3, 7, 31, 32, 33, 1000, 2**24 + 1, 2**31 - 1]
NEGATIVE = [-(2**31), -(2**31) + 1, -(2**24) - 1, -1000, -7, -2, -1]
LARGE = [2**31, 2**31 + 1, 4_000_000_007, 2**32 - 1]
SIGNED = Operands(vl.i32, NEGATIVE + EDGES)
UNSIGNED = Operands(vl.u32, EDGES + LARGE)
NATURAL = Operands(vl.i32, [*EDGES, -(2**31)], "abs({})")
# Odd values stand for negative ones, so that one array covers the whole range.
MIXED = Operands(
    vl.u32,
    [0, 2, 32, 1000, 2**31 - 2, 2**31, 2**32 - 2, 1, 3, 13, 2**25 + 1, 2**32 - 1],
    "(int({0}) if {0} % 2 == 0 else -({0} >> 1) - 1)",
)
_SIZES = [0.0, 1.2e-38, 1e-20, 0.1, 0.5, 1.0, 2.0, 2.5, 3.0, 100.25, 2.0**24, 2.0**31, 1e20, 3e38]
FLOATS = Operands(vl.f32, [*(sign * x for x in [*_SIZES, math.inf] for sign in (1, -1)), math.nan])


def to_f32(number):
    """Rounds and flushes as a kernel does."""
    with np.errstate(all="ignore"):
        rounded = np.asarray(number, np.float64).astype(np.float32)
        return np.where(abs(rounded) < 2.0**-126, rounded * 0, rounded)


class Table:
    """The expressions `rows` of `a` and `b`, on each pair of `lefts` and `rights`.

    The results are kept at the width of the wider operand.
    """

    def __init__(self, rows, lefts, rights, pairs=None, helpers=""):
        self.rows = rows
        self.bits = bits = max(lefts.element.kind.bits, rights.element.kind.bits)
        pairs = pairs or itertools.product(lefts.array, rights.array)
        self.a, self.b = (np.array(column) for column in zip(*pairs, strict=True))
        reads = lefts.read.format("x[i]"), rights.read.format("y[i]")
        body = "".join(
            f"    if wanted[{k}, i]:\n        keep({row}, {k}, i, words, floats, negative)\n"
            for k, row in enumerate(rows)
        )
        self._names = run_cell(
            f"import math\nimport numpy as np\n{helpers}"
            "def keep(v, k, i, words, floats, negative):\n"
            f"    words[k, i], floats[k, i], negative[k, i] = vl.u{bits}(v), v, 0 > v\n"
            "@vy.kernel(workgroup=64)\n"
            f"def table(x: vl.Array[{lefts.element}], y: vl.Array[{rights.element}],\n"
            f"        wanted: vl.Array[vl.u8, 2], words: vl.Array[vl.u{bits}, 2],\n"
            f"        floats: vl.Array[vl.f{bits}, 2], negative: vl.Array[vl.u32, 2]):\n"
            f"    i = vl.global_id()\n    a, b = {reads[0]}, {reads[1]}\n{body}"
        )
        self.kernel = self._names["table"]
        read = eval(f"lambda x, y, i: ({reads[0]}, {reads[1]})")
        self.operands = [read(self.a.tolist(), self.b.tolist(), i) for i in range(len(self.a))]

    def python(self, rows=None, operand=lambda number: number):
        """Python's result for each row and pair, or None where it raises."""

        def attempt(function, a, b):
            try:
                with np.errstate(all="ignore"):
                    result = function(operand(a), operand(b))
            except RAISED:
                return None
            return result.item() if isinstance(result, np.generic) else result

        functions = [eval(f"lambda a, b: {row}", self._names) for row in rows or self.rows]
        return [[attempt(function, *pair) for pair in self.operands] for function in functions]

    def run(self, wanted, launch=None):
        """The kernel's results where `wanted`: as integers by value, and as floats."""
        size = self.bits // 8
        words, floats, negative = (
            np.zeros(np.shape(wanted), dtype) for dtype in (f"u{size}", f"f{size}", "u4")
        )
        arrays = self.a, self.b, np.array(wanted, np.uint8), words, floats, negative
        (launch or type(self.kernel).interpret)(self.kernel, *arrays, threads=len(self.a))
        return words.astype(object) - negative.astype(object) * 2**self.bits, floats

    def check(self, expected, is_right, launch=None):
        """Asserts `is_right(row, integer, float, expected)` wherever a result is expected."""
        wanted = [[each is not None for each in row] for row in expected]
        assert all(map(any, wanted))
        integers, floats = self.run(wanted, launch)
        wrong = [
            (self.rows[k], self.operands[i], int(integers[k, i]), floats[k, i], expected[k][i])
            for k, i in zip(*np.nonzero(wanted), strict=True)
            if not is_right(self.rows[k], int(integers[k, i]), floats[k, i], expected[k][i])
        ]
        assert not wrong, f"{len(wrong)} wrong: {wrong[:: len(wrong) // 12 + 1]}"

    def faults(self, k, i):
        wanted = np.zeros((len(self.rows), len(self.a)), bool)
        wanted[k, i] = True
        try:
            self.run(wanted)
        except vy.KernelFault:
            return True
        return False


def within(ulps):
    """A test of floats, which tells the zeros apart and takes any NaN for any other."""

    def is_right(row, integer, actual, expected):
        rounded = to_f32(expected) if actual.itemsize == 4 else np.float64(expected)
        if np.isnan(rounded) or np.isnan(actual):
            return np.isnan(rounded) and np.isnan(actual)
        distance = abs(
            int(actual.view(f"i{actual.itemsize}")) - int(rounded.view(f"i{actual.itemsize}"))
        )
        is_exact = actual.itemsize == 4 and float(rounded) == expected
        return distance <= (0 if is_exact else ulps)

    return is_right
