"""`vyre-mlir run` under mpiexec."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from tests.mpi.launch import mpiexec
from tests.mpi.programs import TOTAL, TRAPPING
from vyre_mlir.tools.cli import main

pytestmark = pytest.mark.mpi

RUN = ["vyre-mlir", "run", "--device", "cpu"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "total.vir").write_bytes(TOTAL.to_wire())
    (tmp_path / "trapping.vir").write_bytes(TRAPPING.to_wire())
    for rank in range(4):
        np.save(f"x{rank}.npy", np.array([1, 10**rank], np.uint32))


def test_each_rank_has_its_own_files_and_rank_0_prints(device):
    np.savez("rest.npz", traps=np.zeros(1, np.uint32), whole=np.zeros(8, np.uint32))
    inputs = ["-i", "part=x{rank}.npy", "-i", "rest.npz"]
    outputs = ["-o", "part=part{rank}.npy", "-o", "part=first.npy"]
    done = mpiexec(4, *RUN, "trapping.vir", "--device", device, *inputs, *outputs, "--json")
    assert done.returncode == 0, done.stderr
    expected = [[8, 4 * (10**rank + 1)] for rank in range(4)]
    assert [rank["outputs"]["part"] for rank in json.loads(done.stdout)["ranks"]] == expected
    assert [np.load(f"part{rank}.npy").tolist() for rank in range(4)] == expected
    assert np.load("first.npy").tolist() == expected[0]


@pytest.mark.parametrize(("ranks", "total"), [(1, "[1 1]"), (2, "[ 2 11]")])
def test_a_kernel_saved_for_ranks_runs_on_any_number(ranks, total):
    assert main(["compile", "total.vir", "--ranked", "--device", "cpu"]) == 0
    done = mpiexec(ranks, *RUN, "total.vyk", "-i", "x{rank}.npy")
    lines = [line for line in done.stdout.splitlines() if not line.startswith("device: cpu")]
    assert lines == [it for n in range(ranks) for it in (f"rank {n}", f"x: uint32[2] {total}")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["total.vir", "-i", "absent.npy"], "rank 1: cannot read absent.npy"),
        (["total.vir", "-i", "x1.npy", "-o", "absent/{rank}.npy"], "rank 1: cannot write absent/1"),
        (["trapping.vir"], "the program of rank 1 differs"),
        (["total.vir", "--fast"], "rank 1: unrecognized arguments: --fast"),
    ],
)
def test_every_rank_reports_the_failure_of_one(arguments, message):
    done = mpiexec(1, *RUN, "total.vir", "-i", "x0.npy", ":", "-n", 1, *RUN, *arguments)
    assert done.returncode == 1 and not done.stdout
    assert done.stderr.count(f"error: {message}") == 2 and "Traceback" not in done.stderr


def alone(before, after="", **environment):
    arguments = [*RUN[1:], "total.vir", "-i", "x1.npy"]
    script = (
        f"import sys; {before}; from vyre_mlir.tools.cli import main; main({arguments});{after}"
    )
    command = [sys.executable, "-c", script]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=120
    )


def test_mpi_is_not_loaded_without_mpiexec():
    done = alone("pass", "assert 'mpi4py' not in sys.modules")
    assert done.returncode == 0 and "[ 1 10]" in done.stdout, done.stderr


def test_without_mpi4py_one_rank_runs_and_two_are_refused():
    hide = "sys.modules['mpi4py'] = None"
    assert "[ 1 10]" in alone(hide, OMPI_COMM_WORLD_SIZE="1").stdout
    done = alone(hide, OMPI_COMM_WORLD_SIZE="2")
    assert "Fix: install vyre-mlir[mpi]" in done.stderr and not done.stdout


def test_the_mpiexec_of_another_library_is_refused():
    done = alone("pass", OMPI_COMM_WORLD_SIZE="4")
    assert "started 4 processes, but MPI sees 1" in done.stderr and not done.stdout
