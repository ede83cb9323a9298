"""The cases of `ops.py` for reductions, scans, selections, sorts and counts."""

from collections.abc import Callable
from typing import Any

import numpy as np
from ops_case import Case, Data

from vyre_mlir import ops

Inputs = Callable[[Data], tuple[np.ndarray, ...]]


def many(data: Data) -> int:
    return data.size(gpu=1 << 26, cpu=1 << 24)


def some(data: Data) -> int:
    """For the operations that pass over their data many times."""
    return data.size(gpu=1 << 24, cpu=1 << 22)


def vector(data: Data) -> tuple[np.ndarray]:
    return (data.uniform(many(data)),)


def matrix(data: Data) -> tuple[np.ndarray]:
    return (data.uniform((many(data) // 4096, 4096)),)


def integers(data: Data) -> tuple[np.ndarray]:
    return (data.integers(many(data), 1000),)


def masked(data: Data) -> tuple[np.ndarray, np.ndarray]:
    return data.uniform(many(data), seed=1) < 0.5, data.uniform(many(data))


def keys(data: Data) -> tuple[np.ndarray]:
    return (data.normal(some(data)),)


def alike(name: str, inputs: Inputs, torch: Any, tolerance: float = 0.0, **settings: Any) -> Case:
    """A case whose first word names the function, which NumPy and we both give these settings."""
    function = name.split()[0]
    return Case(
        name,
        inputs,
        lambda *arrays: getattr(ops, function)(*arrays, **settings),
        lambda numpy, *arrays: getattr(numpy, function)(*arrays, **settings),
        torch,
        tolerance=tolerance,
    )


CASES = [
    alike("sum", vector, lambda _, x: x.sum(), 1e-5),
    alike("sum of rows", matrix, lambda _, x: x.sum(1), 1e-5, axis=1),
    alike("sum of columns", matrix, lambda _, x: x.sum(0), 1e-5, axis=0),
    alike("min", vector, lambda _, x: x.min()),
    alike("max of rows", matrix, lambda _, x: x.amax(1), axis=1),
    alike("argmin", vector, lambda _, x: x.argmin()),
    alike("argmax of rows", matrix, lambda _, x: x.argmax(1), axis=1),
    alike(
        "dot",
        lambda data: (data.uniform(many(data)), data.uniform(many(data), seed=1)),
        lambda _, x, y: x.dot(y),
        1e-4,
    ),
    # NumPy adds floats strictly in order, which by the end loses about this much.
    alike("cumsum", vector, lambda _, x: x.cumsum(0), 1e-3),
    alike("cumsum of rows", matrix, lambda _, x: x.cumsum(1), 1e-5, axis=1),
    alike("compress", masked, lambda _, mask, x: x[mask]),
    alike("nonzero", lambda data: masked(data)[:1], lambda _, x: x.nonzero(as_tuple=True)),
    alike("sum of i32", integers, lambda _, x: x.sum()),
    alike("cumsum of i32", integers, lambda _, x: x.cumsum(0)),
    alike("bincount", integers, lambda _, x: x.bincount()),
    alike(
        "bincount with weights",
        lambda data: (data.integers(some(data), 1000), data.uniform(some(data), np.float64)),
        lambda _, x, weights: x.bincount(weights),
        1e-12,
    ),
    alike("sort", keys, lambda _, x: x.sort().values),
    alike(
        "sort of i32",
        lambda data: (data.integers(some(data), 2**31),),
        lambda _, x: x.sort().values,
    ),
    alike(
        "sort of rows",
        lambda data: (data.normal((some(data) // 1024, 1024)),),
        lambda _, x: x.sort().values,
    ),
    Case(
        "argsort",
        keys,
        ops.argsort,
        lambda numpy, x: numpy.argsort(x, kind="stable"),
        lambda _, x: x.argsort(stable=True),
    ),
    alike(
        "searchsorted",
        lambda data: (np.sort(data.normal(some(data) // 16, seed=1)), data.normal(some(data))),
        lambda torch, x, values: torch.searchsorted(x, values),
    ),
]
