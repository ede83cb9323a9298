"""The compiler's entry points, as calls to a worker. The caller's own process loads no MLIR."""

import sys
from collections.abc import Sequence
from typing import Any

from vyre_mlir.artifact.options import Options
from vyre_mlir.artifact.plan import Plan
from vyre_mlir.artifact.target import Target
from vyre_mlir.errors import needing_the_compiler
from vyre_mlir.program import Program
from vyre_mlir.program.stand_ins import registered_kinds, standing_in
from vyre_mlir.support.isolation import isolated
from vyre_mlir.support.processes import Processes
from vyre_mlir.support.serving import is_worker


def lower(
    source: Program | str, target: Target, options: Options, processes: Processes
) -> tuple[str, Plan]:
    """IREE's input and the plan, for a prepared program or for the text of kernel IR."""
    entry = "lower_kernel_ir" if isinstance(source, str) else "lower"
    lowered: tuple[str, Plan] = _call(entry, source, target, options, processes)
    return lowered


def snapshots(prepared: Program, target: Target, options: Options) -> list[tuple[str, str]]:
    taken: list[tuple[str, str]] = _call("snapshots", prepared, target, options, Processes())
    return taken


def _call(
    entry: str, source: Program | str, target: Target, options: Options, processes: Processes
) -> Any:
    data = source if isinstance(source, str) else source.to_lossless()
    with needing_the_compiler():
        kinds = registered_kinds()
        return isolated(_answer, entry, data, kinds, target, options, processes=processes)


def _answer(
    entry: str, data: bytes | str, kinds: Sequence[tuple[bool, str]], *settings: object
) -> Any:
    # MLIR's bindings import NumPy if they can. The lowering never uses it, and it takes 50 ms.
    hides_numpy = is_worker() and "numpy" not in sys.modules
    if hides_numpy:
        sys.modules["numpy"] = None  # type: ignore[assignment]
    try:
        import vyre_mlir.dialect  # noqa: F401
    finally:
        if hides_numpy:
            del sys.modules["numpy"]
    from vyre_mlir.lowering import compiler

    with standing_in(kinds):  # The program is decoded only now, when its extensions can be.
        source = data if isinstance(data, str) else Program.from_lossless(data)
        return getattr(compiler, entry)(source, *settings)
