"""Builds a plan's launch logic as `arith` ops, for a host function that runs without our runtime.

Sizes and counts are `i64` values, words are `i32`, and flags are `i1`. There is no control flow,
so `canonicalize` folds whatever follows from constant sizes.

    launch = Launch(sizes, word, program_grid(bindings, sizes, word))
    for sized in launch.stages(plan):
        if sized.runs: dispatch sized.workgroups with [sized.parameter(it) for it in constants]
"""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from vyre_mlir.analysis.grid import GridRule
from vyre_mlir.artifact.plan import (
    MAX_INVOCATIONS,
    PLACEHOLDER,
    UNBOUNDED,
    Binding,
    BufferKey,
    Extent,
    Parameter,
    Plan,
    Quantity,
    Role,
    Stage,
)
from vyre_mlir.artifact.versions import Leaf, Term
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.ir import IndirectDispatch
from vyre_mlir.lowering import build
from vyre_mlir.lowering.requirements import evaluate, wide
from vyre_mlir.program.bindings import Bindings, GridSource

Sizes = Mapping[str, ir.Value]  # The exact size in bytes of each of the program's buffers.
ReadWord = Callable[[str, int], ir.Value]  # Gives a word of an input, from its name and an index.
Counts = Sequence[ir.Value]  # One for each axis.

_ROOT_BITS = 18  # A buffer has fewer than 2³⁵ elements, so this many bits hold a square root.


def _any(flags: Iterable[ir.Value]) -> ir.Value:
    return functools.reduce(build.or_, flags, build.constant(False))


def _is_empty(counts: Counts) -> ir.Value:
    return _any(build.equal(count, 0) for count in counts)


def _largest(numbers: Iterable[ir.Value], least: int = 0) -> ir.Value:
    return functools.reduce(build.max_, numbers, wide(least))


def _root(number: ir.Value, degree: int) -> ir.Value:
    """The root of a positive number, rounded up. Upstream's float formula gives the same."""
    below = wide(0)
    for bit in reversed(range(_ROOT_BITS)):
        guess = build.or_(below, 1 << bit)
        power = functools.reduce(build.mul, [guess] * degree)
        below = build.select(build.less(power, number), guess, below)
    return build.add(below, 1)


def rule_grid(rule: GridRule, sizes: Sizes) -> Counts:
    """What `GridRule.grid` computes."""
    lengths = []
    for buffer in rule.buffers:
        if bits := buffer.element.packed_bits():
            lengths.append(build.div(build.mul(sizes[buffer.name], 8), bits))
    side = build.div_up(_largest(lengths, max(1, rule.minimum)), math.prod(rule.workgroup_size))
    axes = [axis for axis, size in enumerate(rule.workgroup_size) if size > 1] or [0]
    if len(axes) > 1:
        side = _root(side, len(axes))
    grid = [side if axis in axes else wide(1) for axis in range(3)]
    if rule.minimum or not rule.data:
        return grid
    has_data = build.less(0, _largest(sizes[buffer.name] for buffer in rule.data))
    return [build.select(has_data, count, 0) for count in grid]


def _first_count(source: GridSource) -> int:
    """The index of the first of a statement's three words. The validator wants them aligned."""
    return source.count_offset // 4


def least_sizes(bindings: Bindings) -> dict[str, int]:
    """How many bytes each buffer must have. Check that before any word of it is read."""
    least = {buffer.name: buffer.static_byte_len() or 0 for buffer in bindings.buffers}
    for source in bindings.grid_sources:
        least[source.count_buffer] = max(least[source.count_buffer], 4 * _first_count(source) + 12)
    return least


def program_grid(bindings: Bindings, sizes: Sizes, word: ReadWord) -> Counts:
    """What `Bindings.grid` computes for a caller who gives no grid.

    An unknown number of threads, which that refuses, gives a grid that `is_too_large`.
    """

    def counts_of(source: GridSource) -> Counts:
        if all(buffer.name != source.count_buffer for buffer in bindings.supplied):
            return [wide(0)] * 3
        return [wide(word(source.count_buffer, _first_count(source) + n)) for n in range(3)]

    if isinstance(bindings.indirect, IndirectDispatch):
        return counts_of(bindings.indirect)
    if not bindings.grid_sources:
        return rule_grid(bindings.rule, sizes)
    threads = [wide(0)] * 3
    for counts in map(counts_of, bindings.grid_sources):
        is_idle = _is_empty(counts)
        pairs = zip(threads, counts, strict=True)
        threads = [build.select(is_idle, most, build.max_(most, count)) for most, count in pairs]
    return list(map(build.div_up, threads, bindings.workgroup_size))


def workgroups_of(extent: Extent, grid: ir.Value) -> ir.Value:
    """What `Extent.of` computes."""
    scaled = build.div_up(build.mul(grid, extent.multiply), extent.divide)
    return build.mul(build.max_(build.min_(scaled, extent.most), extent.least), extent.times)


def _product_passes(counts: Counts, limit: int) -> ir.Value:
    """Each partial product is capped just past the limit, which is below 2³², so none can wrap."""
    product = wide(1)
    for count in counts:
        passes = build.less(build.div(limit, build.max_(product, 1)), count)
        product = build.select(passes, limit + 1, build.mul(product, count))
    return build.less(limit, product)


@dataclass(frozen=True)
class Launch:
    """One run of a kernel. `grid` is the program's, from `program_grid` or from the caller."""

    sizes: Sizes
    word: ReadWord
    grid: Counts

    def is_too_large(self, workgroup_size: Sequence[int]) -> ir.Value:
        """Whether ids could wrap on this grid, so that the run must be refused."""
        return build.less(MAX_INVOCATIONS // math.prod(workgroup_size), _largest(self.grid))

    def stages(self, plan: Plan) -> list["SizedStage"]:
        """Every stage of the plan, in order. At most one of a stage's versions `runs`."""
        sized = []
        for group in plan.groups():
            is_open = build.not_(_is_empty(self.grid))
            for stage in (plan.stages[place] for place in group):
                suits, grid = evaluate(stage.version, self._leaf)
                grid = grid or list(self.grid)
                runs = build.and_(build.and_(is_open, suits), build.not_(_is_empty(grid)))
                is_open = build.and_(is_open, build.not_(suits))
                # A stage without a buffer of its own can have no effect.
                runs = build.and_(runs, stage.bindings != (PLACEHOLDER,))
                workgroups = list(map(workgroups_of, stage.extents, grid))
                sized.append(SizedStage(self, stage, runs, grid, workgroups))
        return sized

    def _leaf(self, term: Term) -> ir.Value:
        if term.operator == Leaf.UNIFORM:
            return wide(self.word(term.buffer, term.number))
        return self.grid[term.number] if term.operator == Leaf.GRID else self.sizes[term.buffer]


@dataclass(frozen=True)
class SizedStage:
    """A stage with its numbers. They mean something only where the flag `runs` is true."""

    launch: Launch
    stage: Stage
    runs: ir.Value
    grid: Counts  # The version's own, or else the program's.
    workgroups: Counts

    def is_too_large(self) -> ir.Value:
        """Whether the stage runs with counts that could wrap, so that the run must be refused."""
        has_too_many = _product_passes(self.workgroups, UNBOUNDED)
        passes = build.or_(has_too_many, build.less(MAX_INVOCATIONS, _largest(self.grid)))
        return build.and_(self.runs, passes)

    def parameter(self, parameter: Parameter, offsets: Counts = ()) -> ir.Value:
        """The word of a push constant, or of the PARAMETERS buffer.

        `offsets` are the ids of the dispatch's first workgroup, if the stage takes several.
        """
        source, subject = parameter.source, parameter.subject
        if isinstance(subject, str):
            if source is Quantity.WORD:
                return self.launch.word(subject, parameter.index)
            return build.resize(self.launch.sizes[subject], 32)
        if source is Quantity.OFFSET and not offsets:
            return build.constant(0)
        counts = {Quantity.OFFSET: offsets, Quantity.GRID: self.grid}.get(source, self.workgroups)
        return build.resize(counts[subject], 32)


def temporary_sizes(
    stages: Iterable[SizedStage], is_wanted: Callable[[Binding], bool], least: int = 0
) -> dict[BufferKey, ir.Value]:
    """For each wanted buffer of the compiler's, the most bytes that a stage which runs needs."""
    sizes: dict[BufferKey, ir.Value] = {}
    for sized in stages:
        for binding in filter(is_wanted, sized.stage.bindings):
            factors = sized.launch.grid if binding.role is Role.SPILL else ()
            size = functools.reduce(build.mul, factors, wide(binding.bytes))
            needed = build.select(sized.runs, size, 0)
            sizes[binding.key] = build.max_(sizes.get(binding.key, least), needed)
    return sizes
