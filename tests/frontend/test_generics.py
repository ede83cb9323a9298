"""A generic kernel is compiled once for each combination of its arguments' dtypes."""

import pickle
from typing import Any, TypeVar

import numpy as np
import pytest

import vyre_mlir as vy
from vyre_mlir import lang as vl
from vyre_mlir.jit.function import calls_of

T = TypeVar("T")
Real = TypeVar("Real", vl.f16, vl.f32)


@vy.kernel
def axpy(a: T, x: vl.Array[T], y: vl.Array[T]):
    i = vl.global_id()
    y[i] = T(a * x[i]) + y[i]


@vy.kernel
def convert(x: vl.Array[Any, 2], out: vl.Array):
    i = vl.global_id()
    out[i] = out.dtype(x[i, 0]) + x.dtype.itemsize


@pytest.mark.parametrize("dtype", [np.int8, np.float16])
def test_scalars_and_conversions_take_the_type_of_the_arrays(launch, dtype):
    x, y = np.arange(100).astype(dtype), np.ones(100, dtype)
    a = dtype(-3.1)
    launch(axpy, -3.1 if dtype is np.float16 else -3, x, y)
    assert y.tolist() == (a * x + dtype(1)).tolist()


def test_each_bare_array_has_a_type_of_its_own():
    for source, target in (np.float32, np.uint8), (np.int16, np.float32):
        out = np.zeros(2, target)
        convert.interpret(np.array([[1.5, 0], [7.5, 0]]).astype(source), out)
        assert out.tolist() == [1 + source().itemsize, 7 + source().itemsize]


def total(x: vl.Array[T]):
    result: T = 0
    for item in x:
        result += item
    return result


def test_a_helper_binds_a_type_variable_for_itself():
    @vy.kernel
    def sums(x: vl.Array[T], small: vl.Array[vl.u8]):
        x[0] = total(x) + total(small)

    x = np.float32([0.5, 300])
    sums.interpret(x, np.uint8([200, 100]))
    assert x[0] == 300.5 + 44


def test_repeated_calls_follow_the_type_of_a_scalar_and_compile_once_for_each():
    @vy.kernel
    def half(value: T, out: vl.Array[vl.f32]):
        out[0] = T(value / 2)

    out = vy.Array.zeros(1, np.float32, "cpu")
    for value, expected in [(5, 2), (7, 3), (5.0, 2.5), (9, 4), (7.0, 3.5)]:
        half(value, out)
        assert out.numpy()[0] == expected
    assert len(calls_of(half)._variants) == 2


def test_a_graph_takes_the_types_from_its_arrays():
    graph = vy.Graph()
    graph.launch(axpy, 2, graph.array("x", 4, np.int32), graph.array("y", 4, np.int32))
    y = np.ones(4, np.int32)
    graph.compile("cpu").run(x=np.int32([1, 2, 3, -4]), y=y)
    assert y.tolist() == [3, 5, 7, -7]


def test_specialize_chooses_the_types_of_the_program_and_can_be_pickled():
    with pytest.raises(vy.InputError, match=r"axpy.specialize\(T=vl.f32\)"):
        _ = axpy.program
    special = pickle.loads(pickle.dumps(axpy.specialize(T=np.uint16)))
    assert special.program.buffers()[0].element == vy.DataType.U16
    program = convert.specialize(x=vl.i8, out=float).program
    assert [each.element for each in program.buffers()[:2]] == [vy.DataType.I8, vy.DataType.F32]


@vy.kernel
def clear(x: vl.Array[Real]):
    x[0] = 0


X = np.zeros(4, np.float32)


@pytest.mark.parametrize(
    "kernel, arguments, message",
    [
        (axpy, (1, X, X.astype("i4")), "`x` makes `T` float32, but `y` makes it int32"),
        (axpy, (300, X.astype("u1"), X.astype("u1")), "`a` is a scalar u8, which cannot hold 300"),
        (axpy, (0.5, X.astype("i4"), X.astype("i4")), "`a` is a scalar i32, which cannot hold 0.5"),
        (axpy, (1, [1.0], X), "`x` takes its type from its array, but is given a list"),
        (axpy, (1, X.astype("c8"), X), "`x` is complex64, which a kernel cannot take"),
        (clear, (X.astype("i4"),), r"`Real` must be one of \[vl.f16, vl.f32\]"),
    ],
)
def test_arguments_that_do_not_fit_the_type_variables_are_refused(kernel, arguments, message):
    with pytest.raises(vy.InputError, match=message):
        kernel.interpret(*arguments)


def heading(v: vl.vec2[T]):
    return vl.normalize(vl.vec2[T](-v.y, v.x))


@vy.kernel
def steer(pull: vl.vec2[T], velocity: vl.Array[vl.vec2[T]]):
    i = vl.global_id()
    total: vl.vec2[T] = vl.vec2(0)
    total += pull + velocity.dtype(heading(velocity[i]))
    velocity[i] = total


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_vector_takes_the_type_of_its_array(dtype):
    velocity = np.array([[3, 4]], dtype)
    steer.interpret((0.1, 0), velocity)
    assert velocity.tolist() == [[dtype(0.1) - dtype(4) / 5, dtype(3) / 5]]
    assert steer.specialize(T=dtype).program.buffers()[0].element.size_bytes() == velocity.itemsize


def test_a_type_variable_may_stand_for_a_struct():
    @vy.kernel
    def reverse(source: vl.Array[T], target: vl.Array[T]):
        i = vl.global_id()
        kept = vl.local(1, T)
        kept[0] = source[len(source) - 1 - i]
        target[i] = kept[0]

    source = np.array([(1, 0.5), (2, 1.5)], [("key", "u1"), ("value", "f8")])
    reverse.interpret(source, target := np.zeros_like(source))
    assert target.tolist() == source[::-1].tolist()
    with pytest.raises(vy.InputError, match="`a` would be a struct"):
        axpy.interpret(1, source, target)
