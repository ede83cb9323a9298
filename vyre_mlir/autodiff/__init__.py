"""Reverse-mode differentiation, from a `Program` to its adjoint. See `docs/gradients.md`."""

from vyre_mlir.autodiff.adjoint import Adjoint, dependents, differentiate
from vyre_mlir.autodiff.launches import Tuning
from vyre_mlir.autodiff.machines import Interpreter, Machine
from vyre_mlir.autodiff.ssa import GradientError

__all__ = [
    "Adjoint",
    "GradientError",
    "Interpreter",
    "Machine",
    "Tuning",
    "dependents",
    "differentiate",
]
