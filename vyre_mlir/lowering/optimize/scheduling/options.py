"""What may be done with each loop of a stage in normal form, whether or not it is worth doing."""

import functools
from dataclasses import dataclass

from vyre_mlir.artifact.versions import WORD
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering.analysis.dataflow import LOOPS, backward_slice, control_values, dependents
from vyre_mlir.lowering.analysis.dependence import iterations_are_independent
from vyre_mlir.lowering.analysis.effects import (
    ATOMICS,
    INDEX,
    STORES,
    WORDS,
    accessed_buffers,
    is_pure,
    observable_buffers,
)
from vyre_mlir.lowering.analysis.loops import counts_by_one, is_in_loop, is_innermost
from vyre_mlir.lowering.analysis.uniformity import sources_of_variation
from vyre_mlir.lowering.optimize.scheduling.recurrences import Extremum, Total, recurrences
from vyre_mlir.lowering.optimize.scheduling.schedule import AXES
from vyre_mlir.lowering.optimize.scheduling.strides import Dimension, Strides, per_quad
from vyre_mlir.lowering.spill import fits_a_word
from vyre_mlir.lowering.walk import (
    ancestors,
    body,
    is_inside,
    is_unused,
    nested,
    operands_within,
    results_of,
    setting,
    statements,
    terminator,
    users,
)

AxisSet = frozenset[int]
_MOST_TERMS, _MOST_OPERANDS = 4, 8
_SAMPLE_LENGTH = 1024


@dataclass(eq=False)
class Operand:
    """A value in a loop that invocations have in common, since it does not depend on every axis."""

    value: ir.Value
    axes: AxisSet
    ops: list[ir.Operation]  # All that compute it from the coordinates and the loop's counter.
    along: int | None  # The axis on which its loads are contiguous, or None for the counter.
    width: int  # How many consecutive values along that take whole quads to compute.


@dataclass(eq=False)
class Sharing:
    """How several threads can run one invocation's loop."""

    parallel: list[ir.Operation]  # The ops of the body that any sharer can run for an iteration.
    # What the sharers combine after the loop. If it is None, they all run the rest of the body in
    # order, for which they pass each other the `terms` that it needs of the parallel ops.
    recurrences: list[Total | Extremum] | None
    terms: list[ir.Value]
    is_ragged: bool  # Whether its bounds differ between invocations.


class Options:
    """The analyses that the cost model and the mechanisms must agree on."""

    def __init__(self, stage: ir.Operation) -> None:
        self.stage, self._strides = stage, Strides(_SAMPLE_LENGTH)
        groups, unrepeatable = nested(stage, "vyre.group"), sources_of_variation(stage)
        self._coordinates = [op.result for op in groups]
        self._varying = [
            dependents(
                [*unrepeatable, *(op.result for op in groups if setting(op, "axis") == axis)]
            )
            for axis in AXES
        ]
        self.used_axes = frozenset(setting(op, "axis") for op in groups if not is_unused(op.result))
        # The buffers that an invocation both reads and changes.
        self.contested = accessed_buffers(stage, "vyre.read") & observable_buffers(stage)

    def axes(self, *values: ir.Value) -> AxisSet:
        """The axes along which any of the values may change."""
        return frozenset(axis for axis in AXES if not self._varying[axis].isdisjoint(values))

    def is_reached_by_all(self, op: ir.Operation) -> bool:
        return not self.axes(*(it for outer in ancestors(op) for it in control_values(outer)))

    @functools.cached_property
    def can_repeat(self) -> bool:
        """Whether a second thread may run an invocation, with its stores switched off.

        It would not see the memory that the invocation expects, so no loop may wait on that.
        """
        unsure = dependents(results_of(self.stage, "vyre.read", *ATOMICS))
        return all(unsure.isdisjoint(control_values(op)) for op in nested(self.stage, *LOOPS))

    def operands(self, loop: ir.Operation) -> list[Operand]:
        """The last values in a loop's body that several invocations compute from the same loads."""
        is_uniform = self.is_reached_by_all(loop) and not self.axes(*control_values(loop))
        if not (counts_by_one(loop) and is_innermost(loop) and is_uniform and self.can_repeat):
            return []
        counter, *carried = body(loop).arguments
        moving = dependents([counter])
        loaded = dependents(it for it in results_of(loop, "vyre.fetch") if it in moving)
        waiting = dependents([*carried, *results_of(loop, "vyre.read", *ATOMICS)])
        common = {
            op.result: None
            for op in statements(body(loop))
            if len(op.results) == 1 and not len(op.regions) and is_pure(op)
            if op.result in loaded and op.result not in waiting
            if self.axes(op.result) < self.used_axes and fits_a_word(op.result)
        }
        last = [
            it for it in common if any(common.keys().isdisjoint(op.results) for op in users(it))
        ]
        found = [operand for value in last if (operand := self._operand(value, loop))]
        return found if len(found) <= _MOST_OPERANDS else []

    def _operand(self, value: ir.Value, loop: ir.Operation) -> Operand | None:
        counter, coordinates = body(loop).arguments[0], self._coordinates

        def is_given(it: ir.Value) -> bool:
            return it == counter or it in coordinates or not (self.axes(it) or is_inside(it, loop))

        ops = backward_slice([value], is_given)
        if ops is None or not all(map(is_pure, ops)):
            return None
        axes = self.axes(value)
        indices = [op.operands[INDEX] for op in ops if op.name == "vyre.fetch"]
        dimensions: list[Dimension] = [counter, *sorted(axes)]
        strides = [[self._strides.stride(index, it) for index in indices] for it in dimensions]
        steps = [min(filter(None, each), default=WORD) for each in strides]
        nearest = steps.index(min(steps))
        along = sorted(axes)[nearest - 1] if nearest else None
        return Operand(value, axes, ops, along, per_quad(steps[nearest]))

    def sharings(self, *, one_per_workgroup: bool) -> dict[ir.Block, Sharing]:
        """How each loop, known by its body, can be shared. There are none if the stage cannot be."""
        is_order_seen = not all(map(is_unused, results_of(self.stage, *ATOMICS)))
        if (
            is_order_seen
            or self.contested & accessed_buffers(self.stage, *ATOMICS)
            or not self.can_repeat
        ):
            return {}
        found = {}
        for loop in nested(self.stage, "scf.for"):
            if counts_by_one(loop) and not is_in_loop(loop) and (sharing := self._sharing(loop)):
                needs_all = len(loop.results) or sharing.recurrences is None or self.contested
                if not needs_all or one_per_workgroup or self.is_reached_by_all(loop):
                    found[body(loop)] = sharing
        return found if all(self._is_safe(op, found) for op in statements(body(self.stage))) else {}

    def _is_safe(self, op: ir.Operation, sharings: dict[ir.Block, Sharing]) -> bool:
        """Barriers stand around a top-level op that changes what the stage reads, but not in it.

        Inside it, only the sharer that stores is sure to read the right words.
        """
        is_shared = op.name == "scf.for" and body(op) in sharings
        if is_shared or not self.contested & observable_buffers(op) & accessed_buffers(
            op, "vyre.read"
        ):
            return True
        has_shared_loops = any(body(loop) in sharings for loop in nested(op, "scf.for"))
        return not has_shared_loops and all(map(is_unused, op.results))

    def _sharing(self, loop: ir.Operation) -> Sharing | None:
        counter, *carried = body(loop).arguments
        is_ragged, moving = bool(self.axes(*control_values(loop))), dependents([counter])
        # In a ragged loop a sharer may run an iteration that does not exist, with no accesses.
        if is_ragged and any(
            not moving.isdisjoint(control_values(op)) for op in nested(loop, *LOOPS)[:-1]
        ):
            return None
        are_independent, ops = iterations_are_independent(loop), statements(body(loop))
        if are_independent and (found := recurrences(loop)) is not None:
            is_movable = all(fits_a_word(value) for value in carried)
            return Sharing(ops, found, [], is_ragged) if is_movable else None
        changed = observable_buffers(loop)
        reads = [op for op in nested(loop, "vyre.read") if op.operands[WORDS] in changed]
        waiting, parallel, serial = dependents(carried), [], [terminator(body(loop))]
        ordered: set[ir.Value] = set()  # The buffers that a serial op has stored to.
        for op in ops:
            touched = accessed_buffers(op, "vyre.read", *STORES) & changed
            can_store = are_independent and ordered.isdisjoint(touched)
            if waiting.isdisjoint(operands_within(op)) and (can_store or not touched):
                parallel.append(op)
            elif any(read in reads for read in nested(op, "vyre.read")):
                return None
            else:
                serial.append(op)
                waiting.update(op.results)
                ordered |= touched
        needed = {value for op in serial for value in operands_within(op)}
        loaded = dependents(
            it for it in results_of(loop, "vyre.fetch", "vyre.read") if it in moving
        )
        terms = [
            it
            for op in parallel
            for it in op.results
            if it in needed and (it in loaded or not is_pure(op))
        ]
        fits = 0 < len(terms) <= _MOST_TERMS and all(map(fits_a_word, terms))
        return Sharing(parallel, None, terms, is_ragged) if fits else None
