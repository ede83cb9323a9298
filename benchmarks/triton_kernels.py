"""Triton's side of versus_triton.py."""

import functools
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
import triton
import triton.language as tl

BLOCKS = ((1024, 4), (4096, 8), (16384, 16))  # Elements, and warps.
FEW, MANY, SAMPLES = 16, 144, 9


@triton.jit
def saxpy_kernel(a, x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, a * tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


@triton.jit
def integer_sum_kernel(x, total, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(total, tl.sum(tl.load(x + i, i < n, 0)), sem="relaxed")


@triton.jit
def partial_sums_kernel(x, sums, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(sums + tl.program_id(0), tl.sum(tl.load(x + i, i < n, 0.0)))


def saxpy(x, y, block, warps):
    saxpy_kernel[triton.cdiv(len(x), block),](2.0, x, y, len(x), block, num_warps=warps)


def integer_sum(x, y, block, warps):
    integer_sum_kernel[triton.cdiv(len(x), block),](x, y, len(x), block, num_warps=warps)


def float_sum(x, y, block, warps):
    while len(x) > 1:
        size = triton.cdiv(len(x), block)
        sums = torch.empty(size, device="cuda") if size > 1 else y
        partial_sums_kernel[size,](x, sums, len(x), block, num_warps=warps)
        x = sums


def repeated(launch: Callable[[], None], times: int) -> Callable[[], None]:
    def launch_all() -> None:
        for _ in range(times):
            launch()

    return launch_all


def captured(launch: Callable[[], None], times: int) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        repeated(launch, times)()
    return graph.replay


def seconds(batch: Callable[[], None]) -> float:
    start = time.perf_counter()
    batch()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def best_seconds(
    kernel: Callable[..., None], arrays: dict[str, np.ndarray], check: Callable[[np.ndarray], None]
) -> list[float]:
    """The time of a launch in an ordinary stream, and in a CUDA graph."""
    dtype = arrays["x"].dtype
    as_torch = np.int32 if dtype == np.uint32 else dtype  # The sum has the same bits.
    x, before = (torch.from_numpy(arrays[name].view(as_torch)).cuda() for name in "xy")
    times = {repeated: [], captured: []}
    for shape in BLOCKS:
        y = before.clone()
        launch = functools.partial(kernel, x, y, *shape)
        launch()
        check(y.cpu().numpy().view(dtype))
        for batch, found in times.items():
            short, long = batch(launch, FEW), batch(launch, MANY)
            samples = [seconds(long) - seconds(short) for _ in range(1 + SAMPLES)]
            found.append(statistics.median(samples[1:]) / (MANY - FEW))
    return [min(found) for found in times.values()]
