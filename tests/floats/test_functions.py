"""The functions at both widths, against mpmath, on the model of a GPU and on real devices."""

import functools
import os
import subprocess
import sys

import numpy as np
import pytest

import vyre_mlir as vy
from tests.convert.test_wide_numbers import hard_reals
from tests.drivers.kit import OLD_LAVAPIPE
from tests.floats.machine import Machine
from tests.floats.test_routines import ERRORS, GPUS
from vyre_mlir.lowering import build
from vyre_mlir.reference.operators import fused_multiply_add
from vyre_mlir.reference.values import double, number_of
from vyre_mlir.runtime.device import find_device

pytest.importorskip("mpmath")
pytest.importorskip("scipy")
from benchmarks import accuracy, functions
from benchmarks.functions import FUNCTIONS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
NEW = [name for name in FUNCTIONS if name not in (*accuracy.FUNCTIONS, "divide", "sqrt")]
OPS = {"divide": "arith.divf", "fmod": "arith.remf", "pow": "math.powf", "hypot": "vyre.length"}
SPLITS = Machine(errors=ERRORS, fused_fma=False, has_doubles=True)
FUSES = Machine(errors=ERRORS, has_doubles=True)


@functools.cache
def judge(name, width):
    return functions.Judge(name, width, 2**11 if FUNCTIONS[name].exact else 2**14)


def on_model(machine, name, width):
    operands = judge(name, width).arguments[: FUNCTIONS[name].in_c.nin]
    op = build.elementwise(OPS.get(name, f"math.{name}"))
    return machine.run(op if width == 64 else lambda *xs: build.flush(op(*xs)), *operands)


def assert_within_bound(name, width, results, flushes=False):
    errors = judge(name, width).errors(results, flushes)
    worst = errors.argmax()
    operands = judge(name, width).arguments[:, worst].tolist()
    assert functions.is_within_bound(name, errors[worst]), (name, operands, results[worst])


def same_bits(a, b):
    return np.where(np.isnan(a), np.isnan(b), (a == b) & (np.signbit(a) == np.signbit(b)))


@pytest.mark.parametrize("gpu", ["keeps", "flushes", "splits and flushes"])
@pytest.mark.parametrize("name", NEW)
def test_the_functions_that_vyre_lacks_are_within_their_bounds(gpu, name):
    assert_within_bound(name, 32, on_model(GPUS[gpu], name, 32))


@pytest.mark.parametrize("name", ["divide", "sqrt"])
def test_a_rough_quotient_or_root_of_doubles_is_mended(name):
    assert_within_bound(name, 64, on_model(FUSES, name, 64))


@pytest.mark.parametrize("kind", ["vulkan", "cpu"])
@pytest.mark.parametrize("name", NEW)
def test_the_fast_forms_of_those_functions_are_close(kind, name):
    x, y = np.random.default_rng(0).uniform([[-0.9], [0.1]], 3, (2, 4096)).astype(np.float32)
    operands = (y, x) if FUNCTIONS[name].in_c.nin == 2 else [y if name == "log10" else x]
    op = build.elementwise(OPS.get(name, f"math.{name}"))
    results = Machine(kind, fast_math=True).run(op, *operands)
    np.testing.assert_allclose(results, FUNCTIONS[name].in_c(*operands), 3e-6, 3e-6)


def test_a_split_fma_of_doubles_rounds_once_even_to_a_subnormal():
    a, b, c = hard_reals(2**14)
    c[::4], c[1::4] = -a[::4] * b[::4], (a * b)[1::4] * 2.0 ** np.resize(range(-110, 60), 2**12)
    edges = np.meshgrid(*[[0.0, -0.0, 5e-324, -0.5, 0.5 + 2**-53, 3, 1e308, np.inf, np.nan]] * 3)
    operands = [np.r_[hard, edge.ravel()] for hard, edge in zip((a, b, c), edges, strict=True)]
    exact = number_of(fused_multiply_add(*map(double, operands)))
    assert same_bits(SPLITS.run(build.fma, *operands), exact).all()


@functools.cache
def on_device(device, width):
    names = NEW if width == 32 else list(FUNCTIONS)
    kernel = vy.compile(functions.program(names, width), device)
    operands = [np.resize(judge(name, width).arguments.T, (2**14, 2)).T for name in names]
    results = functions.evaluate(kernel, operands)
    rows = zip(names, results, strict=True)
    return {name: row[: judge(name, width).arguments.shape[1]] for name, row in rows}


@pytest.mark.parametrize("width", [32, 64])
def test_a_device_is_within_the_bounds(device, width):
    flushes = functions.flushes_doubles(find_device(device))
    for name, results in on_device(device, width).items():
        assert_within_bound(name, width, results, flushes)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_doubles_have_the_cpus_bits_where_fma_is_split_and_division_rough(name):
    assert same_bits(on_model(SPLITS, name, 64), on_device("cpu", 64)[name]).all()


@pytest.mark.long
@pytest.mark.tool(OLD_LAVAPIPE)
def test_a_driver_that_splits_fma_and_folds_unsoundly_is_within_the_bounds():
    command = [sys.executable, functions.__file__, "--device", "vulkan", "--count", "1"]
    environment = os.environ | {"VK_DRIVER_FILES": OLD_LAVAPIPE}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
