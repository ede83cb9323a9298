"""Runs the lit suite, a folder at a time, so that pytest-xdist can run folders in parallel."""

import subprocess
from pathlib import Path

import pytest

SUITE = Path(__file__).parents[1] / "lit_tests"
FOLDERS = sorted(path.name for path in SUITE.iterdir() if path.is_dir() and path.name[0].isalpha())
# These folders start many commands. `make test` runs only the tests that match a pattern.
QUICK = {
    "convert": "to-kernel|native",
    "cpu": "to-cpu|vectorize",
    "dialect": "/(ops|invalid|canonicalize).mlir",
    "optimize": "choose-schedules|fold-guards|share-loops|unknown-ops",
    "run": "subgroups|trap",
    "tools": "failures|translate",
}
PARTS = [
    *(pytest.param(name, f"--filter={QUICK.get(name, '.')}", id=name) for name in FOLDERS),
    *(
        pytest.param(name, f"--filter-out={quick}", id=f"rest of {name}", marks=pytest.mark.long)
        for name, quick in QUICK.items()
    ),
]


@pytest.mark.parametrize(("folder", "selection"), PARTS)
def test_the_lit_tests_pass(folder, selection):
    command = ["lit", "--verbose", "--workers=1", "--show-unsupported", selection, SUITE / folder]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        pytest.fail(done.stdout + done.stderr)
    if "Unsupported Tests" in done.stdout:
        skipped = done.stdout[done.stdout.index("Unsupported Tests") :].partition("\n\n")[0]
        pytest.skip(f"the rest passed. {skipped}\n{done.stderr}")
