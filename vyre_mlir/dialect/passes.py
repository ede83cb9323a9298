"""The registry of our passes, and a runner that mixes them with upstream's."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from vyre_mlir.dialect.mlir import ir, passmanager

PassFunction = TypeVar("PassFunction", bound=Callable[..., None])

# A pass takes the top module, then its options by keyword. Its docstring is its reference page.
PASSES: dict[str, Callable[..., None]] = {}


def named_pass(name: str) -> Callable[[PassFunction], PassFunction]:
    def register(function: PassFunction) -> PassFunction:
        PASSES[name] = function
        return function

    return register


def run_passes(module: ir.Operation, names: Iterable[str]) -> None:
    """Run passes of ours and of upstream MLIR, in order, on a module."""
    with module.context, module.location:
        for name in names:
            if name in PASSES:
                PASSES[name](module)
            else:
                manager = passmanager.PassManager.parse(f"any({name})")
                manager.enable_verifier(False)
                manager.run(module)
