"""`attention` gives what the formula gives with the whole matrix of scores."""

import re

import numpy as np
import pytest
from ml_dtypes import bfloat16

import vyre_mlir as vy
from tests.ops.interpreting import interpreted
from tests.ops.kit import on_each_device
from vyre_mlir import ops


def operands(*shapes, dtype=np.float32):
    random = np.random.default_rng(0)
    return [random.normal(size=shape).astype(dtype) for shape in shapes]


def formula(q, k, v, scale=None, is_causal=False):
    q, k, v = (it.astype(np.float64) for it in (q, k, v))
    scores = q @ k.swapaxes(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True) @ v


def check(arrays, tolerance, device=None, **settings):
    result = ops.attention(*arrays, device=device, **settings)
    expected = formula(*arrays, **settings)
    assert result.shape == expected.shape
    np.testing.assert_allclose(result.astype(np.float64), expected, rtol=0, atol=tolerance)
    return result


@on_each_device
def test_any_lengths_give_the_same_bits_on_every_device(device):
    for queries, keys in (1, 1), (130, 37), (20, 150):
        arrays = operands((2, queries, 12), (2, keys, 12), (2, keys, 5))
        result = check(arrays, 1e-6, device, is_causal=True)
        assert result.tobytes() == ops.attention(*arrays, is_causal=True, device="cpu").tobytes()


def test_batches_broadcast_and_wide_values_are_computed_in_parts():
    with interpreted(races=True):
        check(operands((2, 2, 5, 4), (2, 1, 19, 4), (2, 19, 3)), 1e-6, scale=-0.7)
    with interpreted():
        assert check(operands((6, 4), (5, 4), (5, 70), dtype=float), 1e-14).dtype == np.float64


@pytest.mark.parametrize(("dtype", "tolerance"), [("e", 1e-3), ("f", 1e-6), ("d", 1e-14)])
def test_a_few_queries_broadcast_too(dtype, tolerance):
    arrays = operands((2, 3, 2, 4), (2, 1, 19, 4), (19, 3), dtype=dtype)
    with interpreted(is_simt=False):
        assert check(arrays, tolerance, scale=0.3).dtype == dtype


@pytest.mark.parametrize("queries", [4, 5])
def test_large_scores_do_not_overflow_and_nans_stay_in_their_rows(queries):
    q, k, v = operands((queries, 8), (19, 8), (19, 3))
    q[0] *= 1e6
    q[1, 2], v[-1, 0] = np.nan, np.inf
    with interpreted():
        result = check([q, k, v], 1e-6)
    assert np.isnan(result[1]).all() and np.isposinf(result[2:, 0]).all()


@pytest.mark.long
@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(np.float16, 2e-3), (bfloat16, 2e-2)],
)
def test_halves_are_summed_in_f32(device, dtype, tolerance):
    arrays = operands((2, 150, 16), (2, 139, 16), (2, 139, 16), dtype=dtype)
    arrays[0][1, 7, 3] = np.nan
    assert check(arrays, tolerance, device, is_causal=True).dtype == dtype


def test_halves_run_on_matrix_units():
    graph = vy.Graph()
    ops.attention(*(graph.array(name, (256, 16), np.float16) for name in "qkv"))
    remarks = [it for k in graph.compile(target="nvidia-hopper").kernels for it in k.remarks]
    assert any(re.match(r"vyre-multiply-rows: .*on the matrix units", it) for it in remarks), (
        remarks
    )


def test_no_keys_give_zeros():
    assert (
        ops.attention(*operands((3, 4), (0, 4), (0, 2)), device="cpu") == np.zeros((3, 2))
    ).all()
    assert ops.attention(*operands((0, 4), (5, 4), (5, 2)), device="cpu").shape == (0, 2)


@pytest.mark.parametrize(
    ("shapes", "settings", "kind", "text"),
    [
        ([(3, 4), (5, 3), (5, 2)], {}, ValueError, "do not fit"),
        ([(3, 4), (5, 4), (6, 2)], {}, ValueError, "do not fit"),
        ([(4,), (5, 4), (5, 2)], {}, ValueError, "do not fit"),
        ([(2, 3, 4), (3, 5, 4), (5, 2)], {}, ValueError, "cannot be broadcast"),
        ([(1, 4096)] * 3, {}, ValueError, "the limit is 2048"),
        ([(3, 4)] * 3, {"scale": "1"}, TypeError, "`scale` is '1'"),
        ([(3, 4)] * 3, {"is_causal": "no"}, TypeError, "`is_causal` is 'no'"),
    ],
)
def test_bad_arguments_are_refused(shapes, settings, kind, text):
    with pytest.raises(kind, match=text) as raised:
        ops.attention(*operands(*shapes), **settings, device="cpu")
    assert isinstance(raised.value, vy.InputError)
