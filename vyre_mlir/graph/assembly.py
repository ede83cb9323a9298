"""From a list of launches to a compiled graph, whether the list was built or imported."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from vyre_mlir import ir
from vyre_mlir.graph import fusion
from vyre_mlir.graph.launches import Launch, without_uniforms
from vyre_mlir.graph.replay import CompiledGraph
from vyre_mlir.graph.script import FORMAT_VERSION, GraphArray, Script, ScriptedLaunch
from vyre_mlir.program import Program
from vyre_mlir.runtime.device import DeviceLike
from vyre_mlir.runtime.kernel import Kernel


def on_arrays(program: Program, names: Collection[str]) -> Program:
    """The program as a graph launches it, when the buffers with these names are given arrays."""
    supplied = program.with_rewritten_buffers(map(_as_supplied, program.buffers()))
    return without_uniforms(supplied, names)


def _as_supplied(buffer: ir.BufferDecl) -> ir.BufferDecl:
    """A returned buffer as plain ReadWrite, since the graph provides and clears its array."""
    if not buffer.is_returned():
        return buffer
    plain = ir.BufferDecl.read_write(buffer.name, buffer.binding, buffer.element)
    return replace(plain, count=buffer.count, bytes_extraction=buffer.bytes_extraction)


def with_clears(launches: Iterable[Launch], zeroed: Iterable[GraphArray]) -> list[Launch]:
    """Zero each of those arrays before its first launch, unless that overwrites all of it."""
    fresh, result = set(zeroed), []
    for launch in launches:
        due = launch.clears | fresh.intersection(launch.arrays.values())
        fresh -= due
        due -= {target for _, target in launch.copies}
        clears = frozenset(array for array in due if not launch.overwrites(array))
        result.append(launch if clears == launch.clears else replace(launch, clears=clears))
    return result


def compile_launches(
    arrays: Sequence[GraphArray],
    launches: Sequence[Launch],
    compile: Callable[[Sequence[Launch]], Sequence[Kernel]],
    device: DeviceLike,
    *,
    fuse: bool,
    has_own_gradients: bool = False,
) -> CompiledGraph:
    """`compile` is given one launch of each distinct kernel, and returns those kernels."""
    launches, remarks = fusion.fuse(launches) if fuse else (launches, [])
    numbers: dict[tuple[bytes, bool], int] = {}
    distinct: list[Launch] = []
    steps = []
    for launch in launches:
        number = numbers.setdefault((launch.program.to_lossless(), launch.fast_math), len(numbers))
        if number == len(distinct):
            distinct.append(launch)
        steps.append(
            ScriptedLaunch(
                number,
                tuple((name, array.number) for name, array in launch.arrays.items()),
                tuple((name, data.hex()) for name, data in launch.constants.items()),
                launch.grid,
                tuple(sorted(array.number for array in launch.clears)),
                tuple((source.number, target.number) for source, target in launch.copies),
            )
        )
    script = Script(FORMAT_VERSION, tuple(arrays), tuple(steps), tuple(remarks), has_own_gradients)
    return CompiledGraph(script, compile(distinct), device)
