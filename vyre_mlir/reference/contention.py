"""Tells whether a run's results may depend on the order in which its atomics take turns."""

from collections import defaultdict

from vyre_mlir import ir
from vyre_mlir.ir import AtomicOp, DataType
from vyre_mlir.ir.native import update_type
from vyre_mlir.program import Program, Registry, prepare
from vyre_mlir.reference.expressions import Observers
from vyre_mlir.reference.races import Action, Monitor
from vyre_mlir.reference.run import Grid, Inputs, Run
from vyre_mlir.reference.values import Value

_COMMUTING = (
    *(AtomicOp.ADD, AtomicOp.AND, AtomicOp.OR, AtomicOp.XOR),
    *(AtomicOp.MIN, AtomicOp.MAX, AtomicOp.LRU_UPDATE),
)


class _AtomicLog(Monitor):
    """Records which invocations update each word atomically."""

    def __init__(self, program: tuple[ir.Node, ...]) -> None:
        super().__init__(program)
        self.of_word: dict[tuple[str, int], set[tuple[int, int]]] = defaultdict(set)

    def record(
        self,
        buffer: ir.BufferDecl,
        pitch: int,
        action: Action,
        addresses: Value,
        actors: Value,
        before: Value | None = None,
        after: Value | None = None,
    ) -> None:
        if action is Action.ATOMIC:
            for address, invocation in zip(addresses.tolist(), actors.tolist(), strict=True):
                self.of_word[buffer.name, address].add((self._batch.first, invocation))


def depends_on_order(
    program: Program, inputs: Inputs, grid: Grid, registry: Registry | None = None
) -> bool:
    """Whether two invocations update the same word of a buffer whose atomics do not commute."""
    program = prepare(program, registry, lower_collectives=True)
    atomics = [it for it in ir.walk(program.entry()) if isinstance(it, ir.Atomic | ir.Update)]
    widened = {it.name: update_type(AtomicOp.ADD, it.element) for it in program.buffers()}
    floats = {name for name in widened if widened[name] in (DataType.F32, DataType.F64)}
    # A sum of floats rounds at each step, so it does not commute either.
    buffers = {
        it.buffer
        for it in atomics
        if it.op not in _COMMUTING or (it.op is AtomicOp.ADD and it.buffer in floats)
    }
    if not buffers:
        return False
    log = _AtomicLog(program.entry())
    Run(program, inputs, grid, Observers(log)).finish()
    return any(name in buffers and len(who) > 1 for (name, _), who in log.of_word.items())
