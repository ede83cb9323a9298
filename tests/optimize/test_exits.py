"""Loops that `vyre-thread-exits` reshapes give the interpreter's results, and keep their limits."""

import numpy as np
import pytest

import vyre_mlir as vy
from vyre_mlir import lang as vl

Words = vl.Array[vl.u32]
DATA = np.random.default_rng(3).integers(40, size=128, dtype=np.uint32)


@vy.kernel(workgroup=64)
def escape(x: Words, out: Words):
    i = vl.global_id()
    c, z, n = x[i] * 0.01, 0.0, 0
    while n < 50 and z * z <= 4.0:
        z = z * z + c
        n += 1
    out[i] = n


@vy.kernel(workgroup=64)
def stores_around_a_break(x: Words, out: Words):
    i, last = vl.global_id(), 999
    for k in range(x[i]):
        out[i] = out[i] * 3 + 1
        if x[i + k] % 16 == 0:
            last = k
            out[i] = out[i] ^ 0x5555
            break
        out[i] = out[i] * 5 + k
    out[i] = out[i] + 1000 * last


@vy.kernel(workgroup=64)
def nested_exits(x: Words, out: Words):
    i = vl.global_id()
    k, total = 0, 0
    while k < 30 and x[i + k] != 7:
        rest = x[k] + i
        while True:
            total += rest
            rest //= 3
            if rest < 2:
                break
        k += 1
        if total % 5 == 0:
            continue
        if total % 23 == 0:
            return
        total ^= k
    out[i] = total + k


@vy.kernel(workgroup=64)
def first_match(x: Words, out: Words):
    i, found = vl.global_id(), 0
    for k in range(x[i], 100):
        if found == 0:  # noqa: SIM102
            if x[k] == i:
                found = k + 1
    out[i] = found


@pytest.mark.parametrize("function", [escape, stores_around_a_break, nested_exits, first_match])
def test_a_reshaped_loop_gives_the_interpreters_results(device, function):
    inputs = function.inputs(DATA, np.zeros(64, np.uint32))
    kernel = vy.compile(function.program, device)
    assert "direct exit" in "\n".join(kernel.remarks)
    wanted = vy.interpret(function.program, inputs, 1)
    assert kernel.run(inputs, 1)["out"].tolist() == wanted["out"].tolist()


@vy.kernel(max_trips=8)
def count_to(stop: vl.Const[int], out: Words):
    n = 0
    while n < stop:
        n += 1
    out[0] = n


def test_the_limit_of_a_counting_loop_is_exact(device):
    out = np.zeros(1, np.uint32)
    count_to(8, out, device=device)
    assert out[0] == 8
    with pytest.raises(vy.KernelFault, match="max_trips=8"):
        count_to(9, out, device=device)
