"""The cases of `ops.py` for products, norms and attention."""

import functools
import importlib

import numpy as np
from ml_dtypes import bfloat16
from ops_case import Case, Data

from vyre_mlir import ops

_TOLERANCES = {np.float64: 1e-12, np.float32: 2e-5, np.float16: 2e-3, bfloat16: 2e-2}


def _product(name: str, gpu: tuple, cpu: tuple, dtype: type = np.float32) -> Case:
    is_half = dtype in (np.float16, bfloat16)

    def inputs(data: Data) -> tuple[np.ndarray, ...]:
        shapes = enumerate(data.size(gpu, cpu))
        if dtype is np.int32:
            return tuple(data.integers(shape, 100, seed=seed) for seed, shape in shapes)
        return tuple(data.normal(shape, dtype, seed) for seed, shape in shapes)

    return Case(
        f"matmul {name}",
        inputs,
        ops.matmul,
        numpy=lambda np, a, b: a @ b,
        torch=None if dtype is np.int32 else lambda torch, a, b: a @ b,
        cupy=None if dtype is bfloat16 else "numpy",
        tolerance=_TOLERANCES.get(dtype, 0),
        limit=5 if is_half else 2.5,
        is_dense_product=True,
    )


def _square(name: str, gpu: int, cpu: int, dtype: type) -> Case:
    return _product(name, ((gpu, gpu),) * 2, ((cpu, cpu),) * 2, dtype)


def _banded(data: Data, *columns: int) -> tuple[np.ndarray, ...]:
    """Rows of 1 to 47 values, each within 3,000 places of the diagonal, and a dense operand."""
    rows = data.size(1 << 20, 1 << 18) // (4 if columns else 1)
    lengths = data.integers(rows, 47) + 1
    starts = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    owners = np.repeat(np.arange(rows, dtype=np.int32), lengths)
    indices = (owners + data.integers(len(owners), 6000) - 3000) % rows
    return data.normal(len(owners)), indices, starts, data.normal((rows, *columns), seed=1)


def _sparse(name: str, *columns: int) -> Case:
    def with_scipy(module, values, indices, starts, x):
        sparse = importlib.import_module("scipy.sparse" if module is np else "cupyx.scipy.sparse")
        matrix = sparse.csr_matrix((values, indices, starts), shape=(len(x), len(x)))
        return lambda: matrix @ x

    def with_torch(torch, values, indices, starts, x):
        matrix = torch.sparse_csr_tensor(starts, indices, values, (len(x), len(x)))
        return lambda: matrix @ x

    return Case(
        f"csr_matmul {name}",
        lambda data: _banded(data, *columns),
        lambda values, indices, starts, x: ops.csr_matmul((values, indices, starts), x),
        with_scipy,
        with_torch,
        tolerance=1e-5,
    )


def _softmax(np, x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def _rms_norm(np, x, weight):
    return x / np.sqrt(np.square(x).mean(-1, keepdims=True) + 1e-5) * weight


def _layer_norm(np, x, weight, bias):
    return _rms_norm(np, x - x.mean(-1, keepdims=True), weight) + bias


def _rows(length: int) -> list[Case]:
    def inputs(vectors: int, data: Data) -> tuple[np.ndarray, ...]:
        x = data.normal((data.size(1 << 25, 1 << 23) // length, length))
        return x, *(data.uniform(length, seed=seed) for seed in range(vectors))

    def case(name: str, vectors: int, *spellings) -> Case:
        given = functools.partial(inputs, vectors)
        return Case(f"{name}, rows of {length}", given, *spellings, tolerance=1e-5)

    return [
        case("softmax", 0, ops.softmax, _softmax, lambda torch, x: x.softmax(-1)),
        case(
            "layer_norm",
            2,
            ops.layer_norm,
            _layer_norm,
            lambda torch, x, weight, bias: torch.layer_norm(x, weight.shape, weight, bias),
        ),
        case(
            "rms_norm",
            1,
            functools.partial(ops.rms_norm, eps=1e-5),
            _rms_norm,
            lambda torch, x, weight: torch.rms_norm(x, weight.shape, weight, 1e-5),
        ),
    ]


def _attention(name: str, width: int, dtype: type, is_causal: bool = False) -> Case:
    def inputs(data: Data) -> tuple[np.ndarray, ...]:
        shape = data.size((4, 16, 2048, width), (1, 4, 1024, width))
        return tuple(data.normal(shape, dtype, seed) for seed in range(3))

    def with_numpy(np, *arrays):
        q, k, v = (it.astype(np.float32, copy=False) for it in arrays)
        scores = q @ k.swapaxes(-1, -2) * width**-0.5
        if is_causal:
            scores = np.where(np.tri(q.shape[-2], dtype=bool), scores, -np.inf)
        return _softmax(np, scores) @ v

    def with_torch(torch, *arrays):
        return torch.nn.functional.scaled_dot_product_attention(*arrays, is_causal=is_causal)

    ours = functools.partial(ops.attention, is_causal=is_causal)
    limits = {"tolerance": _TOLERANCES[dtype], "limit": 5, "is_dense_product": True}
    return Case(f"attention {name}", inputs, ours, with_numpy, with_torch, None, **limits)


CASES = [
    _square("f32", 4096, 1024, np.float32),
    _square("f64", 2048, 1024, np.float64),
    _square("i32", 2048, 512, np.int32),
    _square("f16", 4096, 256, np.float16),
    _square("bf16", 4096, 1024, bfloat16),
    _product("batched", ((64, 512, 512),) * 2, ((16, 256, 256),) * 2),
    _product("by a vector", ((8192, 8192), (8192,)), ((4096, 4096), (4096,))),
    _product("of a vector", ((8192,), (8192, 8192)), ((4096,), (4096, 4096))),
    _sparse("by a vector"),
    _sparse("by 64 columns", 64),
    *_rows(1024),
    *_rows(4096),
    _attention("f32", 64, np.float32),
    _attention("f16", 64, np.float16),
    _attention("bf16, causal, width 128", 128, bfloat16, is_causal=True),
]
