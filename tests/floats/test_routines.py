"""The float routines, run on a model of a GPU that is as inexact as Vulkan allows."""

import functools
import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import accuracy
from benchmarks.accuracy import FUNCTIONS, mismatches
from tests.floats.machine import Machine, fma
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.convert import formats
from vyre_mlir.lowering.floats import coefficients

ARGUMENTS = accuracy.arguments(2**15)
SQRT = build.elementwise("math.sqrt")
ERRORS = (-3, -2, -1, 0, 1, 2, 3)
GPUS = {
    "keeps": Machine(errors=ERRORS),
    "flushes": Machine(errors=ERRORS, flushes=True),
    "flushes in Fma": Machine(errors=ERRORS, fma_flushes=True),
    "splits and keeps": Machine(errors=ERRORS, fused_fma=False),
    "splits and flushes": Machine(errors=ERRORS, fused_fma=False, flushes=True),
}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=GPUS.values(), ids=GPUS)
def gpu(request):
    return request.param


def flushed(name):
    return lambda *operands: build.flush(build.emit(name, ir.F32Type.get(), *operands))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_well_within_one_ulp(gpu, name):
    results = gpu.run(flushed(f"math.{name}"), ARGUMENTS)
    assert accuracy.ulp_errors(name, ARGUMENTS, results).max() < 0.9


def test_division_is_correctly_rounded(gpu):
    a, b = map(accuracy.flush, accuracy.divisions(2**17))
    assert not mismatches(gpu.run(flushed("arith.divf"), a, b), a / b).any()


def as_in_vyre(name):
    return lambda *operands: flushed(name)(*map(build.flush, operands))


def hard_triples(count=2**15):
    """Operands of every size, ties that a small term breaks, cancellation, and results at 2⁻¹²⁶."""
    random = np.random.default_rng(0)

    def beside(x):
        steps = random.integers(-2, 3, count, np.int32)
        return (np.float32(x).view(np.int32) + steps).view(np.float32)

    def scaled(low, high):
        return np.float32(random.choice([-1, 1], count) * 2.0 ** random.integers(low, high, count))

    a, b, c = random.integers(0, 2**32, (3, count), np.uint32).view(np.float32)
    short = (a.view(np.uint32) & 0x807F_F800 | 0x3F80_0000).view(np.float32)
    x, least = np.float32(random.uniform(1, 2, count)) * scaled(-60, 0), accuracy.LEAST
    addend = beside(np.float32(random.choice([1, 1.5], count)) * scaled(-126, -99))
    triples = [
        (a, b, c),
        (a, b, beside(-a * b)),
        (a, b, a * b * scaled(-30, 30)),
        (short, np.roll(short, 1), scaled(-120, -20)),
        (x, beside(2.0**-24 / x), beside(scaled(0, 1))),
        (x, beside(least / x), least * np.float32(random.integers(-2, 3, count))),
        (x * 2.0**-20, scaled(-135, -125) / x, least * scaled(0, 1)),
        (x, beside((least * scaled(0, 1) - addend.astype(float)) / x), addend),
        (x, -addend / x, addend),
        (1 / x, beside(accuracy.GREATEST * x), scaled(100, 128)),
        np.stack(np.meshgrid(*[accuracy.SPECIAL] * 3)).reshape(3, -1),
    ]
    return accuracy.flush(np.concatenate(triples, axis=1, dtype=np.float32))


def test_an_fma_rounds_once_even_up_to_the_least_normal_number(gpu):
    a, b, c = hard_triples()
    exact = np.float32(fma(*(x.astype(float) for x in (a, b, c))))
    assert not mismatches(gpu.run(as_in_vyre("math.fma"), a, b, c), exact).any()


def test_a_product_rounds_up_to_the_least_normal_number(gpu):
    a, b, _ = hard_triples()
    assert ((abs(a * b) == accuracy.LEAST) & (abs(a.astype(float) * b) < accuracy.LEAST)).any()
    assert not mismatches(gpu.run(as_in_vyre("arith.mulf"), a, b), a * b).any()


def test_the_reciprocals_nearest_to_a_tie_are_correctly_rounded():
    b = np.arange(2**23, 2**24, dtype=float)
    b = np.float32(b[abs(2.0**47 / b % 1 - 0.5) < 2**-12])
    for error, is_fused in itertools.product((-3, -1, 1, 3), (True, False)):
        results = Machine(errors=(error,), fused_fma=is_fused).run(lambda x: build.fdiv(1.0, x), b)
        assert not mismatches(results, 1 / b).any(), error


@pytest.mark.parametrize(
    "divisor", [3, -0.1, 768, 1.9999999, -4, 2.0**127, 2.0**-126, 3e38, 0, -0.0, np.inf, np.nan]
)
def test_division_by_a_constant_is_correctly_rounded(gpu, divisor):
    results = gpu.run(lambda x: build.flush(build.fdiv(x, float(divisor))), ARGUMENTS)
    assert not mismatches(results, ARGUMENTS / np.float32(divisor)).any()


def test_a_reciprocal_is_correctly_rounded(gpu):
    x = accuracy.flush(accuracy.divisions(2**12)[1])
    assert not mismatches(gpu.run(lambda x: build.flush(build.fdiv(1.0, x)), x), 1 / x).any()


# What is known of a root's operand decides which special cases its code has.
RADICANDS = {
    "anything": (lambda x: x, lambda x: x),
    "positive": (build.fabs, abs),
    "nonzero": (
        lambda x: build.select(build.compare_floats("olt", x, 1.0), -4.0, 3.0),
        lambda x: np.float32(np.where(x < 1, -4, 3)),
    ),
    **{
        f"at least 2**{e}": (
            lambda x, e=e: build.fadd(build.fabs(x), 2.0**e),
            lambda x, e=e: abs(x) + np.float32(2.0**e),
        )
        for e in (-64, -65, -120)
    },
}


@functools.cache
def hard_roots():
    """The usual hard cases, and the roots that are all ones, at every other exponent."""
    largest = np.outer([4 - 2.0**-22, 4 - 2.0**-21], 4.0 ** np.arange(-63, 63))
    return np.concatenate([accuracy.roots(2**14), np.float32(largest).ravel()])


@pytest.mark.parametrize("radicand", RADICANDS)
def test_a_root_and_its_reciprocal_each_round_correctly(gpu, radicand):
    (emit, compute), x = RADICANDS[radicand], hard_roots()
    exact = np.sqrt(compute(x))
    assert not mismatches(gpu.run(lambda x: SQRT(emit(x)), x), exact).any()
    assert not mismatches(gpu.run(lambda x: build.fdiv(1.0, SQRT(emit(x))), x), 1 / exact).any()


@pytest.mark.long
@pytest.mark.parametrize("error", ERRORS)
def test_every_significand_has_the_right_root_and_reciprocals(error):
    run = Machine(errors=(error,)).run
    for start in range(0x3F80_0000, 0x4080_0000, 2**19):
        x = np.arange(start, start + 2**19, dtype=np.uint32).view(np.float32)
        assert (run(SQRT, x) == np.sqrt(x)).all()
        assert (run(lambda x: build.fdiv(1.0, SQRT(x)), x) == 1 / np.sqrt(x)).all()
        assert (run(lambda x: build.fdiv(1.0, x), x) == 1 / x).all()


@pytest.mark.parametrize("kind", ["vulkan", "cpu"])
@pytest.mark.parametrize("flushes", [False, True])
def test_a_flush_keeps_the_sign_and_all_that_is_not_subnormal(kind, flushes):
    x = np.concatenate([ARGUMENTS, np.float32([1e-45, -1e-45, 1.1754942e-38, -1.1754942e-38])])
    assert not mismatches(Machine(kind, flushes).run(build.flush, x), x).any()


def test_every_f16_widens_exactly(gpu):
    halves = np.arange(2**16, dtype=np.uint32)
    results = gpu.run(lambda x: formats.from_f16(build.as_bits(x)), halves.view(np.float32))
    assert not mismatches(results, np.float32(np.uint16(halves).view(np.float16))).any()


def test_hiding_a_float_keeps_its_bits_on_the_largest_grid():
    assert not mismatches(Machine().run(build.elementwise("vyre.hide"), ARGUMENTS), ARGUMENTS).any()


@pytest.mark.parametrize("kind", ["vulkan", "cpu"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_fast_functions_are_close_and_give_nan_only_outside_their_domain(kind, name):
    results = Machine(kind, fast_math=True).run(build.elementwise(f"math.{name}"), ARGUMENTS)
    assert accuracy.fast_error(name, ARGUMENTS, results) < 3e-6
    finite = np.isfinite(ARGUMENTS)
    assert (np.isnan(results) == np.isnan(getattr(np, name)(ARGUMENTS)))[finite].all()


@pytest.mark.long
def test_the_coefficients_are_those_that_the_script_derives():
    pytest.importorskip("mpmath")
    script = Path(__file__).parents[2] / "scripts" / "fit_polynomials.py"
    derived = {}
    exec(subprocess.run([sys.executable, script], capture_output=True, check=True).stdout, derived)
    for name in filter(str.isupper, vars(coefficients)):
        theirs, ours = derived[name], getattr(coefficients, name)
        if isinstance(ours, dict):  # Another LAPACK may round an `f32` fit differently.
            assert theirs[32] == pytest.approx(ours[32], rel=1e-2), name
            theirs, ours = theirs.get(64), ours.get(64)
        assert theirs == ours, name
