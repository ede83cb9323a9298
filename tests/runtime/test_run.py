"""`kernel.run`: host data in, new arrays out."""

from contextlib import nullcontext

import numpy as np
import pytest

import vyre_mlir as vy
from tests.runtime.kit import AWKWARD_NAMES, accumulate, awkward, compiled, square, trap, words


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1)


GRID = words(6000).reshape(60, 100)
LAYOUTS = {
    "strided": GRID[::2, ::3],
    "transposed": GRID.T,
    "reversed": GRID[::-1, ::-1],
    "broadcast": np.broadcast_to(GRID[3], (7, 100)),
    "byte-swapped": GRID.astype(">u4"),
    "unaligned": unaligned(GRID),
    "offset": GRID.reshape(-1)[1:],
    "scalar": np.array(5, np.uint32),
    "empty": GRID[:0],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_result_of_its_plain_copy(device, layout):
    kernel, given = compiled(accumulate, device), LAYOUTS[layout]
    expected = 4 * given.flatten()
    assert np.array_equal(kernel.run({"x": given, "y": given})["y"], expected)
    result = kernel.launch({"x": vy.Array(given, device), "y": vy.Array(given, device)})["y"]
    assert result.shape == given.shape
    assert np.array_equal(result.numpy().flatten(), expected)


@pytest.mark.parametrize("count", [8, 100_000])
@pytest.mark.parametrize("method", ["run", "launch"])
def test_the_callers_arrays_are_never_changed(device, method, count):
    x, y = words(count), words(count)
    result = getattr(compiled(accumulate, device), method)({"x": x, "y": y})["y"]
    assert np.array_equal(result, 4 * words(count))
    assert np.array_equal(x, words(count)) and np.array_equal(y, words(count))
    assert x.flags.writeable and y.flags.writeable


def test_a_result_is_not_disturbed_by_later_runs(device):
    kernel = compiled(square, device)
    results = [kernel.run({"x": words(8) + n})["out"] for n in range(20)]
    assert [result[0] for result in results] == [n * n for n in range(20)]


def test_bytes_stand_for_an_array(device):
    result = compiled(square, device).run({"x": words(8).tobytes()})["out"]
    assert result.dtype == np.uint32 and np.array_equal(result, words(8) ** 2)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "no data for 'x'"),
        ({"x": words(8), "z": words(8)}, "'z' is not an input"),
        ({"x": words(8), "out": words(8)}, "'out' is an output"),
        ({"x": words(7)}, "'x' is too short: 28 bytes"),
        ({"x": np.zeros(8, np.float32)}, "'x' holds u32 but its array is float32"),
        ({"x": np.zeros(8, np.int32)}, "'x' holds u32 but its array is int32"),
        ({"x": "text"}, "'x' is a str"),
        ({"x": None}, "'x' is a NoneType"),
        ([words(8)], "not a dict"),
    ],
)
@pytest.mark.parametrize("method", ["run", "launch", "benchmark"])
def test_data_that_does_not_fit_is_refused_by_name(method, inputs, message):
    with pytest.raises(vy.InputError, match=f"(?i){message}.*Fix: "):
        getattr(compiled(square), method)(inputs)


@pytest.mark.parametrize("grid", [-1, (1, 1, 1, 1), (), 1.5, (1.0,), "2", 2**32, [[1]]])
def test_a_grid_that_is_not_one_is_refused_even_after_an_equal_one_ran(grid):
    kernel, arrays = compiled(accumulate), {name: vy.Array(words(8), "cpu") for name in "xy"}
    for start in (kernel.run, kernel.launch):
        start(arrays, (1,))
        with pytest.raises(vy.InputError, match="the grid is"):
            start(arrays, grid)


def test_a_fault_is_raised_and_the_next_run_is_clean(device):
    kernel = compiled(trap, device)
    for start in (kernel.run, kernel.launch, kernel.benchmark):
        with pytest.raises(vy.KernelFault, match="too big"):
            start({"x": np.uint32([77])})
        assert kernel.run({"x": np.uint32([7])})["x"].tolist() == [7]


def test_awkward_names_survive_compiling_and_saving(device, tmp_path):
    compiled(awkward, device).save(tmp_path / "kernel.vyk")
    kernel = vy.load_kernel(tmp_path / "kernel.vyk", device)
    results = kernel.run(dict.fromkeys(AWKWARD_NAMES, np.uint32([10])))
    expected = {name: [10 + n] for n, name in enumerate(AWKWARD_NAMES, 1)}
    assert {name: array.tolist() for name, array in results.items()} == expected


def test_a_repeated_launch_raises_its_own_fault(device):
    kernel, arrays = compiled(trap, device), {"x": vy.Array(np.uint32([0]), device)}
    for value in (1, 2, 77, 3, 78):
        arrays["x"].assign(np.uint32([value]))
        with pytest.raises(vy.KernelFault, match=str(value)) if value > 9 else nullcontext():
            kernel.launch(arrays)


def test_an_awkward_tag_reaches_the_faults_message_whole():
    tag = "{detail} {signed} {0} %s größe"
    with pytest.raises(vy.KernelFault) as raised:
        vy.compile(trap(tag), "cpu").run({"x": np.uint32([77])})
    assert tag in str(raised.value) and "77" in str(raised.value)
