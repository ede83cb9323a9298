"""A quick slice of what `driver.py` does at length."""

from dataclasses import replace

import pytest

import vyre_mlir as vy
from tests.differential import driver
from vyre_mlir.reference.generate import TEMPLATES, generate
from vyre_mlir.runtime.device import find_device
from vyre_mlir.tools.conformance import compile_suite

pytestmark = pytest.mark.bundled


@pytest.mark.parametrize("guise", range(len(driver.GUISES)))
def test_generated_programs_give_the_interpreters_results(device, guise):
    seeds = range(guise * len(TEMPLATES), (guise + 1) * len(TEMPLATES))
    target = replace(find_device(device).target, **driver.GUISES[guise])
    entries = compile_suite([driver.subject(generate(seed)) for seed in seeds], target, jobs=1)
    assert driver.problems(entries, device) == {}


def test_the_driver_reports_a_wrong_kernel_and_writes_it_out(monkeypatch, tmp_path, capsys):
    def zeros(kernel, inputs, grid):
        outputs = vy.interpret(kernel.program, inputs, grid)
        return {name: bytes(array.nbytes) for name, array in outputs.items()}

    monkeypatch.setattr(vy.Kernel, "run", zeros)
    arguments = ["--count=1", "--family=window", "--device=cpu", "--attempts=6"]
    assert driver.main([*arguments, f"--failures={tmp_path}"]) == 1
    assert "elements differ" in capsys.readouterr().out
    small = vy.load(tmp_path / "window-0-cpu.mlir")
    assert small.stats().node_count < generate(0, "window").program.stats().node_count
