"""The pipelines that have a name. Importing this module registers them, and all their passes."""

from collections.abc import Sequence

from vyre_mlir.artifact.profiles import find_target
from vyre_mlir.dialect.passes import named_pipeline
from vyre_mlir.dialect.pipeline_syntax import quoted
from vyre_mlir.errors import InputError
from vyre_mlir.lowering import pipeline
from vyre_mlir.lowering.convert import replay  # noqa: F401  # It lowers extensions in a worker.
from vyre_mlir.lowering.points import passes_before


def _attach(kind: str, target: str, fast_math: bool) -> str:
    if (other := find_target(target).kind) != kind:
        raise InputError(f"{target} is a {other} target", fix=f"use vyre-{other}-pipeline for it")
    return f"vyre-attach-target{{target={quoted(target)} fast-math={str(fast_math).lower()}}}"


def _for_target(
    kind: str, target: str, fast_math: bool, optimize: bool, start: str, stop: str
) -> Sequence[str]:
    """The passes from one named point to another. Each is "" for that end of the pipeline."""
    passes = list(pipeline.pipeline(kind, optimize=optimize))
    first = passes_before(start, kind, optimize=optimize) if start else 0
    end = passes_before(stop, kind, optimize=optimize) if stop else len(passes)
    if end < first:
        raise InputError(f"the point {stop} comes before {start}", fix="swap `start` and `stop`")
    attach = [_attach(kind, target, fast_math)]
    if start in ("optimized", "lowered"):  # The IR is right only for the target that it names.
        return passes[first:end]
    if stop in ("kernel", "optimized") and start != "kernel":
        return [*attach, *pipeline.KEEP_INTERFACES, *passes[max(first, 1) : end]]
    return [*attach, *passes[first:end]]


@named_pipeline("vyre-kernel-pipeline")
def to_kernels() -> Sequence[str]:
    """From the `vyre` dialect to kernel IR, which is the same for every target."""
    return (*pipeline.KEEP_INTERFACES, *pipeline.TO_KERNELS[1:])


@named_pipeline("vyre-vulkan-pipeline")
def to_vulkan(
    *,
    target: str = "vulkan-baseline",
    fast_math: bool = False,
    optimize: bool = True,
    start: str = "",
    stop: str = "",
) -> Sequence[str]:
    """From the `vyre` dialect to what `iree-compile` takes for a Vulkan device.

    `start` and `stop` cut it at the points `dialect`, `kernel`, `optimized` and `lowered`.
    """
    return _for_target("vulkan", target, fast_math, optimize, start, stop)


@named_pipeline("vyre-cpu-pipeline")
def to_cpu(
    *,
    target: str = "x86-64",
    fast_math: bool = False,
    optimize: bool = True,
    start: str = "",
    stop: str = "",
) -> Sequence[str]:
    """From the `vyre` dialect to what `iree-compile` takes for a CPU, with the same options."""
    return _for_target("cpu", target, fast_math, optimize, start, stop)


@named_pipeline("vyre-cuda-pipeline")
def to_cuda(
    *,
    target: str = "cuda-sm80",
    fast_math: bool = False,
    optimize: bool = True,
    start: str = "",
    stop: str = "",
) -> Sequence[str]:
    """From the `vyre` dialect to what `iree-compile` makes PTX of, with the same options."""
    return _for_target("cuda", target, fast_math, optimize, start, stop)


@named_pipeline("vyre-gpu-pipeline")
def to_gpu(
    *,
    target: str = "vulkan-baseline",
    fast_math: bool = False,
    optimize: bool = True,
    spirv: bool = False,
) -> Sequence[str]:
    """From the `vyre` dialect to upstream's `gpu` dialect, with a host function for each program.

    Stock `mlir-opt` takes the result on to PTX or ROCDL, or with `spirv` to SPIR-V.
    """
    passes = pipeline.gpu_pipeline("spirv" if spirv else "llvm", optimize=optimize)
    return (_attach("vulkan", target, fast_math), *passes)
