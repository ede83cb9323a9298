"""`examples/particles_to_grid.py` in Warp."""

import warp as wp

Vectors = wp.array[wp.vec2]
CELLS = 128


@wp.kernel
def scatter(position: Vectors, velocity: Vectors, grid: wp.array2d[wp.vec3]):
    p = wp.tid()
    x = position[p] * float(CELLS)
    row, column = int(x.y - 0.5), int(x.x - 0.5)
    f = x - wp.vec2(float(column), float(row))
    a, b, c = wp.vec2(1.5) - f, f - wp.vec2(1.0), f - wp.vec2(0.5)
    weights = wp.matrix_from_rows(
        0.5 * wp.cw_mul(a, a), wp.vec2(0.75) - wp.cw_mul(b, b), 0.5 * wp.cw_mul(c, c)
    )
    carried = wp.vec3(velocity[p].x, velocity[p].y, 1.0)
    for i in range(3):
        for j in range(3):
            grid[row + i, column + j] += weights[i, 1] * weights[j, 0] * carried


def simulate(position, velocity, device):
    particles = [
        wp.array(each, wp.vec2, device=device, copy=False) for each in (position, velocity)
    ]
    grid = wp.zeros((CELLS, CELLS), wp.vec3, device)
    wp.launch(scatter, len(position), [*particles, grid], device=device)
    return grid.numpy()
