"""Debian's lavapipe 22.3 cuts long loops short, does not fuse Fma and folds zeros wrongly.

The first must be refused, and the others must be worked round.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import vyre_mlir as vy
from tests.convert import test_floats
from tests.convert.kit import GID, assign, barrier, let, load, loop, program, store, var, when
from tests.drivers.kit import OLD_LAVAPIPE
from tests.floats import test_devices
from vyre_mlir.ir import DataType

BETTER = r'Fix: use the device "cpu", or install lavapipe 26\.2'
U32 = DataType.U32


@pytest.mark.tool(OLD_LAVAPIPE)
def test_the_old_driver_gives_the_right_result_or_an_error_that_names_a_better_one():
    """A process can load one set of drivers only, so the checks below run in another."""
    child = subprocess.run(
        [sys.executable, "-m", "tests.drivers.test_old_lavapipe"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"VK_DRIVER_FILES": OLD_LAVAPIPE},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (child.returncode, child.stdout) == (0, "checked\n"), child.stderr


def check_loops():
    def count(name, trips):
        return loop(name, 0, trips, [assign("n", var("n") + 1)])

    subject = program(
        let("n", 0),
        when(
            (GID % 2).eq(0), count("i", load("trips", 0)), otherwise=[count("j", load("trips", 1))]
        ),
        barrier,
        count("k", load("trips", 2)),
        store("out", GID, var("n")),
        size=8,
        read={"trips": U32},
        change={"out": U32},
    )
    kernel = vy.compile(subject, "vulkan")

    def run(*trips):
        return kernel.run({"trips": np.uint32(trips), "out": bytes(32)})["out"].tolist()

    # The limit counts all loops together, including those that other lanes of the subgroup run.
    for trips in [(0, 0, 70_000), (40_000, 0, 40_000), (40_000, 40_000, 0)]:
        with pytest.raises(vy.DeviceError, match=rf"65,5\d\d loop iterations.*{BETTER}"):
            run(*trips)
    assert run(20_000, 10_000, 30_000) == [50_000, 40_000] * 4

    # The driver spends a few iterations of its own, so the limit lies somewhere among these.
    refused = []
    for last in range(65_440, 65_540):
        try:
            assert run(0, 0, last) == [last] * 8
        except vy.DeviceError:
            refused.append(last)
    assert 0 < len(refused) < 100


if __name__ == "__main__":
    check_loops()
    test_devices.test_fast_math_is_within_what_vulkan_promises_of_a_sine("vulkan")
    test_floats.test_special_values_survive_an_operand_that_a_driver_knows_to_be_zero(
        "vulkan", True
    )
    print("checked")
