"""The sums of `versus_triton.py`: of integers with `+=`, and of floats in a fixed order."""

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
