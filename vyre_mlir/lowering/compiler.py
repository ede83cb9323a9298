"""Runs the pipeline on a program, as far as the text that IREE's compiler takes."""

import contextlib
import functools
import itertools
import os
import threading
from collections.abc import Iterator

from vyre_mlir.artifact.options import Options
from vyre_mlir.artifact.plan import Plan
from vyre_mlir.artifact.target import Target
from vyre_mlir.dialect import import_program, new_context
from vyre_mlir.dialect.diagnostics import describe_errors
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import run_passes
from vyre_mlir.dialect.trail import Trail, leaving_a_trail
from vyre_mlir.errors import CompileError
from vyre_mlir.lowering.convert import replay  # noqa: F401  # It lowers extensions in a worker.
from vyre_mlir.lowering.kernel import attach_target, kernels, plan_of
from vyre_mlir.lowering.own_passes import Steps, steps_for
from vyre_mlir.lowering.parameters import note_uniforms
from vyre_mlir.program import Program

# Our ops and passes are Python, so threads would gain nothing inside MLIR and could race in it.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # A child must not inherit another thread's half-done pass.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )

_WORKAROUND = "try optimize=False"
_USES_OF_A_CONTEXT = 50
_uses = itertools.count()

Lowered = tuple[str, Plan]  # IREE's input, and what the runtime needs beside IREE's output.


@functools.lru_cache(maxsize=1)
def _context(generation: int) -> ir.Context:
    """Making a context takes longer than lowering a small kernel, so one is used many times.

    A context never frees anything, so each new generation replaces it.
    """
    return new_context()


@contextlib.contextmanager
def open_module(
    source: Program, target: Target, options: Options
) -> Iterator[tuple[ir.Operation, Trail]]:
    # A user's passes may leave state in their context, as a library of transforms does.
    context = new_context() if options.passes else _context(next(_uses) // _USES_OF_A_CONTEXT)
    with _lock, context, ir.Location.unknown():
        context.allow_unregistered_dialects = False  # The last kernel's target turned it on.
        module = ir.Module.create()
        import_program(source, module)
        attach_target(
            module.operation,
            target,
            fast_math=options.fast_math,
            ranked=options.ranked,
            choice=options.choice,
        )
        note_uniforms(module.operation)
        with leaving_a_trail(module.operation, way_round=_WORKAROUND) as trail:
            yield module.operation, trail


def check_bindings(plan: Plan, target: Target) -> None:
    most = max((len(stage.bindings) for stage in plan.stages), default=0)
    if most > target.max_bindings:
        raise CompileError(
            f"a stage of the kernel uses {most} buffers, and {target.name or 'the target'} allows "
            f"{target.max_bindings}",
            fix="merge some buffers, or split the program",
        )


def verify(module: ir.Operation, trail: Trail) -> None:
    try:
        module.verify()
    except ir.MLIRError as error:
        found = describe_errors(error.error_diagnostics)
        raise trail.error(f"lowering left IR that is not valid: {found}") from None


def finish(module: ir.Operation, trail: Trail, passes: Steps, target: Target) -> Lowered:
    *early, wrapping = passes
    run_passes(module, early)
    (kernel,) = kernels(module)
    plan = plan_of(kernel)  # Wrapping the kernel for IREE removes what this reads.
    check_bindings(plan, target)
    run_passes(module, [wrapping])
    verify(module, trail)
    return module.get_asm(assume_verified=True), plan


def lower(prepared: Program, target: Target, options: Options) -> Lowered:
    """Run the whole pipeline on a program that `prepare` has returned."""
    passes = steps_for(prepared, target, options)
    with open_module(prepared, target, options) as (module, trail):
        return finish(module, trail, passes, target)


def snapshots(prepared: Program, target: Target, options: Options) -> list[tuple[str, str]]:
    """The IR as imported, and after each pass, with that pass's name."""
    with open_module(prepared, target, options) as (module, _):
        taken = [("import", module.get_asm())]
        for name in steps_for(prepared, target, options):
            run_passes(module, [name])
            taken.append((str(name).partition("{")[0], module.get_asm()))
        return taken
