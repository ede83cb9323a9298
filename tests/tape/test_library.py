"""The gradients of `ops` are those of PyTorch."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import vyre_mlir as vy
from vyre_mlir import ops
from vyre_mlir.ops.gradients import attending

pytestmark = pytest.mark.torch

MASK = np.array([1, 0, 1, 1, 0], bool)
BINS = np.array([2, 0, 2, 5, 1, 2], np.int32)
INDICES, INDPTR = np.int32([0, 3, 1, 3, 3, 2]), np.int32([0, 2, 2, 5, 6])


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


def dense(t, data):
    rows = np.repeat(np.arange(4), np.diff(INDPTR))
    places = t.as_tensor(rows), t.as_tensor(INDICES)
    return data.new_zeros(4, 4).index_put(places, data, accumulate=True)


def attend(t, q, k, v, **settings):
    batch = t.broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2])
    arrays = (it.expand(*batch, -1, -1) for it in (q, k, v))
    return t.nn.functional.scaled_dot_product_attention(*arrays, **settings)


def case(name, ours, theirs, *shapes):
    """A name that ends with a plus is a further form of an operation, for the long run."""
    marks = [pytest.mark.long] * name.endswith("+")
    return pytest.param(ours, theirs, shapes, id=name.rstrip("+"), marks=marks)


# fmt: off
CASES = [
    case("sum", lambda x: ops.sum(x, (0, 2)), lambda t, x: x.sum((0, 2)), (3, 4, 5)),
    case("sum of all+", ops.sum, lambda t, x: x.sum(), (300, 2)),
    case("max", lambda x: ops.max(x, 1), lambda t, x: x.amax(1), (3, 4, 5)),
    case("min+", lambda x: ops.min(x, keepdims=True), lambda t, x: x.amin((0, 1), True), (7, 50)),
    case("dot", ops.dot, lambda t, a, b: t.tensordot(a, b, ([1], [1])), (3, 4), (2, 4, 5)),
    case("dot of vectors+", ops.dot, lambda t, a, b: a @ b, (700,), (700,)),
    case("dot by a number+", ops.dot, lambda t, a, b: a * b, (), (3, 4)),
    case("cumsum", lambda x: ops.cumsum(x, 1), lambda t, x: x.cumsum(1), (2, 40, 3)),
    case("cumsum of all+", ops.cumsum, lambda t, x: x.ravel().cumsum(0), (50, 60)),
    case("compress", lambda x: ops.compress(MASK, x, 1), lambda t, x: x[:, [0, 2, 3]], (2, 6, 3)),
    case(
        "compress to a size+",
        lambda x: ops.compress(MASK, x, size=4),
        lambda t, x: t.cat([x[[0, 2, 3]], x.new_zeros(1)]),
        (5,),
    ),
    case("sort", lambda x: ops.sort(x, 0), lambda t, x: x.sort(0).values, (9, 4)),
    case("sort of all+", lambda x: ops.sort(x, None), lambda t, x: x.ravel().sort()[0], (40, 30)),
    case(
        "bincount",
        lambda w: ops.bincount(BINS, w, size=4),
        lambda t, w: w.new_zeros(6).index_add(0, t.as_tensor(BINS), w)[:4],
        (6,),
    ),
    case(
        "bincount of any size+",
        lambda w: ops.bincount(BINS, w),
        lambda t, w: w.new_zeros(6).index_add(0, t.as_tensor(BINS), w),
        (6,),
    ),
    case("matmul", ops.matmul, lambda t, a, b: a @ b, (2, 3, 4), (4, 5)),
    case("matmul of stacks+", ops.matmul, lambda t, a, b: a @ b, (2, 1, 3, 4), (3, 4, 5)),
    case("matmul of a vector+", ops.matmul, lambda t, a, b: a @ b, (4,), (2, 4, 5)),
    case("matmul by a vector+", ops.matmul, lambda t, a, b: a @ b, (3, 4), (4,)),
    case("matmul by itself+", lambda a: ops.matmul(a, a, out=a), lambda t, a: a @ a, (4, 4)),
    case(
        "csr_matmul",
        lambda data, x: ops.csr_matmul((data, INDICES, INDPTR), x),
        lambda t, data, x: dense(t, data) @ x,
        (6,), (4, 3),
    ),
    case(
        "csr_matmul by a vector+",
        lambda data, x: ops.csr_matmul((data, INDICES, INDPTR), x),
        lambda t, data, x: dense(t, data) @ x,
        (6,), (4,),
    ),
    case("softmax", ops.softmax, lambda t, x: x.softmax(-1), (3, 7)),
    case("softmax of columns+", lambda x: ops.softmax(x, 1), lambda t, x: x.softmax(1), (2, 7, 3)),
    case(
        "layer_norm",
        ops.layer_norm,
        lambda t, x, w, b: t.nn.functional.layer_norm(x, w.shape, w, b),
        (5, 2, 3), (2, 3), (2, 3),
    ),
    case(
        "layer_norm without weights+",
        ops.layer_norm,
        lambda t, x: t.nn.functional.layer_norm(x, (6,)),
        (5, 6),
    ),
    case("rms_norm+", ops.rms_norm, lambda t, x, w: t.rms_norm(x, (6,), w), (5, 6), (6,)),
    case("attention+", ops.attention, attend, (2, 3, 5, 4), (2, 1, 7, 4), (7, 6)),
]
# fmt: on


def compare(torch, ours, theirs, arrays, device, tolerance):
    inputs = [vy.Array(it, device) if device else it.copy() for it in arrays]
    with vy.Tape() as tape:
        output = ours(*inputs)
    seed = np.random.default_rng(1).normal(size=output.shape).astype(output.dtype)
    tensors = [torch.tensor(it.astype(np.float64), requires_grad=True) for it in arrays]
    seeds = torch.tensor(seed.astype(np.float64))
    expected = torch.autograd.grad(theirs(torch, *tensors), tensors, seeds)
    for found, right, array in zip(
        tape.vjp([output], [seed], inputs), expected, arrays, strict=True
    ):
        assert (found.shape, found.dtype) == (array.shape, array.dtype)
        assert_allclose(np.asarray(found), right, rtol=0, atol=tolerance * right.abs().max())


def normal(shapes, dtype):
    random = np.random.default_rng(0)
    return [np.array(random.normal(size=it), dtype) for it in shapes]


@pytest.mark.parametrize(("ours", "theirs", "shapes"), CASES)
def test_a_gradient_in_f64_is_pytorchs(torch, ours, theirs, shapes):
    compare(torch, ours, theirs, normal(shapes, np.float64), None, 1e-12)


@pytest.mark.long
@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize(("ours", "theirs", "shapes"), CASES)
def test_a_gradient_on_a_gpu_is_pytorchs(torch, ours, theirs, shapes, device):
    compare(torch, ours, theirs, normal(shapes, np.float32), device, 1e-5)


@pytest.mark.long
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 4e-3)])
def test_operations_in_a_chain_have_a_gradient_in_fewer_bits(torch, dtype, tolerance):
    def ours(x, w):
        return ops.max(ops.softmax(ops.layer_norm(ops.matmul(x, w))), 1)

    def theirs(t, x, w):
        return t.nn.functional.layer_norm(x @ w, (5,)).softmax(-1).amax(1)

    compare(torch, ours, theirs, normal([(3, 4), (4, 5)], dtype), "cpu", tolerance)


def test_attention_has_the_scores_of_one_band_at_a_time(torch, monkeypatch):
    monkeypatch.setattr(attending, "MOST_SCORES", 2 * 20 * 50)
    made, empty = [], ops.plan.Plan.empty

    def spy(plan, *form):
        made.append(empty(plan, *form))
        return made[-1]

    monkeypatch.setattr(ops.plan.Plan, "empty", spy)
    settings = {"is_causal": True, "scale": 0.3}
    compare(
        torch,
        lambda *arrays: ops.attention(*arrays, **settings),
        lambda *arrays: attend(*arrays, **settings),
        normal([(2, 71, 4), (2, 50, 4), (2, 50, 3)], np.float64),
        None,
        1e-12,
    )
    assert max(it.size for it in made) < 2 * 71 * 50 / 3


def test_elements_that_tie_share_the_gradient_of_an_extremum():
    x = np.array([[[1.0], [3], [3]], [[np.nan], [5], [0]]]).repeat(2, axis=2)
    with vy.Tape() as tape:
        top = ops.max(x, 1)
    assert tape.vjp([top], [1], [x])[0][..., 0].tolist() == [[0, 0.5, 0.5], [1, 0, 0]]


def test_positions_and_conditions_have_a_gradient_of_zero():
    condition, x = np.array([0.0, 2, 1]), np.array([4.0, 5, 6])
    with vy.Tape() as tape:
        total = ops.dot(ops.compress(condition, x), ops.argsort(condition[1:]))
    found = tape.vjp([total], [1], [condition, x])
    assert [it.tolist() for it in found] == [[0, 0, 0], [0, 1, 0]]
