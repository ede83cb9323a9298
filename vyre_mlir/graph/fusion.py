"""Fusing a graph's adjacent element-wise launches into one program.

Between two launches, every thread of the first ends before any of the second starts. Fusion keeps
that order only within a thread. So it is sound when no thread sees another's writes: each array
that one launch writes and another uses must be used at the thread's own index alone.
"""

from __future__ import annotations

import functools
import math
import struct
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from vyre_mlir import ir
from vyre_mlir.frontend.types import ELEMENTS
from vyre_mlir.graph.replay import Slot
from vyre_mlir.ir import Access, BinaryOp, BufferDecl, DataType, Expr, Node, UnaryOp
from vyre_mlir.program import Program, duplicate_self_exclusive_regions, tag_program, validate

MAX_LAUNCHES = 16
MAX_BUFFERS = 24
_MOST_RETURNS = 16
_LENGTHS = "lengths"
_ZEROS = {DataType.F32: Expr.f32(0.0), DataType.U32: Expr.u32(0), DataType.I32: Expr.i32(0)}
_SCALARS = {each.element for each in ELEMENTS}
_PLAIN_STATEMENTS = ir.Let | ir.Assign | ir.Store | ir.If | ir.Loop | ir.Block | ir.Region | ir.Trap
# The validator gives these no type, so a store of one might not be a plain conversion.
_UNTYPED = {UnaryOp.UNPACK4_LOW, UnaryOp.UNPACK4_HIGH, UnaryOp.UNPACK8_LOW, UnaryOp.UNPACK8_HIGH}


@dataclass(frozen=True)
class Stage:
    """A launch of a prepared program. Its buffers are slots, or constants such as scalars."""

    label: str
    program: Program
    arrays: Mapping[str, Slot]
    constants: Mapping[str, bytes]
    grid: tuple[int, int, int]
    fast_math: bool = False
    clears: frozenset[Slot] = frozenset()  # Zeroed first.

    @functools.cached_property
    def uses(self) -> Uses | None:
        """None unless threads lie along x alone and never work together."""
        entry = _without_returns(self.program.entry())
        flat = self.grid[1:] == self.program.workgroup_size()[1:] == (1, 1)
        if entry is None or not flat or not all(map(_is_plain, ir.walk(entry))):
            return None
        for buffer in self.program.buffers():
            if buffer.access is Access.WORKGROUP or buffer.element not in _SCALARS:
                return None
        return Uses(self, entry)

    def replaces(self, slot: Slot) -> bool:
        """Whether what the slot held before is sure not to matter."""
        return self.uses is not None and slot in self.uses.filled - self.uses.read


class Uses:
    """What a stage does to each slot."""

    def __init__(self, stage: Stage, entry: tuple[Node, ...]) -> None:
        self.entry, self._slots = entry, stage.arrays
        self._definitions = _single_definitions(entry)
        self.read: set[Slot] = set()
        self.written: set[Slot] = set()
        self.scattered: set[Slot] = set()  # Used anywhere but at the thread's own index.
        for item in ir.walk(entry):
            if isinstance(item, ir.Load | ir.Store | ir.Atomic) and item.buffer in stage.arrays:
                slot = stage.arrays[item.buffer]
                if not isinstance(item, ir.Store):
                    self.read.add(slot)
                if not isinstance(item, ir.Load):
                    self.written.add(slot)
                if isinstance(item, ir.Atomic) or not self._is_own(item.index):
                    self.scattered.add(slot)
        threads = stage.grid[0] * stage.program.workgroup_size()[0]
        self.filled = {
            slot for slot in self.written if _length(slot) <= threads and self._fills(entry, slot)
        }

    def _resolved(self, expr: Expr) -> Expr:
        while isinstance(expr, ir.Var) and expr.name in self._definitions:
            expr = self._definitions[expr.name]
        return expr

    def _is_own(self, index: Expr) -> bool:
        return self._resolved(index) == ir.InvocationId(0)

    def _fills(self, body: Sequence[Node], slot: Slot) -> bool:
        """Whether every thread that has an element in the slot stores to it."""
        for node in body:
            match node:
                case ir.Store(buffer, index):
                    found = self._slots[buffer] is slot and self._is_own(index)
                case ir.If(condition, then, otherwise):
                    arms = {True: [then], False: [otherwise], None: [then, otherwise]}
                    found = all(
                        self._fills(arm, slot) for arm in arms[self._truth(condition, slot)]
                    )
                case _:
                    found = isinstance(node, ir.Block | ir.Region) and self._fills(node.body, slot)
            if found:
                return True
        return False

    def _truth(self, condition: Expr, slot: Slot) -> bool | None:
        """The value of a test such as `i < len(x)` in those threads, if it has only one."""
        match self._resolved(condition):
            case ir.BinOp(BinaryOp.LT | BinaryOp.GE as op, index, bound) if self._is_own(index):
                match self._resolved(bound):
                    case ir.BufLen(buffer) if buffer in self._slots:
                        limit = _length(self._slots[buffer])
                    case ir.LitU32(value):
                        limit = value
                    case _:
                        return None
                return op is BinaryOp.LT if limit >= _length(slot) else None
        return None


def _length(slot: Slot) -> int:
    return math.prod(slot.shape)


def _is_plain(item: ir.Item) -> bool:
    if isinstance(item, Node):
        return isinstance(item, _PLAIN_STATEMENTS)
    untyped = isinstance(item, ir.UnOp) and item.op in _UNTYPED
    return not untyped and not isinstance(item, (*ir.SUBGROUP_EXPRS, ir.OpaqueExpr))


def _single_definitions(entry: Sequence[Node]) -> dict[str, Expr]:
    """The variables that are bound in one place and never change."""
    nodes = list(ir.walk_nodes(entry))
    places = Counter(node.name for node in nodes if isinstance(node, ir.Let | ir.Assign))
    places.update(node.var for node in nodes if isinstance(node, ir.Loop))
    return {n.name: n.value for n in nodes if isinstance(n, ir.Let) and places[n.name] == 1}


def _without_returns(body: Sequence[Node], depth: int = 0) -> tuple[Node, ...] | None:
    """`if c: return` becomes an If around the rest, since a Return would skip the later stages."""
    for at, node in enumerate(body):
        if not any(isinstance(each, ir.Return) for each in ir.walk_nodes([node])):
            continue
        before, rest = tuple(body[:at]), tuple(body[at + 1 :])
        if isinstance(node, ir.Return):
            return before
        arms = ir.bodies(node)
        leaves = [bool(arm) and isinstance(arm[-1], ir.Return) for arm in arms]
        if isinstance(node, ir.Loop) or (rest and not any(leaves)) or depth > _MOST_RETURNS:
            return None
        changed: dict[str, Any] = {
            field: _without_returns(arm if left else arm + rest, depth + 1)
            for field, arm, left in zip(node.layout.bodies, arms, leaves, strict=True)
        }
        return None if None in changed.values() else (*before, replace(node, **changed))
    return tuple(body)


def _obstacle(group: Sequence[Stage], stage: Stage) -> str | None:
    """Why `stage` cannot join the stages just before it."""
    last = group[-1]
    for each in last, stage:
        if each.uses is None:
            return f"{each.label} is not element-wise"
    if (last.grid, last.program.workgroup_size()) != (stage.grid, stage.program.workgroup_size()):
        return "their grids or workgroup sizes differ"
    if last.fast_math != stage.fast_math:
        return "only one has fast_math"
    stages = [*group, stage]
    slots = {slot for each in stages for slot in each.arrays.values()}
    buffers = len(slots) + sum(len(each.constants) for each in stages)
    if len(stages) > MAX_LAUNCHES or buffers > MAX_BUFFERS:
        return f"a kernel takes at most {MAX_LAUNCHES} launches and {MAX_BUFFERS} buffers"
    later = _uses(stage)
    for earlier in map(_uses, group):
        shared = later.written & (earlier.read | earlier.written) | later.read & earlier.written
        if crossed := shared & (later.scattered | earlier.scattered):
            return f"{min(crossed, key=lambda slot: slot.number)} passes between threads"
    if any(stage.clears & set(each.arrays.values()) for each in group):
        return "an output must be zeroed between them"
    if len({(slot, buffer.element) for slot, buffer in _declarations(stages)}) > len(slots):
        return "they give one array different element types"
    if twice := duplicate_self_exclusive_regions([node for s in stages for node in _tagged(s)]):
        return f"{twice[0]!r} may not be composed with itself"
    return None


def _uses(stage: Stage) -> Uses:
    assert stage.uses is not None
    return stage.uses


def _declarations(stages: Sequence[Stage]) -> Iterator[tuple[Slot, BufferDecl]]:
    for stage in stages:
        for buffer in stage.program.buffers():
            if buffer.name in stage.arrays:
                yield stage.arrays[buffer.name], buffer


def _tagged(stage: Stage) -> Sequence[Node]:
    """The stage as one Region, which is self-exclusive if its program says so."""
    program = stage.program
    exclusive = program.is_non_composable_with_self()
    parent = program.entry_op_id() or (program.fingerprint().hex() if exclusive else "stage")
    return tag_program(parent, program.with_rewritten_entry(_uses(stage).entry)).entry()


class _Merger:
    """Builds the fused stage. An array that it can hold in a variable is a *register*."""

    def __init__(self, group: Sequence[Stage], used_later: set[Slot]) -> None:
        self._group = group
        self._elements = {slot: buffer.element for slot, buffer in _declarations(group)}
        uses = list(map(_uses, group))
        self._written = {slot for each in uses for slot in each.written}
        self._clears = frozenset(slot for stage in group for slot in stage.clears)
        visible = {s for s in self._elements if s.name is not None or s in used_later}
        filled = {slot for each in uses for slot in each.filled}
        scattered = {slot for each in uses for slot in each.scattered}
        # A visible array is stored once, at the end, which is right only if all of it was written.
        candidates = (self._written - visible | filled) - scattered
        prefix = "held"
        while any(name.startswith(prefix) for name in _variables(group)):
            prefix += "_"
        self._registers = {
            slot: f"{prefix}{number}"
            for number, slot in enumerate(self._elements)
            if slot in candidates and self._elements[slot] in _ZEROS
        }
        self._loaded = [slot for slot in self._registers if self._starts_with_data(slot)]
        self._stored = [slot for slot in self._registers if slot in visible]
        in_memory = [
            s
            for s in self._elements
            if s not in self._registers or s in self._loaded + self._stored
        ]
        # Names that depend on position alone let equal chains share one compiled kernel.
        self._names = {slot: f"array{number}" for number, slot in enumerate(in_memory)}
        self._lengths: dict[int, int] = {}

    def _starts_with_data(self, slot: Slot) -> bool:
        first = next(s for s in self._group if slot in _uses(s).read | _uses(s).written)
        return slot not in self._clears and not first.replaces(slot)

    def merge(self) -> Stage:
        own = Expr.gid_x()
        body: list[Node] = []
        for slot, register in self._registers.items():
            zero = _ZEROS[self._elements[slot]]
            start = Expr.load(self._names[slot], own) if slot in self._loaded else zero
            body.append(ir.Let(register, start))
        constants: dict[str, tuple[DataType, bytes]] = {}
        for number, stage in enumerate(self._group):
            body += self._rewritten(stage, f".{number}")
            for buffer in stage.program.buffers():
                if buffer.name in stage.constants:
                    data = stage.constants[buffer.name]
                    constants[f"{buffer.name}.{number}"] = buffer.element, data
        body += [ir.Store(self._names[s], own, ir.Var(self._registers[s])) for s in self._stored]
        if self._lengths:
            constants[_LENGTHS] = (
                DataType.U32,
                struct.pack(f"<{len(self._lengths)}I", *self._lengths),
            )

        buffers: list[BufferDecl] = []
        for slot, name in self._names.items():
            writes = slot in self._stored if slot in self._registers else slot in self._written
            access = Access.READ_WRITE if writes else Access.READ_ONLY
            buffers.append(BufferDecl.storage(name, len(buffers), access, self._elements[slot]))
        for name, (element, data) in constants.items():
            count = element.element_count(len(data)) or 0
            buffers.append(BufferDecl.uniform(name, len(buffers), element).with_count(count))
        first = self._group[0]
        return Stage(
            " + ".join(stage.label for stage in self._group),
            Program.wrapped(
                buffers, first.program.workgroup_size(), [ir.Region("fused", None, tuple(body))]
            ),
            {name: slot for slot, name in self._names.items()},
            {name: data for name, (_, data) in constants.items()},
            first.grid,
            first.fast_math,
            self._clears - self._registers.keys(),
        )

    def _length_of(self, slot: Slot) -> Expr:
        """Never a literal, so that a new length needs no new kernel."""
        for other, name in self._names.items():
            if _length(other) == _length(slot):
                return Expr.buf_len(name)
        return Expr.load(_LENGTHS, self._lengths.setdefault(_length(slot), len(self._lengths)))

    def _rewritten(self, stage: Stage, suffix: str) -> tuple[Node, ...]:
        def renamed(buffer: str) -> str:
            return self._names[stage.arrays[buffer]] if buffer in stage.arrays else buffer + suffix

        def expression(expr: Expr) -> Expr:
            if not isinstance(expr, ir.Load | ir.BufLen | ir.Atomic):
                return expr
            slot = stage.arrays.get(expr.buffer)
            if slot is not None and isinstance(expr, ir.BufLen):
                return self._length_of(slot)
            if slot in self._registers:
                return ir.Var(self._registers[slot])
            return replace(expr, buffer=renamed(expr.buffer))

        def statement(node: Node) -> list[Node]:
            if not isinstance(node, ir.Store):
                return [node]
            slot = stage.arrays[node.buffer]
            if slot not in self._registers:
                return [replace(node, buffer=renamed(node.buffer))]
            # Past the end of an array a store does nothing, and a load gives zero.
            element, inside = self._elements[slot], Expr.gid_x().lt(self._length_of(slot))
            value = ir.Select(inside, ir.Cast(element, node.value), _ZEROS[element])
            return [ir.Assign(self._registers[slot], value, origin=node.origin)]

        return ir.rewrite(_tagged(stage), expr=expression, node=statement)


def _variables(stages: Sequence[Stage]) -> Iterator[str]:
    for stage in stages:
        for node in ir.walk_nodes(stage.program.entry()):
            if isinstance(node, ir.Let | ir.Loop):
                yield node.name if isinstance(node, ir.Let) else node.var


def fuse(stages: Sequence[Stage]) -> tuple[list[Stage], list[str]]:
    """Fewer stages with the same results, and remarks on each decision."""
    groups: list[list[Stage]] = []
    remarks = []
    for stage in stages:
        obstacle = _obstacle(groups[-1], stage) if groups else None
        if obstacle:
            remarks.append(f"{groups[-1][-1].label} and {stage.label} stay apart: {obstacle}")
        if obstacle or not groups:
            groups.append([])
        groups[-1].append(stage)

    last_use = {slot: at for at, g in enumerate(groups) for s in g for slot in s.arrays.values()}
    result: list[Stage] = []
    for at, group in enumerate(groups):
        if len(group) > 1:
            merged = _Merger(group, {slot for slot, last in last_use.items() if last > at}).merge()
            if errors := validate(merged.program).errors:
                remarks.append(f"{merged.label} stay apart: {errors[0].message}")
            else:
                remarks.append(f"fused {merged.label}")
                group = [merged]
        result += group
    return result, list(dict.fromkeys(remarks))
