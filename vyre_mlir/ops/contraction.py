"""NumPy's `dot`, which is a sum of products for vectors, and otherwise a product of matrices."""

import math

import vyre_mlir as vy
from vyre_mlir import lang as vl
from vyre_mlir.ops.checks import ShapeError
from vyre_mlir.ops.dtypes import addition_in, common_dtype
from vyre_mlir.ops.elements import transposed
from vyre_mlir.ops.frame import operation
from vyre_mlir.ops.plan import Operand, Plan
from vyre_mlir.ops.products import matmul_
from vyre_mlir.ops.reductions import summed


@vy.kernel
def _scale(x: vl.Array, factor: vl.Array, out: vl.Array, addition: vl.Const) -> None:
    out[vl.global_id()] = out.dtype(addition.of(x[vl.global_id()]) * addition.of(factor[0]))


def _side_by_side(plan: Plan, matrices: Operand) -> Operand:
    count, rows, columns = matrices.shape
    lines = transposed(plan, matrices).reshape(1, count * columns, rows)
    return transposed(plan, lines).reshape(rows, count * columns)


@operation
def dot_(plan: Plan, a: Operand, b: Operand) -> Operand:
    dtype = common_dtype(a.dtype, b.dtype)
    if 0 in (a.ndim, b.ndim):
        array, factor = (a, b) if a.ndim else (b, a)
        out = plan.empty(array.shape, dtype)
        plan.launch(_scale, array, factor, out, addition_in(dtype))
        return out
    axis = max(b.ndim - 2, 0)
    if (length := a.shape[-1]) != b.shape[axis]:
        raise ShapeError(
            f"the shapes {a.shape} and {b.shape} are not aligned: {length} is not {b.shape[axis]}",
            fix=f"make the last axis of the first as long as axis {axis} of the second",
        )
    if a.ndim == b.ndim == 1:
        return summed(plan, [a.around(0), b], dtype, dtype).reshape()
    rows, outer, inner = math.prod(a.shape[:-1]), *b.around(axis).shape[::2]
    columns = b.reshape(length, inner) if outer == 1 else _side_by_side(plan, b.around(axis))
    product = matmul_.plan(plan, a.reshape(rows, length), columns)
    assert isinstance(product, Operand)
    return product.reshape(*a.shape[:-1], *b.shape[:axis], *b.shape[axis + 1 :])
