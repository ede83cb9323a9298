"""Data for the library's tests, and the comparison of a call with NumPy's."""

import warnings

import ml_dtypes
import numpy as np
import pytest

import vyre_mlir as vy
from vyre_mlir import ops

INTEGERS = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
FLOATS = ["f2", "f4", "f8"]
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
# Lavapipe takes seconds to compile each of these kernels.
on_each_device = pytest.mark.parametrize(
    "device",
    [
        "cpu",
        pytest.param("vulkan", marks=[pytest.mark.vulkan, pytest.mark.long]),
        pytest.param("cuda", marks=pytest.mark.cuda),
    ],
)


def words(shape, dtype, seed=0):
    """Any bits, with many repeats. Floats also get zeros, subnormals, infinities and NaNs."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return random.random(shape) < 0.5
    choices = np.frombuffer(random.bytes(int(np.prod(shape) // 2 + 1) * dtype.itemsize), dtype)
    if dtype.kind in "iu":
        edges = np.array([0, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    else:
        edges = np.array([0, ml_dtypes.finfo(dtype).smallest_subnormal, np.inf, np.nan], dtype)
        edges = np.concatenate([edges, -edges])
    return np.where(
        random.random(shape) < 0.1, random.choice(edges, shape), random.choice(choices, shape)
    )


def numbers(shape, dtype, seed=0):
    """The same without NaNs."""
    x = words(shape, dtype, seed)
    with np.errstate(invalid="ignore"):
        return np.where(x == x, x, np.zeros((), dtype))


def addends(shape, dtype, seed=0):
    """Numbers whose sums are the same in any order."""
    if np.dtype(dtype).kind in "biu":
        return words(shape, dtype, seed)
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    for left, right in zip(
        *(it if type(it) is tuple else [it] for it in (ours, theirs)), strict=True
    ):
        np.testing.assert_array_equal(left, right, strict=True)


def check(name, *args, device=None, **kwargs):
    """Our function gives what NumPy's does, or raises an error of the same kind."""
    if name == "argsort":
        kwargs["stable"] = True
    try:
        with warnings.catch_warnings(action="ignore"):
            theirs = getattr(np, name)(*args, **kwargs)
    except (ValueError, TypeError, IndexError) as error:
        with pytest.raises(type(error), match=f"^{name}: .*Fix") as raised:
            getattr(ops, name)(*args, **kwargs, device=device)
        assert isinstance(raised.value, vy.InputError)
    else:
        assert_same(getattr(ops, name)(*args, **kwargs, device=device), theirs)
