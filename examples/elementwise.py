"""y = a·x + y, one thread for each element.

Usage: python examples/elementwise.py [DEVICE]
"""

import sys

import numpy as np

import vyre_mlir as vy
from vyre_mlir import lang as vl


@vy.kernel
def saxpy(a: vl.f32, x: vl.Array[vl.f32], y: vl.Array[vl.f32]):
    i = vl.global_id()
    y[i] = a * x[i] + y[i]


def main(device="auto"):
    x = np.arange(1000, dtype=np.float32)
    y = vy.Array(np.ones_like(x), device)
    saxpy(2.0, x, y)

    result = y.numpy()
    np.testing.assert_array_equal(result, 2 * x + 1)
    print(f"2x + 1 = {np.array2string(result, threshold=8)} on {y.device}")


if __name__ == "__main__":
    main(*sys.argv[1:])
