"""`matmul` and `csr_matmul`, each as a thread for each element of the result."""

import math
from typing import Any

import numpy as np

import vyre_mlir as vy
from vyre_mlir import lang as vl
from vyre_mlir.ops.checks import DtypeError, ShapeError
from vyre_mlir.ops.dense import (
    batch_shape,
    is_half,
    resized,
    rounded_up,
    stacked,
    working_type,
)
from vyre_mlir.ops.dtypes import common_dtype
from vyre_mlir.ops.elements import converted
from vyre_mlir.ops.frame import AnyArray, operation
from vyre_mlir.ops.plan import Operand, Plan
from vyre_mlir.runtime.device import DeviceLike

_HALVES_PER_LOAD = 8  # Matrix units take rows of whole loads.
_LEAST_SIDE = 32  # A smaller matrix would leave most of those units idle.
_ENOUGH_SUMS, _SHORTEST_PART, _MOST_PARTS = 1 << 18, 256, 4096
_ENOUGH_ROWS = 1024  # Of a matrix by a vector, in which many threads share the loads of each row.


def matmul(
    a: AnyArray, b: AnyArray, *, out: AnyArray = None, device: DeviceLike | None = None
) -> Any:
    """`a @ b`, for vectors, matrices and stacks of matrices that broadcast."""
    return matmul_(a, b, out=out, device=device)


def csr_matmul(
    matrix: Any, x: AnyArray, *, out: AnyArray = None, device: DeviceLike | None = None
) -> Any:
    """`matrix @ x`, for a sparse matrix and a dense vector or matrix.

    `matrix` is one of SciPy's in CSR format, or its arrays as `(data, indices, indptr)`.
    """
    columns = None
    if getattr(matrix, "format", None) == "csr" and len(matrix.shape) == 2:
        columns, matrix = matrix.shape[1], (matrix.data, matrix.indices, matrix.indptr)
    if not isinstance(matrix, tuple | list) or len(matrix) != 3:
        raise DtypeError(
            f"`matrix` is a {type(matrix).__name__}",
            fix="give `matrix.tocsr()`, or the three arrays `(data, indices, indptr)`",
            place="csr_matmul",
        )
    return _csr_matmul(*matrix, x, columns=columns, out=out, device=device)


@operation
def matmul_(plan: Plan, a: Operand, b: Operand) -> Operand:
    if not (a.ndim and b.ndim):
        raise ShapeError("an operand has no axes", fix="multiply by a scalar element by element")
    left, right = (
        a if a.ndim > 1 else a.reshape(1, a.size),
        b if b.ndim > 1 else b.reshape(b.size, 1),
    )
    (rows, depth), (height, columns) = left.shape[-2:], right.shape[-2:]
    if depth != height:
        raise ShapeError(
            f"the shapes {a.shape} and {b.shape} do not fit, since {depth} is not {height}",
            fix="make the rows of the first as long as the columns of the second",
        )
    batch, dtype = batch_shape(left, right), common_dtype(a.dtype, b.dtype)
    shape = (*batch, *[rows] * (a.ndim > 1), *[columns] * (b.ndim > 1))
    if not (depth and math.prod(shape)):
        return plan.zeros(shape, dtype)
    (left, left_repeats), (right, right_repeats) = (
        stacked(plan, it, batch) for it in (left, right)
    )
    if left_repeats == 1:  # The matrices that meet the same one are as good as one tall matrix.
        left, right_repeats = left.reshape(right.shape[0], right_repeats * rows, depth), 1
    return _stacked_product(plan, left, right, (left_repeats, right_repeats)).reshape(*shape)


def _stacked_product(plan: Plan, a: Operand, b: Operand, repeats: tuple[int, int]) -> Operand:
    count, rows, depth, columns = a.shape[0] * repeats[0], *a.shape[1:], b.shape[2]
    dtype, kernel = common_dtype(a.dtype, b.dtype), _multiply
    if plan.is_simt and is_half(dtype) and a.dtype == b.dtype and min(rows, columns) >= _LEAST_SIDE:
        depth, width = (rounded_up(it, _HALVES_PER_LOAD) for it in (depth, columns))
        a, b = resized(plan, a, rows, depth), resized(plan, b, depth, width)
        kernel = _multiply_on_matrix_units
    elif is_half(dtype) and not plan.is_simt and min(rows, columns) >= _LEAST_SIDE:
        a, b = (converted(plan, it, np.float32) for it in (a, b))  # Once, and not for each use.
        return converted(plan, _stacked_product(plan, a, b, repeats), dtype)
    result = plan.empty((count, rows, b.shape[2]), dtype)
    parts = _parts(result, depth)
    length = depth // parts // _HALVES_PER_LOAD * _HALVES_PER_LOAD if parts > 1 else depth
    number = working_type(dtype)
    sums = plan.empty((depth // length, *result.shape[1:]), number.dtype) if parts > 1 else result
    steps = (length, length * b.shape[2]) if parts > 1 else (rows * depth, depth * b.shape[2])
    plan.launch(
        kernel,
        *(it.ravel() for it in (a, b, sums)),
        *(rows, b.shape[2], depth, length, *steps, *repeats),
        number=number,
        has_axis=tuple(size > 1 for size in sums.shape),
        repeats=tuple(it > 1 for it in repeats),
        threads=sums.size,
    )
    if parts > 1:
        matrices = (it.reshape(*it.shape[1:]) for it in (a, b, result))
        plan.launch(_add_parts, sums, length, *matrices, threads=result.size)
    return resized(plan, result, rows, columns)


def _parts(result: Operand, depth: int) -> int:
    """Into how many parts each sum is cut, if there are too few sums to fill a GPU.

    Only the shapes decide, so that the result is the same on every device.
    """
    count, rows, columns = result.shape
    if count > 1 or (columns == 1 and rows >= _ENOUGH_ROWS):
        return 1
    return max(min(_ENOUGH_SUMS // result.size, depth // _SHORTEST_PART, _MOST_PARTS), 1)


def _product_element(
    a: vl.Array,
    b: vl.Array,
    out: vl.Array,
    rows: vl.u32,
    columns: vl.u32,
    depth: vl.u32,
    length: vl.u32,
    a_step: vl.u32,
    b_step: vl.u32,
    a_repeats: vl.u32,
    b_repeats: vl.u32,
    number: vl.Const,
    has_axis: vl.Const[tuple],
    repeats: vl.Const[tuple],
) -> None:
    """Computes an element of a stack of products, whose factors start a step after the last ones.

    An axis of length 1 is left out, so that the optimiser schedules only the others.
    """
    width = columns if has_axis[2] else 1
    rest, column = divmod(vl.global_id(), columns) if has_axis[2] else (vl.global_id(), 0)
    batch, row = (rest, 0) if not has_axis[1] else divmod(rest, rows) if has_axis[0] else (0, rest)
    left = (batch // a_repeats if repeats[0] else batch) * a_step + row * depth
    right = (batch // b_repeats if repeats[1] else batch) * b_step + column
    # With a vector memory is the limit, and threads that share a sum pass on whole products.
    is_fused = has_axis[1] and has_axis[2] and number in (vl.f32, vl.f64)
    total = number(0)
    for k in range(length):
        x, y = number(a[left + k]), number(b[right + k * width])
        total = vl.fma(x, y, total) if is_fused else total + x * y
    out[vl.global_id()] = out.dtype(total)


_multiply = vy.kernel(_product_element)
_multiply_on_matrix_units = vy.kernel(_product_element, fast_math=True)


@vy.kernel
def _add_parts(
    sums: vl.Array[Any, 3],
    length: vl.u32,
    a: vl.Array[Any, 2],
    b: vl.Array[Any, 2],
    out: vl.Array[Any, 2],
) -> None:
    """Adds up the parts of each sum, and then the few products that no part had."""
    row, column = divmod(vl.global_id(), out.shape[1])
    total = sums.dtype(0)
    for part in range(sums.shape[0]):
        total += sums[part, row, column]
    for k in range(sums.shape[0] * length, a.shape[1]):
        total += sums.dtype(a[row, k]) * sums.dtype(b[k, column])
    out[row, column] = out.dtype(total)


@operation
def _csr_matmul(
    plan: Plan, data: Operand, indices: Operand, indptr: Operand, x: Operand, *, columns: int | None
) -> Operand:
    for name, it in {"indices": indices, "indptr": indptr}.items():
        if it.dtype.kind not in "iu":
            raise DtypeError(f"`{name}` holds {it.dtype}", fix="give it an integer type")
    if data.ndim != 1 or indices.shape != data.shape or indptr.ndim != 1 or not indptr.size:
        raise ShapeError(
            f"the matrix's arrays have the shapes {data.shape}, {indices.shape} and {indptr.shape}",
            fix="give a column's index for each value, and a start for each row and one more",
        )
    if x.ndim not in (1, 2) or columns not in (None, x.shape[0]):
        raise ShapeError(
            f"`x` has the shape {x.shape}",
            fix=f"give a vector or a matrix with {columns or 'enough'} rows",
        )
    result = plan.empty((indptr.size - 1, *x.shape[1:]), common_dtype(data.dtype, x.dtype))
    arrays = data, indices, indptr
    if result.size == indptr.size - 1:
        plan.launch(_csr_by_vector, *arrays, x.ravel(), result.ravel(), working_type(result.dtype))
    else:
        plan.launch(
            _csr_by_matrix, *arrays, x, result, working_type(result.dtype), threads=result.size
        )
    return result


@vy.kernel
def _csr_by_vector(
    data: vl.Array,
    indices: vl.Array,
    indptr: vl.Array,
    x: vl.Array,
    out: vl.Array,
    number: vl.Const,
) -> None:
    row, total = vl.global_id(), number(0)
    for k in range(indptr[row], indptr[row + 1]):
        total += number(data[k]) * number(x[indices[k]])
    out[row] = out.dtype(total)


@vy.kernel
def _csr_by_matrix(
    data: vl.Array,
    indices: vl.Array,
    indptr: vl.Array,
    x: vl.Array[Any, 2],
    out: vl.Array[Any, 2],
    number: vl.Const,
) -> None:
    (row, column), total = divmod(vl.global_id(), out.shape[1]), number(0)
    for k in range(indptr[row], indptr[row + 1]):
        total += number(data[k]) * number(x[indices[k], column])
    out[row, column] = out.dtype(total)
