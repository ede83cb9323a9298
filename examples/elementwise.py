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


def show(label, values):
    print(f"{label:>8} = {' '.join(f'{value:2.0f}' for value in values[:8])} ... {values[-1]:,.0f}")


def main(device="auto"):
    x = np.arange(1_000_000, dtype=np.float32)
    y = vy.Array(np.ones_like(x), device)
    print(f"A Python function, compiled through MLIR and run on {y.device}:\n")

    saxpy(2.0, x, y)

    result = y.numpy()
    show("x", x)
    show("2x + 1", result)
    np.testing.assert_array_equal(result, 2 * x + 1)
    print(f"\nAll {len(x):,} results match NumPy's. Next: docs/tutorial.md")


if __name__ == "__main__":
    main(*sys.argv[1:])
