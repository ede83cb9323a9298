"""Small kernels for graphs. Each has the parameters (x, y)."""

import vyre_mlir as vy
from vyre_mlir import lang as vl

Words = vl.Array[vl.u32]
small = vy.kernel(workgroup=8)


@small
def triple(x: Words, y: Words, factor: vl.u32 = 3):
    i = vl.global_id()
    y[i] = factor * x[i] + 1


@small
def accumulate(x: Words, y: Words):
    i = vl.global_id()
    if i >= len(x):
        return
    y[i] += x[i] ^ len(y)


@small
def keep_odd(x: Words, y: Words):
    i = vl.global_id()
    if x[i] & 1:
        y[i] = x[i] // 2


@small
def exchange(x: Words, y: Words):
    i = vl.global_id()
    x[i], y[i] = y[i], x[i] + 5


@small
def head(x: Words, y: Words):
    i = vl.global_id()
    if i < len(x):
        y[i] = 7


@small
def halve_down(x: Words, y: Words):
    i = vl.global_id()
    y[i] = x[i] % 200
    while y[i] > 9:
        y[i] //= 2


@small
def padded(x: Words, y: Words):
    i = vl.i32(vl.global_id())
    y[i] = x.get(i, 5) + x.get(vl.global_id(), 0)


@small
def reverse(x: Words, y: Words):
    i = vl.global_id()
    y[i] = x[len(x) - 1 - i] + 1


@small
def scatter(x: Words, y: Words):
    i = vl.global_id()
    if i ^ 1 < len(y):
        y[i ^ 1] = x[i]


@small
def total(x: Words, y: Words):
    vl.atomic_add(y, 0, x[vl.global_id()])


@small
def rotate(x: Words, y: Words):
    tile = vl.shared(8, vl.u32)
    i = vl.global_id()
    tile[vl.local_id()] = x.get(i, 0)
    vl.barrier()
    if i < len(y):
        y[i] = tile[(vl.local_id() + 1) % 8]


ELEMENT_WISE = (triple, accumulate, keep_odd, exchange, head, halve_down, padded)
OTHERS = (reverse, scatter, total, rotate)
