"""The ops of linalg and `tensor`, against NumPy. Small whole numbers make every sum exact."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import vyre_mlir as vy
from tests.linalg.kit import DTYPES, assert_same, function, run, type_of

CASES = {}


def case(make):
    """`make` returns a body, its inputs and its results."""
    CASES[make.__name__] = make


def data(*shape, dtype="f4"):
    return np.random.default_rng(shape).integers(-5, 6, shape).astype(dtype)


def filled(name, type, literal):
    return f"%{name} = arith.constant dense<{literal}> : {type}\n"


@case
def products():
    a, b, v = data(2, 3, 5), data(2, 5, 4), data(5)
    body = """%r0 = linalg.batch_matmul ins(%a0, %a1 : $A0, $A1) outs(%a3 : $R0) -> $R0
        %m = tensor.extract_slice %a0[1, 0, 0] [1, 3, 5] [1, 1, 1] : $A0 to tensor<3x5xf32>
        %r1 = linalg.matvec ins(%m, %a2 : tensor<3x5xf32>, $A2) outs(%z1 : $R1) -> $R1
        %r2 = linalg.dot ins(%a2, %a2 : $A2, $A2) outs(%z2 : $R2) -> $R2"""
    start = data(2, 3, 4)
    body = filled("z1", "$R1", 0.0) + filled("z2", "$R2", 0.0) + body
    return body, [a, b, v, start], [start + a @ b, a[1] @ v, np.asarray(v @ v)]


@case
def a_product_of_bytes_widens_by_its_cast():
    a, b = data(3, 4, dtype="i1") * 25, data(4, 2, dtype="i1") * 25
    body = """%r0 = linalg.matmul ins(%a0, %a1 : $A0, $A1) outs(%z : $R0) -> $R0
        %r1 = linalg.matmul {cast = #linalg.type_fn<cast_unsigned>} ins(%a0, %a1 : $A0, $A1)
            outs(%z : $R0) -> $R0"""
    unsigned = a.view("u1").astype("i4") @ b.view("u1")
    return filled("z", "$R0", 0) + body, [a, b], [a.astype("i4") @ b, unsigned]


@case
def a_sum_of_halves_rounds_at_each_step():
    body = "%r0 = linalg.reduce { arith.addf } ins(%a0 : $A0) outs(%z : $R0) dimensions = [0]"
    return filled("z", "$R0", 0.0) + body, [np.float16([2048, 1, 1, 1])], [np.array(2048, "f2")]


@case
def convolution_and_pooling():
    x, w, depth = data(2, 7, 6, 2), data(2, 3, 2, 3), data(2, 2, 2)
    windows = sliding_window_view(x, (3, 3), (1, 2))[:, ::2, :, :, ::2]
    squares = sliding_window_view(x, (2, 2), (1, 2))
    body = """%r0 = linalg.conv_2d_nhwc_hwcf {strides = dense<[2, 1]> : tensor<2xi64>,
            dilations = dense<[2, 1]> : tensor<2xi64>}
            ins(%a0, %a1 : $A0, $A1) outs(%z : $R0) -> $R0
        %k = tensor.empty() : tensor<2x2xf32>
        %r1 = linalg.pooling_nhwc_max {strides = dense<2> : tensor<2xi64>}
            ins(%a0, %k : $A0, tensor<2x2xf32>) outs(%low : $R1) -> $R1
        %r2 = linalg.depthwise_conv_2d_nhwc_hwc ins(%a0, %a2 : $A0, $A2) outs(%y : $R2) -> $R2"""
    body = (
        filled("z", "$R0", 0.0)
        + filled("low", "$R1", "0xFF800000")
        + filled("y", "$R2", 0.0)
        + body
    )
    results = [np.einsum("nhwcij,ijcf->nhwf", windows, w), squares[:, ::2, ::2].max((4, 5))]
    return body, [x, w, depth], [*results, np.einsum("nhwcij,ijc->nhwc", squares, depth)]


@case
def a_convolution_with_many_channels_first():
    x, w = data(2, 8, 5, 4), data(3, 8, 3, 3)
    body = "%r0 = linalg.conv_2d_nchw_fchw ins(%a0, %a1 : $A0, $A1) outs(%z : $R0) -> $R0"
    wanted = np.einsum("nchwij,fcij->nfhw", sliding_window_view(x, (3, 3), (2, 3)), w)
    return filled("z", "$R0", 0.0) + body, [x, w], [wanted]


@case
def views_of_views():
    x = data(2, 3, 4, dtype="i2")
    body = """%e = tensor.empty() : tensor<4x2x3xi16>
        %t = linalg.transpose ins(%a0 : $A0) outs(%e : tensor<4x2x3xi16>) permutation = [2, 0, 1]
        %c = tensor.collapse_shape %t [[0, 1, 2]] : tensor<4x2x3xi16> into tensor<24xi16>
        %x = tensor.expand_shape %c [[0, 1]] output_shape [3, 8]
            : tensor<24xi16> into tensor<3x8xi16>
        %r0 = tensor.extract_slice %x[1, 1] [2, 3] [1, 3] : tensor<3x8xi16> to $R0
        %f = tensor.empty() : $R1
        %r1 = linalg.broadcast ins(%r0 : $R0) outs(%f : $R1) dimensions = [1]
        %shape = arith.constant dense<[6, 4]> : tensor<2xindex>
        %r2 = tensor.reshape %a0(%shape) : ($A0, tensor<2xindex>) -> $R2
        %r3 = tensor.cast %r0 : $R0 to $R0"""
    part = x.transpose(2, 0, 1).reshape(3, 8)[1:, 1::3]
    return body, [x], [part, np.stack([part] * 5, 1), x.reshape(6, 4), part]


@case
def padding_and_joining():
    x, y = data(2, 3, dtype="i1"), data(2, 2, dtype="i1")
    body = """%seven = arith.constant 7 : i8
        %zero = arith.constant 0 : i8
        %r0 = tensor.pad %a0 low[1, 0] high[0, 2] { ^bb0(%i: index, %j: index):
            tensor.yield %seven : i8 } : $A0 to $R0
        %r1 = tensor.pad %a0 low[0, -1] high[1, 1] { ^bb0(%i: index, %j: index):
            tensor.yield %zero : i8 } : $A0 to $R1
        %r2 = tensor.concat dim(1) %a0, %a1, %a0 : ($A0, $A1, $A0) -> $R2
        %r3 = tensor.insert_slice %a1 into %r0[0, 1] [2, 2] [2, 3] : $A1 into $R0"""
    padded = np.pad(x, [(1, 0), (0, 2)], constant_values=7)
    inserted = padded.copy()
    inserted[::2, 1::3] = y
    return body, [x, y], [padded, np.pad(x[:, 1:], (0, 1)), np.hstack([x, y, x]), inserted]


@case
def a_gather_and_slices_at_run_time():
    table, ids, at = data(6, 3), np.int64([5, 0, 2, 2]), np.array(2, "i4")
    body = """%e = tensor.empty() : $R0
        %r0 = linalg.generic {iterator_types = ["parallel", "parallel"], indexing_maps = [
            affine_map<(i, j) -> (3 - i)>, affine_map<(i, j) -> (i, j)>]}
            ins(%a1 : $A1) outs(%e : $R0) { ^bb0(%id: i64, %out: f32):
          %i = arith.index_cast %id : i64 to index
          %j = linalg.index 1 : index
          %v = tensor.extract %a0[%i, %j] : $A0
          linalg.yield %v : f32 } -> $R0
        %n = tensor.extract %a2[] : $A2
        %at = arith.index_cast %n : i32 to index
        %r1 = tensor.extract_slice %a0[%at, 1] [3, 1] [1, 1] : $A0 to $R1
        %one = tensor.extract %r1[%at] : $R1
        %r2 = tensor.insert %one into %a0[%at, %at] : $A0
        %r3 = tensor.from_elements %n, %five, %n : $R3"""
    changed = table.copy()
    changed[2, 2] = table[4, 1]
    results = [table[ids[::-1]], table[2:5, 1], changed, np.int32([2, 5, 2])]
    return "%five = arith.constant 5 : i32\n" + body, [table, ids, at], results


@case
def the_greatest_with_its_place():
    x = data(4, 9)
    body = """%r0, %r1 = linalg.generic {
            iterator_types = ["parallel", "reduction"], indexing_maps = [
            affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, 0)>]}
            ins(%a0 : $A0) outs(%low, %z : $R0, $R1) { ^bb0(%v: f32, %best: f32, %at: i64):
          %j = linalg.index 1 : index
          %k = arith.index_cast %j : index to i64
          %is = arith.cmpf ogt, %v, %best : f32
          %b = arith.select %is, %v, %best : f32
          %a = arith.select %is, %k, %at : i64
          linalg.yield %b, %a : f32, i64 } -> ($R0, $R1)"""
    body = filled("low", "$R0", "0xFF800000") + filled("z", "$R1", 0) + body
    return body, [x], [x.max(1), x.argmax(1, keepdims=True)]


@case
def maps_that_divide_and_bodies_that_branch():
    x = data(3, 4, dtype="i4")
    body = """%e = tensor.empty() : $R0
        %r0 = linalg.generic {iterator_types = ["parallel"], indexing_maps = [
            affine_map<(i) -> (i floordiv 4, i mod 4)>, affine_map<(i) -> (i)>]}
            ins(%a0 : $A0) outs(%e : $R0) { ^bb0(%v: i32, %out: i32):
          %zero = arith.constant 0 : i32
          %two = arith.constant 2 : i32
          %is = arith.cmpi sgt, %v, %zero : i32
          %s = scf.if %is -> i32 {
            %t = scf.for %k = %zero to %v step %two iter_args(%sum = %two) -> i32 : i32 {
              %next = arith.addi %sum, %k : i32
              scf.yield %next : i32 }
            scf.yield %t : i32
          } else { scf.yield %v : i32 }
          linalg.yield %s : i32 } -> $R0
        %f = tensor.empty() : $R1
        %r1 = linalg.map { arith.subi } ins(%a0, %a0 : $A0, $A0) outs(%f : $R1)"""
    wanted = np.int32([2 + sum(range(0, v, 2)) if v > 0 else v for v in x.ravel()])
    return body, [x], [wanted, x - x]


@case
def constants_of_every_type():
    lines, results = [], []
    for name, dtype in DTYPES.items():
        for array in (data(3) / 4).astype(dtype), (data(101) * 9.1).astype(dtype):
            numbers = [repr(float(it)) if "f" in name else str(it).lower() for it in array]
            lines.append(filled(f"r{len(results)}", type_of(array), f"[{', '.join(numbers)}]"))
            results.append(array)
    return "".join(lines), [], results


@case
def empty_tensors():
    a, b = data(3, 0), data(0, 2)
    body = """%r0 = linalg.matmul ins(%a0, %a1 : $A0, $A1) outs(%z : $R0) -> $R0
        %r1 = math.exp %a0 : $A0"""
    return filled("z", "$R0", 1.0) + body, [a, b], [1 + a @ b, a]


@pytest.mark.parametrize("name", CASES)
def test_an_op_gives_what_numpy_gives(name, where):
    body, inputs, results = CASES[name]()
    found = run(function(body, inputs, results), inputs, where)
    for number, wanted in enumerate(results):
        np.testing.assert_array_equal(found[number], wanted, f"result {number}", strict=True)


def test_softmax_runs_along_any_axis(where):
    x = data(3, 4, 2) * 30
    body = "%r0 = linalg.softmax dimension(1) ins(%a0 : $A0) outs(%a0 : $A0) -> $A0"
    powers = np.exp(x - x.max(1, keepdims=True))
    [found] = run(function(body, [x], [x]), [x], where)
    np.testing.assert_allclose(found, powers / powers.sum(1, keepdims=True), 1e-6, 2e-38)


def test_a_long_chain_of_ops_is_cut_into_several_programs(where):
    x = data(4, dtype="i4")
    steps = [f"%v{n + 1} = arith.addi %v{n}, %a0 : $A0" for n in range(600)]
    body = "\n".join(steps).replace("%v0,", "%a0,").replace("%v600", "%r0")
    assert_same(run(function(body, [x], [x]), [x], where)[0], 601 * x)


@pytest.mark.parametrize("wrong", [6, -1, 2**32])
def test_a_gather_out_of_range_faults_at_its_line(wrong, where):
    body, (table, ids, at), results = CASES["a_gather_and_slices_at_run_time"]()
    ids[1] = wrong
    with pytest.raises(vy.KernelFault, match="<input>:9:"):
        run(function(body, [table, ids, at], results), [table, ids, at], where)
