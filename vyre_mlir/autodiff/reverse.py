"""The reverse sweep.

The adjoint of a block computes the block again, and then goes through it backwards. So nothing is
stored but the variables of loops, and those only where a derivative needs them. Whatever is
recomputed in vain is removed afterwards.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from vyre_mlir import ir
from vyre_mlir.autodiff import names, rules, ssa
from vyre_mlir.autodiff.activity import Vertex
from vyre_mlir.autodiff.checkpoints import Checkpoints
from vyre_mlir.autodiff.code import Code, trips_of
from vyre_mlir.autodiff.copying import Copier
from vyre_mlir.autodiff.liveness import Dependences, writes_to
from vyre_mlir.autodiff.memory import Memory, is_extremum
from vyre_mlir.autodiff.rules import Cotangent
from vyre_mlir.autodiff.ssa import Block, Branch, Carried, Custom, Loop, Op, Value, constant
from vyre_mlir.ir import AtomicOp

Cotangents = dict[Value, Cotangent]  # A value that is left out has the cotangent zero.


@dataclass
class _LoopPlan:
    """What drafts of a loop's adjoint have shown to be needed."""

    varying: set[Carried] = field(default_factory=set)  # Their cotangents differ between trips.
    needs_tape: bool = False


class Reverser(Copier):
    """Adds the adjoint of `source` to `code`. The stores to `inputs` clear their cotangents."""

    def __init__(
        self,
        code: Code,
        source: Code,
        active: Collection[Vertex],
        memory: Memory,
        inputs: Collection[str],
        tape_bits: int,
    ) -> None:
        super().__init__(code)
        self._active, self._memory, self._inputs = active, memory, inputs
        self._tape_bits = tape_bits
        self._plans: dict[Loop, _LoopPlan] = {}
        self._filled: set[str] = set()  # The replayed arrays that must not be written now.
        # The stand-ins for the results of atomics and of loads that need a log, and for which.
        self.unknown: dict[Value, Value] = {}
        self._cotangents = {names.cotangent(name) for name in source.buffers if name in active}
        for name, buffer in source.buffers.items():
            if name in active:
                code.buffers[names.cotangent(name)] = cotangent_of(buffer)
        self._sweep(source.top, [])

    # The forward direction

    def value(self, value: Value) -> None:
        memory, name = self._memory, value.buffer
        if value.logged is not None:
            self.copies[value] = self[value.logged]
        elif name not in memory.written or value in memory.pristine or _is_declaration(value):
            super().value(value)
        elif name in memory.replayed and not (value.writes and name in self._filled):
            super().value(value)
            if value.writes:
                self.unknown[self.copies[value]] = value
        else:
            self.copies[value] = Value(value.kind, depth=self.code.depth)
            self.unknown[self.copies[value]] = value

    # The reverse direction

    def _sweep(self, block: Block, seeds: Iterable[tuple[Value, Cotangent | None]]) -> Cotangents:
        """Returns the cotangents of the values that the block takes from outside."""
        self.block(block)
        filled = {name for name, home in self._memory.replayed.items() if home is block}
        self._filled |= filled
        found: Cotangents = {}
        for value, cotangent in seeds:
            self._add(found, value, cotangent)
        for stage in reversed(_stages(block.ops)):
            for op in stage:
                if isinstance(op, Value) and isinstance(op.item, ir.Local):
                    name = names.cotangent(op.buffer)
                    if name in self._cotangents:
                        declared = self.code.buffers[name]
                        self.code.declare(ir.Local(name, declared.element, declared.count))
            for op in reversed(stage):
                self._reverse(op, found)
        self._filled -= filled
        return found

    def _add(self, found: Cotangents, value: Value, cotangent: Cotangent | None) -> None:
        if cotangent is not None and value in self._active:
            found[value] = found[value].plus(self.code, cotangent) if value in found else cotangent

    def _reverse(self, op: Op, found: Cotangents) -> None:
        self.code.origin = op.origin
        if isinstance(op, Value):
            self._reverse_value(op, found)
            return
        results = [each.final for each in op.carried] if isinstance(op, Loop) else op.results
        given = [found.pop(each, None) for each in results]
        if not any(given) and not self._active_writes([op]):
            if ssa.has_barrier([op]):
                self.code(ir.Barrier())
        elif isinstance(op, Branch):
            self._reverse_branch(op, given, found)
        elif isinstance(op, Loop):
            self._reverse_loop(op, dict(zip(op.carried, given, strict=True)), found)
        else:
            self._reverse_custom(op, given, found)

    def _active_writes(self, ops: Sequence[Op]) -> list[Value]:
        return [each for each in ssa.values_in(ops) if each.writes and each.buffer in self._active]

    def _reverse_value(self, value: Value, found: Cotangents) -> None:
        code, item, given = self.code, value.item, found.pop(value, None)
        assert item is not None
        operands = [self[each] for each in value.operands]
        if isinstance(item, ir.Barrier):
            code(item)
        elif value.writes and value.buffer in self._active:
            self._add(found, value.operands[-1], self._take(value, operands[0], operands[-1]))
        elif given is not None and value.reads:
            name = names.cotangent(value.buffer)
            code.access(
                ir.Update(AtomicOp.ADD, name, operands[0], None, given.settled(code)),
                value.in_range,
            )
        elif given is not None:
            first = 1 if isinstance(item, ir.Select) else 0
            for at, operand in enumerate(rules.sources(value), first):
                if operand in self._active:
                    share = rules.pull_back(code, item, at, operands, self[value], given)
                    self._add(found, operand, share)

    def _take(self, write: Value, at: Value, written: Value) -> Cotangent:
        """The cotangent of what a write puts in memory. A store leaves the old contents none."""
        code, name = self.code, names.cotangent(write.buffer)
        zero = constant(0, ssa.FLOAT_ELEMENTS[code.buffers[name].element])
        # Of several threads that store one value in one element, only the first gets the cotangent.
        exchange = ir.Update(AtomicOp.EXCHANGE, name, at, None, zero)
        if is_extremum(write):
            is_global = write.buffer in self._memory.extrema
            last = ir.Load(names.copy(write.buffer) if is_global else write.buffer, at)
            wins = code(last.eq(ir.Convert(code.buffers[write.buffer].element, written)))
            [taken] = code.or_zeros(wins, lambda: [code(exchange)])
        elif write.adds or write.buffer in self._memory.seeds:
            taken = code.access(ir.Load(name, at), write.in_range)
            if not write.adds and write.buffer in self._inputs:
                code.access(ir.Store(name, at, zero), write.in_range)
        else:
            taken = code.access(exchange, write.in_range)
        return Cotangent.of(code, taken, is_given=write.buffer in self._memory.seeds)

    def _reverse_branch(
        self, branch: Branch, given: Sequence[Cotangent | None], found: Cotangents
    ) -> None:
        code, condition = self.code, self[branch.condition]
        blocks, outcomes, settled = [], [], []
        for arm in branch.arms:
            with code.block() as block:
                outcomes.append(self._sweep(arm, zip(arm.yields, given, strict=True)))
                settled.append({value: it.settled(code) for value, it in outcomes[-1].items()})
            blocks.append(block)
        then, otherwise = outcomes
        differing = [each for each in then | otherwise if then.get(each) is not otherwise.get(each)]
        for block, values in zip(blocks, settled, strict=True):
            block.yields = [values.get(each, constant(0, each.kind)) for each in differing]
        for value, result in zip(differing, code.join(condition, *blocks), strict=True):
            self._add(found, value, Cotangent.of(code, result))
        for value, cotangent in then.items():
            if cotangent is otherwise.get(value):
                self._add(found, value, cotangent)

    def _reverse_loop(
        self, loop: Loop, given: dict[Carried, Cotangent | None], found: Cotangents
    ) -> None:
        """Drafts the adjoint as that of a plain sum, and again with what proves to be missing."""
        plan = self._plans.setdefault(loop, _LoopPlan())
        while (draft := self._draft(loop, given, plan)) is None:
            pass
        adjoint, finals = draft
        self.code.append(adjoint)
        for each in loop.carried:
            if each not in plan.varying:
                self._add(found, each.initial, given[each])
        for value, final in finals:
            self._add(found, value, Cotangent.of(self.code, final))

    def _draft(
        self, loop: Loop, given: dict[Carried, Cotangent | None], plan: _LoopPlan
    ) -> tuple[Loop, list[tuple[Value, Value]]] | None:
        """The adjoint, and the cotangents that it computes. Or None, if the plan had to grow."""
        code, start = self.code, self[loop.start]
        trips = trips_of(code, start, self[loop.stop])
        trips = trips if loop.trips is None else self[loop.trips.final]
        initial = {
            each: constant(0, each.final.kind) if it is None else it.settled(code)
            for each, it in given.items()
            if each in plan.varying
        }
        tape = Checkpoints(self, loop, trips, self._tape_bits) if plan.needs_tape else None
        runs_back = tape is not None or bool(plan.varying) or self._orders_memory(loop)
        bounds = (start, self[loop.stop]) if loop.trips is None else (start, start + trips)
        with code.loop(*((0, trips) if runs_back else bounds), is_draft=True) as adjoint:
            counter = adjoint.counter
            state = [Value(each.inside.kind, depth=code.depth) for each in loop.carried]
            if runs_back:
                trip = code(trips - 1 - adjoint.counter)
                counter, state = code(start + trip), tape.state(trip) if tape else state
                counter.below = self[loop.stop]
            self.bind([loop.counter, *(each.inside for each in loop.carried)], [counter, *state])
            carried = {each: adjoint.carry(value) for each, value in initial.items()}
            seeds = given | {each: Cotangent.of(code, it.inside) for each, it in carried.items()}
            found = self._sweep(loop.body, [(each.next, it) for each, it in seeds.items()])
            finals, changed = [], set()
            for each in loop.carried:
                cotangent = found.pop(each.inside, None)
                if each in carried:
                    zero = constant(0, each.final.kind)
                    carried[each].next = zero if cotangent is None else cotangent.settled(code)
                    finals.append((each.initial, carried[each].final))
                elif cotangent is not seeds[each]:
                    changed.add(each)
            for value, cotangent in found.items():
                total = adjoint.carry(constant(0, value.kind))
                total.next = code(total.inside + cotangent.settled(code))
                finals.append((value, total.final))
        lacks_tape = tape is None and self._needs_any(adjoint, state)
        plan.varying |= changed
        plan.needs_tape |= lacks_tape
        return None if changed or lacks_tape else (adjoint, finals)

    def _orders_memory(self, loop: Loop) -> bool:
        """Whether the trips pass cotangents to each other through memory."""
        values = list(ssa.values_in([loop]))
        loaded = {each.buffer for each in values if each.reads and each in self._active}
        return any(
            each.buffer not in self._memory.seeds and (not each.adds or each.buffer in loaded)
            for each in self._active_writes([loop])
        )

    def _needs_any(self, adjoint: Loop, state: Sequence[Value]) -> bool:
        roots = [*writes_to([adjoint], self._cotangents), *(it.final for it in adjoint.carried)]
        return not Dependences([adjoint], self._cotangents).closure(roots).isdisjoint(state)

    def _reverse_custom(
        self, custom: Custom, given: Sequence[Cotangent | None], found: Cotangents
    ) -> None:
        code, gate = self.code, ssa.FALSE
        for parameter, cotangent in zip(custom.cotangents, given, strict=True):
            self.copies[parameter] = constant(0, parameter.kind)
            if cotangent is not None:
                self.copies[parameter], gate = (
                    cotangent.settled(code),
                    code(gate.or_(cotangent.gate(code))),
                )
        crosses_lanes = any(
            isinstance(each.item, ir.SubgroupShuffle | ir.SubgroupReduce)
            for each in ssa.values_in(custom.pullback.ops)
        )
        for argument, gradient in zip(custom.arguments, self.block(custom.pullback), strict=True):
            share = (
                Cotangent.of(code, gradient)
                if crosses_lanes
                else Cotangent(gradient, (gate,), False)
            )
            self._add(found, argument, share)


def cotangent_of(buffer: ir.BufferDecl) -> ir.BufferDecl:
    """The buffer for a buffer's cotangent. That of halves has F32 elements."""
    element = ssa.TYPES[ssa.FLOAT_ELEMENTS[buffer.element]]
    name = names.cotangent(buffer.name)
    if not ssa.is_global(buffer):
        return replace(buffer, name=name, element=element)
    return ir.BufferDecl.read_write(name, 0, element).with_count(buffer.count)


def _is_declaration(value: Value) -> bool:
    return isinstance(value.item, ir.Local)


def _stages(ops: Sequence[Op]) -> list[list[Op]]:
    """Splits the operations before each grid barrier, which no local array outlives."""
    stages: list[list[Op]] = [[]]
    for op in ops:
        stages += [[]] if ssa.ends_stage(op) else []
        stages[-1].append(op)
    return stages
