"""`vy.load_graph` and `vy.import_graph`: from a file to a graph that runs."""

from typing import Unpack

from vyre_mlir import wire
from vyre_mlir.artifact.saved import MAGIC
from vyre_mlir.containers.dataflow import dataflow_of
from vyre_mlir.containers.graph import ProgramGraph
from vyre_mlir.containers.opening import graph_in, is_container, read_file_or_package
from vyre_mlir.driver import compiling
from vyre_mlir.driver.importing import holds_function, import_function
from vyre_mlir.driver.loading import SAVED_GRAPH_MAGIC, kernel_from_bytes
from vyre_mlir.errors import InputError, VyreError
from vyre_mlir.graph.imported import ImportedGraph, Settings
from vyre_mlir.graph.launches import without_uniforms
from vyre_mlir.graph.replay import CompiledGraph
from vyre_mlir.graph.script import read_graph
from vyre_mlir.runtime.device import DeviceLike
from vyre_mlir.runtime.kernel import Kernel
from vyre_mlir.support.files import PathLike


def _reading_from_memory(kernel: Kernel, buffers: set[str]) -> Kernel:
    """The kernel, compiled again if it would take push constants from any of those buffers.

    A graph of release 0.1 can give one of its arrays to a uniform buffer. Its saved code reads that
    buffer from memory, but code that was compiled just now for another device may not.
    """
    if not buffers & kernel.artifact.plan.pushed_inputs():
        return kernel
    program, options = without_uniforms(kernel.prepared, buffers), kernel.artifact.source.options
    return compiling.compile(program, kernel.device, fast_math=options.fast_math)


def saved_graph(data: bytes, device: DeviceLike, name: str) -> CompiledGraph:
    script, artifacts = read_graph(data, name)
    kernels: list[Kernel] = []
    for number, artifact in enumerate(artifacts):
        kernel = kernel_from_bytes(artifact, kernels[0].device if kernels else device, name)
        given = {name for step in script.steps if step.kernel == number for name, _ in step.arrays}
        kernels.append(_reading_from_memory(kernel, given))
    return CompiledGraph(script, kernels, device)


def is_importable(data: bytes) -> bool:
    """Whether it is one of Vyre's containers, or MLIR with a function on tensors."""
    is_binary_of_ours = data.startswith((MAGIC, SAVED_GRAPH_MAGIC)) or wire.is_wire(data)
    return is_container(data) or (not is_binary_of_ours and holds_function(data))


def import_graph(
    source: ProgramGraph | str | bytes,
    device: DeviceLike = "auto",
    *,
    function: str | None = None,
    file: str = "<input>",
    **settings: Unpack[Settings],
) -> ImportedGraph:
    """A graph from a function in MLIR, or from one of Vyre's graphs, artifacts or envelopes.

    `function` picks one of a module's functions, and `file` is the name that errors use. This runs
    no code from the source.
    """
    if unknown := settings.keys() - Settings.__annotations__:
        raise InputError(
            f"there is no setting {min(unknown)!r}",
            fix=f"use {', '.join(Settings.__annotations__)}",
        )
    if not isinstance(source, ProgramGraph | str | bytes):
        raise InputError(
            f"cannot import a {type(source).__name__}", fix="pass text, bytes or a `ProgramGraph`"
        )
    data = source.encode(errors="replace") if isinstance(source, str) else source
    if isinstance(data, bytes) and not is_container(data):
        dataflow = import_function(data, file, function, bool(settings.get("fast_math")))
        # The importer has fused all that is worth it.
        return ImportedGraph(dataflow, device, settings, fuse=False)
    try:
        if function is not None:
            raise InputError("one of Vyre's graphs has no functions", fix="do not name one")
        dataflow = dataflow_of(graph_in(data) if isinstance(data, bytes) else data)
    except VyreError as error:
        raise error.within(file) from None
    return ImportedGraph(dataflow, device, settings, fuse=True)


def load_graph(
    path: PathLike,
    device: DeviceLike = "auto",
    *,
    function: str | None = None,
    **settings: Unpack[Settings],
) -> CompiledGraph | ImportedGraph:
    """Read a saved graph, or else a file or a package that `import_graph` takes.

    A saved graph holds machine code, so load only what you trust. As with `load_kernel`, it needs
    the compiler only if the device cannot run that code.
    """
    data = read_file_or_package(path)
    if is_importable(data):
        return import_graph(data, device, function=function, file=str(path), **settings)
    if data.startswith(SAVED_GRAPH_MAGIC) and (settings or function):
        raise InputError(f"{path} is compiled already", fix="give only a device")
    return saved_graph(data, device, str(path))
