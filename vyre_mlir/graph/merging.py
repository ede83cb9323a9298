"""Builds one program from a group of launches that `fusion.py` has found safe to fuse.

An array that is accessed only at each invocation's own index becomes a variable, here called a
*register*. It is loaded at the start and stored at the end only if its contents matter then.

    t[i] = 3 * x[i]          held0 = 0
    y[i] = t[i] + 1    ->    held0 = 3 * x[i] if i < len(t) else 0
                             held1 = held0 + 1 if i < len(y) else 0
                             y[i] = held1
"""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace

from vyre_mlir import ir
from vyre_mlir.graph.launches import Accesses, KnownAccess, Launch
from vyre_mlir.graph.script import GraphArray
from vyre_mlir.ir import Access, BufferDecl, DataType, Expr, Node
from vyre_mlir.program import Program, tag_program

_LENGTHS = "lengths"
_ZEROS = {DataType.F32: Expr.f32(0.0), DataType.U32: Expr.u32(0), DataType.I32: Expr.i32(0)}


def accesses_of(launch: Launch) -> Accesses:
    """The accesses of a launch that is known to be element-wise."""
    assert launch.accesses is not None
    return launch.accesses


def declarations(launches: Sequence[Launch]) -> Iterator[tuple[GraphArray, BufferDecl]]:
    """Each array that the launches use, with each buffer that it is given to."""
    for launch in launches:
        for buffer in launch.program.buffers():
            if buffer.name in launch.arrays:
                yield launch.arrays[buffer.name], buffer


def as_region(launch: Launch) -> Sequence[Node]:
    """The launch as one Region, which is self-exclusive if its program says so."""
    program = launch.program
    exclusive = program.is_non_composable_with_self()
    parent = program.entry_op_id() or (program.fingerprint().hex() if exclusive else "stage")
    return tag_program(parent, program.with_rewritten_entry(accesses_of(launch).entry)).entry()


class Merger:
    """Builds the fused launch. `used_later` has the arrays that launches after the group use."""

    def __init__(self, group: Sequence[Launch], used_later: set[GraphArray]) -> None:
        self._group = group
        self._elements = {array: buffer.element for array, buffer in declarations(group)}
        accesses = list(map(accesses_of, group))
        self._written = {array for each in accesses for array in each.written}
        self._clears = frozenset(array for launch in group for array in launch.clears)
        visible = {s for s in self._elements if s.name is not None or s in used_later}
        filled = {array for each in accesses for array in each.filled}
        scattered = {array for each in accesses for array in each.scattered}
        # A visible array is stored once, at the end, which is right only if all of it was written.
        candidates = (self._written - visible | filled) - scattered
        prefix = "held"
        while any(name.startswith(prefix) for name in _variables(group)):
            prefix += "_"
        self._registers = {
            array: f"{prefix}{number}"
            for number, array in enumerate(self._elements)
            if array in candidates and self._elements[array] in _ZEROS
        }
        self._loaded = [array for array in self._registers if self._starts_with_data(array)]
        self._stored = [array for array in self._registers if array in visible]
        in_memory = [
            s
            for s in self._elements
            if s not in self._registers or s in self._loaded + self._stored
        ]
        # Names that depend on position alone let equal chains share one compiled kernel.
        self._names = {array: f"array{number}" for number, array in enumerate(in_memory)}
        self._lengths: dict[int, int] = {}

    def _starts_with_data(self, array: GraphArray) -> bool:
        first = next(
            s for s in self._group if array in accesses_of(s).read | accesses_of(s).written
        )
        return array not in self._clears and not first.overwrites(array)

    def merge(self) -> Launch:
        own = Expr.gid_x()
        body: list[Node] = []
        for array, register in self._registers.items():
            zero = _ZEROS[self._elements[array]]
            start = Expr.load(self._names[array], own) if array in self._loaded else zero
            body.append(ir.Let(register, start))
        constants: dict[str, tuple[DataType, bytes]] = {}
        for number, launch in enumerate(self._group):
            body += self._rewritten(launch, f".{number}")
            for buffer in launch.program.buffers():
                if buffer.name in launch.constants:
                    data = launch.constants[buffer.name]
                    constants[f"{buffer.name}.{number}"] = buffer.element, data
        body += [ir.Store(self._names[s], own, ir.Var(self._registers[s])) for s in self._stored]
        if self._lengths:
            constants[_LENGTHS] = (
                DataType.U32,
                struct.pack(f"<{len(self._lengths)}I", *self._lengths),
            )

        buffers: list[BufferDecl] = []
        for array, name in self._names.items():
            writes = array in self._stored if array in self._registers else array in self._written
            access = Access.READ_WRITE if writes else Access.READ_ONLY
            buffers.append(BufferDecl.storage(name, len(buffers), access, self._elements[array]))
        for name, (element, data) in constants.items():
            count = element.element_count(len(data)) or 0
            buffers.append(BufferDecl.uniform(name, len(buffers), element).with_count(count))
        first = self._group[0]
        return Launch(
            " + ".join(launch.label for launch in self._group),
            Program.wrapped(
                buffers, first.program.workgroup_size(), [ir.Region("fused", None, tuple(body))]
            ),
            {name: array for array, name in self._names.items()},
            {name: data for name, (_, data) in constants.items()},
            first.grid,
            first.fast_math,
            self._clears - self._registers.keys(),
        )

    def _length_of(self, array: GraphArray) -> Expr:
        """An array's length. It is never a literal, so that a new length needs no new kernel."""
        for other, name in self._names.items():
            if other.size == array.size:
                return Expr.buf_len(name)
        return Expr.load(_LENGTHS, self._lengths.setdefault(array.size, len(self._lengths)))

    def _rewritten(self, launch: Launch, suffix: str) -> tuple[Node, ...]:
        def renamed(buffer: str) -> str:
            return (
                self._names[launch.arrays[buffer]] if buffer in launch.arrays else buffer + suffix
            )

        def expression(expr: Expr) -> Expr:
            if not isinstance(expr, KnownAccess):
                return expr
            array = launch.arrays.get(expr.buffer)
            if array is not None and isinstance(expr, ir.BufLen):
                return self._length_of(array)
            if array in self._registers:
                return ir.Var(self._registers[array])
            return replace(expr, buffer=renamed(expr.buffer))

        def statement(node: Node) -> list[Node]:
            if not isinstance(node, ir.Store):
                return [node]
            array = launch.arrays[node.buffer]
            if array not in self._registers:
                return [replace(node, buffer=renamed(node.buffer))]
            # Past the end of an array a store does nothing, and a load gives zero.
            element, inside = self._elements[array], Expr.gid_x().lt(self._length_of(array))
            value = ir.Select(inside, ir.Cast(element, node.value), _ZEROS[element])
            return [ir.Assign(self._registers[array], value, origin=node.origin)]

        return ir.rewrite(as_region(launch), expr=expression, node=statement)


def _variables(launches: Sequence[Launch]) -> Iterator[str]:
    for launch in launches:
        for node in ir.walk_nodes(launch.program.entry()):
            if isinstance(node, ir.Let | ir.Loop):
                yield node.name if isinstance(node, ir.Let) else node.var
