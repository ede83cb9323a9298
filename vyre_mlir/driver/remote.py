"""The compiler's entry points, as calls to a worker. The caller's own process loads no MLIR."""

import pkgutil
import sys
from collections.abc import Sequence
from typing import Any

from vyre_mlir.artifact.options import Options
from vyre_mlir.artifact.plan import Plan
from vyre_mlir.artifact.target import Target
from vyre_mlir.driver.own_passes import calling_back
from vyre_mlir.errors import needing_the_compiler
from vyre_mlir.program import Program
from vyre_mlir.program.stand_ins import registered_kinds, standing_in
from vyre_mlir.support.isolation import isolated
from vyre_mlir.support.processes import Processes
from vyre_mlir.support.serving import is_worker


def lower(
    prepared: Program, target: Target, options: Options, processes: Processes
) -> tuple[str, Plan]:
    """IREE's input and the plan."""
    lowered: tuple[str, Plan] = _call("compiler:lower", prepared, target, options, processes)
    return lowered


def rewrite(prepared: Program, target: Target, options: Options, processes: Processes) -> Program:
    """What `options.passes`, which are all for the point "dialect", make of a program."""
    return Program.from_lossless(_call("own_passes:rewrite", prepared, target, options, processes))


def snapshots(prepared: Program, target: Target, options: Options) -> list[tuple[str, str]]:
    taken: list[tuple[str, str]] = _call(
        "compiler:snapshots", prepared, target, options, Processes()
    )
    return taken


def _call(
    entry: str, prepared: Program, target: Target, options: Options, processes: Processes
) -> Any:
    with needing_the_compiler(), calling_back(options) as sent:
        data, kinds = prepared.to_lossless(), registered_kinds()
        return isolated(_answer, entry, data, kinds, target, sent, processes=processes)


def _answer(entry: str, data: bytes, kinds: Sequence[tuple[bool, str]], *settings: object) -> Any:
    # MLIR's bindings import NumPy if they can. The lowering never uses it, and it takes 50 ms.
    hides_numpy = is_worker() and "numpy" not in sys.modules
    if hides_numpy:
        sys.modules["numpy"] = None  # type: ignore[assignment]
    try:
        import vyre_mlir.dialect  # noqa: F401
    finally:
        if hides_numpy:
            del sys.modules["numpy"]
    function = pkgutil.resolve_name(f"vyre_mlir.lowering.{entry}")
    with standing_in(kinds):  # The program is decoded only now, when its extensions can be.
        return function(Program.from_lossless(data), *settings)
