"""No pass loses or invents a fault, in generated programs whose indices are only just in range."""

import random

import numpy as np
import pytest

import vyre_mlir as vy
from tests.differential.checked import with_checks
from tests.differential.trial import allowed_ulps, varied
from vyre_mlir.ir import U32_MAX
from vyre_mlir.reference.compare import differences
from vyre_mlir.reference.generate import generate
from vyre_mlir.runtime.device import find_device


def assert_exact(seed, device):
    sample = with_checks(generate(seed))
    program, inputs, grid = sample.program, sample.inputs, sample.grid
    limits = inputs["limits"]
    target = varied(find_device(device).target, sample)
    kernel = vy.compile(program, device, target=target, cache=False)
    expected, found = vy.interpret(program, inputs, grid), kernel.run(inputs, grid)
    assert differences(program, expected, found, allowed_ulps(program)) == []

    reached = [number for number, limit in enumerate(limits) if 0 < limit < U32_MAX]
    for number in random.Random(seed).sample(reached, min(len(reached), 8)):
        tighter = limits - np.uint32(np.arange(len(limits)) == number)
        with pytest.raises(vy.KernelFault, match=f"index {tighter[number]} .* `access{number}`"):
            kernel.run(inputs | {"limits": tighter}, grid)


@pytest.mark.parametrize("seed", [19])
def test_a_fault_is_raised_exactly_when_an_index_is_out_of_range(device, seed):
    assert_exact(seed, device)


@pytest.mark.long
@pytest.mark.parametrize("seed", [23, 47, *range(113, 135)])
def test_more_faults_are_raised_exactly(device, seed):
    assert_exact(seed, device)
