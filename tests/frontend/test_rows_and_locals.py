"""A row is a view of its array, and a local array belongs to one thread."""

import numpy as np
import pytest

import vyre_mlir as vy
from vyre_mlir import lang as vl


def total(row):
    result = 0
    for item in row:
        result += item
    return result


def sort(items):
    for end in range(1, len(items)):
        k = end
        while k > 0 and items[k - 1] > items[k]:
            items[k - 1], items[k] = items[k], items[k - 1]
            k -= 1


@vy.kernel(workgroup=8)
def medians(x: vl.Array[vl.i32, 3], out: vl.Array[vl.i32, 2]):
    i = vl.global_id()
    result = out[i]
    for row in x[i]:
        if row[0] < 0:
            continue
        window = vl.local((2, 5), vl.i16)
        if row[1] < 0:
            continue
        for k in range(len(row)):
            window[1][k] += row[k]
        sort(window[1])
        result[0] += window[1, 2] + total(window[0])
    result[-1] = total(x[i, 1]) + x[i].size + x[i][0].get(5, 100)


def test_rows_and_local_arrays_pass_to_helpers_and_start_anew_in_each_trip(launch):
    x = np.random.default_rng(0).integers(-20, 99, (21, 4, 5), np.int32)
    out = np.zeros((21, 2), np.int32)
    launch(medians, x, out)
    kept = (x[..., :2] >= 0).all(2)
    assert out[:, 0].tolist() == (np.median(x, 2) * kept).sum(1).tolist()
    assert out[:, 1].tolist() == (x[:, 1].sum(1) + 120).tolist()
    assert not medians.find_races(x, out)


def test_an_update_through_a_row_is_atomic_only_where_threads_share_it():
    @vy.kernel(workgroup=8)
    def count(keys: vl.Array[vl.i32], own: vl.Array[vl.i32, 2], common: vl.Array[vl.i32, 2]):
        i = vl.global_id()
        tile = vl.shared((8, 2), vl.i32)
        for row in own[i], common[keys[i]], tile[vl.local_id()]:
            row[1] += 1
        vl.barrier()
        own[i][0] = total(tile[7 - vl.local_id()])

    keys = np.arange(16, dtype=np.int32) % 2
    own, common = np.zeros((16, 2), np.int32), np.zeros((2, 2), np.int32)
    count.interpret(keys, own, common)
    assert own.tolist() == [[1, 1]] * 16 and common.tolist() == [[0, 8]] * 2
    updates = [it for it in vy.ir.walk(count.program.entry()) if isinstance(it, vy.ir.Update)]
    assert [it.buffer for it in updates] == ["common"]


@vy.kernel(workgroup=4)
def wholes(points: vl.Array[vl.f32, 2], blocks: vl.Array[vl.f32, 3], out: vl.Array[vl.vec3]):
    i = vl.global_id()
    x, y, z = points[i]
    kept = vl.local(3, vl.f32)
    kept[:] = points[i]
    points[i] = vl.vec3(points[i]).zyx * 2
    blocks[i] = kept
    blocks[i, 1] = x + y
    blocks[i, 2] = (z, 0, 1)
    out[i] = blocks[i][0]


def test_a_whole_row_is_unpacked_copied_and_filled(launch):
    start = np.arange(15, dtype=np.float32).reshape(5, 3)
    points, blocks, out = start.copy(), np.zeros((5, 4, 3), np.float32), np.zeros(5, vl.vec3)
    launch(wholes, points, blocks, out)
    assert points.tolist() == (2 * start[:, ::-1]).tolist() and out.tolist() == start.tolist()
    assert blocks.tolist() == [[[x, y, z], [x + y] * 3, [z, 0, 1], [x, y, z]] for x, y, z in start]
    with pytest.raises(vy.KernelFault, match="a row of `blocks` has 2 items, where 3 are needed"):
        launch(wholes, points, np.zeros((5, 4, 2), np.float32), out)


@vy.kernel
def reach(row: int, column: int, slot: int, a: vl.Array[vl.f32, 2]):
    stack, view = vl.local(3, vl.f32), a[row]
    stack[slot] = 1
    if column:
        view[column] = stack[0]


@pytest.mark.parametrize(
    ("indices", "cause"),
    [
        ((2, 0, 0), "index 2 is out of range for `a`"),
        ((0, 4, 0), r"index \(0, 4\) is out of range for `a`, whose shape is \(2, 4\)"),
        ((0, 0, -1), "index -1 is out of range for `stack`, whose length is 3"),
    ],
)
def test_each_index_is_checked(launch, indices, cause):
    with pytest.raises(vy.KernelFault, match=cause):
        launch(reach, *indices, np.zeros((2, 4), np.float32))


def test_two_shapes_of_one_array_do_not_make_a_row_the_threads_own():
    @vy.kernel(workgroup=4)
    def both(pairs: vl.Array[vl.vec2], wide: vl.Array[vl.f32, 2]):
        i = vl.global_id()
        pairs[i] += 1
        wide[i, 0] += 1

    a = np.zeros((8, 2), np.float32)
    assert not both.find_races(a, a.reshape(4, 4), threads=4)
