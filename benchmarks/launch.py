"""What surrounds a kernel: a cache hit, a launch, a submission and a transfer.

    python benchmarks/launch.py [--device vulkan] [--json FILE]

Where there is no compiler, make the kernels elsewhere and bring them along:

    python benchmarks/launch.py --target nvidia-hopper --save kernels
    python benchmarks/launch.py --load kernels
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import vyre_mlir as vy
from vyre_mlir.runtime.device import Device, find_device
from vyre_mlir.runtime.recording import Recording

Rows = dict[str, float]

# The clock starts with a program in hand, so it covers importing the rest of the package.
CACHE_HIT = """
import sys, time
import vyre_mlir as vy
program = vy.Program.from_wire(open(sys.argv[1], "rb").read())
start = time.perf_counter()
from vyre_mlir.runtime.device import find_device
imported = time.perf_counter()
device = find_device(sys.argv[2])
found = time.perf_counter()
vy.compile(program, device)
seconds = time.perf_counter() - found + imported - start
print(seconds, any(name.startswith(("torch_mlir", "iree.compiler")) for name in sys.modules))
"""


def programs() -> dict[str, vy.Program]:
    word, index = vy.DataType.U32, vy.Expr.gid_x()
    x, y = vy.BufferDecl.read("x", 0, word), vy.BufferDecl.read_write("y", 1, word)
    scale = vy.BufferDecl.uniform("scale", 2, word).with_count(1)
    load = vy.Expr.load
    added = load("x", index).mul(load("scale", 0)).add(load("y", index))
    return {
        "copy": vy.Program.wrapped(
            [x, y], [256, 1, 1], [vy.Node.store("y", index, load("x", index))]
        ),
        "axpy": vy.Program.wrapped([x, y, scale], [256, 1, 1], [vy.Node.store("y", index, added)]),
    }


def median_seconds(call: Callable[[], object], times: int, after: Callable[[], object]) -> float:
    """`after` runs between the calls, off the clock."""
    samples = []
    for _ in range(times + 1):
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
        after()
    return statistics.median(samples[1:])


def require(holds: object, claim: str) -> None:
    if not holds:
        sys.exit(f"wrong result: {claim}")


def cache_hit(device: Device) -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "axpy.vir")
        path.write_bytes(programs()["axpy"].to_wire())
        command = [sys.executable, "-c", CACHE_HIT, str(path), device.name]
        environment = os.environ | {"VYRE_CACHE_DIR": folder, "VYRE_CACHE_SIZE": "100"}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
        miss, *hits = (subprocess.check_output(command, env=environment).split() for _ in range(8))
    require(
        miss[1] == b"True" and all(hit[1] == b"False" for hit in hits), "a hit loads no compiler"
    )
    return {
        "cache miss in a new process, ms": 1e3 * float(miss[0]),
        "cache hit in a new process, ms": 1e3 * statistics.median(float(hit[0]) for hit in hits),
    }


def launches(kernel: vy.Kernel) -> Rows:
    """Our share of a launch is all of it but handing IREE a finished command buffer."""
    device, times = kernel.device, 1000
    x, three = np.arange(1024, dtype=np.uint32), np.uint32([3])
    arrays = {name: vy.Array(data, device) for name, data in (("x", x), ("y", x), ("scale", three))}
    with_scalar = arrays | {"scale": three.tobytes()}
    recording = Recording(device.pool)
    kernel.record(recording, arrays)
    wait = device.synchronize
    submit = median_seconds(recording.submit, times, wait)
    whole = median_seconds(lambda: recording.submit(wait=True), times, wait)
    launch = median_seconds(lambda: kernel.launch(arrays), times, wait)
    scalar = median_seconds(lambda: kernel.launch(with_scalar), times, wait)
    start = time.perf_counter()
    for _ in range(times):
        kernel.launch(arrays)
    wait()
    stream = (time.perf_counter() - start) / times
    require((arrays["y"].numpy() == x + 3 * x * (5 * times + 4)).all(), "every launch added once")
    host = {"x": x, "y": x, "scale": three}
    require((kernel.run(host)["y"] == 4 * x).all(), "a run adds once")
    seconds = {
        "our Python in a launch": launch - submit,
        "the same, with a scalar from the host": scalar - submit,
        "IREE's submission": submit,
        "a submission and its wait": whole,
        "a launch in an unbroken stream": stream,
        "a launch within one submission": kernel.benchmark(host).seconds,
        "a whole run on 4 KiB arrays": median_seconds(lambda: kernel.run(host), times, wait),
    }
    return {f"{label}, µs": 1e6 * value for label, value in seconds.items()}


def wgpu_transfers(data: np.ndarray, times: int) -> dict[str, float]:
    try:
        import wgpu
    except ImportError:
        return {}
    adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
    device = adapter.request_device_sync()
    buffer = device.create_buffer(size=data.nbytes, usage="STORAGE|COPY_SRC|COPY_DST")

    def upload() -> None:
        device.queue.write_buffer(buffer, 0, data)
        device.queue.read_buffer(buffer, 0, 4)  # This waits for the write.

    up = median_seconds(upload, times, lambda: None)
    down = median_seconds(lambda: device.queue.read_buffer(buffer), times, lambda: None)
    require(device.queue.read_buffer(buffer) == data.data.cast("B"), "wgpu returns the data")
    return {"wgpu's upload": up, "wgpu's download": down}


def transfers(copy: vy.Kernel, size: int) -> Rows:
    device, times = copy.device, 7
    size = min(size, device.target.max_binding_bytes)
    data = np.random.default_rng(0).integers(0, 2**32, size // 4, np.uint32)
    array, out = vy.Array.zeros(data.shape, data.dtype, device), np.zeros_like(data)
    wait = device.synchronize
    seconds = {
        "upload": median_seconds(lambda: (array.assign(data), wait()), times, wait),
        "upload to a new array": median_seconds(
            lambda: (vy.Array(data, device), wait()), times, wait
        ),
        "download to a new array": median_seconds(array.numpy, times, wait),
        "download to an old array": median_seconds(lambda: array.numpy(out), times, wait),
    }
    require((out == data).all() and (array.numpy() == data).all(), "transfers keep the data")
    if device.is_gpu:
        seconds |= wgpu_transfers(data, times)
    inputs = {"x": data, "y": np.zeros_like(data)}
    require((copy.run(inputs)["y"] == data).all(), "the copy kernel copies")
    seconds["copy kernel, read and written"] = copy.benchmark(inputs).seconds / 2
    return {
        f"{label}, {size >> 20} MiB, GB/s": size / 1e9 / took for label, took in seconds.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--device", default="auto")
    parser.add_argument("--target", help="with --save, the device to compile for")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="only compile the kernels")
    parser.add_argument("--load", type=Path, metavar="FOLDER", help="use kernels from --save")
    parser.add_argument("--mebibytes", type=int, default=256, help="the size of a transfer")
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args()

    if options.save:
        options.save.mkdir(parents=True, exist_ok=True)
        for name, program in programs().items():
            vy.compile(program, options.device, target=options.target).save(
                options.save / f"{name}.vyk"
            )
        return
    device = find_device(options.device)
    kernels = {
        name: vy.load_kernel(options.load / f"{name}.vyk", device)
        if options.load
        else vy.compile(program, device)
        for name, program in programs().items()
    }
    rows = {} if options.load else cache_hit(device)
    rows |= launches(kernels["axpy"]) | transfers(kernels["copy"], options.mebibytes << 20)
    print(device)
    for label, value in rows.items():
        print(f"  {label:<48}{value:>10,.1f}")
    if options.json:
        options.json.write_text(json.dumps({"device": str(device), **rows}, indent=2))


if __name__ == "__main__":
    main()
