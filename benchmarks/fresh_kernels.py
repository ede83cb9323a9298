"""Sixteen Python kernels as people first write them, each with the same statements in CUDA C.

A twin may use only what both CUDA and g++ have. `X`, `Y` and `Z` are its thread's ids. It is timed
by repeating it on the same arrays, so every kernel here gives the same result when it runs again.
"""

import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import vyre_mlir as vy
from vyre_mlir import lang as vl

Vector, Matrix, Volume = vl.Array[vl.f32], vl.Array[vl.f32, 2], vl.Array[vl.f32, 3]
Words, Halves, Bytes = vl.Array[vl.u32], vl.Array[vl.f16], vl.Array[vl.u8, 2]

# Inputs repeat after this many elements, which makes them quick to draw. No size is a multiple.
PERIOD = 1_000_003


@dataclass(frozen=True)
class Case:
    """A kernel, one launch of it, and what it is compared with."""

    kernel: Any
    arguments: Callable[[np.random.Generator], tuple[Any, ...]]  # The result comes last.
    threads: tuple[int, ...]
    cuda: str  # The twin without its name. Its parameters are the arguments and then the sizes.
    sizes: tuple[int, ...] = ()
    library: Callable[..., object] | None = None  # The same job in PyTorch.
    fixed_block: bool = False  # The twin must run in the kernel's own workgroups.
    tolerance: float = 1e-4  # The norm of the error over that of the result.
    cpu_share: int = 1  # On a CPU, the last axis of the grid is divided by this.


def floats(random: np.random.Generator, *shape: int, dtype: type = np.float32) -> np.ndarray:
    return np.resize(random.standard_normal(PERIOD).astype(dtype), shape)


def pixels(random: np.random.Generator, *shape: int) -> np.ndarray:
    return np.resize(random.integers(256, size=PERIOD, dtype=np.uint8), shape)


def blank(*shape: int, dtype: type = np.float32) -> np.ndarray:
    return np.zeros(shape, dtype)


def torch() -> Any:
    """Only a machine that times the libraries has PyTorch."""
    return importlib.import_module("torch")


def layers() -> Any:
    return torch().nn.functional


def register(cases: dict[str, Case], **fields: Any) -> Callable[[Any], Any]:
    def add(kernel: Any) -> Any:
        cases[kernel.__name__] = Case(kernel, **fields)
        return kernel

    return add


CASES: dict[str, Case] = {}
case = functools.partial(register, CASES)


# Stencils and filters


@case(
    arguments=lambda r: (floats(r, 256, 384, 400), np.float32(0.1), blank(256, 384, 400)),
    threads=(400, 384, 256),
    sizes=(400, 384, 256),
    cuda="""(const float* t, float rate, float* out, u32 nx, u32 ny, u32 nz) {
        u32 x = X, y = Y, z = Z, at = (z * ny + y) * nx + x;
        if (x < 1 || y < 1 || z < 1 || x >= nx - 1 || y >= ny - 1 || z >= nz - 1) return;
        float around = t[at - 1] + t[at + 1] + t[at - nx] + t[at + nx];
        around += t[at - nx * ny] + t[at + nx * ny];
        out[at] = t[at] + rate * (around - 6.0f * t[at]); }""",
)
@vy.kernel(workgroup=(8, 8, 4))
def heat_3d(t: Volume, rate: float, out: Volume):
    x, y, z = vl.global_id(0), vl.global_id(1), vl.global_id(2)
    nz, ny, nx = t.shape
    if x < 1 or y < 1 or z < 1 or x >= nx - 1 or y >= ny - 1 or z >= nz - 1:
        return
    around = t[z, y, x - 1] + t[z, y, x + 1] + t[z, y - 1, x] + t[z, y + 1, x]
    around += t[z - 1, y, x] + t[z + 1, y, x]
    out[z, y, x] = t[z, y, x] + rate * (around - 6.0 * t[z, y, x])


@case(
    arguments=lambda r: (floats(r, 5001, 6003), blank(5001, 6003)),
    threads=(6003, 5001),
    sizes=(6003, 5001),
    cuda="""(const float* image, float* out, u32 width, u32 height) {
        int x = X, y = Y, w = width, h = height;
        if (x >= w || y >= h) return;
        float total = 0;
        for (int dy = -1; dy < 2; dy++) for (int dx = -1; dx < 2; dx++) {
            int row = y + dy < 0 ? 0 : y + dy, column = x + dx < 0 ? 0 : x + dx;
            total += image[(row < h ? row : h - 1) * w + (column < w ? column : w - 1)]; }
        out[y * w + x] = total / 9.0f; }""",
    library=lambda image, out: layers().avg_pool2d(
        layers().pad(image[None], (1, 1, 1, 1), "replicate"), 3, 1
    ),
)
@vy.kernel(workgroup=(16, 16))
def box_blur(image: Matrix, out: Matrix):
    x, y = vl.global_id(0), vl.global_id(1)
    height, width = image.shape
    total = 0.0
    for dy in range(-1, 2):
        for dx in range(-1, 2):
            total += image[min(max(y + dy, 0), height - 1), min(max(x + dx, 0), width - 1)]
    out[y, x] = total / 9.0


@case(
    arguments=lambda r: (pixels(r, 6000, 8000), blank(6000, 8000, dtype=np.uint8)),
    threads=(8000, 6000),
    sizes=(8000, 6000),
    tolerance=0,
    cuda="""(const u8* image, u8* out, u32 w, u32 h) {
        u32 x = X, y = Y;
        if (x >= w || y >= h) return;
        auto at = [&](u32 row, u32 column) {
            return row < h && column < w ? (int)image[row * w + column] : 0; };
        int around = at(y - 1, x) + at(y + 1, x) + at(y, x - 1) + at(y, x + 1);
        int value = 5 * image[y * w + x] - around;
        out[y * w + x] = value < 0 ? 0 : value > 255 ? 255 : value; }""",
)
@vy.kernel(workgroup=(32, 8))
def sharpen(image: Bytes, out: Bytes):
    x, y = vl.global_id(0), vl.global_id(1)
    around = image.get((y - 1, x), 0) + image.get((y + 1, x), 0)
    around += image.get((y, x - 1), 0) + image.get((y, x + 1), 0)
    out[y, x] = min(max(5 * image[y, x] - around, 0), 255)


@case(
    arguments=lambda r: (floats(r, 16_000_063), floats(r, 64), blank(16_000_000)),
    threads=(16_000_000,),
    sizes=(16_000_000, 64),
    cpu_share=4,
    cuda="""(const float* signal, const float* taps, float* out, u32 n, u32 count) {
        if (X >= n) return;
        float total = 0;
        for (u32 k = 0; k < count; k++) total += taps[k] * signal[X + k];
        out[X] = total; }""",
    library=lambda signal, taps, out: layers().conv1d(signal[None, None], taps[None, None]),
)
@vy.kernel
def fir(signal: Vector, taps: Vector, out: Vector):
    i = vl.global_id()
    total = 0.0
    for k in range(len(taps)):
        total += taps[k] * signal[i + k]
    out[i] = total


# Products


@case(
    arguments=lambda r: (floats(r, 96, 256, 128), floats(r, 96, 128, 320), blank(96, 256, 320)),
    threads=(320, 256, 96),
    sizes=(96, 256, 320, 128),
    cpu_share=4,
    cuda="""(const float* a, const float* b, float* out, u32 batches, u32 m, u32 n, u32 inner) {
        if (X >= n || Y >= m || Z >= batches) return;
        float total = 0;
        for (u32 k = 0; k < inner; k++)
            total += a[(Z * m + Y) * inner + k] * b[(Z * inner + k) * n + X];
        out[(Z * m + Y) * n + X] = total; }""",
    library=lambda a, b, out: a.bmm(b),
)
@vy.kernel(workgroup=(16, 16, 1))
def batched_matmul(a: Volume, b: Volume, out: Volume):
    j, i, batch = vl.global_id(0), vl.global_id(1), vl.global_id(2)
    total = 0.0
    for k in range(a.shape[2]):
        total += a[batch, i, k] * b[batch, k, j]
    out[batch, i, j] = total


@case(
    arguments=lambda r: (floats(r, 1024, 768), floats(r, 2304, 768), blank(1024, 2304)),
    threads=(2304, 1024),
    sizes=(1024, 2304, 768),
    cpu_share=8,
    cuda="""(const float* x, const float* weights, float* out, u32 m, u32 n, u32 inner) {
        if (X >= n || Y >= m) return;
        float total = 0;
        for (u32 k = 0; k < inner; k++) total += x[Y * inner + k] * weights[X * inner + k];
        out[Y * n + X] = total; }""",
    library=lambda x, weights, out: x @ weights.T,
)
@vy.kernel(workgroup=(16, 16))
def linear(x: Matrix, weights: Matrix, out: Matrix):
    j, i = vl.global_id(0), vl.global_id(1)
    total = 0.0
    for k in range(x.shape[1]):
        total += x[i, k] * weights[j, k]
    out[i, j] = total


@case(
    arguments=lambda r: (floats(r, 1001, 803), floats(r, 803, 1203), blank(1001, 1203)),
    threads=(1001, 1203),
    sizes=(1001, 1203, 803),
    cpu_share=4,
    cuda="""(const float* a, const float* b, float* out, u32 m, u32 n, u32 inner) {
        u32 i = X, j = Y;
        if (i >= m || j >= n) return;
        out[i * n + j] = 0;
        for (u32 k = 0; k < inner; k++) out[i * n + j] += a[i * inner + k] * b[k * n + j]; }""",
    library=lambda a, b, out: a @ b,
)
@vy.kernel(workgroup=(16, 16))
def matmul_in_place(a: Matrix, b: Matrix, out: Matrix):
    i, j = vl.global_id(0), vl.global_id(1)
    out[i, j] = 0.0
    for k in range(a.shape[1]):
        out[i, j] += a[i, k] * b[k, j]


@case(
    arguments=lambda r: (floats(r, 4000, 24), floats(r, 5000, 24), blank(4000, 5000)),
    threads=(5000, 4000),
    sizes=(4000, 5000, 24),
    cpu_share=2,
    cuda="""(const float* p, const float* q, float* out, u32 m, u32 n, u32 features) {
        if (X >= n || Y >= m) return;
        float total = 0;
        for (u32 k = 0; k < features; k++) {
            float gap = p[Y * features + k] - q[X * features + k];
            total += gap * gap; }
        out[Y * n + X] = sqrtf(total); }""",
    library=lambda p, q, out: torch().cdist(p, q),
)
@vy.kernel(workgroup=(16, 16))
def distances(p: Matrix, q: Matrix, out: Matrix):
    j, i = vl.global_id(0), vl.global_id(1)
    total = 0.0
    for k in range(p.shape[1]):
        total += (p[i, k] - q[j, k]) ** 2
    out[i, j] = vl.sqrt(total)


# A thread for each row or column


@case(
    arguments=lambda r: (floats(r, 4096, 10_000), blank(10_000)),
    threads=(10_000,),
    sizes=(4096, 10_000),
    cuda="""(const float* table, float* out, u32 rows, u32 columns) {
        if (X >= columns) return;
        float total = 0;
        for (u32 row = 0; row < rows; row++) total += table[row * columns + X];
        out[X] = total; }""",
    library=lambda table, out: table.sum(0),
)
@vy.kernel
def column_sums(table: Matrix, out: Vector):
    column = vl.global_id()
    total = 0.0
    for row in range(table.shape[0]):
        total += table[row, column]
    out[column] = total


@case(
    arguments=lambda r: (
        floats(r, 24_576, 768),
        floats(r, 768),
        floats(r, 768),
        blank(24_576, 768),
    ),
    threads=(24_576,),
    sizes=(24_576, 768),
    cuda="""(const float* x, const float* gain, const float* bias, float* out, u32 rows, u32 n) {
        if (X >= rows) return;
        float mean = 0, variance = 0;
        for (u32 k = 0; k < n; k++) mean += x[X * n + k];
        mean /= n;
        for (u32 k = 0; k < n; k++) variance += (x[X * n + k] - mean) * (x[X * n + k] - mean);
        float scale = 1.0f / sqrtf(variance / n + 1e-5f);
        for (u32 k = 0; k < n; k++)
            out[X * n + k] = (x[X * n + k] - mean) * scale * gain[k] + bias[k]; }""",
    library=lambda x, gain, bias, out: layers().layer_norm(x, gain.shape, gain, bias),
)
@vy.kernel(workgroup=128)
def row_layer_norm(x: Matrix, gain: Vector, bias: Vector, out: Matrix):
    row, n = vl.global_id(), x.shape[1]
    mean = 0.0
    for k in range(n):
        mean += x[row, k]
    mean /= n
    variance = 0.0
    for k in range(n):
        variance += (x[row, k] - mean) * (x[row, k] - mean)
    scale = 1.0 / vl.sqrt(variance / n + 1e-5)
    for k in range(n):
        out[row, k] = (x[row, k] - mean) * scale * gain[k] + bias[k]


@case(
    arguments=lambda r: (floats(r, 10_007, 3001), blank(10_007, dtype=np.uint32)),
    threads=(10_007,),
    sizes=(10_007, 3001),
    tolerance=0,
    cuda="""(const float* scores, u32* out, u32 rows, u32 n) {
        if (X >= rows) return;
        u32 winner = 0;
        float highest = scores[X * n];
        for (u32 k = 1; k < n; k++)
            if (scores[X * n + k] > highest) { highest = scores[X * n + k]; winner = k; }
        out[X] = winner; }""",
    library=lambda scores, out: scores.argmax(1),
)
@vy.kernel
def row_argmax(scores: Matrix, out: Words):
    row = vl.global_id()
    winner, highest = 0, scores[row, 0]
    for k in range(1, scores.shape[1]):
        if scores[row, k] > highest:
            highest = scores[row, k]
            winner = k
    out[row] = winner


@case(
    arguments=lambda r: (floats(r, 200_000, 128),),
    threads=(200_000,),
    sizes=(200_000, 128),
    cuda="""(float* vectors, u32 rows, u32 n) {
        if (X >= rows) return;
        float squares = 0;
        for (u32 k = 0; k < n; k++) squares += vectors[X * n + k] * vectors[X * n + k];
        float length = sqrtf(squares);
        for (u32 k = 0; k < n; k++) vectors[X * n + k] /= length; }""",
    library=lambda vectors: vectors.div_(vectors.norm(dim=1, keepdim=True)),
)
@vy.kernel
def unit_rows(vectors: Matrix):
    row = vl.global_id()
    squares = 0.0
    for k in range(vectors.shape[1]):
        squares += vectors[row, k] * vectors[row, k]
    length = vl.sqrt(squares)
    for k in range(vectors.shape[1]):
        vectors[row, k] /= length


def segments(random: np.random.Generator, count: int) -> tuple[np.ndarray, ...]:
    """Most segments are short, some are empty, and a few have thousands of values."""
    ends = random.lognormal(4, 1.2, count).astype(np.uint32).cumsum(dtype=np.uint32)
    return floats(random, int(ends[-1])), np.insert(ends, 0, 0), blank(count)


@case(
    arguments=lambda r: segments(r, 300_000),
    threads=(300_000,),
    sizes=(300_000,),
    tolerance=0,
    cuda="""(const float* values, const u32* offsets, float* out, u32 n) {
        if (X >= n) return;
        float peak = 0;
        for (u32 k = offsets[X]; k < offsets[X + 1]; k++) peak = fmaxf(peak, fabsf(values[k]));
        out[X] = peak; }""",
)
@vy.kernel
def segment_peaks(values: Vector, offsets: Words, out: Vector):
    segment = vl.global_id()
    peak = 0.0
    for k in range(offsets[segment], offsets[segment + 1]):
        peak = max(peak, abs(values[k]))
    out[segment] = peak


# A thread for each element


@case(
    arguments=lambda r: (
        pixels(r, 24_000_000, 4),
        pixels(r, 24_000_000, 4),
        blank(24_000_000, 4, dtype=np.uint8),
    ),
    threads=(24_000_000,),
    sizes=(24_000_000,),
    tolerance=0,
    cuda="""(const u8* front, const u8* back, u8* out, u32 n) {
        if (X >= n) return;
        u32 at = 4 * X, alpha = front[at + 3];
        for (u32 c = 0; c < 3; c++)
            out[at + c] = (front[at + c] * alpha + back[at + c] * (255 - alpha)) / 255;
        out[at + 3] = 255; }""",
)
@vy.kernel
def alpha_blend(front: Bytes, back: Bytes, out: Bytes):
    i = vl.global_id()
    alpha = front[i, 3]
    for c in range(3):
        out[i, c] = (front[i, c] * alpha + back[i, c] * (255 - alpha)) // 255
    out[i, 3] = 255


@case(
    arguments=lambda r: (
        floats(r, 50_000_017, dtype=np.float16),
        floats(r, 50_000_017, dtype=np.float16),
        blank(50_000_017, dtype=np.float16),
    ),
    threads=(50_000_017,),
    sizes=(50_000_017,),
    cuda="""(const __half* x, const __half* skip, __half* out, u32 n) {
        if (X < n) out[X] = (__half)fmaxf((float)x[X] + (float)skip[X], 0.0f); }""",
    library=lambda x, skip, out: (x + skip).relu_(),
)
@vy.kernel
def residual_half(x: Halves, skip: Halves, out: Halves):
    i = vl.global_id()
    out[i] = max(x[i] + skip[i], 0.0)


@case(
    arguments=lambda r: (
        floats(r, 7001, 5003),
        floats(r, 7001),
        floats(r, 5003),
        blank(7001, 5003),
    ),
    threads=(7001 * 5003,),
    sizes=(7001, 5003),
    cuda="""(const float* x, const float* scale, const float* shift, float* out, u32 m, u32 n) {
        if (X >= m * n) return;
        u32 row = X / n, column = X % n;
        out[row * n + column] = x[row * n + column] * scale[row] + shift[column]; }""",
    library=lambda x, scale, shift, out: shift.addcmul(x, scale[:, None]),
)
@vy.kernel
def flat_affine(x: Matrix, scale: Vector, shift: Vector, out: Matrix):
    i, n = vl.global_id(), x.shape[1]
    if i < x.size:
        row, column = i // n, i % n
        out[row, column] = x[row, column] * scale[row] + shift[column]
