"""`vy.load_graph`: from a file to a compiled graph."""

from vyre_mlir.driver import compiling
from vyre_mlir.driver.loading import kernel_from_bytes
from vyre_mlir.graph.launches import without_uniforms
from vyre_mlir.graph.replay import CompiledGraph
from vyre_mlir.graph.script import read_graph
from vyre_mlir.runtime.device import DeviceLike
from vyre_mlir.runtime.kernel import Kernel
from vyre_mlir.support.files import PathLike, read_file


def _reading_from_memory(kernel: Kernel, buffers: set[str]) -> Kernel:
    """The kernel, compiled again if it would take push constants from any of those buffers.

    A graph of release 0.1 can give one of its arrays to a uniform buffer. Its saved code reads that
    buffer from memory, but code that was compiled just now for another device may not.
    """
    if not buffers & kernel.artifact.plan.pushed_inputs():
        return kernel
    program, options = without_uniforms(kernel.prepared, buffers), kernel.artifact.source.options
    return compiling.compile(program, kernel.device, fast_math=options.fast_math)


def load_graph(path: PathLike, device: DeviceLike = "auto") -> CompiledGraph:
    """Read a saved graph. It holds machine code, so load only what you trust.

    As with `load_kernel`, the compiler is needed only if the device cannot run that code.
    """
    script, artifacts = read_graph(read_file(path), str(path))
    kernels: list[Kernel] = []
    for number, artifact in enumerate(artifacts):
        kernel = kernel_from_bytes(artifact, kernels[0].device if kernels else device, str(path))
        given = {name for step in script.steps if step.kernel == number for name, _ in step.arrays}
        kernels.append(_reading_from_memory(kernel, given))
    return CompiledGraph(script, kernels, device)
