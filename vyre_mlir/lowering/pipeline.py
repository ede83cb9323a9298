"""The way from the `vyre` dialect to IREE's input, as lists of named passes."""

import contextlib
import importlib

for _name in ("convert", "optimize", "floats", "parameters", "vulkan", "cpu", "host"):
    with contextlib.suppress(ModuleNotFoundError):
        importlib.import_module(f"vyre_mlir.lowering.{_name}")

CLEAN_UP = ("canonicalize", "cse")

TO_KERNELS: tuple[str, ...] = (
    "vyre-inline",
    "vyre-canonicalize{keep-effects=true}",
    "vyre-expand-collectives",
    "vyre-dissolve-scopes",
    "vyre-remove-return",
    "vyre-to-kernel",
    "vyre-split-stages",
    *CLEAN_UP,
)

OPTIMIZE: tuple[str, ...] = ()

_FOR_THE_DEVICE = (
    "vyre-emulate-subgroups",
    "vyre-expand-floats",
    "vyre-bind-parameters",
    *CLEAN_UP,
)

TO_TARGET = {
    "vulkan": (*_FOR_THE_DEVICE, "vyre-to-vulkan", "vyre-to-hal"),
    "cpu": (
        "vyre-emulate-subgroups",
        "vyre-expand-floats",
        *CLEAN_UP,
        "vyre-loop-over-lanes",
        "vyre-batch-workgroups",
        "vyre-bind-parameters",
        *CLEAN_UP,
        "vyre-vectorize-lanes",
        *CLEAN_UP,
        "vyre-loop-over-iterations",
        "vyre-vectorize-lanes",
        *CLEAN_UP,
        "vyre-to-cpu",
        "vyre-to-hal",
    ),
}


def pipeline(kind: str, *, optimize: bool = True) -> tuple[str, ...]:
    """Every pass for a kind of target, in order."""
    return (*TO_KERNELS, *(OPTIMIZE if optimize else ()), *TO_TARGET[kind])
