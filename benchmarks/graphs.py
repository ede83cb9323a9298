"""What a graph saves: the cost of each launch, and with fusion the trips through memory.

    python benchmarks/graphs.py [--device vulkan]

Where there is no compiler, make the graphs elsewhere and bring them along:

    python benchmarks/graphs.py --target nvidia-hopper --save graphs
    python benchmarks/graphs.py --load graphs
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np

import vyre_mlir as vy
from vyre_mlir import lang as vl

LAUNCHES, SMALL, REPLAYS, CALLS = 100, 1024, 50, 2000
Floats = vl.Array[vl.f32]


@vy.kernel
def scale(a: vl.f32, x: Floats, y: Floats):
    i = vl.global_id()
    y[i] = a * x[i]


@vy.kernel
def shift(a: vl.f32, x: Floats, y: Floats):
    i = vl.global_id()
    y[i] = a + x[i]


@vy.kernel
def rectify(x: Floats, y: Floats):
    i = vl.global_id()
    y[i] = max(x[i], 0.0)


@vy.kernel
def square(x: Floats, y: Floats):
    i = vl.global_id()
    y[i] = x[i] * x[i]


def small_launches() -> vy.Graph:
    """Each launch reads what the last one wrote, so no two can overlap."""
    graph = vy.Graph()
    x, y = graph.array("x", SMALL, np.float32), graph.temporary(SMALL, np.float32)
    for _ in range(LAUNCHES):
        graph.launch(shift, 1.0, x, y)
        x, y = y, x
    return graph


def chain(size: int) -> vy.Graph:
    graph = vy.Graph()
    x, y = (graph.array(name, size, np.float32) for name in "xy")
    scaled, shifted, rectified = (graph.temporary(size, np.float32) for _ in range(3))
    graph.launch(scale, 3.0, x, scaled)
    graph.launch(shift, -1.0, scaled, shifted)
    graph.launch(rectify, shifted, rectified)
    graph.launch(square, rectified, y)
    return graph


def median_seconds(call: Callable[[], object]) -> float:
    samples = []
    for _ in range(REPLAYS):
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def time_small_launches(graph) -> dict[str, float]:
    x = vy.Array.zeros(SMALL, np.float32, graph.device)
    whole = median_seconds(lambda: (graph.run(x=x), graph.device.synchronize()))
    np.testing.assert_array_equal(x.numpy(), LAUNCHES * REPLAYS)
    return {
        f"{LAUNCHES} small launches, with the submission and wait, µs each": 1e6 * whole / LAUNCHES
    }


def time_calls(compiled: vy.Kernel) -> dict[str, float]:
    """The time of a call of a `@vy.kernel`, less the queue's submitting and waiting."""
    device = compiled.device
    x, y = (vy.Array.zeros(SMALL, np.float32, device) for _ in range(2))
    with mock.patch(
        "vyre_mlir.driver.compiling.compile", return_value=compiled
    ):  # There may be no compiler.
        shift(0.0, x, y)
    queue, theirs, ours = device.pool.queue, [], []

    def timed(method: Callable[..., object]) -> Callable[..., object]:
        def call(*arguments: object) -> object:
            start = time.perf_counter()
            result = method(*arguments)
            theirs.append(time.perf_counter() - start)
            return result

        return call

    with mock.patch.multiple(queue, submit=timed(queue.submit), wait=timed(queue.wait)):
        for _ in range(CALLS):
            theirs.clear()
            start = time.perf_counter()
            shift(1.0, x, y)
            ours.append(time.perf_counter() - start - sum(theirs))
            device.synchronize()
            x, y = y, x
    np.testing.assert_array_equal(x.numpy(), CALLS)
    return {
        "our Python in a call of a @vy.kernel, without a graph, µs": 1e6 * statistics.median(ours)
    }


def time_chain(graph, size: int) -> float:
    x = np.random.default_rng(0).random(size, np.float32)
    arrays = {"x": vy.Array(x, graph.device), "y": vy.Array.zeros(size, x.dtype, graph.device)}
    graph.run(**arrays)
    np.testing.assert_array_equal(arrays["y"].numpy(), np.maximum(3 * x - 1, 0) ** 2)
    return graph.benchmark(**arrays).seconds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--device", default="auto")
    parser.add_argument("--target", help="with --save, the device to compile for")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="only compile the graphs")
    parser.add_argument("--load", type=Path, metavar="FOLDER", help="use graphs from --save")
    parser.add_argument("--mebibytes", type=int, default=256, help="each array of the chain")
    options = parser.parse_args()

    size = options.mebibytes << 18
    sources = {"small": small_launches(), "unfused": chain(size), "fused": chain(size)}
    graphs = {
        name: vy.load_graph(options.load / f"{name}.vyg", options.device)
        if options.load
        else source.compile(options.device, target=options.target, fuse=name == "fused")
        for name, source in sources.items()
    }
    assert [graph.launches for graph in graphs.values()] == [LAUNCHES, 4, 1]
    if options.save:
        options.save.mkdir(parents=True, exist_ok=True)
        for name, graph in graphs.items():
            graph.save(options.save / f"{name}.vyg")
        return

    unfused, fused = (time_chain(graphs[name], size) for name in ("unfused", "fused"))
    rows = time_small_launches(graphs["small"]) | {
        f"four stages on {options.mebibytes} MiB, unfused, µs": 1e6 * unfused,
        "the same, fused, µs": 1e6 * fused,
        "unfused over fused": unfused / fused,
    }
    rows |= time_calls(*graphs["small"].kernels)
    print(graphs["small"].device)
    for label, value in rows.items():
        print(f"  {label:<60}{value:>10,.2f}")


if __name__ == "__main__":
    main()
