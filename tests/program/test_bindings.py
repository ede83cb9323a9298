import array

import ml_dtypes
import numpy as np
import pytest

from vyre_mlir.errors import InputError
from vyre_mlir.ir import BufferDecl, DataType, Expr, Node
from vyre_mlir.program import Bindings, Program
from vyre_mlir.program.arrays import as_bytes, as_result

U32, F32 = DataType.U32, DataType.F32
DATA = BufferDecl.read("data", 0, U32)
OUT = BufferDecl.output("out", 1, U32).with_count(10)
WORDS = np.arange(24, dtype=np.uint32)


def bindings(buffers=(DATA, OUT), size=(4, 1, 1), body=()):
    return Bindings.of(Program.wrapped(buffers, size, body))


def of(element):
    return BufferDecl.read("data", 0, element)


@pytest.mark.parametrize(
    "value",
    [
        WORDS[::3],
        WORDS[::-1],
        WORDS.reshape(4, 6).T,
        np.asfortranarray(WORDS.reshape(2, 3, 4)),
        np.broadcast_to(WORDS[5], (3, 2)),
        np.broadcast_to(WORDS[5], (1,)),
        WORDS[::2][:1],
        WORDS.astype(">u4")[::2],
        np.frombuffer(b"\0" + WORDS.tobytes(), np.uint32, offset=1),
        WORDS[7],
        WORDS[:0].reshape(0, 3),
        array.array("I", [1, 2]),
        memoryview(WORDS)[::2],
    ],
)
def test_any_layout_gives_the_bytes_of_its_plain_copy(value):
    assert as_bytes(DATA, value).tobytes() == np.array(value, "<u4").tobytes()


def test_a_plain_array_is_neither_copied_nor_exposed_to_writes():
    for value in (WORDS.copy(), WORDS.copy().reshape(4, 6), bytearray(8)):
        data = as_bytes(DATA, value)
        assert np.shares_memory(data, np.asarray(value))
        assert not data.flags.writeable and np.asarray(value).flags.writeable


@pytest.mark.parametrize("length", range(10))
def test_bytes_of_any_length_are_taken_as_they_are(length):
    data = bytes(range(length))
    for value in (data, bytearray(data), memoryview(data)):
        assert as_bytes(DATA, value).tobytes() == data


@pytest.mark.parametrize("dtype", ["int32", "float32", "uint8", "uint64", "bool", "object", "<U1"])
def test_another_dtype_is_refused_by_name(dtype):
    with pytest.raises(InputError, match=f"'data' holds u32 but its array is {dtype}"):
        as_bytes(DATA, WORDS.astype(dtype))


@pytest.mark.parametrize(
    ("element", "value", "dtype"),
    [
        (U32, [[1, 2.0], [True, 2**32 - 1]], "<u4"),
        (U32, range(3), "<u4"),
        (U32, [], "<u4"),
        (DataType.U64, 2**64 - 1, "<u8"),
        (F32, (0.5, -0.0, 3, float("inf"), float("nan"), np.float32(0.1)), "<f4"),
        (DataType.BF16, [1.5, 256], ml_dtypes.bfloat16),
        (DataType.BOOL, np.array([True, False]), "<u4"),
        (DataType.BOOL, list(np.array([True, False])), "<u4"),
    ],
)
def test_python_numbers_are_taken_where_they_are_exact(element, value, dtype):
    assert as_bytes(of(element), value).tobytes() == np.array(value, dtype).tobytes()


@pytest.mark.parametrize(
    ("element", "value"),
    [
        *(
            (U32, value)
            for value in ([-1], [2**32], 1.5, [float("nan")], ["1"], [[1], [2, 3]], [None], [1j])
        ),
        *(
            (U32, value)
            for value in (None, "1234", {1: 2}, iter([1]), np.ma.array(WORDS, mask=WORDS % 2))
        ),
        *((F32, value) for value in ([0.1], [2**24 + 1], [1e39], [10**400], np.float64(1))),
        (DataType.F64, [2**53 + 1]),
        (DataType.BF16, [257]),
    ],
)
def test_anything_that_would_change_on_the_way_in_is_refused(element, value):
    with pytest.raises(InputError, match=r"'data'.*Fix:"):
        as_bytes(of(element), value)


@pytest.mark.parametrize(
    ("inputs", "complaint"),
    [
        ({}, "no data for 'data'"),
        ({"dat": WORDS}, "'dat' is not an input of the program. Fix: give data for 'data'"),
        ({"data": WORDS, "out": WORDS}, "'out' is an output that the run creates"),
        ([WORDS], "are a list, not a dict"),
        ({"data": WORDS[:3]}, "too short: 12 bytes, where 4 elements of u32 take 16"),
    ],
)
def test_missing_unknown_and_short_inputs_are_named(inputs, complaint):
    with pytest.raises(InputError, match=complaint):
        bindings([DATA.with_count(4), OUT]).bind(inputs)


@pytest.mark.parametrize(
    ("buffers", "size", "body", "grid"),
    [
        ([DATA, OUT], (4, 1, 1), [], (3, 1, 1)),
        ([DATA], (4, 1, 1), [], (25, 1, 1)),
        ([DATA, OUT, BufferDecl.workgroup("w", 999, U32)], (4, 1, 1), [], (25, 1, 1)),
        ([DATA, OUT], (4, 1, 1), [Node.trap(Expr.atomic_add("out", 0, 1), "t")], (25, 1, 1)),
        ([BufferDecl.read("pg_nodes", 0, U32).with_count(40), OUT], (4, 1, 1), [], (10, 1, 1)),
        ([DATA], (1, 1, 1), [], (100, 1, 1)),
        ([DATA], (1, 2, 2), [], (1, 5, 5)),
        ([DATA], (2, 2, 2), [], (3, 3, 3)),
        ([of(DataType.I4)], (8, 1, 1), [], (100, 1, 1)),
    ],
)
def test_the_grid_follows_from_sizes_alone(buffers, size, body, grid):
    bound = bindings(buffers, size, body)
    assert bound.grid(bound.sizes({buffers[0].name: 400}), None, read=None) == grid


def test_an_explicit_grid_is_padded_and_checked():
    for given, grid in [(5, (5, 1, 1)), ([2, 0], (2, 0, 1)), (np.array([1, 2, 3]), (1, 2, 3))]:
        assert bindings().bind({"data": b""}, given)[2] == grid
    for given in (-1, 2**32, 1.0, (), (1, 1, 1, 1), "8", b"\x08"):
        with pytest.raises(InputError, match="the grid is"):
            bindings().bind({"data": b""}, given)


def test_an_indirect_grid_comes_from_the_data_unless_one_is_given():
    bound = bindings(body=[Node.indirect_dispatch("data", 4)])
    assert bound.bind({"data": [9, 2, 0, 4]})[2] == (2, 0, 4)
    assert bound.bind({"data": [9]}, 7)[2] == (7, 1, 1)
    with pytest.raises(InputError, match="12 bytes, too few"):
        bound.bind({"data": [9, 2, 3]})
    assert bindings(body=[Node.indirect_dispatch("out", 0)]).bind({"data": []})[2] == (0, 0, 0)


def test_results_are_typed_views_cut_to_their_range():
    data = WORDS.view(np.uint8)
    (result,) = (
        bindings([DATA, OUT.with_output_byte_range((4, 12))]).outputs({"out": data}).values()
    )
    assert (result.dtype, result.tolist()) == (np.uint32, [1, 2]) and np.shares_memory(result, data)
    assert as_result(OUT.with_output_byte_range((0, 999)), data).size == WORDS.size
    ragged = as_result(OUT.with_output_byte_range((3, 7)), data)
    assert (ragged.dtype, ragged.tolist()) == (np.uint8, [0, 1, 0, 0])
    assert as_result(of(DataType.BF16), data).dtype == ml_dtypes.bfloat16
    assert as_result(of(DataType.F8E4M3), data).dtype == ml_dtypes.float8_e4m3fn
