"""The gradients of dense and sparse products."""

import math
from typing import Any

import vyre_mlir as vy
from vyre_mlir import lang as vl
from vyre_mlir.ops.dense import batch_shape
from vyre_mlir.ops.elements import converted, transposed
from vyre_mlir.ops.gradients.steps import Gradients, planned, summed_to
from vyre_mlir.ops.plan import Operand, Plan
from vyre_mlir.ops.products import matmul_


def product(plan: Plan, a: Operand, b: Operand) -> Operand:
    return planned(matmul_, plan, a, b)


def mirrored(plan: Plan, x: Operand) -> Operand:
    """A stack of matrices, each transposed."""
    *batch, rows, columns = x.shape
    return transposed(plan, x.reshape(math.prod(batch), rows, columns)).reshape(
        *batch, columns, rows
    )


def of_matmul(plan: Plan, g: Operand, a: Operand, b: Operand) -> Gradients:
    a = a if a.ndim > 1 else a.reshape(1, a.size)
    b = b if b.ndim > 1 else b.reshape(b.size, 1)
    if b.ndim == 2:  # One tall product needs no sum over the stack.
        a = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
    g = g.reshape(*batch_shape(a, b), a.shape[-2], b.shape[-1])

    def factor(x: Operand) -> Operand:
        return mirrored(plan, converted(plan, x, g.dtype))

    return {
        0: lambda: summed_to(plan, product(plan, g, factor(b)), a.shape),
        1: lambda: summed_to(plan, product(plan, factor(a), g), b.shape),
    }


def of_dot(plan: Plan, g: Operand, a: Operand, b: Operand) -> Gradients:
    """It is the product of the rows of `a` with the columns of all of `b`'s matrices."""
    is_scaling = 0 in (a.ndim, b.ndim)
    matrices = b.reshape(1, 1, b.size) if is_scaling else b.around(max(b.ndim - 2, 0))
    count, depth, width = matrices.shape
    rows = a.reshape(a.size if is_scaling else math.prod(a.shape[:-1]), depth)
    g = g.reshape(rows.shape[0], count * width)

    def of_rows() -> Operand:
        columns = transposed(plan, converted(plan, matrices, g.dtype))
        return product(plan, g, columns.reshape(count * width, depth))

    def of_columns() -> Operand:
        columns = product(plan, mirrored(plan, g), converted(plan, rows, g.dtype))
        return transposed(plan, columns.reshape(count, width, depth))

    return {0: of_rows, 1: of_columns}


@vy.kernel
def _of_values(
    g: vl.Array[Any, 2], indices: vl.Array, indptr: vl.Array, x: vl.Array[Any, 2], out: vl.Array
) -> None:
    row = vl.global_id()
    for k in range(indptr[row], indptr[row + 1]):
        total = out.dtype(0)
        for column in range(g.shape[1]):
            total += g[row, column] * out.dtype(x[indices[k], column])
        out[k] = total


@vy.kernel
def _of_dense(
    g: vl.Array[Any, 2], data: vl.Array, indices: vl.Array, indptr: vl.Array, out: vl.Array[Any, 2]
) -> None:
    row, column = divmod(vl.global_id(), g.shape[1])
    for k in range(indptr[row], indptr[row + 1]):
        out[indices[k], column] += out.dtype(data[k]) * g[row, column]


def of_csr_matmul(
    plan: Plan, g: Operand, data: Operand, indices: Operand, indptr: Operand, x: Operand, **_: Any
) -> Gradients:
    g, x = (it.reshape(it.shape[0], math.prod(it.shape[1:])) for it in (g, x))

    def of_values() -> Operand:
        out = plan.zeros(data.shape, g.dtype)
        plan.launch(_of_values, g, indices, indptr, x, out, threads=g.shape[0])
        return out

    def of_dense() -> Operand:
        out = plan.zeros(x.shape, g.dtype)
        plan.launch(_of_dense, g, data, indices, indptr, out, threads=g.size)
        return out

    return {0: of_values, 3: of_dense}
