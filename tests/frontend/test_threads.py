"""The features that plain Python lacks: barriers, atomics, subgroups, and narrow types."""

import ml_dtypes
import numpy as np
import pytest

import vyre_mlir as vy
from tests.frontend.cells import arguments, kernel_of
from vyre_mlir import lang as vl

Words = vl.Array[vl.u32]


@vy.kernel(workgroup=64)
def scan_and_sum(x: Words, scanned: Words, sums: Words):
    i, t = vl.global_id(), vl.local_id()
    tile = vl.shared(vl.group_size(), vl.u32)
    tile[t] = x.get(i, 0)
    reach = 1
    while reach < len(tile):
        vl.barrier()
        before = tile[t - reach] if t >= reach else 0
        vl.barrier()
        tile[t] += before
        reach *= 2
    if i >= len(x):
        return
    vl.barrier()
    scanned[i] = tile[t]
    for start in range(0, len(sums), 2):
        vl.barrier()
        if start == vl.group_id():
            break
        if t == 0:
            sums[vl.group_id()] += tile[63]


@vy.kernel(workgroup=64)
def segment_sums(x: Words, starts: Words, skipped: int, sums: Words, odd: Words):
    """Each barrier and subgroup operation depends on something that only the run can tell."""
    group, t = vl.global_id() // 64, vl.local_id()
    total = vl.shared(1, vl.u32)
    for start in range(starts[group], starts[group + 1], 64):
        value = 0
        if start + t < starts[group + 1]:
            value = x[start + t]
        part = vl.subgroup_sum(value)
        if vl.lane_id() == 0:
            total[0] += part
        vl.barrier()
        is_enough = total[0] > 20_000
        vl.barrier()
        if is_enough:
            break
    if group != skipped:
        vl.barrier()
        if t == 0:
            sums[group] = total[0]
    for k in range(t % 3):
        if t % 2:
            odd[vl.global_id()] += k
        odd[vl.global_id()] += vl.subgroup_sum(1)


def test_a_barrier_may_depend_on_scalars_and_data_that_the_workgroup_agrees_on(launch):
    x, starts = np.arange(1000, dtype=np.uint32), np.uint32([0, 0, 130, 140, 1000])
    sums, odd = np.full(4, 7, np.uint32), np.zeros(256, np.uint32)
    assert segment_sums.find_races(x, starts, 2, sums, odd) == []
    launch(segment_sums, x, starts, 2, sums, odd)
    assert sums.tolist() == [0, x[:130].sum(), 7, x[140:268].sum()]
    t = np.arange(256) % 64
    lanes = [(t % 3 > k) * (t % 3 > k).reshape(8, 32).sum(axis=1).repeat(32) for k in (0, 1)]
    assert odd.tolist() == (sum(lanes) + (t % 3 == 2) * (t % 2)).tolist()


def test_a_barrier_that_part_of_a_workgroup_misses_is_a_fault(launch):
    kernel = kernel_of("for k in range(i, n, 64):\n  vl.barrier()\n  y[i] += 1")
    x, y, w, _ = arguments()
    launch(kernel, x, y, w, 128)
    assert y.tolist() == [2] * 64
    with pytest.raises(vy.KernelFault, match=r"(?si)<cell-\d+>:5.*barrier"):
        launch(kernel, x, y, w, 100)


@pytest.mark.parametrize(
    "body, cause",
    [
        ("for k in range(n):\n  vl.barrier()", "may reach this barrier"),
        (
            "for k in range(n):\n  if i: w[i] = 1\n  y[i] = vl.subgroup_sum(i)",
            "wait for each other",
        ),
    ],
)
def test_what_vyre_cannot_synchronise_has_no_wire_bytes(body, cause):
    with pytest.raises(vy.WireError, match=cause):
        kernel_of(body).program.to_wire()


def test_barriers_stand_in_while_and_for_loops_and_after_a_return(launch):
    x = np.arange(100, dtype=np.uint32)
    scanned, sums = np.zeros_like(x), np.zeros(4, np.uint32)
    assert scan_and_sum.find_races(x, scanned, sums, threads=100) == []
    launch(scan_and_sum, x, scanned, sums, threads=100)
    assert scanned.tolist() == [*x[:64].cumsum(), *x[64:].cumsum()]
    assert sums.tolist() == [0, 2 * x[64:].sum(), 0, 0]


@vy.kernel(workgroup=32)
def atomics(x: Words, cells: Words, olds: Words):
    i = vl.global_id()
    if i < len(x):
        for k, update in enumerate(
            (
                vl.atomic_add,
                vl.atomic_min,
                vl.atomic_max,
                vl.atomic_and,
                vl.atomic_or,
                vl.atomic_xor,
            )
        ):
            update(cells, k, x[i])
        olds[i] = vl.atomic_exchange(cells, 6, i + 1)
        if vl.atomic_compare_exchange(cells, 7, 0, i + 1) == 0:
            vl.atomic_add(cells, len(cells) - 1, 1)


def test_atomics_combine_the_values_of_all_threads(launch):
    x = np.random.default_rng(0).integers(0, 2**32, 70, np.uint32) & 0xFFFF_0FFF | 0x0101
    cells, olds = np.uint32([0, 2**32 - 1, 0, 2**32 - 1, 0, 0, 0, 0, 0]), np.zeros_like(x)
    launch(atomics, x, cells, olds)
    ufuncs = np.add, np.minimum, np.maximum, np.bitwise_and, np.bitwise_or, np.bitwise_xor
    assert cells[:6].tolist() == [each.reduce(x, dtype=np.uint32) for each in ufuncs]
    assert sorted([*olds, cells[6]]) == list(range(71))
    assert 1 <= cells[7] <= 70 and cells[8] == 1


@vy.kernel(workgroup=64)
def subgroups(x: vl.Array[vl.i32], out: vl.Array[vl.i32, 2]):
    i = vl.global_id()
    if i >= len(x):
        return
    v = x[i]
    out[0, i], out[1, i], out[2, i] = vl.subgroup_sum(v), vl.subgroup_min(v), vl.subgroup_max(v)
    out[3, i] = vl.subgroup_and(v) + vl.subgroup_or(v) * 3 + vl.subgroup_xor(v) * 5
    out[4, i] = vl.popcount(vl.subgroup_ballot(v < 0))
    out[5, i] = vl.subgroup_shuffle(v, vl.lane_id() ^ 1)
    out[6, i] = int(vl.subgroup_product(vl.sign(v)) * vl.subgroup_max(-abs(v) / 1))
    if v > 0:
        out[7, i] = vl.subgroup_sum(v)


def test_subgroup_operations_cover_the_lanes_that_reach_them(launch_large):
    x = (np.random.default_rng(0).integers(-50, 50, 44) | 1).astype(np.int32)
    out = np.zeros((8, 44), np.int32)
    launch_large(subgroups, x, out)
    for lanes in slice(0, 32), slice(32, 44):
        v = x[lanes]
        all_, any_, odd = (f.reduce(v) for f in (np.bitwise_and, np.bitwise_or, np.bitwise_xor))
        rows = [v.sum(), v.min(), v.max(), all_ + 3 * any_ + 5 * odd, (v < 0).sum()]
        rows += [v[np.arange(len(v)) ^ 1], np.sign(v).prod() * -abs(v).min()]
        rows += [(v > 0) * v[v > 0].sum()]
        np.testing.assert_array_equal(out[:, lanes], np.broadcast_arrays(*rows))


@vy.kernel
def narrow(
    a: vl.Array[vl.u8],
    b: vl.Array[vl.i8],
    c: vl.Array[vl.u16],
    d: vl.Array[np.int16],
    e: vl.Array[vl.f16],
    f: vl.Array[vl.bf16],
):
    i = vl.global_id()
    for integers in vl.unroll((a, b, c, d)):
        integers[i] = integers[i] * 7 // 2
    e[i] *= 1.5
    f[i] *= 1.5


def test_narrow_types_widen_when_loaded_and_wrap_or_round_when_stored(launch):
    values = np.array([0, 1, 5, 100, 127, -3, -128])
    arrays = [values.astype(each) for each in ("u1", "i1", "u2", "i2", "f2", ml_dtypes.bfloat16)]
    expected = [(each.astype(int) * 7 // 2).astype(each.dtype) for each in arrays[:4]]
    expected += [(values * 1.5).astype(each.dtype) for each in arrays[4:]]
    launch(narrow, *arrays)
    assert [each.tolist() for each in arrays] == [each.tolist() for each in expected]


def test_get_pads_past_any_edge(launch):
    @vy.kernel(workgroup=(4, 4))
    def diagonal(x: vl.Array[vl.u32, 2], y: vl.Array[vl.u32, 2]):
        column, row = vl.global_id(0), vl.global_id(1)
        y[row, column] = x.get((row - 1, column + 1), 0) + x.get((row + 1, column - 1), 100)

    x, y = np.arange(15, dtype=np.uint32).reshape(3, 5), np.zeros((3, 5), np.uint32)
    launch(diagonal, x, y)
    np.testing.assert_array_equal(
        y, np.pad(x, 1)[:-2, 2:] + np.pad(x, 1, constant_values=100)[2:, :-2]
    )


def test_a_loop_that_is_left_really_ends(launch):
    """Without the early exits, these loops would go round 2**96 times."""
    body = """\
while w[i] < i:
    for a in range(2**32 - 1):
        for b in range(2**32 - 1):
            if b == n:
                break
            y[i] += 1
        if a == 1:
            break
    w[i] += 1"""
    x, y, w, n = arguments()
    launch(kernel_of(body, "workgroup=64, max_trips=2**32 - 2"), x, y, w, n)
    np.testing.assert_array_equal(y, 2 * n * x)


def test_a_while_loop_may_use_all_of_its_trips_and_no_more():
    kernel = kernel_of("while w[i] < n:\n    w[i] += 1", "workgroup=64, max_trips=5")
    kernel.interpret(*arguments(5))
    with pytest.raises(vy.KernelFault, match="max_trips=5"):
        kernel.interpret(*arguments(6))


@pytest.mark.parametrize("kernel", [scan_and_sum, atomics, subgroups, narrow], ids=repr)
def test_a_kernel_that_vyre_can_say_has_wire_bytes_that_are_valid(kernel):
    program = vy.Program.from_wire(kernel.program.to_wire())
    assert program.fingerprint() == kernel.program.fingerprint()
    assert not vy.validate(program, supports_subgroup_ops=kernel is subgroups).errors
