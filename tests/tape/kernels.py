"""Kernels that the tests of tapes share, and a judge for their gradients."""

from typing import TypeVar

import numpy as np

import vyre_mlir as vy
from vyre_mlir import lang as vl

Real = TypeVar("Real", vl.f32, vl.f64)
Reals = vl.Array[Real]


@vy.kernel
def square(x: Reals):
    x[vl.global_id()] *= x[vl.global_id()]


@vy.kernel
def multiply(x: Reals, y: Reals, out: Reals):
    i = vl.global_id()
    out[i] = x[i] * y[i]


@vy.kernel
def scale(x: Reals, factor: Real, out: Reals):
    out[vl.global_id()] = factor * x[vl.global_id()]


@vy.kernel
def swing(angle: Reals, speed: Reals, gravity: Real):
    i = vl.global_id()
    speed[i] -= 0.1 * gravity * vl.sin(angle[i])
    angle[i] += 0.1 * speed[i]


def singles(*numbers):
    return np.array(numbers, np.float32)


def doubles(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(0.5, 1.5, shape)


def assert_agrees_with_differences(function, *arguments, **options):
    """`function` may overwrite its f64 arguments, and returns an array. The tape's is returned."""
    inputs = [np.array(each) for each in arguments]
    with vy.Tape(**options) as tape:
        output = function(*inputs)
    seed = doubles(*output.shape, seed=1)
    gradients = tape.vjp([output], [seed], inputs)
    for at, gradient in enumerate(gradients):
        direction = doubles(*gradient.shape, seed=2) - 0.9

        def moved(step, at=at, direction=direction):
            given = [np.array(each) for each in arguments]
            given[at] += step * direction
            return np.sum(seed * np.asarray(function(*given)))

        expected = (moved(1e-6) - moved(-1e-6)) / 2e-6
        np.testing.assert_allclose(np.sum(gradient * direction), expected, rtol=1e-6, atol=1e-8)
    return tape
