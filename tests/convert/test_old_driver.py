"""Debian's lavapipe 22.3 cuts long loops short, does not fuse Fma and folds zeros wrongly.

The first two must be refused, and the third must be worked round.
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
from vyre_mlir.artifact import processors as cpu
from vyre_mlir.ir import DataType, Expr
from vyre_mlir.runtime.backends import vulkan

DRIVER = "/usr/share/vulkan/icd.d/lvp_icd.x86_64.json"
BETTER = r'Fix: use the device "cpu", or install lavapipe 26\.2'
U32, F32 = DataType.U32, DataType.F32


@pytest.mark.tool(DRIVER)
def test_the_old_driver_gives_the_right_result_or_an_error_that_names_a_better_one():
    """A process can load one set of drivers only, so the checks below run in another."""
    child = subprocess.run(
        [sys.executable, "-m", "tests.convert.test_old_driver"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"VK_DRIVER_FILES": DRIVER},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (child.returncode, child.stdout) == (0, "checked\n"), child.stderr


@pytest.mark.vulkan
def test_no_lavapipe_is_trusted_to_fuse_on_a_processor_without_fma(monkeypatch):
    def fuses():
        targets = [adapter.target for adapter in vulkan.adapters()]
        return [target.fused_fma for target in targets if target.name.startswith("llvmpipe")]

    if not any(fuses()):
        pytest.skip("no lavapipe that fuses Fma")
    monkeypatch.setitem(cpu.__cpu_features__, "SSE2", True)
    monkeypatch.setitem(cpu.__cpu_features__, "FMA3", False)
    assert not any(fuses())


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
        with pytest.raises(vy.DeviceError, match=f"65,535 loop iterations.*{BETTER}"):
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


def check_fma():
    x = load("x", GID)
    ones = {"x": np.ones(64, np.float32)}
    for value in (Expr.fma(x, x, x), x.tanh()):
        with pytest.raises(vy.DeviceError, match=f"does not fuse Fma.*{BETTER}"):
            vy.compile(program(store("x", GID, value), change={"x": F32}), "vulkan").run(ones)

    subject = program(store("x", GID, x.tanh() + (x * 0.75).asin() + x.atan()), change={"x": F32})
    relaxed = vy.compile(subject, "vulkan", fast_math=True).run(ones)["x"]
    assert relaxed == pytest.approx(np.tanh(1) + np.arcsin(0.75) + np.arctan(1), abs=1e-5)


if __name__ == "__main__":
    check_loops()
    check_fma()
    test_floats.test_special_values_survive_an_operand_that_a_driver_knows_to_be_zero(
        "vulkan", True
    )
    print("checked")
