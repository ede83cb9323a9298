"""Code for ranks and code for one process are never taken for each other. This needs no MPI."""

import pytest

import vyre_mlir as vy
from tests.mpi.programs import TRAPPING
from vyre_mlir.runtime.mpi.failures import Failure, joint_error

# For one process a gather copies what fits, where MPI's meaning refuses these lengths.
INPUTS = {"traps": [0], "part": [1, 2], "whole": [0, 0, 0]}


def test_the_cache_keeps_both_kinds_apart():
    for _ in range(2):
        ranked, plain = (vy.compile(TRAPPING, "cpu", ranked=flag) for flag in (True, False))
        assert [stage.section for stage in ranked.artifact.plan.stages] == [0, 1, 2]
        assert plain.run(INPUTS)["whole"].tolist() == [2, 3, 0]


def test_code_for_ranks_does_not_run_without_them():
    with pytest.raises(vy.InputError, match="compiled for ranks, and has no communicator"):
        vy.compile(TRAPPING, "cpu", ranked=True).run(INPUTS)


def test_a_kernel_saved_for_ranks_is_compiled_again_for_one_process(tmp_path):
    vy.compile(TRAPPING, "cpu", ranked=True).save(tmp_path / "kernel.vyk")
    assert vy.load_kernel(tmp_path / "kernel.vyk").run(INPUTS)["whole"].tolist() == [2, 3, 0]


def test_the_failures_of_a_thousand_ranks_make_a_short_error():
    error = joint_error([None, *(Failure(vy.KernelFault, f"fault {n % 6}.") for n in range(1023))])
    lines = str(error).splitlines()
    assert type(error) is vy.KernelFault and len(lines) == 5
    assert lines[0].startswith("rank 1, rank 7, ") and lines[0].endswith("and 163 more: fault 0.")
    assert lines[4].startswith("rank 5, rank 6, rank 11") and "332 more failed too" in lines[4]
