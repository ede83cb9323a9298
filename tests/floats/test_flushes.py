"""`vyre-drop-flushes` changes no random formula, on values around the least normal number."""

import itertools
import random

import numpy as np
import pytest

from benchmarks.accuracy import mismatches
from tests.floats.machine import EXPAND, Machine
from vyre_mlir.lowering import build
from vyre_mlir.lowering.convert import formats

POWERS = 2.0 ** np.array([-127, -126, -125, -104, -103, -102, -75, -63, -1, 0, 23, 127])
SIZES = np.float32([0, 1e-45, np.inf, np.nan, *np.outer(POWERS, [1, 1 + 2**-23, 2 - 2**-23]).flat])
X, Y = np.float32(list(itertools.product([*SIZES, *-SIZES], repeat=2))).T
CONSTANTS = [float(size) for size in SIZES if not 0 < size < 2.0**-126]
UNARY = [
    *map(build.elementwise, ("arith.negf", "math.absf", "math.floor", "math.sqrt")),
    *map(build.elementwise, ("math.exp", "math.tanh", "math.cosh", "math.atan")),
    lambda a: build.fmul(a, a),
    lambda a: formats.from_f16(build.as_bits(a)),
    lambda a: build.convert("uitofp", build.and_(build.as_bits(a), 3), a.type),
]
BINARY = [
    *[build.fadd, build.fsub, build.fmul] * 3,
    build.fdiv,
    lambda a, b: build.fma(a, b, a),
    lambda a, b: build.select(build.compare_floats("olt", a, b), a, b),
    lambda a, b: build.select(build.compare_floats("ogt", a, b), 1.0, 2.0),
]


def formula(seed):
    def emit(*inputs):
        choose = random.Random(seed)

        def term(depth):
            if depth == 0:
                return build.flush(choose.choice(inputs))
            a = term(depth - 1)
            if choose.random() < 0.25:
                return build.flush(choose.choice(UNARY)(a))
            constant = choose.choice(CONSTANTS) * choose.choice([1, -1])
            b = constant if choose.random() < 0.6 else term(choose.randrange(depth))
            return build.flush(choose.choice(BINARY)(*choose.sample([a, b], 2)))

        return term(choose.randint(1, 4))

    return emit


def changes(emit, machine):
    wanted = machine.run(emit, X, Y)
    return mismatches(machine.run(emit, X, Y, passes=("vyre-drop-flushes", *EXPAND)), wanted).any()


MACHINES = [
    Machine("vulkan"),
    Machine("cpu"),
    Machine("cpu", subnormals_are_zero=True),
    Machine("vulkan", fma_flushes=True),
]


@pytest.mark.long
@pytest.mark.parametrize("number", range(len(MACHINES)))
def test_dropping_flushes_changes_no_random_formula(number):
    seeds = range(60 * number, 60 * number + 60)
    assert [seed for seed in seeds if changes(formula(seed), MACHINES[number])] == []


def test_a_sum_of_constants_is_flushed_where_fma_does_the_flushing():
    def emit(x, y):
        return build.flush(build.fsub(1.5 * 2.0**-126, 2.0**-126))

    assert not Machine(fma_flushes=True).run(emit, X, Y).any()


def test_a_sum_with_a_constant_keeps_its_flushes_where_they_matter():
    for constant in (2.0**exponent for exponent in range(-106, -99)):

        def emit(x, y, constant=constant):
            return build.flush(build.fsub(build.flush(x), constant))

        assert not changes(emit, Machine()), constant


def test_a_difference_of_scaled_whole_numbers_keeps_its_flush_where_it_matters():
    for exponent, fraction in itertools.product((-126, -125, -104), (1, 1.5, 1.25, 1 + 2**-23)):

        def emit(x, y, step=2.0**exponent, fraction=fraction):
            a, b = (build.elementwise("math.floor")(build.flush(value)) for value in (x, y))
            terms = build.fmul(a, step * fraction), build.fmul(b, step)
            return build.flush(build.fsub(*map(build.flush, terms)))

        assert not changes(emit, Machine()), (exponent, fraction)
