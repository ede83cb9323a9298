"""A launch runs the first version of each stage that suits it, however the launch is made."""

import dataclasses
import functools
import random

import numpy as np
import pytest

import vyre_mlir as vy
from tests.runtime.kit import GID, U32, program
from vyre_mlir import BufferDecl, Expr, Node
from vyre_mlir import lang as vl
from vyre_mlir.artifact.plan import MAX_INVOCATIONS, Extent
from vyre_mlir.artifact.versions import Leaf, Term, Version
from vyre_mlir.driver.loading import kernel_from_bytes
from vyre_mlir.lowering import compiler
from vyre_mlir.lowering.iree import host
from vyre_mlir.runtime.kernel import Kernel
from vyre_mlir.runtime.launch.choosing import Chooser
from vyre_mlir.runtime.launch.recording import Recording

SIZE = 4
GRID_SYNC = Node.barrier_with_ordering(vy.ir.MemoryOrdering.GRID_SYNC)


def constant(number):
    return Term(Leaf.CONSTANT, number=number)


def word(index, buffer="k"):
    return Term(Leaf.UNIFORM, number=index, buffer=buffer)


def if_below(leaf, limit):
    return Version((leaf, constant(limit), Term("less", (0, 1))), requires=(2,))


def on_grid(leaf):
    return Version((leaf, constant(1)), grid=(0, 1, 1))


def three_stages(index=0):
    """The stages add k[index] times 1, 100 and 10,000 to y, which shows which of them ran."""
    buffers = [BufferDecl.read_write("y", 0, U32), BufferDecl.uniform("k", 1, U32).with_count(4)]
    first, second, third = (
        Node.store("y", GID, Expr.load("y", GID) + Expr.load("k", index) * 100**n) for n in range(3)
    )
    return program(buffers, first, GRID_SYNC, second, GRID_SYNC, third, size=SIZE)


def attach(stages, versions):
    pairs = zip(stages, versions, strict=True)
    return tuple(dataclasses.replace(stage, version=version) for stage, version in pairs)


def with_plan(kernel, **changes):
    plan = dataclasses.replace(kernel.artifact.plan, **changes)
    return Kernel(dataclasses.replace(kernel.artifact, plan=plan), kernel.device)


@functools.cache
def plain(device, index=0):
    return vy.compile(three_stages(index), device, optimize=False)


def versioned(device, *versions, index=0):
    kernel = plain(device, index)
    padded = [*versions, *[Version()] * (3 - len(versions))]
    return with_plan(kernel, stages=attach(kernel.artifact.plan.stages, padded))


def by_word(device):
    """One group, in which k[1] picks the version."""
    return versioned(device, if_below(word(1), 10), if_below(word(1), 20))


def scalars(*values):
    return np.uint32([*values, 0, 0, 0][:4]).tobytes()


def zeros(count=SIZE):
    return np.zeros(count, np.uint32)


@pytest.fixture
def recordings(monkeypatch):
    """Has an item for each dispatch that is recorded."""
    made, dispatch = [], Recording.dispatch
    monkeypatch.setattr(Recording, "dispatch", lambda *all: made.append(1) or dispatch(*all))
    return made


def test_only_the_first_version_that_suits_runs(device):
    kernel = by_word(device)
    for deciding, added in [(9, 1), (10, 100), (19, 100), (20, 10_000), (2**32 - 1, 10_000)]:
        assert kernel.run({"y": zeros(), "k": scalars(1, deciding)})["y"].tolist() == [added] * 4
    assert "of 1 stage(s)" in repr(kernel)


def test_each_group_chooses_for_itself_by_size_or_grid(device):
    by_size = versioned(device, if_below(Term(Leaf.BYTES, buffer="y"), 17))
    by_grid = versioned(device, Version(), if_below(Term(Leaf.GRID), 2))
    for kernel, small, large in [(by_size, 10_001, 10_100), (by_grid, 101, 10_001)]:
        assert "of 2 stage(s)" in repr(kernel)
        assert kernel.run({"y": zeros(4), "k": scalars(1)})["y"][0] == small
        assert kernel.run({"y": zeros(5), "k": scalars(1)})["y"][0] == large


def test_a_version_runs_on_its_own_grid_and_not_at_all_on_an_empty_one(device):
    kernel, y = versioned(device, on_grid(word(2))), vy.Array(zeros(12), device)
    for groups in (1, 0, 2, 2, 3, 1):
        kernel.launch({"y": y, "k": scalars(1, 0, groups)})
    assert (y.numpy() - 6 * 10_100).tolist() == [5] * 4 + [3] * 4 + [1] * 4


def test_an_own_grid_may_count_every_invocation(device):
    kernel = versioned(device, on_grid(word(2)))
    first, *rest = kernel.artifact.plan.stages
    first = dataclasses.replace(first, extents=(Extent(divide=2**31), Extent(), Extent()))
    kernel = with_plan(kernel, stages=(first, *rest))
    arguments = kernel.launcher.binder.bind(
        Recording(kernel.device.pool), {"y": zeros(), "k": scalars(1, 0, MAX_INVOCATIONS)}, None
    )
    assert [counts for counts, _ in arguments.sized.stages[0].dispatches] == [(2, 1, 1)]
    with pytest.raises(vy.InputError, match="passes the limit"):
        kernel.run({"y": zeros(), "k": scalars(1, 0, MAX_INVOCATIONS + 1)})


@pytest.mark.parametrize("index", [0, GID], ids=["pushed", "bound"])
@pytest.mark.parametrize("form", ["bytes", "array"])
def test_repeated_launches_follow_the_words(device, form, index):
    kernel = versioned(device, if_below(word(1), 10), if_below(word(1), 20), index=index)
    y, same = vy.Array(zeros(1), device), vy.Array(zeros(), device)
    expected = 0
    for step, deciding in enumerate(np.random.default_rng(0).integers(30, size=60).tolist()):
        k = scalars(step, deciding)
        same.assign(np.frombuffer(k, np.uint32))
        kernel.launch({"y": y, "k": k if form == "bytes" else same})
        expected += step * 100 ** (deciding // 10)
    assert y.numpy() == [expected]


def test_a_choice_does_not_depend_on_the_choices_before_it():
    terms = (word(0), word(3), word(1, "j"), Term("add", (0, 1)), Term("mul", (1, 2)))
    first = Version((*terms, Term("less", (3, 4))), requires=(5,), grid=(3, 2, 4))
    versions = [first, if_below(word(0), 2), on_grid(word(3))]
    plan, draw = versioned("cpu", *versions).artifact.plan, random.Random(0)
    chooser, buffers = Chooser(plan, {}, (1, 1, 1)), {"k": [1] * 4, "j": [1] * 4}

    def read(leaf):
        return buffers[leaf.buffer][leaf.number] if leaf.buffer else 1

    for _ in range(2000):
        buffers[draw.choice("kj")][draw.randrange(4)] = draw.randrange(-3, 20) % 2**32
        grids = enumerate(version.grid_for(read) for version in versions)
        place, grid = next(it for it in grids if it[1])
        found = chooser.choose({name: scalars(*it) for name, it in buffers.items()})
        assert found == (() if 0 in grid else ((place, grid),))


def test_each_choice_is_recorded_once(device, recordings):
    kernel, y = by_word(device), vy.Array(zeros(), device)
    for step in range(90):
        kernel.launch({"y": y, "k": scalars(1, 7 * step % 30)})
    assert len(recordings) == 3 and y.numpy()[0] == 30 * 10_101


def test_a_recording_keeps_the_words_by_which_it_chose(device):
    kernel = versioned(device, if_below(word(0), 10), if_below(word(0), 20), index=GID)
    y, k = vy.Array(zeros(1), device), vy.Array(np.uint32([5, 0, 0, 0]), device)
    recording = Recording(kernel.device.pool)
    kernel.record(recording, {"y": y, "k": k})
    k.assign(np.uint32([15, 0, 0, 0]))
    recording.submit(wait=True)
    assert y.numpy() == [5]


def test_a_benchmark_names_the_versions_that_ran_and_drops_remarks_on_others():
    kernel = by_word("cpu")
    entries = [stage.entry for stage in kernel.artifact.plan.stages]
    remarks = (*(f"pass: {entry}: text" for entry in entries), "on all stages")
    timed = with_plan(kernel, remarks=remarks).benchmark({"y": zeros(), "k": scalars(1, 15)})
    assert (timed.versions, timed.remarks) == ((entries[1],), (remarks[1], remarks[3]))
    assert f"versions   {entries[1]}\n" in str(timed)


@pytest.fixture
def short_version(monkeypatch):
    """Gives each kernel a first version, on one workgroup, for a first integer below 10."""
    plan_of = compiler.plan_of

    def doubled(kernel):
        plan = plan_of(kernel)
        version = if_below(word(0, "scalars.u32"), 10)
        version = Version((*version.terms, constant(1)), version.requires, (3, 3, 3))
        [short] = attach(plan.stages[-1:], [version])
        return dataclasses.replace(plan, stages=(short, plan.stages[-1]))

    monkeypatch.setenv("VYRE_CACHE_SIZE", "0")
    monkeypatch.setenv("VYRE_ISOLATE", "0")  # A worker would not see the patch.
    monkeypatch.setattr(compiler, "plan_of", doubled)

    @vy.kernel(workgroup=SIZE)
    def add(y: vl.Array[vl.u32], n: vl.u32):
        y[vl.global_id()] += n

    return add


def test_calls_of_a_python_kernel_follow_its_scalars(device, short_version, recordings):
    y = vy.Array(zeros(2**16), device)
    values = [1, 2, 30, 3, 40, 50, 4]
    for n in values:
        short_version(y, n)
    assert y.numpy()[[0, -1]].tolist() == [sum(values), 120] and len(recordings) == 2


def test_a_graph_replays_the_version_for_each_launch(device, short_version):
    graph, y = vy.Graph(), vy.Array(zeros(2**16), device)
    slot = graph.array("y", y.shape, "u4")
    for n in (1, 30):
        graph.launch(short_version, slot, n)
    replay = graph.compile(device, fuse=False)
    for _ in range(2):
        replay.run(y=y)
    assert y.numpy()[[0, -1]].tolist() == [62, 60]


def test_every_version_of_a_lone_stage_can_be_launched_with_one_call(monkeypatch):
    stage_plan = host.stage_plan
    last = plain("cpu").artifact.plan.stages[-1].entry

    def as_version(op):
        stage = stage_plan(op)
        return stage if stage.entry == last else attach([stage], [if_below(word(1), 1)])[0]

    def lowered():
        source = plain("cpu").artifact.source
        return compiler.lower(plain("cpu").prepared, plain("cpu").target, source.options)[0]

    assert "_alone" not in lowered()
    monkeypatch.setattr(host, "stage_plan", as_version)
    assert lowered().count("_alone") == 3


def test_versions_survive_saving(device):
    kernel = kernel_from_bytes(by_word(device).to_bytes(), device)
    assert kernel.artifact.plan == by_word(device).artifact.plan
    assert kernel.run({"y": zeros(), "k": scalars(1, 10)})["y"][0] == 100


@pytest.mark.parametrize(
    ("versions", "cause"),
    [
        ([Version((Term("power"),))], "unknown operator 'power'"),
        ([Version((Term("add"),))], "gives 'add' 0 operand"),
        ([Version((constant(1), Term("select", (0, 0))))], "gives 'select' 2 operand"),
        ([Version((constant(1), Term(Leaf.GRID, (0,))))], "gives 'grid' 1 operand"),
        ([Version((constant(1), Term("add", (0, 1))))], "before its definition"),
        ([Version((Term(Leaf.GRID, number=3),))], "axis 3"),
        ([Version((constant(1),), requires=(1,))], "a term that it lacks"),
        ([Version((constant(1),), grid=(0, 0, 1))], "a term that it lacks"),
        ([Version((constant(1),), grid=(0, 0))], "2 axes"),
        ([on_grid(Term(Leaf.BYTES))], "no name"),
        ([on_grid(Term(Leaf.BYTES, buffer="z"))], "the size of 'z'"),
        ([on_grid(word(64))], "past the first 256 bytes"),
        ([on_grid(word(4))], "word 4 of 'k'"),
        ([on_grid(word(0, "y"))], "word 0 of 'y'"),
        ([on_grid(word(0, "z"))], "word 0 of 'z'"),
        ([Version(), Version(), if_below(word(0), 1)], "no version follows"),
    ],
)
def test_a_malformed_version_in_a_file_is_refused(versions, cause):
    data = versioned("cpu", *versions).to_bytes()
    with pytest.raises(vy.InputError, match=cause):
        kernel_from_bytes(data, "cpu").run({"y": zeros(), "k": scalars()})
