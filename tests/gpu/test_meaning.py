"""The kernels that `--vyre-gpu-pipeline` writes compute what the interpreter does."""

import numpy as np
import pytest

import vyre_mlir as vy
import vyre_mlir.lang as vl
from tests.export.subjects import with_wide_numbers
from tests.gpu.kit import HOPPER, LLVM, SPIRV, Exported, each_form
from vyre_mlir import BufferDecl, DataType, Expr, Node
from vyre_mlir.reference.generate import FAMILIES, generate
from vyre_mlir.reference.generate.hazards import hazards

every_form = pytest.mark.parametrize("form", [LLVM, HOPPER, SPIRV])


@pytest.mark.long
@every_form
def test_a_generated_program_of_each_family_gives_the_interpreter_s_result(form):
    # Each form takes another third of the families.
    start = [it.values[0] for it in (LLVM, HOPPER, SPIRV)].index(form)
    for family in list(FAMILIES)[start::3]:
        sample = generate(1, family)
        Exported(sample.program, form).check(sample.inputs, sample.grid)


@pytest.mark.long
@each_form
def test_what_compilers_get_wrong_is_exact(form):
    for sample in hazards():
        Exported(sample.program, form).check(sample.inputs, sample.grid)


@each_form
def test_wide_numbers_and_local_arrays(form):
    subject, inputs = with_wide_numbers()
    Exported(subject, f"{form} target=lavapipe").check(inputs, (2, 1, 1))


def unary(name):
    i, count = Expr.gid_x(), Expr.buf_len("x")
    store = Node.store("x", i, getattr(Expr, name)(Expr.load("x", i)))
    buffer = BufferDecl.read_write("x", 0, DataType.F32)
    return vy.Program.wrapped([buffer], (256, 1, 1), [Node.if_then(Expr.lt(i, count), [store])])


@pytest.mark.tool("cc")
def test_the_square_root_without_an_instruction_is_correctly_rounded_for_every_significand():
    x = np.arange(0x3F800000, 0x40800000, dtype=np.uint32).view(np.float32)
    assert np.array_equal(Exported(unary("sqrt")).run({"x": x})["x"], np.sqrt(x))


@pytest.mark.tool("cc")
@pytest.mark.parametrize("name", ["sqrt", "inverse_sqrt", "floor", "ceil", "abs"])
def test_an_op_that_would_need_a_library_is_right_at_every_exponent(name):
    fractions = np.array([0, 1, 0x400000, 0x7FFFFF], np.uint32)
    x = (np.arange(512, dtype=np.uint32)[:, None] << 23 | fractions).ravel()
    Exported(unary(name)).check({"x": x.view(np.float32)})


@pytest.mark.tool("cc")
def test_doubles_need_no_library_either():
    @vy.kernel
    def exact(x: vl.Array[vl.f64], out: vl.Array[vl.f64, 2]):
        i = vl.global_id()
        out[0, i], out[1, i], out[2, i] = vl.sqrt(x[i]), vl.ceil(x[i]), vl.floor(abs(x[i]) / 3)

    fractions = np.array([0, 1, 2**51, 2**52 - 1], np.uint64)
    x = (np.arange(4096, dtype=np.uint64)[:, None] << 52 | fractions).view(float).ravel()
    Exported(exact.program).check(exact.inputs(x, np.zeros((3, x.size))))


@each_form
def test_fast_math_is_close(form):
    @vy.kernel
    def mix(x: vl.Array[vl.f32]):
        it = x[vl.global_id()]
        x[vl.global_id()] = vl.exp(it) + vl.log(it) * vl.sin(it) + vl.cos(it) / vl.sqrt(it)

    x = np.linspace(0.1, 4, 100, dtype=np.float32)
    result = Exported(mix.program, f"{form} fast-math").run(mix.inputs(x))["x"]
    expected = np.exp(x) + np.log(x) * np.sin(x) + np.cos(x) / np.sqrt(x)
    np.testing.assert_allclose(result, expected, rtol=1e-4)


@every_form
def test_float_and_narrow_atomics_lose_no_update(form):
    @vy.kernel
    def tally(keys: vl.Array[vl.u32], sums: vl.Array[vl.f32], counts: vl.Array[vl.u8]):
        key = keys[vl.global_id()]
        sums[key] += 0.5
        counts[key] += 1

    keys = np.arange(700, dtype=np.uint32) % 5
    inputs = tally.inputs(keys, np.zeros(5, np.float32), np.zeros(5, np.uint8))
    result = Exported(tally.program, form).run(inputs)
    assert (result["sums"].tolist(), result["counts"].tolist()) == ([70] * 5, [140] * 5)


@every_form
def test_a_subgroup_has_32_lanes(form):
    i = Expr.gid_x()
    x = Expr.load("x", i)
    ballot = Expr.subgroup_ballot(Expr.lt(x, Expr.u32(2**31)))
    values = [Expr.subgroup_add(x), Expr.subgroup_shuffle(x, Expr.u32(19)), ballot]
    stores = [Node.store("y", Expr.add(i, Expr.u32(64 * n)), it) for n, it in enumerate(values)]
    buffers = [
        BufferDecl.read("x", 0, DataType.U32),
        BufferDecl.output("y", 1, DataType.U32).with_count(192),
    ]
    words = np.random.default_rng(0).integers(2**32, size=64, dtype=np.uint32)
    Exported(vy.Program.wrapped(buffers, (64, 1, 1), stores), form).check({"x": words}, (1,))


@each_form
def test_a_loop_without_iterations_gives_its_initial_values(form):
    @vy.kernel
    def count(x: vl.Array[vl.u32]):
        total = vl.u32(7)
        for step in range(x[vl.global_id()]):
            total = total * 3 + step
        x[vl.global_id()] = total

    inputs = count.inputs(np.array([0, 1, 0, 2], np.uint32))
    assert Exported(count.program, form).run(inputs)["x"].tolist() == [7, 21, 7, 64]


@each_form
def test_a_load_from_an_empty_buffer_touches_no_memory(form):
    @vy.kernel
    def pad(x: vl.Array[vl.u32], y: vl.Array[vl.u32]):
        y[vl.global_id()] = x.get(vl.global_id(), 9)

    inputs = pad.inputs(np.zeros(0, np.uint32), np.zeros(3, np.uint32))
    assert Exported(pad.program, form).run(inputs)["y"].tolist() == [9, 9, 9]
