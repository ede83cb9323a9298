"""Fusion changes no result, and happens only where it may."""

import contextlib
import dataclasses
import random

import numpy as np
import pytest

import vyre_mlir as vy
from tests.graph import kernels
from vyre_mlir import lang as vl
from vyre_mlir.analysis.regions import mark_self_exclusive_region
from vyre_mlir.graph import fusion
from vyre_mlir.ir.tree import kind


def fused(graph):
    """The launches that compiling would give, and the remarks."""
    return fusion.fuse(graph._with_clears())


def interpret(graph, **named):
    """Interpret the fused launches. A temporary starts dirty, as it does in a replay."""
    launches, _ = fused(graph)
    memory = {}
    for launch in launches:
        for slot in launch.arrays.values():
            memory.setdefault(slot, named.get(slot.name, np.full(slot.shape, 99, slot.dtype)))
        for slot in launch.clears:
            memory[slot][...] = 0
        inputs = {name: memory[slot] for name, slot in launch.arrays.items()} | launch.constants
        assert vy.find_races(launch.program, inputs, launch.grid) == []
        for name, result in vy.interpret(launch.program, inputs, launch.grid).items():
            memory[launch.arrays[name]][...] = result
    return launches


def random_graph(seed):
    """A graph, its named arrays before a run, and what its launches make of them one by one."""
    choose, graph = random.Random(seed), vy.Graph()
    sizes = [choose.choice([13, 13, 13, 10, 16, 20]) for _ in range(4)]
    slots = [graph.array(name, size, np.uint32) for name, size in zip("ab", sizes, strict=False)]
    slots += [graph.temporary(size, np.uint32) for size in sizes[2:]]
    before = {s.name: np.uint32(choose.choices(range(1000), k=s.shape[0])) for s in slots[:2]}
    data = {s: before[s.name].copy() if s.name else np.zeros(s.shape, s.dtype) for s in slots}
    while len(graph._launches) < 7:
        if choose.random() < 0.8:
            kernel, (x, y) = choose.choice(kernels.ELEMENT_WISE), choose.choices(slots, k=2)
        else:
            kernel, (x, y) = choose.choice(kernels.OTHERS), choose.sample(slots, 2)
        size = choose.choice([*({"threads": n} for n in (9, 10, 13, 13, 16)), {"grid": 2}, {}, {}])
        with contextlib.suppress(vy.KernelFault):  # A launch that faults is left out.
            kernel.interpret(data[x], data[y], **size)
            graph.launch(kernel, x, y, **size)
    return graph, before, {slot.name: data[slot] for slot in slots[:2]}


@pytest.mark.long
def test_random_graphs_give_the_results_of_their_launches_one_by_one():
    seeds, launches = range(60), 0
    for seed in seeds:
        graph, arrays, expected = random_graph(seed)
        launches += len(interpret(graph, **arrays))
        np.testing.assert_equal(arrays, expected, f"seed {seed}")
    assert launches < 4 * len(seeds)


def test_a_random_graph_gives_them_on_a_device_too(device):
    graph, before, expected = random_graph(3)
    compiled = graph.compile(device)
    assert compiled.launches < 7
    for _ in range(2):
        arrays = {name: array.copy() for name, array in before.items()}
        compiled.run(**arrays)
        np.testing.assert_equal(arrays, expected)


def chain(*launches, size=16):
    """x → launch → temporary → … → y, where a launch is a kernel or a program on `x` and `y`."""
    graph = vy.Graph()
    between = [graph.temporary(size, np.uint32) for _ in launches[1:]]
    slots = [graph.array("x", size, np.uint32), *between, graph.array("y", size, np.uint32)]
    for launch, x, y in zip(launches, slots, slots[1:], strict=False):
        graph.launch(launch, *([{"x": x, "y": y}] if isinstance(launch, vy.Program) else [x, y]))
    return graph


def test_a_fused_chain_keeps_its_temporaries_out_of_memory_at_any_length():
    [short], remarks = fused(chain(kernels.triple, kernels.keep_odd, kernels.accumulate))
    [long], _ = fused(chain(kernels.triple, kernels.keep_odd, kernels.accumulate, size=999))
    assert remarks == ["fused triple + keep_odd + accumulate"]
    assert [slot.name for slot in short.arrays.values()] == ["x", "y"] and not short.clears
    assert short.program == long.program


def test_new_scalars_and_thread_counts_need_no_new_kernel():
    def program(size, threads, factor):
        graph = vy.Graph()
        x, between = graph.array("x", size, np.uint32), graph.temporary(size, np.uint32)
        graph.launch(kernels.triple, x, between, factor, threads=threads)
        graph.launch(kernels.triple, between, x)
        [launch], _ = fused(graph)
        return launch.program

    assert program(16, 9, 3) == program(999, 995, 5)


def test_a_long_chain_of_checked_kernels_is_one_kernel_that_cannot_fault(device):
    compiled = chain(*[kernels.triple, kernels.accumulate] * 8, size=13).compile(device)
    [kernel] = compiled.kernels
    assert kernel.artifact.plan.bound_inputs() == {"array0", "array1"}
    assert all(it.role != "status" for it in kernel.artifact.plan.stages[0].bindings)
    x, y = np.arange(13, dtype=np.uint32), np.zeros(13, np.uint32)
    compiled.run(x=x, y=y)
    for _ in range(8):
        x = (3 * x + 1) ^ 13
    np.testing.assert_array_equal(y, x)


@pytest.mark.parametrize("sizes, name", [((13, 12, 13), "y"), ((12, 12, 13), "x")])
def test_an_index_past_a_register_faults_as_it_does_in_memory(device, sizes, name):
    """The first case stores past the end of the temporary, and the second loads from there."""
    graph = vy.Graph()
    x, y = graph.array("x", sizes[0], np.uint32), graph.array("y", sizes[2], np.uint32)
    between = graph.temporary(sizes[1], np.uint32)
    graph.launch(kernels.triple, x, between, threads=sizes[0])
    graph.launch(kernels.triple, between, y)
    errors = []
    for fuse in (True, False):
        compiled = graph.compile(device, fuse=fuse)
        assert compiled.launches == 2 - fuse
        with pytest.raises(vy.KernelFault, match=f"kernels.py.* 12 .*`{name}`") as raised:
            compiled.run(x=np.zeros(sizes[0], np.uint32), y=np.zeros(sizes[2], np.uint32))
        errors.append(str(raised.value))
    assert errors[0] == errors[1]


def test_a_float_update_fuses_and_keeps_its_remark():
    @kernels.small
    def add_up(x: kernels.Words, y: vl.Array[vl.f32]):
        y[0] += x[vl.global_id()]

    graph = vy.Graph()
    x, between = graph.array("x", 13, np.uint32), graph.temporary(13, np.uint32)
    graph.launch(kernels.triple, x, between)
    graph.launch(add_up, between, graph.array("y", 1, np.float32))
    compiled, y = graph.compile("cpu"), np.zeros(1, np.float32)
    compiled.run(x=np.ones(13, np.uint32), y=y)
    assert (compiled.launches, y[0]) == (1, 4 * 13)
    assert any("test_fusion.py" in it and "atomic" in it for it in compiled.kernels[0].remarks)


def test_the_program_of_a_python_kernel_takes_its_scalars_as_bytes_or_needs_none():
    x, y = np.arange(13, dtype=np.uint32), np.ones(13, np.uint32)
    scalars = kernels.triple.inputs(x, y, 5, threads=10)["scalars.u32"]
    graph = vy.Graph()
    first, last = (graph.array(name, 13, np.uint32) for name in "xy")
    between = graph.temporary(13, np.uint32)
    graph.launch(kernels.triple.program, {"x": first, "y": between, "scalars.u32": scalars})
    graph.launch(kernels.accumulate.program, {"x": between, "y": last})
    assert len(interpret(graph, x=x, y=y)) == 1
    np.testing.assert_array_equal(y, 1 + (np.where(x < 10, 5 * x + 1, 0) ^ 13))


def test_a_narrow_temporary_still_wraps():
    @vy.kernel
    def narrow(x: kernels.Words, y: vl.Array[vl.u8]):
        y[vl.global_id()] = x[vl.global_id()]

    @vy.kernel
    def widen(x: vl.Array[vl.u8], y: kernels.Words):
        y[vl.global_id()] = x[vl.global_id()]

    graph, x = vy.Graph(), np.uint32([255, 256, 1000])
    words, between = graph.array("x", 3, np.uint32), graph.temporary(3, np.uint8)
    graph.launch(narrow, words, between)
    graph.launch(widen, between, words)
    assert len(interpret(graph, x=x)) == 1
    assert x.tolist() == [255, 0, 232]


def test_temporaries_of_64_bits_and_of_bool_stay_in_registers(tmp_path):
    Doubles, Longs = vl.Array[vl.f64], vl.Array[vl.i64]

    @vy.kernel
    def split(x: Doubles, by: float, scaled: Doubles, whole: Longs, big: vl.Array[bool]):
        i = vl.global_id()
        scaled[i], whole[i], big[i] = x[i] * by, int(x[i]), x[i] > 0.1

    @vy.kernel
    def join(scaled: Doubles, whole: Longs, big: vl.Array[bool], shift: vl.i64, x: Doubles):
        i = vl.global_id()
        x[i] += scaled[i] + (whole[i] + shift if big[i] else 0.25)
        big[i] = ~big[i]

    graph, start = vy.Graph(), np.array([0.1, -3.5, 2.0**40 + 0.5])
    x, big = graph.array("x", 3, float), graph.array("big", 3, bool)
    between = graph.temporary(3, float), graph.temporary(3, int), big
    graph.launch(split, x, 0.3, *between)
    graph.launch(join, *between, -(2**35), x)
    [launch], _ = fused(graph)
    assert set(launch.arrays.values()) == {x, big}
    graph.compile("cpu").save(tmp_path / "graph")
    data, flags = start.copy(), np.zeros(3, bool)
    vy.load_graph(tmp_path / "graph", "cpu").run(x=data, big=flags)
    expected = start + (start * 0.3 + np.where(start > 0.1, start.astype(int) - 2**35, 0.25))
    assert (data.tolist(), flags.tolist()) == (expected.tolist(), [True, True, False])


def increment(region=None):
    """y = x + 1, where y is an output that a run would create."""
    word, i = vy.DataType.U32, vy.Expr.gid_x()
    buffers = [vy.BufferDecl.read("x", 0, word), vy.BufferDecl.output("y", 1, word).with_count(16)]
    body = [vy.Node.store("y", i, vy.Expr.load("x", i) + 1)]
    return vy.Program.wrapped(buffers, [8, 1, 1], [vy.ir.Region(region or "op", None, tuple(body))])


ALONE = increment().with_non_composable_with_self(True)
EXCLUSIVE = increment(mark_self_exclusive_region("scan"))
FAST = vy.kernel(workgroup=8, fast_math=True)(kernels.triple.__wrapped__)
WIDE = vy.kernel(workgroup=16)(kernels.triple.__wrapped__)


@pytest.mark.parametrize(
    "launches, reason",
    [
        ((kernels.triple, kernels.reverse), "passes between threads"),
        ((kernels.scatter, kernels.triple), "passes between threads"),
        ((kernels.total, kernels.triple), "passes between threads"),
        ((kernels.triple, kernels.rotate), "rotate is not element-wise"),
        ((kernels.triple, WIDE), "workgroup sizes differ"),
        ((kernels.triple, FAST), "fast_math"),
        ((ALONE, ALONE), "may not be composed with itself"),
        ((ALONE.with_entry_op_id("op"),) * 2, "'op' may not be composed with itself"),
        ((EXCLUSIVE, kernels.triple, EXCLUSIVE), "'scan' may not be composed with itself"),
        ((kernels.keep_odd,) * 17, "at most 16 launches"),
    ],
)
def test_launches_stay_apart_and_a_remark_says_why(launches, reason):
    remaining, remarks = fused(chain(*launches))
    assert len(remaining) == 2 and reason in remarks[0]


@pytest.mark.parametrize(
    "launches", [(increment(), increment()), (ALONE, increment()), (ALONE, EXCLUSIVE)]
)
def test_programs_fuse_unless_both_are_the_same_exclusive_one(launches):
    x, y = np.arange(16, dtype=np.uint32), np.zeros(16, np.uint32)
    assert len(interpret(chain(*launches), x=x, y=y)) == 1
    np.testing.assert_array_equal(y, x + 2)


@kind
class Undeclared(vy.Expr):
    """A new kind of expression, which says nothing about its effects."""


@kind
class Gather(vy.Expr):
    """A new kind of access, which declares itself but which merging cannot rewrite."""

    buffer: str
    behaviour = vy.ir.Behaviour(reads="buffer")


@pytest.mark.parametrize("expression", [Undeclared(), Gather("x")])
def test_a_launch_with_a_new_kind_of_expression_is_not_fused(expression):
    first, second = chain(increment(), increment())._with_clears()
    body = [vy.Node.store("y", vy.Expr.gid_x(), expression)]
    second = dataclasses.replace(second, program=second.program.with_rewritten_entry(body))
    launches, [remark] = fusion.fuse([first, second])
    assert len(launches) == 2 and "is not element-wise" in remark


def test_a_launch_that_overwrites_what_other_threads_read_waits_for_them():
    graph = vy.Graph()
    x, y = (graph.array(name, 16, np.uint32) for name in "xy")
    graph.launch(kernels.reverse, x, y)
    graph.launch(kernels.triple, y, x)
    launches, [remark] = fused(graph)
    assert len(launches) == 2 and "'x'" in remark
