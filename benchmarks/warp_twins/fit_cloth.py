"""`examples/fit_cloth.py` in Warp, where a right gradient needs new arrays at each step."""

import numpy as np
import warp as wp

wp.set_module_options({"enable_backward": True})

Sheet = wp.array2d[wp.vec3]
DT, GRAVITY, STEPS_PER_SAMPLE = 0.02, 2.0, 5


@wp.func
def spring(position: Sheet, here: wp.vec3, row: int, column: int):
    if row < 0 or row >= position.shape[0] or column < 0 or column >= position.shape[1]:
        return wp.vec3(0.0)
    offset = position[row, column] - here
    return (1.0 - 1.0 / wp.length(offset)) * offset


@wp.kernel
def step(
    position: Sheet, velocity: Sheet, unknowns: wp.array[wp.vec3], moved: Sheet, pulled: Sheet
):
    row, column = wp.tid()
    here, speed, u = position[row, column], velocity[row, column], unknowns[0]
    springs = spring(position, here, row - 1, column) + spring(position, here, row + 1, column)
    springs += spring(position, here, row, column - 1) + spring(position, here, row, column + 1)
    force = wp.vec3(0.3 * u[2], -GRAVITY, u[2]) - u[1] * speed + u[0] * springs
    new = wp.where(row > 0, speed + DT * force, speed)
    pulled[row, column] = new
    moved[row, column] = here + DT * new


@wp.kernel
def observe(position: Sheet, sample: int, path: wp.array[wp.vec3]):
    path[sample] = position[position.shape[0] // 3, position.shape[1] - 1]


def simulate(unknowns, start, observed, device):
    place = {"dtype": wp.vec3, "device": device, "requires_grad": True}
    unknowns, position = wp.array(unknowns[None], **place), wp.array(start, **place)
    velocity, path = wp.zeros_like(position), wp.zeros(len(observed), **place)
    with wp.Tape() as tape:
        for sample in range(len(observed)):
            for _ in range(STEPS_PER_SAMPLE):
                after = [wp.empty_like(position), wp.empty_like(velocity)]
                wp.launch(
                    step, position.shape, [position, velocity, unknowns], after, device=device
                )
                position, velocity = after
            wp.launch(observe, 1, [position, sample], [path], device=device)
    miss = path.numpy() - observed
    tape.backward(grads={path: wp.array(2 * miss, wp.vec3, device=device)})
    return np.sum(miss**2), unknowns.grad.numpy()[0]
