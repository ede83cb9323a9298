"""Integers of every kind give Python's value, wrapped only where their type cannot hold it."""

import itertools

import numpy as np
import pytest

import vyre_mlir as vy
from tests.frontend.tables import FLOATS, MIXED, NATURAL, SIGNED, UNSIGNED, Operands, Table, to_f32
from vyre_mlir import ir
from vyre_mlir import lang as vl

KINDS = {"natural": NATURAL, "u32": UNSIGNED, "i32": SIGNED, "mixed": MIXED}
RANGES = {
    "natural": range(2**32),
    "u32": range(2**32),
    "i32": range(-(2**31), 2**31),
    "mixed": range(-(2**31), 2**32),
}
RELATIONS = ["<", "<=", ">", ">=", "==", "!="]


def combined(left, right):
    kinds = {left, right}
    return "mixed" if kinds == {"u32", "i32"} else max(kinds, key=list(KINDS).index)


def exactly(row, integer, rounded, expected):
    return integer == expected and rounded == to_f32(expected)


def wrapped(number, kind):
    if number is None or number in RANGES[kind]:
        return number
    is_signed = kind == "i32" or (kind == "mixed" and number < 0)
    return (number + 2**31) % 2**32 - 2**31 if is_signed else number % 2**32


def rows_with_kinds(left, right):
    """Each expression, with the type that the manual gives its result."""
    both = combined(left, right)
    rows = {f"a {op} b": both for op in ("+", "*", "//", "|", "^")}
    rows |= {"a if a % 3 else b": both, "np.fmod(a, b)": both, "a or b": both}
    rows["a - b"] = "i32" if both == "natural" else both
    rows |= {"a << b": left, "a >> b": left, "a ** b": left, "a ** 3": left}
    rows |= {"-a": combined(left, "i32") if left != "u32" else "i32"}
    rows |= {"~a": "i32" if left == "natural" else left}
    never_wrap = ["a % b", "a & b", "min(a, b)", "max(a, b)", "abs(a)", "np.sign(a)", "a // 7"]
    never_wrap += ["a % 7", "a % -7", "max(a, 3)", "min(a, 3_000_000_000)", "a % 2**32"]
    return rows | dict.fromkeys(never_wrap + [f"a {op} b" for op in RELATIONS], "mixed")


# Python would take too long over these, and only their low bits and their signs matter.
IN_PYTHON = {
    "a << b": "a << min(b, 40)",
    "a ** b": "None if b < 0 else a**b if b < 40 or abs(a) < 2 else "
    "pow(a, b, 2**32) + (-(2**40) if a < 0 and b % 2 else 2**40)",
    "np.fmod(a, b)": "abs(a) % abs(b) * (-1 if a < 0 else 1)",
}


def check_operators(left, right, launch=None):
    kinds = rows_with_kinds(left, right)
    table = Table(list(kinds), KINDS[left], KINDS[right])
    results = table.python([IN_PYTHON.get(row, row) for row in kinds])
    expected = [
        [wrapped(number, kind) for number in row]
        for row, kind in zip(results, kinds.values(), strict=True)
    ]
    table.check(expected, exactly, launch)
    return table, expected


@pytest.mark.parametrize(
    "left, right",
    [
        pytest.param(*pair, marks=() if "i32" in pair[1:] else pytest.mark.long)
        for pair in itertools.product(KINDS, KINDS)
    ],
)
def test_an_operator_reads_its_operands_by_value(left, right):
    table, expected = check_operators(left, right)
    assert all(table.faults(k, row.index(None)) for k, row in enumerate(expected) if None in row)


def test_mixed_integers_are_the_same_on_every_device(launch_large):
    check_operators("mixed", "i32", launch_large)


@pytest.mark.parametrize("kind", KINDS)
def test_an_integer_compares_exactly_with_a_float(kind):
    near = [-(2.0**24) - 2, -0.99999994, 2.0**24 + 2, 2.0**32, 4e9]
    rows = [f"a {op} b" for op in RELATIONS] + ["b < a", "b >= a"]
    table = Table(rows, KINDS[kind], Operands(vl.f32, FLOATS.values + near))
    table.check(table.python(), exactly)


@pytest.mark.parametrize("operands", [*KINDS.values(), FLOATS], ids=[*KINDS, "f32"])
def test_a_comparison_with_any_constant_is_exact(operands):
    constants = "-1 2**24+1 2**31 2**32 -2**31-1 10**400 2.5 -2.5 1e-300 -1e300 math.inf math.nan"
    rows = [f"a {op} {constant}" for op in RELATIONS for constant in constants.split()]
    table = Table([*rows, "2.5 > a"], operands, Operands(vl.u32, [0]))
    table.check(table.python(), exactly)


def test_the_sign_of_a_u32_is_a_u32():
    table = Table(["~np.sign(a)"], UNSIGNED, Operands(vl.u32, [0]))
    table.check(table.python(operand=np.uint32), exactly)


def test_a_later_operator_sees_the_true_value_of_a_mixed_result():
    rows = ["(a + b) % 1000", "a + b > 0", "(a if b & 1 else -1) < 0", "int(a) - 1", "(a ^ b) // 3"]
    rows += ["(a * b) >> 1", "max(a, b) - 5", "(-1, 4_000_000_000)[b & 1]", "(b & 7) - 2**31"]
    table = Table(rows, Operands(vl.u32, [0, 5, 2**31 - 8]), Operands(vl.i32, [-1, 0, 1, 2]))
    table.check(table.python(), exactly)


def test_hashes_in_loops_keep_wrapping_and_signs_are_carried(launch):
    def work(words, ints, out):
        classic, mixing, best, previous = 0, words[0], -1, 0
        for k in range(len(words)):
            classic = (classic << 5) - classic + words[k]
            mixing = mixing * 31 + ints[k]
            best, previous = words[k] if ints[k] > 0 else best, best
        out[0], out[1] = vl.u32(classic) % 1009, vl.u32(mixing) % 1009
        out[2], out[3], out[4] = best % 1009, previous % 1009, classic % 1009

    @vy.kernel
    def hashes(words: vl.Array[vl.u32], ints: vl.Array[vl.i32], out: vl.Array[vl.u32]):
        work(words, ints, out)

    for ints in [-3, 2, -9, 4], [0, -1, -2, 3]:
        words, out, expected = [4e9, 3e9, 2**27 - 1, 5], np.zeros(5, np.uint32), [0] * 5
        launch(hashes, np.uint32(words), np.int32(ints), out, threads=1)
        work(list(map(int, words)), ints, expected)
        assert out.tolist() == [*expected[:4], expected[0]]


@pytest.mark.parametrize("left, right", list(itertools.product(KINDS, KINDS)))
def test_a_range_takes_its_bounds_by_value(left, right):
    ranges = ["range(a, b, 2**29)", "range(a, b, -2**30)", "reversed(range(a, b, 2**30 + 1))"]
    ranges += ["range(a, b, 2**30 if a & 2 else -2**30)", "range(a, b)", "reversed(range(a, b))"]
    helpers = "".join(
        f"def loop{k}(a, b):\n    total = 0\n    for item in {items}:\n"
        "        total = (total * 3 + item % 1009) % 9973\n    return total\n"
        for k, items in enumerate(ranges)
    )
    table = Table([f"loop{k}(a, b)" for k in range(6)], KINDS[left], KINDS[right], helpers=helpers)
    held = RANGES["i32" if {left, right} == {"natural", "i32"} else "mixed"]
    limits = [2**32] * 4 + [40] * 2
    guard = f"a in {held} and b in {held} and abs(a - b) <"
    rows = [f"loop{k}(a, b) if {guard} {limit} else None" for k, limit in enumerate(limits)]
    table.check(table.python(rows), exactly)


def test_ids_and_i32_arithmetic_stay_single_instructions():
    @vy.kernel
    def plain(n: int, x: vl.Array[vl.u32], out: vl.Array[vl.i32]):
        i = vl.global_id()
        out[i] = (i * n + len(x) - 1) ^ (x[i] * 31 + 7) % 5 >> 1

    entry = plain.program.entry()
    stored = [node for node in ir.walk(entry) if isinstance(node, ir.Let | ir.Store)]
    assert not any(isinstance(item, ir.Select) for item in ir.walk(stored))
    assert not any(isinstance(item, ir.Fail) for item in ir.walk(entry))
