"""A kernel as an operation of PyTorch."""

import numpy as np
import pytest

import vyre_mlir as vy
from tests.tape.kernels import Real, Reals, multiply, square, swing
from vyre_mlir import lang as vl

pytestmark = pytest.mark.torch


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def leaves(request, torch):
    """Makes tensors that need gradients."""

    def make(*shapes, dtype=torch.float64):
        random = np.random.default_rng(0)
        place = {"dtype": dtype, "device": request.param, "requires_grad": True}
        return [torch.tensor(random.normal(size=it), **place) for it in shapes]

    return make


@vy.kernel
def blur(
    x: vl.Array[Real, 2],
    taps: Reals,
    gain: vl.vec2[Real],
    count: vl.u32,
    out: vl.Array[Real, 2],
    signs: vl.Array[vl.i32, 2],
    is_bent: bool = True,
):
    row, column = divmod(vl.global_id(), x.shape[1])
    total = Real(0)
    for k in range(count):
        total += taps[k] * x.get((row, column + k), 0)
    out[row, column] = gain[0] * (vl.tanh(total) if is_bent else total) + gain[1]
    signs[row, column] = int(total > 0)


def blurring(torch):
    operation = vy.torch_op(blur)

    def function(x, taps, gain):
        blank = torch.empty_like(x), torch.empty_like(x, dtype=torch.int32)
        out, signs = operation(x, taps, gain, len(taps), *blank, threads=x.numel())
        return out * (1 + signs)

    return function


@pytest.mark.long
def test_gradcheck_passes_for_arrays_views_and_scalars(torch, leaves):
    x, taps, gain = leaves((4, 3), (2,), (2,))
    assert torch.autograd.gradcheck(blurring(torch), (x.T, taps, gain), nondet_tol=1e-12)
    assert torch.autograd.gradcheck(vy.torch_op(swing), leaves((5,), (5,), ()), nondet_tol=1e-12)


def test_no_argument_changes_though_the_kernel_writes_it(torch, leaves):
    [x] = leaves((5,))
    before = x.detach().clone()
    y = vy.torch_op(multiply)(vy.torch_op(square)(x), x, out=x)
    torch.testing.assert_close((x, y), (before, before**3))
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], 3 * before**2)


@pytest.mark.long
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_it_compiles_into_one_graph(torch, leaves, backend):
    blurred, swung = blurring(torch), vy.torch_op(swing)

    def loss(x, taps):
        angle, speed = swung(blurred(x.sin(), taps, (0.5, 2.0)), x, 9.8)
        return (angle * speed).sum()

    compiled = torch.compile(loss, backend=backend, fullgraph=True, dynamic=True)
    for shapes in [(4, 3), (2,)], [(5, 6), (3,)]:
        given = leaves(*shapes)
        found, expected = (
            (it(*given), *torch.autograd.grad(it(*given), given)) for it in (compiled, loss)
        )
        torch.testing.assert_close(found, expected)


def doubled(x, out, cotangent):
    gradient = vy.ops.dot(cotangent, np.float32(2))
    return gradient, None


@vy.kernel
@vl.with_gradient(doubled)
def rounded(x: vl.Array, out: vl.Array):
    out[vl.global_id()] = vl.floor(x[vl.global_id()])


def test_a_kernel_keeps_its_own_gradient_and_its_type(torch, leaves):
    [x] = leaves((3,), dtype=torch.bfloat16)
    y = vy.torch_op(rounded)(x, torch.empty_like(x))
    y.backward(x.detach())
    torch.testing.assert_close((y, x.grad), (x.floor(), 2 * x))


def test_other_derivatives_are_refused(torch, leaves):
    [x], operation = leaves((3,)), vy.torch_op(square)
    [gradient] = torch.autograd.grad(operation(x).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        gradient.sum().backward()
    with torch.autograd.forward_ad.dual_level(), pytest.raises(vy.InputError, match="forward"):
        operation(torch.autograd.forward_ad.make_dual(x.detach(), torch.ones_like(x)))
    with pytest.raises(vy.InputError, match="forward"):
        torch.func.jvp(operation, (x.detach(),), (torch.ones_like(x),))


def test_a_mistake_is_named(torch):
    operation, x = vy.torch_op(multiply), torch.ones(3)
    with pytest.raises(vy.InputError, match="multiply: the arguments do not match"):
        operation(x, x)
    with pytest.raises(vy.InputError, match="`y` is no tensor"):
        operation(x, np.ones(3), x)
    with pytest.raises(vy.InputError, match="is no kernel"):
        vy.torch_op(print)
