"""Each failure reaches every rank, and leaves them in step for the next case."""

import contextlib
import dataclasses
import re
from unittest import mock

import numpy as np
from mpi4py import MPI

import vyre_mlir as vy
from tests.mpi.programs import FAR_ROOT, GROUPED, RELOCATED, SUM, TOTAL, TRAPPING, U32, program
from vyre_mlir import BufferDecl, DataType, Node, ir

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size
LAST = SIZE - 1
IS_LAST = RANK == LAST


@contextlib.contextmanager
def raises(kind, pattern):
    """As pytest's, which is slow to import on every rank."""
    try:
        yield
    except kind as error:
        assert re.search(pattern, str(error)), f"{str(error)!r} lacks {pattern!r}"
    else:
        raise AssertionError(f"no {kind.__name__}")


def zeros(trap=0, part=2, whole=2 * SIZE):
    return {"traps": [trap], "part": bytes(4 * part), "whole": bytes(4 * whole)}


def case_what_cannot_run_on_ranks_is_refused(device):
    reduction = ir.AllReduce("x", SUM)
    for subject, message in [
        (program([Node.if_then(1, [reduction])], x=U32), "out of every If and Loop"),
        (program([Node.loop_for("i", 0, 2, [reduction])], x=U32), "out of every If and Loop"),
        (program([reduction], x=DataType.F16), "MPI has no sum of f16"),
        (program([ir.AllReduce("x", ir.CollectiveOp.BIT_OR)], x=DataType.F32), "no bit_or of f32"),
        (program([reduction], BufferDecl.read("x", 0, U32)), "read-only"),
        (GROUPED, "group 7 has no communicator"),
        (FAR_ROOT, f"root 4 is not in its group.* below {SIZE}"),
    ]:
        with raises(vy.ValidationError, message):
            vy.compile(subject, device, comm=WORLD)


def case_a_rank_that_fails_to_compile_is_named(device):
    target = vy.compile(TOTAL, device, comm=WORLD).target
    cramped = dataclasses.replace(target, max_bindings=1) if IS_LAST else target
    with raises(vy.CompileError, f"^rank {LAST}: a stage of the kernel uses 3 buffers"):
        vy.compile(TRAPPING, device, target=cramped, comm=WORLD)
    with raises(vy.InputError, f"^rank {LAST}: there is no device 'abacus'"):
        vy.compile(TOTAL, "abacus" if IS_LAST else device, comm=WORLD)
    with raises(vy.InputError, r"^rank 0: cannot read absent\.vyk"):
        vy.load_kernel("absent.vyk", device, comm=WORLD)


def case_bad_communicators_are_refused(device):
    for comm in (None, "world", MPI.COMM_NULL):
        with raises(vy.InputError, "`comm` is .* give an intracommunicator"):
            vy.compile(GROUPED, device, comm=comm, groups={7: WORLD})
    left_out = WORLD.Split(MPI.UNDEFINED if IS_LAST else 0)
    for groups, message in [
        ({0: WORLD}, "without group 0"),
        ([WORLD], "give a dict"),
        ({7: left_out}, f"^rank {LAST}: group 7 is a null communicator"),
    ]:
        with raises(vy.InputError, message):
            vy.compile(GROUPED, device, comm=WORLD, groups=groups)
    if SIZE > 1:
        with raises(vy.InputError, "group 7 has processes that `comm` lacks"):
            vy.compile(GROUPED, device, comm=MPI.COMM_SELF, groups={7: WORLD})
        for odd in ({7: MPI.COMM_SELF}, {}):
            with raises(vy.InputError, f"group 7 is not the same communicator on rank {LAST}"):
                vy.compile(GROUPED, device, comm=WORLD, groups=odd if IS_LAST else {7: WORLD})


def case_lengths_that_do_not_fit_are_refused_before_anything_runs(device):
    kernel = vy.compile(TRAPPING, device, comm=WORLD)
    kernel.run(zeros())
    with raises(vy.InputError, f"'whole' has {8 * SIZE + 4} bytes. Fix: give it {8 * SIZE},"):
        kernel.run(zeros(trap=1, whole=2 * SIZE + 1))
    if SIZE > 1:
        part = vy.Array.zeros(3 if IS_LAST else 2, np.uint32, device)
        with raises(vy.InputError, r"'part' has \[(8, )+12\] bytes"):
            kernel.launch(zeros() | {"part": part})
        assert not part.numpy().any()
    with raises(vy.InputError, "whole number of elements"):
        vy.compile(TOTAL, device, comm=WORLD).run({"x": bytes(6)})
    assert kernel.run(zeros(part=1, whole=SIZE))["part"] == [SIZE]


def case_a_rank_with_another_program_is_refused(device):
    if SIZE > 1:
        with raises(vy.InputError, f"the program of rank {LAST} differs from that of rank 0"):
            vy.compile(TRAPPING if IS_LAST else TOTAL, device, comm=WORLD)
        total, trapping = (vy.compile(each, device, comm=WORLD) for each in (TOTAL, TRAPPING))
        with raises(vy.InputError, f"^rank {LAST} called a different kernel"):
            trapping.run(zeros()) if IS_LAST else total.run({"x": [1]})


def case_the_same_program_from_another_file_is_not(device):
    kernel = vy.compile(RELOCATED if IS_LAST else TOTAL, device, comm=WORLD)
    assert kernel.run({"x": [1]})["x"] == [SIZE]


def case_a_rank_that_faults_is_named(device):
    kernel = vy.compile(TRAPPING, device, comm=WORLD)
    for start in (kernel.run, kernel.launch):
        for trap in (1, 2, 3):
            with raises(vy.KernelFault, f"^rank {LAST}: .*'asked' was reached.* address {trap}"):
                start(zeros(trap * IS_LAST))
    everyone = ", ".join(f"rank {rank}" for rank in range(SIZE))
    with raises(vy.KernelFault, f"^{everyone}: [^\n]*$"):
        kernel.run(zeros(2))
    assert kernel.run(zeros())["part"].tolist() == [SIZE] * 2


def case_a_rank_with_bad_inputs_is_named(device):
    kernel = vy.compile(TOTAL, device, comm=WORLD)
    with raises(vy.InputError, f"^rank {LAST}: there is no data for 'x'"):
        kernel.run({} if IS_LAST else {"x": [1]})
    with raises(vy.InputError, f"^rank {LAST}: the grid is"):
        kernel.launch({"x": [1]}, "wide" if IS_LAST else None)


def case_every_rank_gets_the_fields_of_each_error(device):
    kernel = vy.compile(TRAPPING, device, comm=WORLD)
    try:
        kernel.run({} if IS_LAST else zeros(), "wide")
    except vy.InputError as error:
        *_, last = errors = [error, *error.others]
    assert len(errors) == min(SIZE, 2) and errors[0].place.startswith("rank 0")
    assert (last.place, last.cause[:20]) == (f"rank {LAST}", "there is no data for")
    assert last.fix == "give data for 'traps', 'part', 'whole'"


def case_an_error_that_is_not_ours_reaches_every_rank_too(device):
    kernel = vy.compile(TOTAL, device, comm=WORLD)
    no_memory = mock.patch.object(type(kernel.device.pool), "take", side_effect=MemoryError)
    with (
        no_memory if IS_LAST else contextlib.nullcontext(),
        raises(vy.VyreError, f"^rank {LAST}: MemoryError"),
    ):
        kernel.run({"x": [1]})


def case_a_communicator_that_was_freed_is_reported(device):
    comm = WORLD.Dup()
    kernel = vy.compile(TOTAL, device, comm=comm)
    comm.Free()
    with raises(vy.DeviceError, "^MPI failed: .*[Ii]nvalid communicator"):
        kernel.run({"x": [1]})


def case_a_kernel_on_ranks_cannot_be_timed_in_a_batch(device):
    with raises(vy.InputError, "call `launch`"):
        vy.compile(TOTAL, device, comm=WORLD).benchmark({"x": [1]})
