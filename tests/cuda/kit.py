"""The few kernels that the tests of tensors and of CUDA share."""

from typing import TypeVar

import vyre_mlir as vy
from vyre_mlir import lang as vl
from vyre_mlir.ops.frame import operation

T = TypeVar("T")
Floats = vl.Array[vl.f32]


@vy.kernel
def axpy(a: vl.f32, x: Floats, y: Floats):
    i = vl.global_id()
    y[i] = a * x[i] + y[i]


@vy.kernel
def double(x: vl.Array[vl.bf16]):
    x[vl.global_id()] *= 2


@vy.kernel
def gather(x: Floats, at: vl.Array[vl.i32], out: Floats):
    i = vl.global_id()
    out[i] = x[at[i]]


@vy.kernel
def row_sums(x: vl.Array[vl.i32, 2], count: vl.u32, out: vl.Array[vl.i32]):
    row, total = vl.global_id(), 0
    for column in range(count):
        total += x[row, column]
    out[row] = total


@vy.kernel
def all_positive(x: Floats):
    assert x[vl.global_id()] > 0, "not positive"


@vy.kernel(fast_math=True)
def product(a: vl.Array[T, 2], b: vl.Array[T, 2], out: vl.Array[vl.f32, 2]):
    x, y, total = vl.global_id(0), vl.global_id(1), 0.0
    for k in range(a.shape[1]):
        total += a[y, k] * b[k, x]
    out[y, x] = total


@operation
def plus_twice(plan, x, y):
    """y + 2 x, by way of a temporary."""
    first = plan.copy(y)
    plan.launch(axpy, 2.0, x, first)
    return plan.copy(first)
