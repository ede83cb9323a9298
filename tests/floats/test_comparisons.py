"""A NaN fails every ordered comparison, however plainly a number would pass it."""

import numpy as np

import vyre_mlir as vy
from vyre_mlir import lang as vl


@vy.kernel
def plain_truths(x: vl.Array[vl.f32], holds: vl.Array[vl.u32, 2], quotients: vl.Array[vl.f32]):
    i = vl.global_id()
    size = abs(x[i])
    holds[i, 0] = vl.u32(size >= 0.0)
    holds[i, 1] = vl.u32(size > -1.0)
    holds[i, 2] = vl.u32(-size <= 0.0)
    holds[i, 3] = vl.u32(size > -np.inf)
    holds[i, 4] = vl.u32(size >= -abs(x[1]))
    holds[i, 5] = vl.u32(size * size >= 0.0)
    holds[i, 6] = vl.u32(size + size >= 0.0)
    holds[i, 7] = vl.u32(vl.sqrt(size) >= 0.0)
    holds[i, 8] = vl.u32(vl.exp(x[i]) >= 0.0)
    holds[i, 9] = vl.u32(size <= np.inf)
    for k in range(2):
        holds[i, 10 + k] = vl.u32(size >= -vl.f32(k))
    quotients[i] = x[i] / 1e-10


def test_what_is_true_of_every_magnitude_is_false_of_a_nan(device):
    x, holds = np.float32([np.nan, 1]), np.zeros((2, 12), np.uint32)
    quotients = np.zeros(2, np.float32)
    plain_truths(x, holds, quotients, threads=2, device=device)
    assert holds.tolist() == [[0] * 12, [1] * 12]
    assert np.isnan(quotients[0])
