"""The 18 scale programs as Numba loops: what someone would write who had only the CPU in mind.

Each does the arithmetic of its program, with the loops in the order that suits caches and SIMD,
with private sums in place of atomics, and with no bounds checks. Floats keep IEEE rules, but
subnormals are not flushed. A function takes the program's inputs in order, and then its result.
"""

import itertools
from collections.abc import Callable

import numpy as np
from numba import get_num_threads, njit, prange, types
from numba.extending import intrinsic
from numba.np.unsafe.ndarray import to_fixed_tuple

u32, f32 = np.uint32, np.float32
parallel = njit(parallel=True, error_model="numpy")
serial = njit(error_model="numpy")

LANES = 256  # The programs keep this many partial sums of floats, so SIMD needs no reordering.
PARTS = 16  # Pieces of a reduction, to be shared among the cores.


@parallel
def matmul(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    n = int(np.sqrt(out.size))
    left, right, result = a.reshape(n, n), b.reshape(n, n), out.reshape(n, n)
    for row in prange(n):
        sums = np.zeros(n, u32)
        for k in range(n):
            factor = left[row, k]
            for column in range(n):
                sums[column] += factor * right[k, column]
        result[row] = sums


@parallel
def matmul_tiled(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """Tiles of 16 rows and 16 terms, as in the program, but as wide as the matrix."""
    n = int(np.sqrt(out.size))
    left, right = a.reshape(n, n), b.reshape(n, n)
    for tile in prange(n // 16):
        sums = np.zeros((16, n), u32)
        for first in range(0, n, 16):
            for row in range(16):
                for k in range(first, first + 16):
                    factor = left[16 * tile + row, k]
                    for column in range(n):
                        sums[row, column] += factor * right[k, column]
        out.reshape(n // 16, 16, n)[tile] = sums


@parallel
def softmax(x: np.ndarray, out: np.ndarray) -> None:
    blocks = x.reshape(PARTS, -1, LANES)
    peaks, sums = np.empty(PARTS, f32), np.empty(PARTS, f32)
    for part in prange(PARTS):
        best = blocks[part, 0].copy()
        for row in blocks[part]:
            for lane in range(LANES):
                best[lane] = row[lane] if row[lane] > best[lane] else best[lane]
        peaks[part] = best.max()
    peak = peaks.max()
    for part in prange(PARTS):
        partial = np.zeros(LANES, f32)
        for row in blocks[part]:
            for lane in range(LANES):
                partial[lane] += np.exp(row[lane] - peak)
        sums[part] = partial.sum()
    total = f32(sums.sum())
    for i in prange(x.size):
        out[i] = np.exp(x[i] - peak) / total


@serial
def _moments(rows: np.ndarray) -> tuple[float, float]:
    sums, squares = np.zeros(LANES, f32), np.zeros(LANES, f32)
    for row in rows:
        for lane in range(LANES):
            sums[lane] += row[lane]
            squares[lane] += row[lane] * row[lane]
    return sums.sum(), squares.sum()


@parallel
def layer_norm(x: np.ndarray, out: np.ndarray) -> None:
    blocks, total, squares = x.reshape(PARTS, -1, LANES), 0.0, 0.0
    for part in prange(PARTS):
        first, second = _moments(blocks[part])
        total += first
        squares += second
    mean = f32(total / x.size)
    scale = f32(1 / np.sqrt(squares / x.size - mean * mean + 1e-5))
    for i in prange(x.size):
        out[i] = (x[i] - mean) * scale


@parallel
def rms_norm(x: np.ndarray, out: np.ndarray) -> None:
    blocks, squares = x.reshape(PARTS, -1, LANES), 0.0
    for part in prange(PARTS):
        partial = np.zeros(LANES, f32)
        for row in blocks[part]:
            for lane in range(LANES):
                partial[lane] += row[lane] * row[lane]
        squares += partial.sum()
    scale = f32(1 / np.sqrt(squares / x.size + 1e-5))
    for i in prange(x.size):
        out[i] = x[i] * scale


@njit(inline="always")
def _score(query: np.ndarray, key: np.ndarray) -> float:
    dot = f32(0)
    for d in range(64):
        dot += query[d] * key[d]
    return dot * f32(0.125)


@parallel
def attention(q: np.ndarray, k: np.ndarray, v: np.ndarray, out: np.ndarray) -> None:
    """Three passes over the keys for each row, as in the program, which stores no scores."""
    queries, keys, values = q.reshape(-1, 64), k.reshape(-1, 64), v.reshape(-1, 64)
    for row in prange(len(queries)):
        query, peak, total, sums = queries[row], f32(-np.inf), f32(0), np.zeros(64, f32)
        for j in range(len(keys)):
            peak = max(peak, _score(query, keys[j]))
        for j in range(len(keys)):
            total += np.exp(_score(query, keys[j]) - peak)
        for j in range(len(keys)):
            weight = np.exp(_score(query, keys[j]) - peak) / total
            for d in range(64):
                sums[d] += weight * values[j, d]
        out.reshape(-1, 64)[row] = sums


@parallel
def gelu(x: np.ndarray, out: np.ndarray) -> None:
    for i in prange(x.size):
        inner = f32(0.7978846) * (x[i] + f32(0.044715) * (x[i] * x[i] * x[i]))
        out[i] = f32(0.5) * (x[i] * (f32(1) + np.tanh(inner)))


@parallel
def reduce_sum(values: np.ndarray, out: np.ndarray) -> None:
    blocks, sums = values.reshape(PARTS, -1), np.empty(PARTS, u32)
    for part in prange(PARTS):
        block, total = blocks[part], u32(0)
        for i in range(block.size):
            total = u32(total + block[i])
        sums[part] = total
    out[0] = sums.sum()


@parallel
def prefix_scan(x: np.ndarray, out: np.ndarray) -> None:
    """The program's three phases. A block is scanned in one pass, not in its ten."""
    blocks, results = x.reshape(-1, 1024), out.reshape(-1, 1024)
    offsets = np.empty(len(blocks), u32)
    for block in prange(len(blocks)):
        total = u32(0)
        for i in range(1024):
            total = u32(total + blocks[block, i])
            results[block, i] = total
    before = u32(0)
    for block in range(len(blocks)):
        offsets[block] = before
        before = u32(before + results[block, -1])
    for block in prange(len(blocks)):
        row, offset = results[block], offsets[block]
        for i in range(1024):
            row[i] += offset


@parallel
def histogram_atomic_scatter(x: np.ndarray, out: np.ndarray) -> None:
    blocks, bins = x.reshape(PARTS, -1), np.zeros((PARTS, out.size), u32)
    for part in prange(PARTS):
        mine = bins[part]
        for value in blocks[part]:
            if value < 256:
                mine[value] += u32(1)
    out[:] = bins.sum(axis=0)


@parallel
def histogram(x: np.ndarray, out: np.ndarray) -> None:
    """Every bin looks at every value, as in the program, with the bins side by side in SIMD."""
    blocks, bins = x.reshape(PARTS, -1), np.empty((PARTS, 256), u32)
    for part in prange(PARTS):
        wanted, counts = np.arange(256).astype(u32), np.zeros(256, u32)
        for value in blocks[part]:
            for index in range(256):
                counts[index] += u32(wanted[index] == value)
        bins[part] = counts
    out[:] = bins.sum(axis=0)


@parallel
def aho_corasick_bounded(
    haystack: np.ndarray, transitions: np.ndarray, accept: np.ndarray, out: np.ndarray
) -> None:
    for i in prange(haystack.size):
        state = u32(0)
        for step in range(u32(max(np.int64(i) - 15, 0)), u32(i + 1)):
            state = transitions[u32(state * u32(256) + haystack[step])]
        out[i] = accept[state]


@parallel
def substring_search(haystack: np.ndarray, needle: np.ndarray, out: np.ndarray) -> None:
    wanted = to_fixed_tuple(needle, 8)
    for i in prange(haystack.size - 7):
        found = True
        for k in range(8):
            found &= haystack[np.uint64(i + k)] == wanted[k]
        out[i] = found
    out[-7:] = 0


@parallel
def bitset_and(lhs: np.ndarray, rhs: np.ndarray, out: np.ndarray) -> None:
    for i in prange(out.size):
        out[i] = lhs[i] & rhs[i]


@intrinsic
def _popcount(_: object, word: types.Integer) -> tuple[object, Callable[..., object]]:
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@parallel
def bitset_popcount(x: np.ndarray, out: np.ndarray) -> None:
    for i in prange(out.size):
        out[i] = _popcount(x[i])


@parallel
def csr_forward_traverse(
    nodes: np.ndarray,
    offsets: np.ndarray,
    targets: np.ndarray,
    kinds: np.ndarray,
    tags: np.ndarray,
    frontier: np.ndarray,
    out: np.ndarray,
) -> None:
    """Numba has no atomics on the CPU, so each thread sets bits of its own."""
    parts = get_num_threads()
    reached = np.empty((parts, out.size), u32)
    for part in prange(parts):
        mine = reached[part]
        mine[:] = 0
        for node in range(part * nodes.size // parts, (part + 1) * nodes.size // parts):
            if frontier[node >> 5] >> (node & 31) & 1:
                for edge in range(offsets[node], offsets[node + 1]):
                    target = targets[edge]
                    if kinds[edge] != 0 and target < nodes.size:
                        mine[target >> 5] |= 1 << (target & 31)
    for word in prange(out.size):
        bits = u32(0)
        for part in range(parts):
            bits |= reached[part, word]
        out[word] = bits


@serial
def fnv1a32(x: np.ndarray, out: np.ndarray) -> None:
    """One chain of dependent steps, so it runs on one core."""
    state = u32(0x811C9DC5)
    for value in x:
        state = u32(u32(state ^ (value & u32(255))) * u32(0x01000193))
    out[0] = state


_BLAKE3_IV = (0x6A09E667, 0xBB67AE85, 0x3C6EF372, 0xA54FF53A)
_BLAKE3_ORDER = (2, 6, 3, 10, 7, 0, 4, 13, 1, 11, 12, 5, 9, 14, 15, 8)
_BLAKE3_SCHEDULE = np.array(
    list(itertools.accumulate([_BLAKE3_ORDER] * 6, np.take, initial=np.arange(16)))
)


@njit(inline="always")
def _mix(v: np.ndarray, a: int, b: int, c: int, addend: int, turn: int) -> None:
    v[a] += v[b] + addend
    word = v[c] ^ v[a]
    v[c] = word >> turn | word << (32 - turn)


@serial
def blake3_compress(
    chaining: np.ndarray, message: np.ndarray, params: np.ndarray, out: np.ndarray
) -> None:
    """There is only one block, so it runs on one core."""
    v = np.empty(16, u32)
    for i in range(4):
        v[i], v[4 + i], v[8 + i], v[12 + i] = chaining[i], chaining[4 + i], _BLAKE3_IV[i], params[i]
    for order in _BLAKE3_SCHEDULE:
        for i in range(8):
            slant = i // 4
            a, b, c, d = (
                i % 4,
                4 + (i + slant) % 4,
                8 + (i + 2 * slant) % 4,
                12 + (i + 3 * slant) % 4,
            )
            _mix(v, a, b, d, message[order[2 * i]], 16)
            _mix(v, c, d, b, u32(0), 12)
            _mix(v, a, b, d, message[order[2 * i + 1]], 8)
            _mix(v, c, d, b, u32(0), 7)
    for i in range(8):
        out[i] = v[i] ^ v[8 + i]
