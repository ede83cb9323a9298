"""The form of a case of `ops.py`, and the random data that cases are made of."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


class Data:
    """Makes seeded NumPy arrays. Equal requests give one array, so no case may change its own."""

    def __init__(self, on_gpu: bool) -> None:
        self.on_gpu = on_gpu

    def size(self, gpu: Any, cpu: Any) -> Any:
        """The first on a GPU, and the second on a CPU."""
        return gpu if self.on_gpu else cpu

    def uniform(self, shape: Any, dtype: Any = np.float32, seed: int = 0) -> np.ndarray:
        """Floats from 0 to 1."""
        return _uniform(int(np.prod(shape)), seed).reshape(shape).astype(dtype, copy=False)

    def normal(self, shape: Any, dtype: Any = np.float32, seed: int = 0) -> np.ndarray:
        return _normal(int(np.prod(shape)), seed).reshape(shape).astype(dtype, copy=False)

    def integers(self, shape: Any, end: int, dtype: Any = np.int32, seed: int = 0) -> np.ndarray:
        """Whole numbers from 0 up to `end`, which is left out."""
        return _integers(int(np.prod(shape)), end, dtype, seed).reshape(shape)


@functools.lru_cache(4)
def _uniform(count: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).random(count, np.float32)


@functools.lru_cache(4)
def _normal(count: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(count, np.float32)


@functools.lru_cache(1)
def _integers(count: int, end: int, dtype: Any, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).integers(0, end, count, dtype)


@dataclass(frozen=True)
class Case:
    """One call, as each library spells it.

    `ours` takes the inputs as `vy.Array`s. Each peer takes its own module and then the inputs as
    its own arrays, as in `lambda torch, x: torch.sum(x)`. `cupy` is by default the same as `numpy`.
    A peer that needs untimed work first, such as building a sparse matrix, does that and returns a
    function without arguments, which is then what is timed. A peer of None takes no part.

    A result is an array or a tuple of them. It is right if no element differs from a peer's by more
    than `tolerance` times the peer's largest magnitude.
    """

    name: str
    inputs: Callable[[Data], tuple[np.ndarray, ...]]
    ours: Callable[..., Any]
    numpy: Callable[..., Any]
    torch: Callable[..., Any] | None
    cupy: Callable[..., Any] | str | None = "numpy"
    tolerance: float = 0.0
    limit: float = 2.5  # The goal on a GPU: at most this many times the better peer's time.
    is_dense_product: bool = False  # NumPy gives those to BLAS, so the CPU's mean leaves them out.
