"""Triton's side of versus_triton.py."""

import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
import triton
import triton.language as tl

BLOCKS = ((1024, 4), (4096, 8), (16384, 16))  # Elements, and warps.
FEW, MANY, SAMPLES = 4, 32, 9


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


def best_seconds(
    launch: Callable[..., None], arrays: dict[str, np.ndarray], check: Callable[[np.ndarray], None]
) -> float:
    def batch(launches: int, *arguments: object) -> Callable[[], float]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(launches):
                launch(*arguments)

        def seconds() -> float:
            start = time.perf_counter()
            graph.replay()
            torch.cuda.synchronize()
            return time.perf_counter() - start

        seconds()
        return seconds

    dtype = arrays["x"].dtype
    as_torch = np.int32 if dtype == np.uint32 else dtype  # The sum has the same bits.
    x, before = (torch.from_numpy(arrays[name].view(as_torch)).cuda() for name in "xy")
    times = []
    for shape in BLOCKS:
        y = before.clone()
        launch(x, y, *shape)
        check(y.cpu().numpy().view(dtype))
        short, long = batch(FEW, x, y, *shape), batch(MANY, x, y, *shape)
        times.append(statistics.median(long() - short() for _ in range(SAMPLES)) / (MANY - FEW))
    return min(times)
