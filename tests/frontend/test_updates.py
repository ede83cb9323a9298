"""`a[k] += v` counts every thread's update, and is atomic only where it has to be."""

import numpy as np
import pytest

import vyre_mlir as vy
from tests.frontend.cells import run_cell
from vyre_mlir import ir
from vyre_mlir import lang as vl


def kernel_of(body):
    lines = "".join(f"    {line}\n" for line in body.split("\n"))
    return run_cell(
        "@vy.kernel(workgroup=4)\n"
        "def k(a: vl.Array[vl.f32], m: vl.Array[vl.f32, 2], keys: vl.Array[vl.u32], n: int):\n"
        f"    i, t = vl.global_id(), vl.local_id()\n{lines}"
    )["k"]


def arguments():
    keys = np.arange(64, dtype=np.uint32) % 3
    return np.zeros(512, np.float32), np.zeros((16, 16), np.float32), keys, 5


def is_atomic(kernel):
    return any(isinstance(item, ir.Update) for item in ir.walk(kernel.program.entry()))


OWN = [
    "a[i] += 1",
    "a[len(a) - 1 - i] += 1",
    "a[i + n] += 1\na[n + i] += 1",
    "m[i, vl.global_id(1)] += 1",
    "for j in range(n): m[i, j] += 1",
    "m[keys[i], i] += 1",
    "for c in range(3): a[3 * i + c] += 1",
    "a[3 * i] += 1\na[3 * i + 2] += 1",
    "a[(i << 2) + (keys[i] & 3)] += 1",
    "for j in range(4 * i, 4 * i + 4): a[j] += 1",
    "for j in range(n): a[i * n + j] += 1",
    "for j in range(1, n): a[i * n + j] += 1",
    "for j in range(i, 100, len(keys)): a[j] += 1",
    "if i < n: a[vl.global_id(1) * n + i] += 1",
    "if i >= n: return\na[vl.global_id(1) * n + i] += 1",
    "a[vl.global_id(1) * len(keys) + i] += 1",
    "m[i // 4, i % 4] += 1",
    "row, column = divmod(i, len(m))\na[row * len(m) + column] += 1",
    "a[vl.group_id() * vl.group_size() + t] += 1",
    "for j in range(t, m.shape[1], 4): m[vl.group_id(), j] += 1",
    "if t == 0: a[vl.group_id()] += 1",
    "if i == 0: a[0] += 1",
    "s = vl.shared(4, vl.f32)\ns[t] += 1\na[i] = s[t]",
]
SHARED = [
    "a[0] += 1",
    "a[keys[i]] += 1",
    "a[t] += 1",
    "a[vl.group_id()] += 1",
    "a[i // 2] += 1",
    "a[i % 4] += 1",
    "a[i] += 1\na[i + 1] += 1",
    "a[i] += 1\nvl.atomic_add(a, 0, 1)",
    "a[3 * i] += 1\na[3 * i + 3] += 1",
    "a[i] += 1\na[2 * i] += 1",
    "for c in range(4): a[3 * i + c] += 1",
    "for j in range(n + 1): a[i * n + j] += 1",
    "for j in range(n): a[i + 2 * j] += 1",
    "a[i] += vl.global_id(1)",
    "m[i, keys[i]] += 1\nm[keys[i], i] += 1",
    "a[i + vl.global_id(1)] += 1",
    "j = i\nfor _ in range(2):\n  a[j] += 1\n  j += 1",
    "a[i if n > 9 else 0] += 1",
    "a[int(i * 0.5)] += 1",
    "c = vl.i32(keys[i]) - 2\nif c < 2: a[8 + 2 * i + c] += 1",
    "s = vl.shared(4, vl.f32)\ns[t // 2] += 1",
]


@pytest.mark.parametrize("body", OWN + SHARED)
def test_only_an_element_that_threads_may_share_is_updated_atomically(body):
    kernel = kernel_of(body)
    assert is_atomic(kernel) == (body in SHARED)
    assert kernel.find_races(*arguments(), threads=(12, 2 if "id(1)" in body else 1)) == []


@pytest.mark.parametrize(
    "body, threads",
    [("a[i] += 1", (8, 3)), ("a[vl.global_id(1) * n + i] += 1", (8, 3)), ("a[i * n] += 1", (24,))],
)
def test_a_launch_that_breaks_the_proof_gets_atomics(body, threads):
    kernel, (a, m, keys, _) = kernel_of(body), arguments()
    assert not is_atomic(kernel)
    assert kernel.find_races(a, m, keys, 0, threads=threads) == []
    with pytest.raises(vy.KernelFault, match="is not atomic"):
        vy.interpret(kernel.program, kernel.inputs(a, m, keys, 0, threads=threads))
    kernel.interpret(a, m, keys, 0, threads=threads)
    assert a.sum() == 24


def test_a_remark_says_which_update_is_atomic():
    remarks = kernel_of("a[i] += 1\nm[0, keys[i]] += 1").compile("cpu").remarks
    [remark] = [each for each in remarks if "is atomic" in each]
    assert ":5:" in remark and "`m[0, keys[i]]`" in remark


@vy.kernel(workgroup=32)
def combine(
    x: vl.Array[vl.i32],
    f: vl.Array[vl.f32],
    n: vl.Array[vl.i32],
    b: vl.Array[vl.u8],
    h: vl.Array[vl.f16],
):
    v = x[vl.global_id()]
    f[0] += v
    f[1] -= 0.5
    f[2] *= 2 if v > 40 else 1
    f[3] /= -1
    vl.atomic_max(f, 4, v)
    n[0] -= v
    n[1] ^= v
    n[2] //= 2 if v > 40 else 1
    n[3] <<= v > 40
    vl.atomic_min(n, 4, v)
    b[v & 1] += 5
    b[2] |= v & 0x0F
    vl.atomic_max(b, 3, v)
    h[1] += 1


def test_every_operator_counts_every_thread_in_every_type(launch):
    x = np.arange(-51, 50, dtype=np.int32)
    f, n = np.float32([0, 0, 1, 3, -99]), np.int32([0, 0, -5000, 1, 0])
    b, h = np.zeros(4, np.uint8), np.zeros(2, np.float16)
    launch(combine, x, f, n, b, h)
    assert f.tolist() == [x.sum(), -50.5, 2**9, -3, 49]
    assert n.tolist() == [-x.sum(), np.bitwise_xor.reduce(x), -5000 // 2**9, 2**9, -51]
    assert b.tolist() == [250, 255, 15, 49] and h.tolist() == [0, 101]


@vy.kernel(workgroup=32)
def histogram(keys: vl.Array[vl.u32], weights: vl.Array[vl.f32], totals: vl.Array[vl.f32]):
    i, t = vl.global_id(), vl.local_id()
    bins = vl.shared(4, vl.f32)
    if i < len(keys):
        bins[keys[i]] += weights[i]
    vl.barrier()
    if t < 4:
        totals[t] += bins[t]


def test_a_workgroup_array_takes_updates_too(launch):
    keys, weights = np.arange(70, dtype=np.uint32) % 4, np.arange(70, dtype=np.float32)
    totals = np.zeros(4, np.float32)
    launch(histogram, keys, weights, totals)
    np.testing.assert_array_equal(totals, np.bincount(keys, weights))


def test_an_atomic_compares_by_value():
    @vy.kernel
    def extremes(x: vl.Array[vl.i32], top: vl.Array[vl.u32], least: vl.Array[vl.u32]):
        vl.atomic_max(top, 0, x[vl.global_id()])
        if len(least):
            vl.atomic_min(least, 0, x[vl.global_id()])

    x, top = np.int32([5, -1, 9]), np.zeros(1, np.uint32)
    extremes.interpret(x, top, np.zeros(0, np.uint32))
    assert top == 9
    with pytest.raises(vy.KernelFault, match="`least` holds u32, which cannot be -1"):
        extremes.interpret(x, top, np.zeros(1, np.uint32))


def test_a_float_atomic_has_no_wire_bytes():
    with pytest.raises(vy.WireError, match=r"<cell-\d+>:4:5"):
        kernel_of("a[0] += 1").program.to_wire()


@pytest.mark.parametrize("element", [vl.f32, vl.f16], ids=repr)
def test_an_update_that_only_flips_the_sign_of_a_zero_is_not_lost(launch_large, element):
    @vy.kernel
    def flip(x: vl.Array[element]):
        x[vl.global_id() % 2] *= -1.0

    x = np.zeros(2, element.dtype)
    launch_large(flip, x, threads=203)
    assert np.signbit(x).tolist() == [False, True]
