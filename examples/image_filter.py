"""Draws the Mandelbrot set, finds its edges with the Sobel filter, and writes both to edges.png.

Usage: python examples/image_filter.py [DEVICE]
"""

import math
import sys

import numpy as np
from matplotlib.image import imsave

import vyre_mlir as vy
from vyre_mlir import lang as vl

Image = vl.Array[vl.u8, 2]
SOBEL = ((-1, 0, 1), (-2, 0, 2), (-1, 0, 1))
STEPS = 32


@vy.kernel(workgroup=(16, 16))
def draw(image: Image):
    x, y = vl.global_id(0), vl.global_id(1)
    height, width = image.shape
    c_real, c_imag = (x - 0.72 * width) * 2.6 / height, (y - height / 2) * 2.6 / height
    real, imag, steps = 0.0, 0.0, 0
    while steps < STEPS and real**2 + imag**2 < 4:
        real, imag = real**2 - imag**2 + c_real, 2 * real * imag + c_imag
        steps += 1
    image[y, x] = 0 if steps == STEPS else 255 * steps // STEPS


def pixel(image, y, x):
    """Reads a pixel. A position outside the image gives the nearest pixel on the border."""
    height, width = image.shape
    return image[vl.clamp(y, 0, height - 1), vl.clamp(x, 0, width - 1)]


@vy.kernel(workgroup=(16, 16))
def sobel(image: Image, edges: Image):
    x, y = vl.global_id(0), vl.global_id(1)
    across, down = 0, 0
    for i in vl.unroll(range(3)):
        for j in vl.unroll(range(3)):
            shade = pixel(image, y + i - 1, x + j - 1)
            across += SOBEL[i][j] * shade
            down += SOBEL[j][i] * shade
    edges[y, x] = min(255, int(2 * math.sqrt(across**2 + down**2)))


def sobel_in_numpy(image):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1, "edge"), (3, 3))
    across, down = (np.einsum("yxij,ij->yx", windows, w) for w in (SOBEL, np.transpose(SOBEL)))
    return np.minimum(255, 2 * np.sqrt(across**2 + down**2)).astype(np.uint8)


def main(device="auto"):
    image, edges = (vy.Array.zeros((450, 550), np.uint8, device) for _ in range(2))
    draw(image)
    sobel(image, edges)

    np.testing.assert_array_equal(edges.numpy(), sobel_in_numpy(image.numpy()))
    imsave("edges.png", np.hstack([image.numpy(), edges.numpy()]), cmap="gray")
    print("Wrote edges.png, whose edges match NumPy's.")


if __name__ == "__main__":
    main(*sys.argv[1:])
