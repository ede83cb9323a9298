"""Compiles a program for a host other than our runtime: any Vulkan host, or stock IREE."""

import re
from collections.abc import Sequence

from vyre_mlir.artifact import spirv
from vyre_mlir.artifact.options import Options
from vyre_mlir.artifact.processors import host_target
from vyre_mlir.artifact.profiles import TargetLike, find_target
from vyre_mlir.artifact.saved import require_spirv
from vyre_mlir.artifact.target import Target
from vyre_mlir.driver.remote import call_lowering
from vyre_mlir.errors import InputError, needing_the_compiler
from vyre_mlir.lowering.iree.process import compile_module, model_flags
from vyre_mlir.program import Program, Registry, prepare
from vyre_mlir.program.bindings import Bindings, GridArgument
from vyre_mlir.runtime.launch.sizing import check_grid
from vyre_mlir.support.processes import Processes

__all__ = ["iree_flags", "to_iree", "to_spirv", "to_vmfb"]

VULKAN = "vulkan-baseline"  # The default target for SPIR-V.


def _compile(text: str, target: Target, flags: Sequence[str] | None = None) -> bytes:
    with needing_the_compiler(), Processes() as processes:
        return compile_module(text, target.kind, processes, flags)


def to_spirv(
    program: Program,
    target: TargetLike = VULKAN,
    *,
    registry: Registry | None = None,
    fast_math: bool = False,
) -> bytes:
    """SPIR-V that runs as the program declares: with its bindings, workgroup size and grid.

    It raises `CompileError` for a program that needs more of its host, and so a launch plan.
    """
    found, prepared = find_target(target), prepare(program, registry)
    require_spirv(found)
    text, plan = call_lowering("exports:as_declared", prepared, found, Options(bool(fast_math)))
    module = _compile(text, found)
    (place,), (stage,) = spirv.binaries(module), plan.stages
    declared = {buffer.name: buffer.binding for buffer in Bindings.of(prepared).buffers}
    numbers = {slot: declared.get(it.name, slot) for slot, it in enumerate(stage.bindings)}
    return spirv.with_array_lengths(spirv.with_bindings(module[place], numbers))


def _iree_target(target: TargetLike | None) -> Target:
    """The default is this machine's processor, as it is for `iree-run-module`."""
    found = host_target() if target is None else find_target(target)
    if found.kind == "cuda":
        raise InputError(
            "a kernel for CUDA cannot join an IREE model", fix="choose a Vulkan or a CPU target"
        )
    return found


def to_iree(
    program: Program,
    target: TargetLike | None = None,
    *,
    name: str = "main",
    grid: GridArgument = None,
    registry: Registry | None = None,
    fast_math: bool = False,
) -> str:
    """MLIR for `iree-compile`: the kernel's code, and a function `name` that runs it on tensors.

    A model in the same file can call that function. `grid` takes the place of the program's own.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise InputError(
            f"a function cannot be called {name!r}", fix="use a letter, then letters, digits or _"
        )
    found, prepared, counts = _iree_target(target), prepare(program, registry), None
    if grid is not None:
        bindings = Bindings.of(prepared)
        counts = bindings.grid({}, grid, lambda *_: b"")
        check_grid(counts, bindings.workgroup_size)
    options = Options(bool(fast_math))
    code = call_lowering("exports:as_function", prepared, found, options, name, counts)
    return f"// Compile with: iree-compile {' '.join(model_flags(found))}\n{code}"


def iree_flags(target: TargetLike | None = None) -> list[str]:
    """What `iree-compile` needs for a model that holds the result of `to_iree`."""
    return model_flags(_iree_target(target))


def to_vmfb(
    program: Program,
    target: TargetLike | None = None,
    *,
    name: str = "main",
    grid: GridArgument = None,
    registry: Registry | None = None,
    fast_math: bool = False,
) -> bytes:
    """The result of `to_iree`, compiled to a module that `iree-run-module` runs."""
    found = _iree_target(target)
    text = to_iree(program, found, name=name, grid=grid, registry=registry, fast_math=fast_math)
    return _compile(text, found, model_flags(found))
