"""Turns the code of one lane into the code of a whole workgroup, by looping between barriers."""

from typing import NamedTuple

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.errors import CompileError
from vyre_mlir.lowering import build
from vyre_mlir.lowering.kernel import stages, threads_of
from vyre_mlir.lowering.optimize.effects import STORES, SUBGROUP_OPS
from vyre_mlir.lowering.targets.cpu.flow import Join, blocks, controls, joins, rebuild, used
from vyre_mlir.lowering.targets.cpu.lanes import Slot, lane_loop
from vyre_mlir.lowering.walk import (
    at_start,
    before,
    body,
    children,
    definition,
    nested,
    producer,
    setting,
    terminator,
)

# Ops whose results may differ between lanes even where their operands do not.
_PER_LANE = {"vyre.lane", "vyre.read", *STORES}
# Integer arithmetic on the lane is done again after a barrier, if it takes at most this many ops:
# an index that went through memory would no longer be known to run along the lanes.
_RECOMPUTED_OPS = 24


class _Recipe(NamedTuple):
    """How to recompute a value: in `cost` ops, from the operands that its op had at first."""

    cost: int
    operands: list[ir.Value]


class _Splitter:
    """Splits one stage. Its *frame* is the control flow that holds barriers, and runs only once."""

    def __init__(self, stage: ir.Operation) -> None:
        self.stage, self.threads = stage, threads_of(stage)
        # By their first blocks, since an op's hash changes with its operands.
        self.frame: set[ir.Block] = set()
        for sync in nested(stage, "vyre.sync"):
            op = sync.parent.operation
            while op != stage and not self.in_frame(op):
                self.frame.add(body(op))
                op = op.parent.operation
        self.varying: set[ir.Value] = set()
        self.home: dict[ir.Value, ir.Operation] = {}  # The lane loop that defines a value.
        self.slots: dict[ir.Value, Slot] = {}
        self.recipes: dict[ir.Value, _Recipe] = {}

    def run(self) -> None:
        self.find_varying()
        # Outermost first: a block must know which of the values from around it vary.
        frame = [op for op in reversed(nested(self.stage)) if self.in_frame(op)]
        for join in [join for op in frame for join in joins(op)]:
            if join.outgoing[0] in self.varying:
                self.pass_through_memory(join)
        outer = [block for op in (self.stage, *frame) for block in blocks(op)]
        loops = [loop for block in outer for loop in self.gather(block)]
        for loop in loops:
            self.connect(loop)
        for op in frame:
            # All lanes agree on the way to a barrier, so the first speaks for them.
            for user, position in controls(op):
                if (value := user.operands[position]) in self.varying:
                    slot = self.slot_of(value)
                    with before(user):
                        user.operands[position] = slot.load(0)
        for loop in loops:
            for op in nested(loop, "vyre.lane"):
                op.result.replace_all_uses_with(body(loop).arguments[0])
                op.erase()

    def in_frame(self, op: ir.Operation) -> bool:
        return len(op.regions) > 0 and body(op) in self.frame

    def is_per_lane(self, op: ir.Operation) -> bool:
        if self.in_frame(op):
            return False
        inputs_vary = any(operand in self.varying for operand in op.operands)
        return inputs_vary or op.name in _PER_LANE or len(op.regions) > 0

    def find_varying(self) -> None:
        count = -1
        while count != len(self.varying):
            count = len(self.varying)
            self.spread(body(self.stage))

    def spread(self, block: ir.Block) -> None:
        for op in children(block):
            if self.in_frame(op):
                for inner in blocks(op):
                    self.spread(inner)
                for join in joins(op):
                    if any(used(use) in self.varying for use in join.incoming):
                        self.varying.update(join.outgoing)
            elif self.is_per_lane(op):
                self.varying.update(op.results)

    def pass_through_memory(self, join: Join) -> None:
        """Let a slot carry the value, and leave `canonicalize` a dead constant to remove."""
        type = join.outgoing[0].type
        slot = Slot(self.stage, type, self.threads)
        for op, position in join.incoming:
            with before(op):
                slot.save(build.lane(), op.operands[position])
                op.operands[position] = build.constant(0, type)
        for value in join.outgoing:
            op = producer(value)
            with at_start(value.owner) if op is None else ir.InsertionPoint.after(op):
                value.replace_all_uses_with(slot.load(build.lane()))

    def gather(self, block: ir.Block) -> list[ir.Operation]:
        """Move each run of per-lane ops into a loop, behind the ops that all lanes share."""
        loops: list[ir.Operation] = []
        run: list[ir.Operation] = []
        last = terminator(block)
        for op in children(block):
            if op == last or self.in_frame(op) or op.name == "vyre.sync":
                if run:
                    loops.append(self.loop_over(run, op))
                run = []
                if op.name == "vyre.sync":
                    op.erase()
            elif self.is_per_lane(op):
                self.varying.update(op.results)
                run.append(op)
        return loops

    def loop_over(self, run: list[ir.Operation], follower: ir.Operation) -> ir.Operation:
        with before(follower):
            loop = lane_loop(self.threads)
        end = terminator(body(loop))
        for op in run:
            op.move_before(end)
            self.home.update(dict.fromkeys(op.results, loop))
            self.price(op)
        return loop

    def price(self, op: ir.Operation) -> None:
        is_arithmetic = op.name == "vyre.lane" or op.name.startswith("arith.")
        if is_arithmetic and len(op.results) == 1 and isinstance(op.result.type, ir.IntegerType):
            inputs = [self.recipes.get(value) for value in op.operands if value in self.varying]
            cost = 1 + sum(recipe.cost if recipe else _RECOMPUTED_OPS for recipe in inputs)
            if cost <= _RECOMPUTED_OPS:
                self.recipes[op.result] = _Recipe(cost, list(op.operands))

    def connect(self, loop: ir.Operation) -> None:
        """Give a lane loop its own copy of each value that it takes from an earlier one."""
        copies: dict[ir.Value, ir.Value] = {}

        def copy(value: ir.Value) -> ir.Value:
            if self.home.get(value, loop) == loop:
                return value
            if value not in copies:
                if recipe := self.recipes.get(value):
                    operands = [copy(operand) for operand in recipe.operands]
                    copies[value] = rebuild(definition(value), operands)[0]
                else:
                    copies[value] = self.slot_of(value).load(body(loop).arguments[0])
            return copies[value]

        for outer in children(body(loop)):
            for op in nested(outer):
                for position, value in enumerate(op.operands):
                    if self.home.get(value, loop) != loop:
                        with before(outer):
                            op.operands[position] = copy(value)

    def slot_of(self, value: ir.Value) -> Slot:
        if value not in self.slots:
            slot = self.slots[value] = Slot(self.stage, value.type, self.threads)
            op = definition(value)
            with ir.InsertionPoint.after(op), op.location:
                slot.save(body(self.home[value]).arguments[0], value)
        return self.slots[value]


def _clear_shared_memory(stage: ir.Operation) -> None:
    for op in nested(stage, "vyre.shared"):
        if "dirty" not in op.attributes:
            op.attributes["dirty"] = ir.UnitAttr.get()
            with ir.InsertionPoint.after(op), op.location:
                block = body(lane_loop(setting(op, "count")))
            with at_start(block):
                build.write(op.result, block.arguments[0], 0)


@named_pass("vyre-loop-over-lanes")
def loop_over_lanes(module: ir.Operation) -> None:
    """Makes each stage run a whole workgroup, as loops over its lanes with no barrier in them.

    Control flow around a barrier stays outside the loops, with the values that all lanes share. A
    value that crosses a barrier is recomputed if it is cheap arithmetic on the lane, and otherwise
    kept in workgroup memory. Subgroup ops must have been emulated.
    """
    for stage in stages(module):
        for op in nested(stage, *SUBGROUP_OPS):
            raise CompileError(
                f"the CPU has no {op.name}",
                fix="run vyre-emulate-subgroups first",
                place=str(op.location),
            )
        _Splitter(stage).run()
        _clear_shared_memory(stage)
