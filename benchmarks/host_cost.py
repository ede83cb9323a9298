"""What one call on PyTorch's CUDA tensors costs the host, beside the same call of Triton's.

    python benchmarks/host_cost.py

A sample is the time to make a batch of calls on small tensors, which the GPU keeps up with. The two
sides take turns, and their results are checked.
"""

import itertools
import statistics
import time

import torch
import triton
import triton.language as tl

import vyre_mlir as vy
from vyre_mlir import lang as vl

SIZE, BLOCK, CALLS, SAMPLES = 1024, 256, 500, 15


@vy.kernel
def axpy(a: vl.f32, x: vl.Array[vl.f32], y: vl.Array[vl.f32]):
    i = vl.global_id()
    y[i] = a * x[i] + y[i]


@triton.jit
def triton_axpy(a, x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, a * tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


def ours(calls):
    for a, x, y in calls:
        axpy(a, x, y)


def theirs(calls):
    for a, x, y in calls:
        triton_axpy[SIZE // BLOCK,](a, x, y, SIZE, BLOCK)


def sample(side, scalars, tensors):
    """The microseconds of one call."""
    x, totals = torch.ones(SIZE, device="cuda"), torch.zeros(tensors, SIZE, device="cuda")
    rows = itertools.cycle(totals.unbind())
    calls = [(float(1 + n % scalars), x, next(rows)) for n in range(CALLS)]
    torch.cuda.synchronize()
    start = time.perf_counter()
    side(calls)
    seconds = time.perf_counter() - start
    assert (totals.sum(0) == sum(a for a, _, _ in calls)).all()
    return 1e6 * seconds / CALLS


def main():
    cases = {
        "the same arguments": (1, 1, torch.cuda.current_stream()),
        "new scalars and tensors": (CALLS, CALLS, torch.cuda.current_stream()),
        "those on a side stream": (CALLS, CALLS, torch.cuda.Stream()),
    }
    print(f"{torch.cuda.get_device_name()}, µs a call: the median and the worst of {SAMPLES}")
    print(f"{'':<24}{'ours':>16}{'Triton':>16}")
    for name, (scalars, tensors, stream) in cases.items():
        with torch.cuda.stream(stream):
            turns = [
                [sample(it, scalars, tensors) for it in (ours, theirs)] for _ in range(SAMPLES + 1)
            ]
        columns = zip(*turns[1:], strict=True)  # The first turn compiles.
        print(f"{name:<24}", *(f"{statistics.median(it):>8.1f}{max(it):>7.1f}" for it in columns))


if __name__ == "__main__":
    main()
