"""What collectives compute. Every rank runs each case, and knows the data of all the others."""

import copy
from dataclasses import replace
from unittest import mock

import numpy as np
from mpi4py import MPI
from numpy.testing import assert_allclose, assert_array_equal

import vyre_mlir as vy
from tests.mpi import programs
from tests.mpi.programs import GROUPED, TOTAL, TRAPPING, U32
from vyre_mlir import ir
from vyre_mlir.artifact.versions import Leaf, Term, Version
from vyre_mlir.driver.kernels import on_ranks
from vyre_mlir.driver.loading import kernel_from_bytes
from vyre_mlir.program.arrays import numpy_dtype
from vyre_mlir.program.collectives import collectives, ends
from vyre_mlir.runtime.launch.recording import Recording
from vyre_mlir.runtime.mpi import exchange
from vyre_mlir.runtime.mpi.ranks import Ranks

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size
FOLDS = {
    ir.CollectiveOp.SUM: np.add,
    ir.CollectiveOp.MIN: np.minimum,
    ir.CollectiveOp.MAX: np.maximum,
    ir.CollectiveOp.BIT_AND: np.bitwise_and,
    ir.CollectiveOp.BIT_OR: np.bitwise_or,
    ir.CollectiveOp.BIT_XOR: np.bitwise_xor,
}


def sample(element, count, seed=0):
    """A row for each rank. Integers span their type; floats add up exactly in any order."""
    random, dtype = np.random.default_rng(seed), numpy_dtype(element)
    if dtype.kind == "f":
        return (random.integers(-500, 500, (SIZE, count)) / 8).astype(dtype)
    limits = np.iinfo(dtype)
    return random.integers(limits.min, limits.max, (SIZE, count), dtype, endpoint=True)


def check(subject, device, inputs, expected, grid=None):
    """`inputs` has a row for each rank. Both NumPy and the interpreter must agree with the run."""
    given = [{name: rows[rank] for name, rows in inputs.items()} for rank in range(SIZE)]
    kernel = vy.compile(subject, device, comm=WORLD)
    outputs = kernel.run(given[RANK], grid)
    for name, values in expected.items():
        assert_array_equal(outputs[name], values, name, strict=True)
    for name, values in vy.interpret_ranks(subject, given, grid)[RANK].items():
        assert outputs[name].tobytes() == values.tobytes(), name
    return kernel


def elements_moved(subject):
    """Each collective, with its buffers' names and their element."""
    elements = {buffer.name: buffer.element for buffer in subject.buffers()}
    return [(node, *ends(node), elements[ends(node)[0]]) for node in collectives(subject)]


def case_every_operator_reduces_every_type(device):
    subject, inputs, expected = programs.reductions(), {}, {}
    share = 77  # It is long enough for a library's vector code, and leaves a remainder.
    for node, source, target, element in elements_moved(subject):
        rows = inputs[source] = sample(element, share * SIZE, len(inputs))
        total = expected[target] = FOLDS[node.op].reduce(rows, dtype=rows.dtype)
        if isinstance(node, ir.ReduceScatter):
            inputs[target] = rows[:, :share]
            expected |= {source: rows[RANK], target: total.reshape(SIZE, share)[RANK]}
    assert len(expected) == 3 * (8 * 6 + 2 * 3)
    check(subject, device, inputs, expected)


def case_gather_and_broadcast_move_every_type(device):
    subject, inputs, expected = programs.moves(SIZE - 1), {}, {}
    for node, source, target, element in elements_moved(subject):
        rows = inputs[source] = sample(element, 7, len(inputs))
        expected[target] = rows[-1]
        if isinstance(node, ir.AllGather):
            inputs[target] = np.zeros((SIZE, rows.size), rows.dtype)
            expected |= {source: rows[RANK], target: rows.ravel()}
    assert len(expected) == 3 * 11
    check(subject, device, inputs, expected)


class SmallCounts(MPI.Intracomm):
    """Stands for a library whose calls can move only a few bytes."""

    MOST_BYTES = 40


def refusing_more(name):
    def call(comm, *arguments):
        assert all(getattr(it, "nbytes", 0) <= SmallCounts.MOST_BYTES for it in arguments), name
        getattr(MPI.Intracomm, name)(comm, *arguments)

    return call


for collective in ("Bcast", "Allreduce", "Allgather", "Reduce_scatter_block"):
    setattr(SmallCounts, collective, refusing_more(collective))


def case_buffers_past_the_librarys_limit_go_in_pieces(device):
    with (
        mock.patch.object(exchange, "MOST_BYTES", SmallCounts.MOST_BYTES),
        mock.patch(f"{__name__}.WORLD", SmallCounts(WORLD)),
    ):
        case_every_operator_reduces_every_type(device)
        case_gather_and_broadcast_move_every_type(device)
        case_min_and_max_keep_a_nan_and_order_zeros(device)


def case_min_and_max_keep_a_nan_and_order_zeros(device):
    subject, inputs, expected = programs.reductions(), {}, {}
    # In each column one rank has the first number, and all the others have the second.
    pairs = [(np.nan, 1), (-np.nan, -np.inf), (np.nan, np.inf), (-0.0, 0.0), (0.0, -0.0), (-2, -1)]
    rows = np.array([[a if rank == odd else b for odd in range(SIZE) for a, b in pairs]
                     for rank in range(SIZE)])  # fmt: skip
    answers = {
        ir.CollectiveOp.MIN: [np.nan] * 3 + [-0.0, -0.0, -2],
        ir.CollectiveOp.MAX: [np.nan] * 3 + [0.0, 0.0, -1],
    }
    if SIZE == 1:
        answers = dict.fromkeys(answers, rows[0].tolist())
    for node, source, target, element in elements_moved(subject):
        dtype, is_scattered = numpy_dtype(element), isinstance(node, ir.ReduceScatter)
        is_checked = dtype.kind == "f" and node.op in answers
        inputs[source] = rows.astype(dtype) if is_checked else np.zeros(rows.shape, dtype)
        if is_scattered:
            inputs[target] = np.ones((SIZE, len(pairs)), dtype)
        if is_checked:
            expected[target] = np.array(answers[node.op] * (1 if is_scattered else SIZE), dtype)
    assert len(expected) == 8
    kernel = check(subject, device, inputs, expected)
    outputs = kernel.run({name: each[RANK] for name, each in inputs.items()})
    assert all(outputs[name].tobytes() == each.tobytes() for name, each in expected.items())


def case_variables_cross_a_collective_and_loads_do_not(device):
    rows = sample(U32, 1001)
    sums = rows.sum(0, np.uint32)
    expected = {"total": sums, "result": ((2 * rows + sums) ^ rows).max(0)}
    check(programs.CROSSING, device, {"total": rows, "result": rows}, expected)


def case_the_optimisers_own_stages_stay_on_their_side(device):
    rows = sample(U32, 4096)
    sums = np.array([rows[RANK].sum(dtype=np.uint32), rows.sum(dtype=np.uint32)])
    kernel = check(programs.SPREAD, device, {"x": rows, "sums": rows[:, :2]}, {"sums": sums}, 1)
    sections = [stage.section for stage in kernel.artifact.plan.stages]
    assert min(sections.count(0), sections.count(1)) > 1, kernel.remarks


def case_a_table_of_costly_terms_is_not_shared_across_a_collective(device):
    kernel = vy.compile(programs.TABULATED, device, comm=WORLD)
    assert sum("costly terms" in remark for remark in kernel.remarks) == 2, kernel.remarks
    sums = kernel.run({"x": np.ones(4096, np.float32), "sums": [0, 0]}, 1)["sums"]
    # Adding 4,096 floats in order may lose 4,096 half-units in the last place.
    assert_allclose(sums, 4096 * np.exp([1 / 2, SIZE / 2]), rtol=2**-12)


def case_an_output_is_zeros_when_a_collective_reads_it(device):
    kernel = vy.compile(programs.OVERWRITING, device, comm=WORLD)
    assert kernel.artifact.plan.overwritten
    out, seen = (vy.Array(np.ones(64 * n, np.uint32), device) for n in (1, SIZE))
    kernel.launch({"out": out, "seen": seen})
    assert not seen.numpy().any() and out.numpy().tolist() == list(range(1, 65))


def case_collectives_happen_with_no_elements_and_with_no_workgroups(device):
    check(TOTAL, device, {"x": sample(U32, 0)}, {"x": np.zeros(0, np.uint32)})
    rows, grids = sample(U32, 4), np.ones((SIZE, 3), np.uint32)
    grids[0] = 0  # Only rank 0 keeps its data.
    check(programs.INDIRECT, device, {"x": rows, "grid": grids}, {"x": rows[0]})
    check(programs.INDIRECT, device, {"x": rows, "grid": grids}, {"x": rows.sum(0, np.uint32)}, 0)


def case_a_launch_updates_device_arrays_and_moves_only_what_is_named(device):
    kernel = vy.compile(TRAPPING, device, comm=WORLD)
    sizes = {"traps": 1000, "part": 5, "whole": 5 * SIZE}
    arrays = {name: vy.Array.zeros(size, np.uint32, device) for name, size in sizes.items()}
    with mock.patch.object(Recording, "copy", autospec=True, side_effect=Recording.copy) as copies:
        for _ in range(3):
            assert kernel.launch(arrays)["part"] is arrays["part"]
    assert arrays["part"].numpy().tolist() == [SIZE + SIZE**2 + SIZE**3] * 5
    moved = [call.args[3] for call in copies.call_args_list]
    assert moved == ([] if device == "cpu" else [20, 20 * SIZE, 20 * SIZE, 20] * 3)


def case_a_uniform_buffer_is_both_pushed_and_gathered(device):
    kernel = vy.compile(programs.PUSHING, device, comm=WORLD)
    assert kernel.artifact.plan.pushed_inputs() == {"k"}
    own = np.uint32([RANK + 2])
    for k in (own, vy.Array(own, device)):
        gathered = kernel.launch({"k": k, "all": bytes(4 * SIZE)})["all"].numpy()
        assert gathered.tolist() == [(rank + 2) * (RANK + 2) for rank in range(SIZE)]


def case_each_rank_chooses_its_own_versions(device):
    """A version with an empty grid comes before each stage, and only rank 0 chooses it."""
    terms = (Term(Leaf.UNIFORM, buffer="k"), Term(Leaf.CONSTANT, number=2), Term("equal", (0, 1)))
    empty = Version((*terms, Term(Leaf.CONSTANT)), requires=(2,), grid=(3, 3, 3))
    artifact = vy.compile(programs.PUSHING, device, comm=WORLD).artifact
    stages = [each for it in artifact.plan.stages for each in (replace(it, version=empty), it)]
    data = replace(artifact, plan=replace(artifact.plan, stages=tuple(stages))).to_bytes()
    kernel = on_ranks(
        lambda: kernel_from_bytes(data, device, ranked=True), device, Ranks(WORLD, None)
    )
    gathered = kernel.run({"k": [RANK + 2], "all": bytes(4 * SIZE)})["all"]
    assert gathered.tolist() == [(rank + 2) * (RANK + 2 if RANK else 1) for rank in range(SIZE)]


def case_a_group_has_its_own_ranks_and_lengths(device):
    parity = WORLD.Split(RANK % 2, -RANK)
    members, length = list(range(RANK % 2, SIZE, 2))[::-1], 1 + RANK % 2
    x = np.full(length, 10**RANK, np.uint32)
    inputs = {"x": x, "gathered": np.tile(x, len(members)), "first": x, "count": [1]}
    outputs = vy.compile(GROUPED, device, comm=WORLD, groups={7: parity}).run(inputs)
    values = [10**rank for rank in members]
    assert {name: array.tolist() for name, array in outputs.items()} == {
        "x": [sum(values)] * length,
        "gathered": np.repeat(values, length).tolist(),
        "first": values[:1] * length,
        "count": [SIZE],
    }
    assert vy.compile(TOTAL, device, comm=parity).run({"x": [1]})["x"] == [len(members)]


def case_a_saved_kernel_runs_on_ranks(device):
    for name, ranked in (("ranked.vyk", True), ("plain.vyk", False)):
        with mock.patch("vyre_mlir.driver.loading.compile", side_effect=vy.compile) as compiles:
            kernel = vy.load_kernel(name, device, comm=WORLD)
        assert compiles.called is not ranked
        assert kernel.run({"x": [RANK + 1]})["x"] == [SIZE * (SIZE + 1) // 2]


def case_ranks_take_the_devices_in_turn(device):
    real = vy.compile(TOTAL, device, comm=WORLD).device
    three = [copy.copy(real) for _ in range(3)]
    with mock.patch("vyre_mlir.runtime.mpi.ranks.devices", return_value=three):
        taken = vy.compile(TOTAL, device, comm=WORLD).device
        assert taken is (real if device == "cpu" else three[RANK % 3])
        assert vy.compile(TOTAL, real.name, comm=WORLD).device is real
