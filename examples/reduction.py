"""Sums integers with `+=`, and floats in a fixed order, with subgroups and several launches.

Usage: python examples/reduction.py [DEVICE]
"""

import sys

import numpy as np

import vyre_mlir as vy
from vyre_mlir import lang as vl


@vy.kernel
def integer_sum(x: vl.Array[vl.u32], total: vl.Array[vl.u32]):
    # All threads share this element, so the update is atomic. The optimiser first accumulates in
    # registers and workgroup memory, so few atomics really run.
    total[0] += x[vl.global_id()]


WORKGROUP = vl.SUBGROUP_SIZE**2  # One subgroup can then add up the sums of all the subgroups.
SHARE = 32 * WORKGROUP  # The number of elements that one workgroup sums.


@vy.kernel(workgroup=WORKGROUP, fast_math=True)  # The additions may be reordered.
def partial_sums(x: vl.Array[vl.f32], sums: vl.Array[vl.f32]):
    """Writes one sum for each workgroup. Unlike an atomic `+=`, it rounds alike in every run."""
    parts = vl.shared(WORKGROUP // vl.SUBGROUP_SIZE, vl.f32)
    first = SHARE * vl.group_id() + 4 * vl.local_id()
    # Loads of four adjacent elements become one 128-bit load.
    rows = range(0, SHARE, 4 * WORKGROUP)
    own = sum(sum(x.get(first + row + k, 0.0) for k in range(4)) for row in rows)
    part = vl.subgroup_sum(own)
    if vl.lane_id() == 0:
        parts[vl.local_id() // vl.SUBGROUP_SIZE] = part
    vl.barrier()
    total = vl.subgroup_sum(parts[vl.lane_id()])
    if vl.local_id() == 0:
        sums[vl.group_id()] = total


def float_sum(x):
    while len(x) > 1:
        sums = vy.Array.zeros(-(-len(x) // SHARE), np.float32, x.device)
        partial_sums(x, sums, grid=len(sums))
        x = sums
    return x.numpy().sum()


def main(device="auto"):
    random = np.random.default_rng(0)

    integers = random.integers(0, 1000, 1_000_003, np.uint32)
    total = np.zeros(1, np.uint32)
    integer_sum(integers, total, device=device)
    np.testing.assert_equal(total[0], integers.sum())
    print(f"{len(integers):,} integers add up to {total[0]:,}")

    floats = random.random(1_000_003, np.float32)
    result = float_sum(vy.Array(floats, device))
    np.testing.assert_allclose(result, floats.sum(dtype=np.float64), rtol=1e-5)
    print(f"{len(floats):,} floats add up to {result:,.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
