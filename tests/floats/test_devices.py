"""The float routines as compiled for real devices."""

import vyre_mlir as vy
from benchmarks import accuracy


def test_division_and_roots_are_exact_and_functions_within_one_ulp(device):
    kernel = vy.compile(accuracy.program(), device=device)
    assert [name for name, wrong in accuracy.inexact(kernel, 2**16).items() if wrong.any()] == []
    for name, errors in accuracy.function_errors(kernel, 2**16).items():
        assert errors.max() < 0.9, name


def test_fast_math_is_within_what_vulkan_promises_of_a_sine(device):
    kernel = vy.compile(accuracy.program(), device=device, fast_math=True)
    for name, error in accuracy.fast_errors(kernel, 2**14).items():
        assert error < 2**-11, name
