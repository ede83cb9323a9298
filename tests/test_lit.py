"""Runs the lit suite, a folder at a time."""

import subprocess
from pathlib import Path

import pytest

SUITE = Path(__file__).parents[1] / "lit_tests"
FOLDERS = sorted(path.name for path in SUITE.iterdir() if path.is_dir() and path.name[0].isalpha())


@pytest.mark.parametrize("folder", FOLDERS)
def test_the_lit_tests_pass(folder):
    command = ["lit", "--verbose", "--workers=1", "--show-unsupported", SUITE / folder]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        pytest.fail(done.stdout + done.stderr)
    if "Unsupported Tests" in done.stdout:
        skipped = done.stdout[done.stdout.index("Unsupported Tests") :].partition("\n\n")[0]
        pytest.skip(f"the rest passed. {skipped}\n{done.stderr}")
