"""Gradients that are known exactly, for the cases in which one is easily wrong."""

import functools
import math

import ml_dtypes
import numpy as np
import pytest

import vyre_mlir as vy
from tests.autodiff.kit import TUNINGS, gradients, machine_for
from vyre_mlir import lang as vl
from vyre_mlir.autodiff import GradientError, dependents, differentiate

F, D, U = vl.Array[vl.f32], vl.Array[vl.f64], vl.Array[vl.u32]
F2 = vl.Array[vl.f32, 2]


def f32(*numbers):
    return np.float32(numbers)


def count(kind, program):
    return sum(isinstance(each, kind) for each in vy.ir.walk(program.entry()))


def listing(tuning):
    """An interpreter, and a list of the programs that it runs."""
    machine, programs = machine_for(tuning=tuning), []
    launch = machine.launch
    machine.launch = lambda *given: programs.append(given[0]) or launch(*given)
    return machine, programs


@vy.kernel
def product(x: D, out: D):
    total = 1.0
    for k in range(len(x)):
        total *= x[k]
    out[0] = total


def test_a_product_of_run_time_length_has_each_factor_left_out():
    found = gradients(product, np.array([2.0, 3, 4]), np.zeros(1), out=[1])
    assert found["x"].tolist() == [12, 8, 6] and found["out"].tolist() == [0]


@pytest.mark.parametrize("length", [0, 1, 15, 16, 17, 256, 257, 300])
def test_checkpoints_serve_any_length(length):
    x = np.random.default_rng(0).uniform(0.9, 1.1, length)
    found = gradients(product, x, np.zeros(1), out=[1])
    np.testing.assert_allclose(found["x"], x.prod() / x, rtol=1e-12)


def test_a_long_loop_is_reversed_on_a_device(device):
    x = np.random.default_rng(0).uniform(0.999, 1.001, 4097 if device == "vulkan" else 1_048_577)
    found = gradients(product, x, np.zeros(1), out=[1], machine=machine_for(device))
    np.testing.assert_allclose(found["x"], x.prod() / x, rtol=1e-9)


def test_an_array_that_is_overwritten_gets_the_cotangent_of_its_old_contents():
    @vy.kernel
    def square(x: F):
        i = vl.global_id()
        x[i] = x[i] * x[i]

    assert gradients(square, f32(3, 5), x=[1, 7], threads=1)["x"].tolist() == [6, 7]


def test_a_recurrence_through_memory_of_run_time_length(device):
    @vy.kernel
    def running_product(x: F2):
        row = vl.global_id()
        for k in range(1, x.shape[1]):
            x[row, k] *= x[row, k - 1]

    x, g = f32([2, 3, 4], [1, 0, 5]), [[0, 0, 1], [1, 1, 1]]
    found = gradients(running_product, x, x=g, machine=machine_for(device))
    assert found["x"].tolist() == [[12, 8, 6], [1, 6, 0]]


def test_a_sum_needs_no_tape_and_no_value_that_enters_linearly():
    @vy.kernel
    def sums(a: F2, x: F, bias: F, out: F):
        row = vl.global_id()
        total, top = bias[row], -9.0
        for k in range(a.shape[1]):
            top = max(top, a[row, k])
            if x[k] > 0:
                total += a[row, k] * x[k]
        out[row] += total + top

    adjoint = differentiate(sums.program, ["a", "bias", "out"], ["out"])
    assert count(vy.ir.Local, adjoint.program) == count(vy.ir.Update, adjoint.program) == 0
    assert adjoint.needs == ("a", "x", "scalars.u32")


def test_an_infinite_derivative_on_a_path_that_is_not_taken_does_no_harm(device):
    @vy.kernel
    def guarded(x: F, n: vl.u32, out: F):
        i = vl.global_id()
        v, root, t = x[i], vl.sqrt(x[i]), vl.local(2, vl.f32)
        t[0], t[1] = vl.log(v), v
        total = vl.select(v > 0, root + 1 / v, v) + max(vl.log(v), 5.0) + t[n]
        if v > 0:
            total += root
        for _ in range(n - 1):
            total += root
        out[i] = total

    machine = machine_for(device)
    found = gradients(guarded, f32(0, 4), 1, f32(0, 0), out=[1, 1], machine=machine)
    assert found["x"].tolist() == [2, 1.4375]


def test_powers_and_remainders_at_their_special_points():
    @vy.kernel
    def special(x: F, y: F, powers: F, rests: F):
        i = vl.global_id()
        powers[i], rests[i] = x[i] ** y[i], x[i] % 0.75

    x, y, zeros = f32(1, 2, 0, 0, -2), f32(3, 0, 2, 1, 2), np.zeros(5, np.float32)
    found = gradients(special, x, y, zeros, zeros, powers=[1, 1, 1, 1, 1])
    np.testing.assert_allclose(found["x"], [3, 0, 0, 1, -4])
    np.testing.assert_allclose(found["y"], [0, math.log(2), 0, 0, math.nan], rtol=1e-6)
    assert gradients(special, x, y, zeros, zeros, rests=np.ones(5))["x"].tolist() == [1] * 5


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_halves_have_cotangents_of_f32(half):
    @vy.kernel
    def scale(x: vl.Array[half], s: vl.f32, y: vl.Array[half], total: vl.Array[half]):
        i = vl.global_id()
        y[i] = y[i] * x[i] * s
        total[0] += y[i]

    x, y = np.array([1.5, 2], half), np.array([3, 5], half)
    found = gradients(scale, x, 2.0, y, np.zeros(1, half), y=[2**-20, 0], total=[1])
    assert found["x"].tolist() == [6 + 6 * 2**-20, 10] and found["y"].tolist()[1] == 4
    assert found["s"] == pytest.approx(14.5) and found["total"].tolist() == [1]


def test_threads_that_store_one_value_share_one_cotangent(device):
    @vy.kernel
    def everyone(x: F, out: F):
        out[vl.global_id() // 100] = 2 * x[0]

    found = gradients(everyone, f32(1), f32(0), out=[1], threads=70, machine=machine_for(device))
    assert found["x"].tolist() == [2]


def test_an_atomic_extremum_gives_its_cotangent_to_one_winner():
    @vy.kernel(workgroup=4)
    def extrema(x: F, top: F, least: F):
        i, tile = vl.global_id(), vl.shared(1, vl.f32)
        vl.atomic_max(top, 0, x[i])
        vl.atomic_min(tile, 0, x[i])
        vl.barrier()
        least[i] = tile[0]

    x, ones = f32(1, 3, -2, 3), np.ones(4, np.float32)
    found = gradients(extrema, x, f32(0), ones, top=[10], least=ones)
    assert found["x"].tolist() == [0, 10, 4, 0] and found["top"].tolist() == [0]
    assert gradients(extrema, x, f32(9), ones, top=[10])["top"].tolist() == [10]


@vy.kernel(workgroup=(4, 4))
def tiled(a: F2, b: F2, out: F2):
    x, y, row, column = vl.local_id(0), vl.local_id(1), vl.global_id(1), vl.global_id(0)
    left, right, total = vl.shared((4, 4), vl.f32), vl.shared((4, 4), vl.f32), 0.0
    for start in range(0, a.shape[1], 4):
        left[y, x] = a.get((row, start + x), 0.0)
        right[y, x] = b.get((start + y, column), 0.0)
        vl.barrier()
        for k in range(4):
            total += left[y, k] * right[k, x]
        vl.barrier()
    if row < out.shape[0] and column < out.shape[1]:
        out[row, column] = total


def test_tiles_in_workgroup_memory_are_filled_again_and_not_logged(device):
    random = np.random.default_rng(0)
    a, b, g = (random.integers(-4, 5, it).astype("f4") for it in [(6, 11), (11, 5), (6, 5)])
    found = gradients(tiled, a, b, g, out=g, machine=machine_for(device))
    assert (found["a"] == g @ b.T).all() and (found["b"] == a.T @ g).all()
    assert "log" not in str(differentiate(tiled.program, ["a", "b"], ["out"]).program)


def test_vectors_in_place():
    @vy.kernel
    def step(p: vl.Array[vl.vec3], v: vl.Array[vl.vec3], dt: vl.f32):
        i = vl.global_id()
        v[i] -= dt * vl.dot(p[i], p[i]) * p[i]
        p[i] += dt * v[i]

    p, v = f32([1, 2, 0]), f32([0, 1, 1])
    found = gradients(step, p, v, 0.5, p=[[1, 0, 0]], v=[[0, 0, 0]])
    assert found["p"].tolist() == [[-0.75, -1, 0]] and found["v"].tolist() == [[0.5, 0, 0]]
    assert found["dt"] == -5
    assert "log" not in str(differentiate(step.program, ["p", "v", "scalars.f32"], ["p"]).program)


@pytest.mark.parametrize("tuning", TUNINGS[1:])
def test_affine_scatters_need_no_atomics(tuning):
    @vy.kernel(workgroup=(8, 4))
    def filtered(image: F2, taps: F, s: vl.f32, out: F2):
        x, y, total = vl.global_id(0), vl.global_id(1), 0.0
        for k in range(len(taps)):
            total += image[y, x + k] * taps[k]
        out[y, x] = s * total

    random, (machine, programs) = np.random.default_rng(0), listing(tuning)
    image, g = (random.integers(-3, 4, (100, n)).astype("f4") for n in (52, 50))
    found = gradients(filtered, image, f32(1, 2, 3), 2.0, g, out=g, machine=machine)
    assert (found["image"] == [np.convolve(row, [2, 4, 6]) for row in g]).all()
    assert found["taps"].tolist() == [2 * np.vdot(image[:, k : k + 50], g) for k in range(3)]
    assert found["s"] == np.vdot(found["taps"], [1, 2, 3]) / 2 and not found["out"].any()
    assert len(programs) > 3 and not any(count(vy.ir.Update, each) for each in programs)


@pytest.mark.parametrize("shape", [(64, 8), (131, 517), (70, 6)])
def test_the_weights_of_a_filter_are_summed_in_blocks_and_parts(shape):
    @vy.kernel(workgroup=(8, 4))
    def blur(image: F2, weights: F2, out: F2):
        x, y, total = vl.global_id(0), vl.global_id(1), 0.0
        for j in range(2):
            for i in range(2):
                total += image[y + j, x + i] * weights[j, i]
        out[y, x] = total

    random, (height, width) = np.random.default_rng(0), shape
    image = random.integers(-3, 4, (height + 2, width + 2)).astype("f4")
    g, weights = random.integers(-3, 4, shape).astype("f4"), f32([1, 2], [3, 4])
    image[-1] = math.nan  # No thread reads this row.
    found = gradients(blur, image, weights, g, out=g, machine=machine_for(tuning=TUNINGS[2]))
    for j, i in np.ndindex(2, 2):
        assert found["weights"][j, i] == np.vdot(image[j : j + height, i : i + width], g)
        found["image"][j : j + height, i : i + width] -= weights[j, i] * g
    assert not found["image"].any()


def test_a_stencil_on_a_flat_array_is_gathered_if_the_launch_keeps_it_in_its_rows():
    @vy.kernel(workgroup=(4, 4))
    def flat(u: F, width: vl.u32, out: F):
        x, y = vl.global_id(0), vl.global_id(1)
        if 0 < x < width - 1:
            out[y * width + x] = u[y * width + x - 1] - 3 * u[y * width + x + 1]
        else:
            out[y * width + x] = u[y * width + x]

    machine, programs = listing(TUNINGS[1])
    g = np.float32([[1, 2, 3, 4], [5, 6, 7, 8]]).ravel()
    found = gradients(flat, g, 4, g, out=g, threads=(4, 2), machine=machine)
    assert found["u"].tolist() == [3, 3, -6, -5, 11, 7, -18, -13]
    assert not any(count(vy.ir.Update, each) for each in programs)
    # Here the threads (1, 0) and (0, 1) store the same element.
    found = gradients(flat, g[:3], 1, g[:3], out=g[:3], threads=(2, 2), machine=machine)
    assert found["u"].tolist() == [1, 2, 3]


def sparse(starts: U, x: F, out: F):
    i = vl.global_id()
    for k in range(starts[i], starts[i + 1]):
        out[i] += x[k]


def one_thread(starts: U, x: F, out: F):
    if vl.global_id() == 0:
        for k in range(len(x)):
            out[vl.global_id()] += x[k]


def window(starts: U, x: F, out: F):
    i = vl.global_id()
    for k in range(i, i + starts[1]):
        out[i] += x[k]


def triangle(starts: U, x: F, out: F):
    i = vl.global_id()
    for k in range(i + 1):
        out[i] += x[k]


@pytest.mark.parametrize("function", [sparse, one_thread, window, triangle])
def test_no_gather_searches_all_threads_for_the_few_that_reach_an_element(function):
    (machine, programs), ones = listing(TUNINGS[1]), np.ones(100, "f4")
    starts = np.arange(101, dtype="u4")
    found = gradients(vy.kernel(function), starts, ones, ones, out=ones, machine=machine)
    assert (found["x"] == (np.arange(100, 0, -1) if function is triangle else 1)).all()
    assert any("gathers `x" in str(each) for each in programs) == (function is triangle)


def test_only_the_chosen_scalars_and_arrays_are_differentiated():
    @vy.kernel
    def two(a: vl.f32, b: vl.f32, x: F, y: F, z: F):
        i = vl.global_id()
        y[i], z[i] = a * x[i], vl.floor(a) * b

    assert dependents(two.program, [("scalars.f32", 0)]) == ["y"]
    assert dependents(two.program, [("scalars.f32", 1), "x"]) == ["y", "z"]
    assert differentiate(two.program, [("scalars.f32", 1)], ["y", "z"]).needs == (
        "scalars.u32",
        "scalars.f32",
    )


def straight_through(x, steps, cotangent):
    return cotangent, None


@vl.with_gradient(straight_through)
def quantize(x, steps=4):
    return vl.rint(x * steps) / steps


def norm_pullback(v, cotangent):
    return v * (cotangent / max(safe_norm(v), 1e-30))


@vl.with_gradient(norm_pullback)
def safe_norm(v):
    return vl.norm(v)


@vl.with_gradient(lambda x, cotangent: 0.0)
def exponent(x):
    return vl.f32(vl.bitcast(x, vl.u32) >> 23) + x


@functools.wraps(quantize)
def doubled(x):
    return 2 * quantize(x)


def test_a_helper_brings_its_own_gradient(device):
    @vy.kernel
    def own(x: F, p: vl.Array[vl.vec2], out: F):
        i = vl.global_id()
        total = x[i]
        for _ in range(len(x)):
            total = quantize(total * x[i])
        out[i] = total + safe_norm(p[i]) + exponent(x[i])

    x, p, out = f32(1.1, 2), f32([0, 0], [3, 4]), f32(0, 0)
    own(x, p, out, device=device)
    np.testing.assert_allclose(out, [1.5 + 127 + 1.1, 8 + 5 + 130])
    found = gradients(own, x, p, out, out=[1, 1], machine=machine_for(device))
    np.testing.assert_allclose(found["x"], [1.25 + 2 * 1.1**2, 12], rtol=1e-6)
    np.testing.assert_allclose(found["p"], [[0, 0], [0.6, 0.8]], rtol=1e-6)


def test_an_own_gradient_survives_the_wire_and_is_not_inherited_by_a_wrapper():
    @vy.kernel
    def wrapped(x: F, out: F):
        out[0] = doubled(x[0])

    assert gradients(wrapped, f32(0.3), f32(0), out=[1])["x"].tolist() == [2]
    assert dependents(vy.Program.from_wire(wrapped.program.to_wire()), ["x"]) == ["out"]


@vl.with_gradient(lambda table, k, cotangent: (None, None))
def look_up(table, k):
    return table[k]


def bits(x: F, keys: U, out: F):
    out[0] = vl.bitcast(vl.bitcast(x[0], vl.u32) & 0xFFFF0000, vl.f32)


def stored_bits(x: F, keys: U, out: F):
    keys[0] = vl.bitcast(x[0], vl.u32)


def shared_product(x: F, keys: U, out: F):
    out[keys[vl.global_id()]] *= x[0]


def old_value(x: F, keys: U, out: F):
    out[1] = vl.atomic_add(out, 0, x[vl.global_id()])


def compaction(x: F, keys: U, out: F):
    out[vl.atomic_add(keys, 0, 1)] = x[vl.global_id()]


def exchange(x: F, keys: U, out: F):
    vl.atomic_exchange(out, 0, x[vl.global_id()])


def both_extrema(x: F, keys: U, out: F):
    vl.atomic_max(out, 0, vl.atomic_min(keys, 1, 0) * 0.0), vl.atomic_min(out, 0, x[0])


def array_argument(x: F, keys: U, out: F):
    out[0] = look_up(x, 0)


def huge_local(x: F, keys: U, out: F):
    t = vl.local(10_000, vl.f32)
    t[keys[0]] = x[0]
    out[0] = t[keys[1]] * x[1] * t[0]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (bits, "the bits of a float"),
        (stored_bits, "the bits of a float"),
        *((each, "order of the threads") for each in (shared_product, old_value, compaction)),
        (exchange, "order of the threads"),
        (both_extrema, "atomic minimum or maximum"),
        (array_argument, "with respect to the array 'x'"),
        (huge_local, "over the limit"),
    ],
)
def test_what_cannot_be_differentiated_is_an_error_at_its_line(function, cause):
    place = f"test_kernels.py:{function.__code__.co_firstlineno + 1}:"
    with pytest.raises(GradientError, match=f"{place}.*{cause}.*Fix: "):
        differentiate(vy.kernel(function).program, ["x"], ["out"])


def test_bits_and_atomics_that_no_gradient_passes_through_are_no_obstacle():
    @vy.kernel
    def beside(x: F, noise: F, keys: U, out: F):
        i = vl.global_id()
        keys[1 + vl.atomic_add(keys, 0, 1)] = vl.bitcast(noise[i], vl.u32)
        out[i] = x[i] if vl.bitcast(x[i], vl.i32) < 0 else 0.0

    assert differentiate(beside.program, ["x"], ["out"]).needs == ("x", "scalars.u32")
