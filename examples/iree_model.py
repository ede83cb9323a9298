"""Links a Vyre kernel into an ordinary IREE model, and runs that with IREE's own commands.

Usage: python examples/iree_model.py [cpu | vulkan]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import vyre_mlir as vy
from vyre_mlir import BufferDecl, DataType, Expr, Node, export

# A dense layer, then the kernel, then a sum of each row. IREE compiles all but the kernel.
MODEL = """
func.func @model(%x: tensor<8x16xf32>, %weights: tensor<16x32xf32>) -> tensor<8xf32> {
  %zeros = arith.constant dense<0.0> : tensor<8x32xf32>
  %dense = linalg.matmul ins(%x, %weights : tensor<8x16xf32>, tensor<16x32xf32>)
                         outs(%zeros : tensor<8x32xf32>) -> tensor<8x32xf32>
  %flat = tensor.collapse_shape %dense [[0, 1]] : tensor<8x32xf32> into tensor<256xf32>
  %active = call @leaky_relu(%flat) : (tensor<256xf32>) -> tensor<256xf32>
  %rows = tensor.expand_shape %active [[0, 1]] output_shape [8, 32]
      : tensor<256xf32> into tensor<8x32xf32>
  %start = arith.constant dense<0.0> : tensor<8xf32>
  %sums = linalg.reduce { arith.addf } ins(%rows : tensor<8x32xf32>) outs(%start : tensor<8xf32>)
      dimensions = [1]
  return %sums : tensor<8xf32>
}
"""


def leaky_relu(count):
    buffers = [
        BufferDecl.read("x", 0, DataType.F32).with_count(count),
        BufferDecl.output("y", 1, DataType.F32).with_count(count),
    ]
    x = Expr.load("x", Expr.gid_x())
    return vy.Program.wrapped(buffers, (64, 1, 1), [Node.store("y", Expr.gid_x(), x.max(x * 0.25))])


def main(device="cpu"):
    target, driver = {"cpu": (None, "local-task"), "vulkan": ("vulkan-baseline", "vulkan")}[device]
    text = export.to_iree(leaky_relu(256), target, name="leaky_relu") + MODEL
    random = np.random.default_rng(0)
    x, weights = (random.standard_normal(shape, np.float32) for shape in ((8, 16), (16, 32)))

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.mlir").write_text(text)
        np.save(folder / "x.npy", x)
        np.save(folder / "weights.npy", weights)
        for command in (
            ["iree-compile", *export.iree_flags(target), "model.mlir", "-o", "model.vmfb"],
            [
                *("iree-run-module", "--module=model.vmfb", f"--device={driver}"),
                *("--function=model", "--input=@x.npy", "--input=@weights.npy", "--output=@y.npy"),
            ],
        ):
            print("$", *command, flush=True)
            subprocess.run(command, cwd=folder, check=True)
        sums = np.load(folder / "y.npy")

    dense = x @ weights
    np.testing.assert_allclose(sums, np.maximum(dense, dense / 4).sum(axis=1), rtol=1e-4)
    print("The sums agree with NumPy:", sums)


if __name__ == "__main__":
    main(*sys.argv[1:])
