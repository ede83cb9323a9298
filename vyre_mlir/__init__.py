"""Vyre programs on Vulkan or the CPU, through an MLIR dialect and IREE."""

from importlib import import_module
from typing import Any

from vyre_mlir.errors import (
    CompileError,
    DeviceError,
    InputError,
    KernelFault,
    ValidationError,
    VyreError,
    WireError,
)

__version__ = "0.1.0"

# Each layer loads on first use, so that hashing a program or running an artifact needs no MLIR.
_LAYERS = ("ir", "program", "analysis", "reference", "api", "frontend", "runtime", "dialect")
_HOMES = {"to_mlir": "dialect", "from_mlir": "dialect", "kernel": "frontend"}


def __getattr__(name: str) -> Any:
    if not name.startswith("_") and name not in _LAYERS:
        for layer in [_HOMES[name]] if name in _HOMES else _LAYERS:
            try:
                return getattr(import_module(f"vyre_mlir.{layer}"), name)
            except (ImportError, AttributeError):
                continue
    raise AttributeError(f"module 'vyre_mlir' has no attribute {name!r}")


__all__ = [
    "CompileError",
    "DeviceError",
    "InputError",
    "KernelFault",
    "ValidationError",
    "VyreError",
    "WireError",
]
