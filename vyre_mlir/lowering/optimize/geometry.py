"""A stage's threads and workgroups: its ids, its size, and how much of the device it fills."""

import dataclasses
import math
from dataclasses import dataclass

from vyre_mlir.artifact.plan import UNBOUNDED, Extent
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.kernel import extents_of, most_groups, set_launch, target_of, threads_of
from vyre_mlir.lowering.optimize.affine import Affine, Forms, atom
from vyre_mlir.lowering.optimize.editing import HEADER, statements
from vyre_mlir.lowering.optimize.ranges import is_word
from vyre_mlir.lowering.walk import at_start, before, body, nested, replace, setting

THREADS = 256  # The workgroup size of the stages that we lay out ourselves.
WARP = 32
ONCE = Extent(most=1)


@dataclass(frozen=True)
class Ids:
    """The one `vyre.lane` of a stage, and its one `vyre.group` along x."""

    lane: ir.Value
    group: ir.Value

    def flat(self, threads: int) -> Affine:
        """The thread's number along x."""
        return Affine({self.group: threads, self.lane: 1})


def gather_ids(stage: ir.Operation) -> Ids:
    scattered = [op for op in nested(stage, "vyre.lane", "vyre.group") if not setting(op, "axis")]
    with at_start(body(stage)):
        ids = Ids(build.lane(), build.group())
    for op in scattered:
        replace(op, [ids.lane if op.name == "vyre.lane" else ids.group])
    return ids


def code_of(stage: ir.Operation) -> list[ir.Operation]:
    """The top-level ops of a tidy stage, apart from its header."""
    return [op for op in statements(body(stage)) if op.name not in HEADER]


def respell(stage: ir.Operation, form: Affine, value: ir.Value) -> None:
    """Put `value` in the place of `form`, in every sum that holds all of it."""
    forms = Forms()
    sums = [op for op in nested(stage, "arith.addi") if is_word(op.result)]
    for op, rest in [(op, forms(op.result) - form) for op in sums]:
        if form.weights.keys().isdisjoint(rest.weights):
            with before(op):
                op.result.replace_all_uses_with((rest + atom(value)).emit())


def launch(stage: ir.Operation, threads: int, along_x: Extent) -> None:
    set_launch(stage, threads, (along_x, *extents_of(stage)[1:]))


def has_own_shape(stage: ir.Operation) -> bool:
    """Whether the stage's code relies on a launch that is not just the program's, scaled."""
    return bool(nested(stage, "vyre.launched")) or extents_of(stage)[0].times != 1


def for_each_word(count: int, threads: int, action: build.Body) -> None:
    """A workgroup's walk over `count` words. `action` takes an index and whether it exists."""

    def turn(start: ir.Value) -> None:
        index = build.add(start, build.lane())
        action(index, build.value(count % threads == 0 or build.less(index, count)))

    build.loop(0, count, turn, step=threads)


def exactly(groups: int) -> Extent:
    return Extent(least=groups, most=groups)


def rescaled(stage: ir.Operation, lanes: int, times: int = 1) -> Extent:
    """The launch that covers a stage's lanes with `times` workgroups for every `lanes` of them."""
    threads, extent = threads_of(stage), extents_of(stage)[0]
    least, most = (-(-groups * threads // lanes) for groups in (extent.least, most_groups(stage)))
    multiply, divide = extent.multiply * threads, extent.divide * lanes
    common = math.gcd(multiply, divide)
    if least == most:
        return dataclasses.replace(exactly(most), times=times)
    return Extent(multiply // common, divide // common, least, most, times)


def count_groups(extent: Extent) -> ir.Value:
    """Compute on the device what `extent.of` gives on the host."""
    if extent.least == extent.most:
        return build.constant(extent.of(1))
    scaled = build.mul(build.grid(), extent.multiply)
    scaled = build.add(build.div(build.sub(scaled, 1), extent.divide), 1)
    if extent.most != UNBOUNDED:
        scaled = build.min_(scaled, extent.most)
    return build.mul(build.max_(scaled, extent.least), extent.times)


def total_threads(stage: ir.Operation) -> int:
    return most_groups(stage) * threads_of(stage)


def full_device(stage: ir.Operation) -> int:
    """The number of threads below which part of the device stands idle."""
    return target_of(stage).compute_units * THREADS


def runs_on_gpu(stage: ir.Operation) -> bool:
    """Whether lanes are threads. On the CPU they are SIMD loops, which its target tunes itself."""
    return target_of(stage).kind == "vulkan"
