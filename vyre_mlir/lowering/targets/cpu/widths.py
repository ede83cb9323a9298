"""Chooses how many lanes of a loop run at once, and which versions of it are built."""

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering.kernel import target_of
from vyre_mlir.lowering.optimize.effects import ACCESSES, ATOMICS, INDEX, LOOPS
from vyre_mlir.lowering.targets.cpu.flow import blocks, usual_trips, work
from vyre_mlir.lowering.targets.cpu.guesses import Guesses
from vyre_mlir.lowering.targets.cpu.lanes import lane_count
from vyre_mlir.lowering.targets.cpu.shapes import Shapes
from vyre_mlir.lowering.walk import body, children, nested, setting

_LARGE_BYTES = 1 << 17
HOT_WORK = 1 << 20  # In ops run. Below this, more code would take longer to compile than it saves.
_FEWEST_LANES, _MOST_REGISTERS = 3, 16
_MOST_OPS = 600  # For a loop's body, counted once for each register that a value takes.
# In scalar ops, what each lane adds to a gather or scatter, and to an atomic on a word of its own.
_GATHERED_LANE, _ATOMIC_LANE = 2, 12
_WAITING = 3  # How much longer a loop takes when the lanes wait for the slowest.

# The forms of a loop, fastest first. All but the last rest on guesses. With none, it stays scalar.
Versions = list[Shapes]


def fixed(loop: ir.Operation, width: int) -> Versions:
    """`width` lanes at a time, with a second version if there is anything to guess."""
    if width == 1:
        return []
    guesses = Guesses(loop, width)
    return [guesses, Shapes(loop, width)] if guesses.may_fail else [guesses]


def choose(loop: ir.Operation, stage: ir.Operation) -> Versions:
    lanes = lane_count(loop)
    if lanes < _FEWEST_LANES:
        return []
    width = min(1 << (lanes - 1).bit_length(), target_of(stage).vector_bytes // 4)
    if not _may_be_large(stage) and work(loop) < HOT_WORK:
        return [Shapes(loop, width)]
    narrow = fixed(loop, width)
    if not narrow or _cost(body(loop), narrow[0]) * lanes > work(loop) * width:
        return []
    wide = _widest(loop, narrow[0])
    return narrow if wide is None else [wide, *narrow] if wide.may_fail else [wide]


def _may_be_large(stage: ir.Operation) -> bool:
    """The grid is not known, but it goes with the buffers. 0 bytes means any number."""
    return any(not 0 < setting(op, "bytes") < _LARGE_BYTES for op in nested(stage, "vyre.binding"))


def _widest(loop: ir.Operation, narrow: Shapes) -> Guesses | None:
    """Several registers a value hide the latency of an inner loop, and share its scalar work."""
    ops = nested(loop)[:-1]
    loops = [op for op in ops if op.name in LOOPS]
    if not loops or any(narrow.diverges(op) or nested(op, *ATOMICS) for op in loops):
        return None
    registers = min(_MOST_REGISTERS, _MOST_OPS // _vector_ops(narrow, ops))
    for doublings in reversed(range(1, registers.bit_length())):
        if lane_count(loop) % (width := narrow.width << doublings) == 0:
            wide = Guesses(loop, width)
            if _obstacles(wide, ops) <= _obstacles(narrow, ops):
                return wide
    return None


def _cost(block: ir.Block, shapes: Shapes) -> int:
    """What one vector takes, counted in scalar ops as `work` counts them."""
    total = 0
    for op in children(block):
        if len(op.regions):
            waits = _WAITING if op.name in LOOPS and shapes.diverges(op) else 1
            total += waits * usual_trips(op) * sum(_cost(inner, shapes) for inner in blocks(op))
        elif op.name in ATOMICS and not shapes.is_uniform(op.operands[INDEX]):
            total += _ATOMIC_LANE * shapes.width
        elif op.name in ACCESSES and shapes.of(op.operands[INDEX]) is None:
            total += _GATHERED_LANE * shapes.width
        else:
            total += 1
    return total


def _vector_ops(shapes: Shapes, ops: list[ir.Operation]) -> int:
    return 1 + sum(len(op.results) > 0 and shapes.of(op.results[0]) is None for op in ops)


def _obstacles(shapes: Shapes, ops: list[ir.Operation]) -> int:
    """How many masks and gathers there are."""
    branches = sum(len(op.regions) > 0 and shapes.diverges(op) for op in ops)
    accesses = (op for op in ops if op.name in ACCESSES)
    return branches + sum(shapes.of(op.operands[INDEX]) is None for op in accesses)
