"""Running a compiled graph, saving it and loading it."""

import concurrent.futures
import functools
import json
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import vyre_mlir as vy
from tests.graph import kernels
from tests.runtime.kit import affine
from vyre_mlir import lang as vl
from vyre_mlir.artifact.envelope import seal, unseal
from vyre_mlir.graph.script import MAGIC

SAMPLES = Path(__file__).parent / "samples"
X = np.arange(20, dtype=np.uint32)
Y = (3 * (5 * X + 1) + 1)[::-1] + 1


def build():
    """x → y, and the sum of y added to `sum`, by way of a temporary that must start as zeros."""
    graph = vy.Graph()
    x, y, total = (graph.array(*it, np.uint32) for it in [("x", 20), ("y", 20), ("sum", 1)])
    first, second, partial = (graph.temporary(size, np.uint32) for size in (20, 20, 1))
    graph.launch(kernels.triple, x, first, factor=5)
    graph.launch(kernels.triple, first, second)
    graph.launch(kernels.reverse, second, y)
    graph.launch(kernels.total, y, partial)
    graph.launch(kernels.total, partial, total)
    return graph


@functools.cache
def compiled(device="cpu"):
    return build().compile(device)


def arrays(**changes):
    return {"x": X.copy(), "y": np.zeros_like(X), "sum": np.zeros(1, np.uint32)} | changes


def check(graph):
    given = arrays()
    graph.run(**given)
    np.testing.assert_equal(given, {"x": X, "y": Y, "sum": [Y.sum()]})


def test_a_replay_is_one_submission_and_records_nothing(device, monkeypatch):
    graph = compiled(device)
    resident = {name: vy.Array(array, device) for name, array in arrays().items()}
    graph.run(**resident)
    queue, submissions = graph.device.pool.queue, []
    submit = queue.submit
    with monkeypatch.context() as patch:
        patch.setattr(queue, "submit", lambda *args: submissions.append(args) or submit(*args))
        patch.setattr(queue.backend, "encode", None)
        graph.run(**resident)
        graph.run(**resident)
    assert (graph.launches, len(submissions)) == (3, 2)
    assert resident["sum"].numpy() == 3 * Y.sum()


def test_each_run_may_bring_other_arrays(device):
    for start in range(7):
        given = arrays(x=vy.Array(X + start, device), y=vy.Array.zeros(20, np.uint32, device))
        compiled(device).run(**given)
        np.testing.assert_array_equal(given["y"].numpy(), Y + 15 * start)


def test_odd_arrays_give_the_results_of_their_plain_copies(device):
    given = arrays(x=X[::-1].astype(">u4")[::-1], y=np.zeros(40, ">u4")[::-2])
    compiled(device).run(**given)
    np.testing.assert_array_equal(given["y"], Y)


def test_threads_may_share_a_graph():
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(check, [compiled()] * 20))


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"z": X}, "give exactly"),
        ({"x": X[1:]}, r"uint32\[19\]"),
        ({"x": X.view(np.int32)}, r"given int32\[20\]"),
        ({"x": list(X)}, "a list"),
        ({"x": np.ma.array(X, mask=True)}, "masked"),
        ({"y": np.broadcast_to(X[0], 20)}, "read-only"),
        ({"y": np.lib.stride_tricks.as_strided(X.copy(), strides=[0])}, "broadcast"),
        ({"x": X, "y": X[::-1]}, "same memory"),
    ],
)
def test_an_array_that_does_not_fit_is_refused(changes, message):
    with pytest.raises(vy.InputError, match=message):
        compiled().run(**arrays(**changes))


def test_one_device_array_cannot_stand_for_two_if_one_is_written():
    both = vy.Array(X, "cpu")
    with pytest.raises(vy.InputError, match="'y' and 'x' were given the same memory"):
        compiled().run(**arrays(x=both, y=both))


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda g, x: g.array("x", 4, np.uint32), "not used before"),
        (lambda g, x: g.temporary(-1, np.uint32), "shape -1"),
        (lambda g, x: g.temporary(4, str), "dtype such as"),
        (lambda g, x: g.launch(kernels.triple, X.copy(), x), "graph.array"),
        (lambda g, x: g.launch(kernels.triple, x, vy.Array(X, "cpu")), "graph.array"),
        (lambda g, x: g.launch(kernels.triple, x, vy.Graph().temporary(4, "u4")), "another graph"),
        (lambda g, x: g.launch(kernels.triple, x, g.temporary(4, "f4")), "its array is float32"),
        (lambda g, x: g.launch(print, x), "cannot launch"),
        (lambda g, x: g.launch(kernels.total.program, {"x": x}), "buffers do not match"),
        (lambda g, x: g.launch(kernels.total.program, {"x": x, "y": x}), "given twice"),
    ],
)
def test_a_mistake_in_building_is_refused_at_once(mistake, message):
    graph = vy.Graph()
    with pytest.raises(vy.InputError, match=message):
        mistake(graph, graph.array("x", 4, np.uint32))


def test_a_graph_may_have_empty_arrays_and_no_launches(tmp_path):
    graph = vy.Graph()
    graph.launch(kernels.triple, *(graph.array(name, 0, np.uint32) for name in "xy"))
    graph.compile("cpu").save(tmp_path / "empty.vyg")
    loaded = vy.load_graph(tmp_path / "empty.vyg", "cpu")
    loaded.run(x=X[:0], y=X[:0].copy())
    assert loaded.launches == 0


def test_a_fault_in_a_fused_launch_points_at_its_line_and_does_not_linger(device):
    @kernels.small
    def at_most_100(x: kernels.Words):
        assert x[vl.global_id()] <= 100

    graph = vy.Graph()
    x, y = graph.array("x", 20, np.uint32), graph.temporary(20, np.uint32)
    graph.launch(kernels.triple, x, y)
    graph.launch(at_most_100, y)
    replay, line = graph.compile(device), at_most_100.__wrapped__.__code__.co_firstlineno + 2
    assert replay.launches == 1
    with pytest.raises(vy.KernelFault, match=f"test_replay.py:{line}:"):
        replay.run(x=X + 50)
    replay.run(x=X)


def test_a_benchmark_reports_the_fusion_and_leaves_the_arrays_alone():
    total = vy.Array.zeros(1, np.uint32, "cpu")
    report = compiled().benchmark(**arrays(sum=total))
    assert report.seconds > 0 and "fused triple + triple" in report.remarks
    assert total.numpy() == 0


def test_a_saved_graph_runs_without_the_compiler(device, tmp_path):
    compiled(device).save(tmp_path / "saved.vyg")
    script = """
import sys
sys.modules["torch_mlir"] = sys.modules["iree.compiler"] = None
sys.modules["vyre_mlir.support.workers"] = None  # A worker could still load those.
import numpy as np, vyre_mlir as vy
x = np.arange(20, dtype=np.uint32)
y = 0 * x
vy.load_graph("saved.vyg").run(x=x, y=y, sum=x[:1].copy())
print(y.tolist())
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert json.loads(output) == Y.tolist()


def test_the_first_version_of_the_format_still_opens(monkeypatch):
    """Release 0.1 saved the sample, a graph like `build()`, for the target "x86-64"."""
    if platform.machine() == "x86_64":
        monkeypatch.setattr("vyre_mlir.driver.loading.compile", None)
    check(vy.load_graph(SAMPLES / "version1.vyg", "cpu"))


def with_a_uniform_array():
    graph = vy.Graph()
    sizes = {"x": 20, "y": 20, "k": 3}
    graph.launch(affine(), {name: graph.array(name, n, np.uint32) for name, n in sizes.items()})
    return graph


@pytest.mark.parametrize("is_saved", [False, True])
def test_each_run_reads_an_array_that_is_given_to_a_uniform_buffer(device, is_saved):
    """Release 0.1 saved the sample for "nvidia-hopper", so loading it compiles it again."""
    if is_saved:
        graph = vy.load_graph(SAMPLES / "uniform.vyg", device)
    else:
        graph = with_a_uniform_array().compile(device)
    x, y, k = (vy.Array(each, device) for each in (X, X, X[:3]))
    for factor in (2, 3):
        k.assign(np.uint32([factor, 0, 1]))
        graph.run(x=x, y=y, k=k)
        np.testing.assert_array_equal(y, factor * X + 1)


def edited(change):
    """Damage that the checksum does not show."""

    def damage(data):
        header, blobs = unseal(MAGIC, data)
        change(header)
        return seal(MAGIC, header, blobs)

    return damage


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda data: b"", "another kind of file"),
        (lambda data: compiled().kernels[0].to_bytes(), "another kind of file"),
        (lambda data: data[:-1], "damaged"),
        (lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:], "damaged"),
        (edited(lambda header: header.update(version=2)), "version 2"),
        (edited(lambda header: header.pop("steps")), "lacks its field 'steps'"),
        (edited(lambda header: header["slots"][0].update(type="text")), "unknown type"),
        (edited(lambda header: header["steps"][0].update(kernel=9)), "that it lacks"),
        (edited(lambda header: header["steps"][0].update(constants=[["a", "00"]])), "whole words"),
    ],
)
def test_a_damaged_file_is_refused_by_name(damage, message, tmp_path):
    (tmp_path / "bad.vyg").write_bytes(damage(compiled().to_bytes()))
    with pytest.raises(vy.InputError, match=f"bad.vyg is not a usable graph: .*{message}"):
        vy.load_graph(tmp_path / "bad.vyg")
