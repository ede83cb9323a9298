"""Starts the commands that cannot even be imported in an installation with only the runtime."""

import sys
from importlib import import_module

from vyre_mlir.errors import CompileError


def opt() -> int:
    return _start("opt")


def translate() -> int:
    return _start("translate")


def _start(command: str) -> int:
    try:
        module = import_module(f"vyre_mlir.tools.{command}")
    except ModuleNotFoundError as error:
        missing = CompileError(
            f"vyre-{command} needs MLIR's bindings ({error})",
            fix="install vyre-mlir with all its dependencies",
        )
        print(f"error: {missing}", file=sys.stderr)
        return 1
    status: int = module.main()
    return status
