"""Which kernels that cooperate get several invocations for each thread."""

import pytest

import vyre_mlir as vy
from vyre_mlir import lang as vl


@vy.kernel
def reversed_sums(x: vl.Array[vl.u32], out: vl.Array[vl.u32], loads: vl.Const):
    sums, lane = vl.shared(256, vl.u32), vl.local_id()
    sums[lane] = sum(x.get(vl.global_id() + 4096 * k, 0) for k in range(loads))
    vl.barrier()
    out[vl.global_id()] = sums[255 - lane]


@pytest.mark.parametrize("loads, remark", [(2, "tiles of 4"), (8, "many loads in flight")])
def test_a_thread_with_many_loads_keeps_one_invocation(loads, remark):
    program = reversed_sums.specialize(loads=loads).program
    assert remark in "\n".join(vy.compile(program, target="nvidia-hopper").remarks)
