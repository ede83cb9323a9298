"""Derives the adjoint of a program, as the code of one launch."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from vyre_mlir import ir
from vyre_mlir.autodiff import names, ssa
from vyre_mlir.autodiff.activity import Flow, Inputs, order_refusal
from vyre_mlir.autodiff.code import Code
from vyre_mlir.autodiff.indices import Threads
from vyre_mlir.autodiff.liveness import Dependences, keep, prune, used_values, writes_to
from vyre_mlir.autodiff.logs import Log, Rehearsal, with_logged_loads
from vyre_mlir.autodiff.memory import Memory
from vyre_mlir.autodiff.reverse import Reverser
from vyre_mlir.autodiff.ssa import Op, Value, constant
from vyre_mlir.ir import AtomicOp
from vyre_mlir.ir.native import MAX_LOCAL_BYTES

_TAPE_BITS = (4, 2, 1)  # Fewer bits take less local memory, and recompute more.
_COMMUTING = (AtomicOp.ADD, AtomicOp.MIN, AtomicOp.MAX, AtomicOp.AND, AtomicOp.OR, AtomicOp.XOR)


@dataclass(frozen=True)
class Derivation:
    code: Code
    ops: list[Op]
    cotangents: set[str]  # Those that outlive the launch.
    seeds: set[str]  # Those that it only reads, and perhaps clears after it has.
    log: Log | None


def derive(source: Code, inputs: Inputs, outputs: Collection[str], threads: Threads) -> Derivation:
    for bits in _TAPE_BITS:
        derivation = _derive(source, inputs, outputs, threads, bits)
        arrays = [it for it in ssa.values_in(derivation.ops) if isinstance(it.item, ir.Local)]
        sizes = {
            it.buffer: derivation.code.buffers[it.buffer].static_byte_len() or 0 for it in arrays
        }
        if sum(sizes.values()) <= MAX_LOCAL_BYTES:
            return derivation
    raise ssa.refusal(
        max(arrays, key=lambda each: sizes[each.buffer]).origin,
        f"this program, whose local arrays, their cotangents and its tapes take "
        f"{sum(sizes.values()):,} bytes, over the limit of {MAX_LOCAL_BYTES:,}",
        "make its local arrays smaller, or split it into several launches",
    )


def _derive(
    source: Code, inputs: Inputs, outputs: Collection[str], threads: Threads, bits: int
) -> Derivation:
    """A first attempt has no log, and shows which loads need one."""
    log, subject = None, source
    while True:
        active = Flow(subject, inputs).active(outputs)
        memory = Memory(subject, active, threads)
        buffers = subject.buffers
        code = Code(
            dict(buffers), {name for name in source.buffers if ssa.is_global(buffers[name])}
        )
        has_stages = bool(memory.extrema) or any(map(ssa.ends_stage, source.top.ops))
        atomics = []
        if log is not None or memory.extrema:
            atomics = Rehearsal(code, log or Log(source, (), threads, outlives_stages=True)).atomics
        if memory.extrema:
            code(ir.Barrier(ir.MemoryOrdering.GRID_SYNC))
        reverser = Reverser(code, subject, active, memory, inputs, bits)
        cotangents = {names.cotangent(it) for it in code.fixed if it in active}
        roots = writes_to(code.top.ops, cotangents)
        live = Dependences(code.top.ops, cotangents).closure(roots)
        ops = _without_idle_barriers(keep(code.top.ops, live))
        used = used_values(ops)
        needed = [original for it, original in reverser.unknown.items() if it in used]
        for each in (*needed, *(it for it in atomics if it in live and _is_racy(it, used))):
            if each.writes:
                raise order_refusal(each)
        if not needed:
            return Derivation(code, ops, cotangents, set(map(names.cotangent, memory.seeds)), log)
        assert log is None
        log = Log(source, set(needed), threads, outlives_stages=has_stages)
        subject = with_logged_loads(log)


def _is_racy(atomic: Value, used: Collection[Value]) -> bool:
    return atomic in used or getattr(atomic.item, "op", None) not in _COMMUTING


def _without_idle_barriers(ops: list[Op]) -> list[Op]:
    """Drops the barriers at the start and at the end."""
    busy = [
        at for at, op in enumerate(ops) if not isinstance(getattr(op, "item", None), ir.Barrier)
    ]
    return ops[busy[0] : busy[-1] + 1] if busy else []


def measuring(log: Log) -> tuple[Code, list[Op]]:
    """Code that finds how many entries the log needs for each thread."""
    code = Code(dict(log.source.buffers), log.source.fixed)
    code.buffers[names.DEPTH] = ir.BufferDecl.read_write(
        names.DEPTH, 0, ir.DataType.U32
    ).with_count(1)
    cursor = Rehearsal(code, log).cursor
    result = code(ir.Update(AtomicOp.MAX, names.DEPTH, constant(0), None, cursor))
    return code, prune(code.top.ops, [result])
