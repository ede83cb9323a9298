"""Views of device arrays: what they select, and that no write through one reaches a neighbour."""

import gc

import numpy as np
import pytest

import vyre_mlir as vy
from tests.runtime.kit import accumulate, affine, compiled, square, words
from vyre_mlir import lang as vl

INDICES = [
    *(1, -1, (1, 2), (2, 3, 4), (-1, -1, -1), (), ..., (1, ...), (1, 2, 3, ...), (None, 1)),
    *np.s_[1:, :2, -9:9, 2:1, 1:2:5],
    *(np.s_[1, 1:3], np.s_[1, 2, 1:4], np.s_[1:2, 2:3, 1:], np.s_[:, :0], np.s_[1:, ..., None]),
]


@vy.kernel
def bump(x: vl.Array[vl.u8]):
    x[vl.global_id()] += 1


@pytest.mark.parametrize("dtype", ["u1", "f8", [("at", "f4", 3), ("is_on", "?")]])
def test_an_index_reads_and_writes_what_it_does_in_numpy(device, dtype):
    host = np.arange(60).reshape(3, 4, 5).astype(dtype)
    array = vy.Array(host, device)
    for number, index in enumerate(INDICES):
        assert isinstance(array[index], vy.Array) == isinstance(host[index], np.ndarray)
        np.testing.assert_array_equal(np.asarray(array[index]), host[index], strict=True)
        array[index] = host[index] = number
        np.testing.assert_array_equal(array.numpy(), host)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda a: a[:, 1], "not next to each other"),
        (lambda a: a[::2], "not next to each other"),
        (lambda a: a[0, ::-1], "not next to each other"),
        (lambda a: a[3], "3 is out of range for an axis of length 3"),
        (lambda a: a[0, 0, 0], "too many indices"),
        (lambda a: a[[0, 1]], "cannot be indexed by"),
        (lambda a: a[a], "cannot be indexed by"),
        (lambda a: a[True], "cannot be indexed by"),
        (lambda a: a[::0], "cannot be indexed by"),
        (lambda a: a.__setitem__(0, [1, 2]), "does not fit"),
        (lambda a: a.reshape(5, -1), "a shape of 12 elements"),
        (lambda a: a[0, :3].view("u8"), "cannot be viewed as uint64"),
        (float, "is not one element"),
        (lambda _: vy.Array.empty(1, [("name", "U4")], "cpu"), "cannot hold"),
    ],
)
def test_what_is_no_view_is_refused(attempt, message):
    with pytest.raises(vy.InputError, match=message):
        attempt(vy.Array(words(12).reshape(3, 4), "cpu"))


def test_views_share_memory_and_keep_it_alive(device):
    array = vy.Array(words(12), device)
    rows, twin = array.reshape(-1, 4), array.copy()
    last = rows[2].view("u1")
    array[8] = 0x0201
    assert (rows.ndim, rows[2, 0], twin[8], [row[1] for row in rows]) == (2, 0x0201, 8, [1, 5, 9])
    assert (int(array[3:4]), float(array[5, ...]), bool(array[:1])) == (3, 5.0, False)
    del array, rows
    gc.collect()
    others = [vy.Array.zeros(12, "u4", device) for _ in range(4)]
    assert list(last[:5]) == [1, 2, 0, 0, 9] and not np.any(others)


def test_launches_on_slices_leave_their_neighbours_alone(device):
    host, kernel = words(400), compiled(accumulate, device)
    array = vy.Array(host, device)
    for x, y, count in [(0, 64, 64), (1, 8, 7), (64, 69, 5), (131, 128, 3), (4, 333, 67)] * 3:
        kernel.launch({"x": array[x : x + count], "y": array[y : y + count]})
        host[y : y + count] += 3 * host[x : x + count]
    assert np.array_equal(array, host)


def test_an_output_is_cleared_and_filled_only_within_its_slice(device):
    array = vy.Array(words(100), device)
    for start in (9, 64):
        compiled(square, device).launch({"x": array[1:9], "out": array[start : start + 8]})
    expected = words(100)
    expected[9:17] = expected[64:72] = expected[1:9] ** 2
    assert np.array_equal(array, expected)


def test_a_slice_may_end_inside_a_word_in_calls_and_in_graphs(device):
    host = np.zeros(600, np.uint8)
    array = vy.Array(host, device)
    graph = vy.Graph()
    graph.launch(bump, graph.array("x", 7, np.uint8))
    replay = graph.compile(device)
    for start in (0, 3, 256, 593) * 3:
        bump(array[start : start + 7])
        replay.run(x=array[start : start + 7])
        host[start : start + 7] += 2
    assert np.array_equal(array, host)


def test_a_uniform_slice_follows_writes_to_its_array(device):
    x, y, k = (vy.Array(words(8), device) for _ in "xyk")
    for scale in (2, 3, 4):
        k.assign(words(8) * scale)
        compiled(affine, device).launch({"x": x, "y": y, "k": k[1:4]})
        assert np.array_equal(y, words(8) * scale + 3 * scale)


def test_slices_that_overlap_are_refused_if_one_is_written(device):
    array = vy.Array(words(64), device)
    with pytest.raises(vy.InputError, match="same memory"):
        compiled(accumulate, device).launch({"x": array[:10], "y": array[9:19]})
    assert np.array_equal(array, words(64))
