"""A quick slice of what `driver.py` does at length."""

import vyre_mlir as vy
from tests.differential import driver
from vyre_mlir.reference.generate import TEMPLATES, generate


def test_generated_programs_give_the_interpreters_results(device):
    cases = [generate(seed) for seed in range(4 * len(TEMPLATES))]
    assert [(case.name, found) for case, found in driver.problems(cases, device)] == []


def test_the_driver_reports_a_wrong_kernel_and_writes_it_out(monkeypatch, tmp_path, capsys):
    class Wrong:
        """A kernel that returns nothing but zeros."""

        def __init__(self, program):
            self.program = program

        def run(self, inputs, grid):
            outputs = vy.interpret(self.program, inputs, grid)
            return {name: bytes(array.nbytes) for name, array in outputs.items()}

    monkeypatch.setattr(
        vy, "compile_many", lambda programs, *_, **__: list(map(Wrong, programs)), raising=False
    )
    arguments = ["--count=1", "--family=window", "--device=cpu", f"--failures={tmp_path}"]
    assert driver.main(arguments) == 1
    assert "window-0 on cpu: Difference" in capsys.readouterr().out
    small = vy.load(tmp_path / "window-0-cpu.mlir")
    assert small.stats().node_count < generate(0, "window").program.stats().node_count
