"""Spreads particles' mass and momentum over a grid, as a step of the material point method does.

It draws the grid's mass and velocity in grid.png.

Usage: python examples/particles_to_grid.py [DEVICE]
"""

import sys

import numpy as np

import vyre_mlir as vy
from vyre_mlir import lang as vl

Vectors = vl.Array[vl.vec2]
CELLS = 128


@vy.kernel
def scatter(position: Vectors, velocity: Vectors, grid: vl.Array[vl.vec3, 2]):
    """Each node of the grid holds a momentum and then a mass. Every particle has a mass of 1."""
    p = vl.global_id()
    x = position[p] * CELLS
    row, column = int(x.y - 0.5), int(x.x - 0.5)
    f = x - vl.vec2(column, row)
    weights = 0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2
    carried = vl.vec3(velocity[p].x, velocity[p].y, 1)
    for i in vl.unroll(range(3)):
        for j in vl.unroll(range(3)):
            # Particles share nodes, so the compiler makes this atomic.
            grid[row + i, column + j] += weights[i].y * weights[j].x * carried


def simulate(position, velocity, device):
    grid = np.zeros((CELLS, CELLS, 3), np.float32)
    scatter(position, velocity, grid, device=device)
    return grid


def problem(particles=200_000):
    """A ring that spins about the centre of the unit square."""
    random = np.random.default_rng(0)
    ring = random.triangular(0.1, 0.3, 0.45, particles) * np.exp(
        2j * np.pi * random.random(particles)
    )
    return [
        z.astype(np.complex64).view(np.float32).reshape(-1, 2)
        for z in (ring + 0.5 + 0.5j, 1j * ring)
    ]


def check(grid, position, velocity):
    expected, x = np.zeros(grid.shape), position.astype(np.float64) * CELLS
    carried = np.column_stack([velocity, np.ones(len(x))])
    for step in np.ndindex(3, 3):
        node = (x - 0.5).astype(int) + step
        distance = np.abs(x - node)
        weight = np.where(distance < 0.5, 0.75 - distance**2, 0.5 * (1.5 - distance) ** 2).prod(1)
        np.add.at(expected, (node[:, 1], node[:, 0]), weight[:, None] * carried)
    np.testing.assert_allclose(grid, expected, atol=1e-5 * expected.max())


def main(device="auto"):
    from matplotlib.figure import Figure

    given = problem()
    grid = simulate(*given, device)
    check(grid, *given)

    figure, every = Figure((6, 6), layout="constrained"), np.arange(2, CELLS, 6)
    axes, nodes = figure.subplots(), grid[np.ix_(every, every)]
    axes.imshow(grid[..., 2], origin="lower")
    axes.quiver(every, every, *(nodes[..., k] / nodes[..., 2].clip(1) for k in (0, 1)), color="w")
    figure.savefig("grid.png")
    print(
        f"Wrote grid.png. The grid holds a mass of {grid[..., 2].sum():,.0f}, and matches NumPy's."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
