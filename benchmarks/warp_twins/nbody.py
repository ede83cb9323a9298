"""`examples/nbody.py` in Warp."""

import warp as wp

Vectors = wp.array[wp.vec3]
DT, SOFTENING = 0.01, 0.01


@wp.kernel
def kick(position: Vectors, velocity: Vectors, mass: wp.array[float]):
    i = wp.tid()
    pull = wp.vec3(0.0)
    for j in range(len(position)):
        offset = position[j] - position[i]
        squared = wp.dot(offset, offset) + SOFTENING
        pull += offset * (mass[j] / (squared * wp.sqrt(squared)))
    velocity[i] += DT * pull


@wp.kernel
def drift(position: Vectors, velocity: Vectors):
    i = wp.tid()
    position[i] += DT * velocity[i]


def simulate(position, velocity, mass, steps, device):
    position, velocity = (wp.array(each, wp.vec3, device=device) for each in (position, velocity))
    mass = wp.array(mass, device=device)
    for _ in range(steps):
        wp.launch(kick, len(mass), [position, velocity, mass], device=device)
        wp.launch(drift, len(mass), [position, velocity], device=device)
    return position.numpy(), velocity.numpy()
