"""Python kernels whose timings have never gone into the cost model. They show how well it carries.

Each is written as those of `fresh_kernels.py` are. Move one there if its timings are ever fitted.
"""

import functools

import numpy as np
from fresh_kernels import (
    Bytes,
    Case,
    Matrix,
    Vector,
    Volume,
    Words,
    blank,
    floats,
    layers,
    pixels,
    register,
)

import vyre_mlir as vy
from vyre_mlir import lang as vl

CASES: dict[str, Case] = {}
case = functools.partial(register, CASES)


@case(
    arguments=lambda r: (floats(r, 64, 898, 1002), blank(64, 449, 501)),
    threads=(501, 449, 64),
    sizes=(501, 449, 64),
    tolerance=0,
    cuda="""(const float* x, float* out, u32 w, u32 h, u32 planes) {
        if (X >= w || Y >= h || Z >= planes) return;
        const float* at = x + (Z * 2 * h + 2 * Y) * 2 * w + 2 * X;
        float upper = fmaxf(at[0], at[1]), lower = fmaxf(at[2 * w], at[2 * w + 1]);
        out[(Z * h + Y) * w + X] = fmaxf(upper, lower); }""",
    library=lambda x, out: layers().max_pool2d(x, 2),
)
@vy.kernel(workgroup=(16, 16, 1))
def max_pool(x: Volume, out: Volume):
    j, i, plane = vl.global_id(0), vl.global_id(1), vl.global_id(2)
    upper = max(x[plane, 2 * i, 2 * j], x[plane, 2 * i, 2 * j + 1])
    lower = max(x[plane, 2 * i + 1, 2 * j], x[plane, 2 * i + 1, 2 * j + 1])
    out[plane, i, j] = max(upper, lower)


@case(
    arguments=lambda r: (floats(r, 3000, 900), blank(900, 900)),
    threads=(900, 900),
    sizes=(3000, 900),
    cpu_share=8,
    cuda="""(const float* x, float* out, u32 samples, u32 n) {
        if (X >= n || Y >= n) return;
        float total = 0;
        for (u32 s = 0; s < samples; s++) total += x[s * n + Y] * x[s * n + X];
        out[Y * n + X] = total / samples; }""",
    library=lambda x, out: (x.T @ x).div_(len(x)),
)
@vy.kernel(workgroup=(16, 16))
def covariance(x: Matrix, out: Matrix):
    j, i = vl.global_id(0), vl.global_id(1)
    total = 0.0
    for sample in range(x.shape[0]):
        total += x[sample, i] * x[sample, j]
    out[i, j] = total / x.shape[0]


@case(
    arguments=lambda r: (floats(r, 50_000, 640), floats(r, 640), blank(50_000)),
    threads=(50_000,),
    sizes=(50_000, 640),
    cuda="""(const float* items, const float* query, float* out, u32 rows, u32 n) {
        if (X >= rows) return;
        float product = 0, squares = 0;
        for (u32 k = 0; k < n; k++) {
            product += items[X * n + k] * query[k];
            squares += items[X * n + k] * items[X * n + k]; }
        out[X] = product / sqrtf(squares); }""",
    library=lambda items, query, out: items @ query / items.norm(dim=1),
)
@vy.kernel
def similarity(items: Matrix, query: Vector, out: Vector):
    row = vl.global_id()
    product = squares = 0.0
    for k in range(items.shape[1]):
        product += items[row, k] * query[k]
        squares += items[row, k] * items[row, k]
    out[row] = product / vl.sqrt(squares)


@case(
    arguments=lambda r: (
        floats(r, 30_000, 512),
        r.integers(30_000, size=60_000, dtype=np.uint32),
        blank(60_000, 512),
    ),
    threads=(512, 60_000),
    sizes=(512, 60_000),
    tolerance=0,
    cuda="""(const float* table, const u32* tokens, float* out, u32 n, u32 rows) {
        if (X < n && Y < rows) out[Y * n + X] = table[tokens[Y] * n + X]; }""",
    library=lambda table, tokens, out: table.index_select(0, tokens),
)
@vy.kernel(workgroup=(64, 4))
def embedding(table: Matrix, tokens: Words, out: Matrix):
    k, row = vl.global_id(0), vl.global_id(1)
    out[row, k] = table[tokens[row], k]


@case(
    arguments=lambda r: (
        pixels(r, 2000, 64),
        pixels(r, 6000, 64),
        blank(2000, 6000, dtype=np.uint32),
    ),
    threads=(6000, 2000),
    sizes=(2000, 6000, 64),
    tolerance=0,
    cpu_share=4,
    cuda="""(const u8* a, const u8* b, u32* out, u32 m, u32 n, u32 length) {
        if (X >= n || Y >= m) return;
        u32 count = 0;
        for (u32 k = 0; k < length; k++) if (a[Y * length + k] != b[X * length + k]) count++;
        out[Y * n + X] = count; }""",
)
@vy.kernel(workgroup=(16, 16))
def mismatches(a: Bytes, b: Bytes, out: vl.Array[vl.u32, 2]):
    j, i = vl.global_id(0), vl.global_id(1)
    count = 0
    for k in range(a.shape[1]):
        if a[i, k] != b[j, k]:
            count += 1
    out[i, j] = count


@case(
    arguments=lambda r: (floats(r, 20_000, 1000), blank(20_000, 1000)),
    threads=(20_000,),
    sizes=(20_000, 1000),
    cuda="""(const float* x, float* out, u32 rows, u32 n) {
        if (X >= rows) return;
        float level = 0;
        for (u32 t = 0; t < n; t++) {
            level = 0.9f * level + 0.1f * x[X * n + t];
            out[X * n + t] = level; } }""",
)
@vy.kernel
def smoothing(x: Matrix, out: Matrix):
    series = vl.global_id()
    level = 0.0
    for t in range(x.shape[1]):
        level = 0.9 * level + 0.1 * x[series, t]
        out[series, t] = level


@case(
    arguments=lambda r: (floats(r, 20_000_000), floats(r, 12), blank(20_000_000)),
    threads=(20_000_000,),
    sizes=(20_000_000, 12),
    cuda="""(const float* x, const float* coefficients, float* out, u32 n, u32 terms) {
        if (X >= n) return;
        float total = 0;
        for (u32 k = 0; k < terms; k++) total = total * x[X] + coefficients[k];
        out[X] = total; }""",
)
@vy.kernel
def horner(x: Vector, coefficients: Vector, out: Vector):
    i = vl.global_id()
    total = 0.0
    for k in range(len(coefficients)):
        total = total * x[i] + coefficients[k]
    out[i] = total


@case(
    arguments=lambda r: (floats(r, 4001, 7000), floats(r, 4001, 7000), blank(4001, 7000)),
    threads=(7000, 4001),
    sizes=(7000, 4001),
    cuda="""(const float* now, const float* before, float* out, u32 w, u32 h) {
        if (X >= w || Y >= h) return;
        float around = now[Y * w + (X + 1) % w] + now[Y * w + (X + w - 1) % w]
            + now[(Y + 1) % h * w + X] + now[(Y + h - 1) % h * w + X];
        out[Y * w + X] = 0.25f * around + now[Y * w + X] - before[Y * w + X]; }""",
)
@vy.kernel(workgroup=(16, 16))
def periodic_wave(now: Matrix, before: Matrix, out: Matrix):
    x, y = vl.global_id(0), vl.global_id(1)
    h, w = now.shape
    around = now[y, (x + 1) % w] + now[y, (x + w - 1) % w]
    around = around + now[(y + 1) % h, x] + now[(y + h - 1) % h, x]
    out[y, x] = 0.25 * around + now[y, x] - before[y, x]


@case(
    arguments=lambda r: (floats(r, 9000, 4000), floats(r, 9000), blank(4000)),
    threads=(4000,),
    sizes=(9000, 4000),
    cuda="""(const float* a, const float* weights, float* out, u32 m, u32 n) {
        if (X >= n) return;
        float total = 0;
        for (u32 i = 0; i < m; i++) total += weights[i] * a[i * n + X];
        out[X] = total; }""",
    library=lambda a, weights, out: weights @ a,
)
@vy.kernel
def weighted_rows(a: Matrix, weights: Vector, out: Vector):
    j = vl.global_id()
    total = 0.0
    for i in range(a.shape[0]):
        total += weights[i] * a[i, j]
    out[j] = total


@case(
    arguments=lambda r: (floats(r, 12_000, 3), floats(r, 40_000, 3), blank(40_000)),
    threads=(40_000,),
    sizes=(12_000, 40_000),
    cpu_share=4,
    cuda="""(const float* samples, const float* points, float* out, u32 m, u32 n) {
        if (X >= n) return;
        float total = 0;
        for (u32 s = 0; s < m; s++) {
            float squared = 0;
            for (u32 c = 0; c < 3; c++) {
                float gap = points[3 * X + c] - samples[3 * s + c];
                squared += gap * gap; }
            total += expf(-squared); }
        out[X] = total; }""",
)
@vy.kernel
def density(samples: Matrix, points: Matrix, out: Vector):
    i = vl.global_id()
    total = 0.0
    for sample in range(samples.shape[0]):
        squared = 0.0
        for c in range(3):
            squared += (points[i, c] - samples[sample, c]) ** 2
        total += vl.exp(-squared)
    out[i] = total
