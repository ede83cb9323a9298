"""`examples/conjugate_gradients.py` in Warp."""

import warp as wp

Field, Vector = wp.array2d[wp.float64], wp.array[wp.float64]


@wp.func
def get(u: Field, i: int, j: int):
    if i < 0 or j < 0 or i >= u.shape[0] or j >= u.shape[1]:
        return wp.float64(0.0)
    return u[i, j]


@wp.kernel
def laplacian(u: Field, out: Field):
    i, j = wp.tid()
    around = get(u, i - 1, j) + get(u, i + 1, j) + get(u, i, j - 1) + get(u, i, j + 1)
    out[i, j] = wp.float64(4.0) * u[i, j] - around


@wp.kernel
def advance(step: wp.float64, p: Vector, q: Vector, x: Vector, r: Vector):
    i = wp.tid()
    x[i] += step * p[i]
    r[i] -= step * q[i]


@wp.kernel
def turn(ratio: wp.float64, r: Vector, p: Vector):
    i = wp.tid()
    p[i] = r[i] + ratio * p[i]


def simulate(charge, tolerance, device):
    r, p = (wp.array(charge.ravel(), device=device) for _ in range(2))
    x, q = (wp.zeros(charge.size, wp.float64, device) for _ in range(2))
    error, shape = wp.utils.array_inner(r, r), charge.shape
    while error > tolerance**2:
        wp.launch(laplacian, shape, [p.reshape(shape), q.reshape(shape)], device=device)
        wp.launch(advance, len(x), [error / wp.utils.array_inner(p, q), p, q, x, r], device=device)
        before, error = error, wp.utils.array_inner(r, r)
        wp.launch(turn, len(x), [error / before, r, p], device=device)
    return x.numpy().reshape(shape)
