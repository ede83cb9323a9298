"""Arithmetic that passes 2³¹ or wraps, which IREE's own analyses assume never happens."""

import numpy as np
import pytest

from tests.convert.kit import GID, agree, assign, cast, let, load, loop, program, store, var, words
from vyre_mlir.ir import DataType, Expr

U32 = DataType.U32
X = load("x", GID)
EDGES = np.array([0, 1, 2, 3, 715827883, 2**31 - 2, 2**31 - 1, 2**31, 2**32 - 2, 2**32 - 1], "u4")


def computing(*values, first=(), size):
    stores = [store("y", GID * len(values) + n, value) for n, value in enumerate(values)]
    return program(*first, *stores, size=size, read={"x": U32}, change={"y": U32})


@pytest.mark.parametrize("size", [16, pytest.param(1, marks=pytest.mark.long)])
def test_a_product_that_wraps_is_no_multiple_of_its_factor(device, size):
    values = [X * 6 % 3, X * 0xFFFFFFFF % 5, X * 12 // 3 % 4, (X * 10 + 5) % 5, X % 3 % 6]
    inputs = {"x": EDGES, "y": words(len(values) * len(EDGES))}
    expected = agree(computing(*values, size=size), device, inputs)
    assert expected["y"].reshape(len(EDGES), -1).any(axis=0).all()


def test_a_remainder_keeps_the_sign_of_the_least_integer(device):
    signed = cast(DataType.I32, X)
    values = [cast(U32, signed % Expr.i32(divisor)) for divisor in (3, -7)]
    expected = agree(computing(*values, size=16), device, {"x": EDGES, "y": words(2 * len(EDGES))})
    assert expected["y"].view(np.int32).reshape(-1, 2)[EDGES == 2**31].tolist() == [[-2, -2]]


@pytest.mark.parametrize("size", [16, pytest.param(1, marks=pytest.mark.long)])
def test_a_counter_passes_the_sign_bit(device, size):
    near = (X & 1) + (2**31 - 2)
    bounds = [(near, near + 4), (near, 2**31 + 3), (2**31 - 2, near + 4), (2**31 - 2, 2**31 + 40)]
    bounds += [(X, X + 1), (X | (2**31 - 4), 2**31 + 3)]
    first = []
    for n, (start, stop) in enumerate(bounds):
        i, total = var("i"), var(f"total{n}")
        seen = i + cast(U32, Expr.lt(i, 2**31)) + cast(U32, Expr.eq(i, 2**31 - 1)) * 5 + (i >> 31)
        first += [
            let(f"total{n}", 0),
            loop("i", start, stop, [assign(f"total{n}", total * 3 + seen)]),
        ]
    subject = computing(*(var(f"total{n}") for n in range(len(bounds))), first=first, size=size)
    agree(subject, device, {"x": EDGES, "y": words(len(bounds) * len(EDGES))})
