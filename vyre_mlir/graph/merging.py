"""Builds one program from a group of launches that `fusion.py` has found safe to fuse.

An array that is accessed only at each invocation's own index becomes a variable, here called a
*register*. It is loaded at the start and stored at the end only if its contents matter then.

    t[i] = 3 * x[i]          held0 = 0
    y[i] = t[i] + 1    ->    held0 = 3 * x[i] if i < len(t) else 0
                             held1 = held0 + 1 if i < len(y) else 0
                             y[i] = held1

An access to a register still evaluates its index, so a check fails as it would have in memory. The
scalars of all the launches are gathered in one uniform buffer for each type.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from vyre_mlir import ir
from vyre_mlir.graph.launches import Accesses, KnownAccess, Launch
from vyre_mlir.graph.script import GraphArray
from vyre_mlir.ir import Access, BufferDecl, DataType, Expr, Node
from vyre_mlir.program import Program, tag_program

# The elements that a register can stand for, each with the type in which it holds one.
_WORDS = (DataType.F32, DataType.U32, DataType.I32)
_HELD = {
    **{each: each for each in (*_WORDS, DataType.U64, DataType.F64)},
    DataType.I64: DataType.U64,
    DataType.U8: DataType.U32,
}
_ZEROS = {
    DataType.F32: Expr.f32(0.0),
    DataType.U32: Expr.u32(0),
    DataType.I32: Expr.i32(0),
    **{each: ir.wide_literal(each, 0) for each in (DataType.U64, DataType.F64)},
}


def _loaded(element: DataType, load: Expr) -> Expr:
    """A loaded element in the type of its register."""
    if element in (*_WORDS, DataType.U64):
        return load
    return (ir.Cast if element == DataType.U8 else ir.Bitcast)(_HELD[element], load)


def _fits_register(launch: Launch, buffer: BufferDecl) -> bool:
    """Whether the launch would notice no difference if a register held the buffer's elements.

    A register and an element that is no word differ in kind. So each load must be converted at
    once, and each store must show its kind, as those of a Python kernel do.
    """
    name, element = buffer.name, buffer.element
    if element in _WORDS or element not in _HELD:
        return element in _WORDS
    for item in ir.walk(accesses_of(launch).entry):
        if isinstance(item, ir.Store) and item.buffer == name:
            match item.value:
                case ir.Convert(target) if target == _HELD[element] and element in ir.WIDE_TYPES:
                    pass
                case ir.Cast(DataType.U8) if element == DataType.U8:
                    pass
                case _:
                    return False
        for operand in ir.operands(item):
            is_loaded = isinstance(operand, ir.Load) and operand.buffer == name
            if is_loaded and _loaded(element, operand) not in (operand, item):
                return False
    return True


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
        candidates -= {
            array
            for launch in group
            for array, buffer in declarations([launch])
            if array in candidates and not _fits_register(launch, buffer)
        }
        prefix = "held"
        while any(name.startswith(prefix) for name in _variables(group)):
            prefix += "_"
        self._registers = {
            array: f"{prefix}{number}"
            for number, array in enumerate(self._elements)
            if array in candidates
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
        self._scalars: dict[DataType, dict[Hashable, bytes]] = {}  # Each one's words, in order.

    def _starts_with_data(self, array: GraphArray) -> bool:
        first = next(
            s for s in self._group if array in accesses_of(s).read | accesses_of(s).written
        )
        return array not in self._clears and not first.overwrites(array)

    def _zero(self, array: GraphArray) -> Expr:
        return _ZEROS[_HELD[self._elements[array]]]

    def merge(self) -> Launch:
        own = Expr.gid_x()
        body: list[Node] = []
        for array, register in self._registers.items():
            start = self._zero(array)
            if array in self._loaded:
                start = _loaded(self._elements[array], Expr.load(self._names[array], own))
            body.append(ir.Let(register, start))
        for number, launch in enumerate(self._group):
            body += self._rewritten(launch, number)
        for array in self._stored:
            held: Expr = ir.Var(self._registers[array])
            held = ir.Cast(DataType.U8, held) if self._elements[array] == DataType.U8 else held
            body.append(ir.Store(self._names[array], own, held))

        buffers: list[BufferDecl] = []
        for array, name in self._names.items():
            writes = array in self._stored if array in self._registers else array in self._written
            access = Access.READ_WRITE if writes else Access.READ_ONLY
            buffers.append(BufferDecl.storage(name, len(buffers), access, self._elements[array]))
        constants = {}
        for element, words in self._scalars.items():
            name = _scalars_buffer(element)
            constants[name] = b"".join(words.values())
            buffers.append(BufferDecl.uniform(name, len(buffers), element).with_count(len(words)))
        first = self._group[0]
        return Launch(
            " + ".join(launch.label for launch in self._group),
            Program.wrapped(
                buffers, first.program.workgroup_size(), [ir.Region("fused", None, tuple(body))]
            ),
            {name: array for array, name in self._names.items()},
            constants,
            first.grid,
            first.fast_math,
            self._clears - self._registers.keys(),
        )

    def _scalar(self, element: DataType, key: Hashable, word: bytes) -> Expr:
        """A load of `word`, which shares its place with the others that have this key."""
        words = self._scalars.setdefault(element, {})
        words[key] = word
        return Expr.load(_scalars_buffer(element), list(words).index(key))

    def _count(self, size: int) -> Expr:
        """A length or a number of threads. It is never a literal, so a new one needs no compiling.

        Equal counts get one expression, which lets the compiler drop checks that a guard implies.
        """
        for array, name in self._names.items():
            if array.size == size and array.dtype.itemsize == self._elements[array].size_bytes():
                return Expr.buf_len(name)
        return self._scalar(DataType.U32, size, size.to_bytes(4, "little"))

    def _rewritten(self, launch: Launch, number: int) -> tuple[Node, ...]:
        accesses = accesses_of(launch)
        elements = {buffer.name: buffer.element for buffer in launch.program.buffers()}
        thread_counts = [
            Expr.load(node.count_buffer, node.index)
            for node in ir.walk_nodes(accesses.entry)
            if isinstance(node, ir.Threads)
        ]

        def inside(array: GraphArray, index: Expr) -> Expr:
            return index.lt(self._count(array.size))

        def expression(expr: Expr) -> Expr:
            if isinstance(expr, ir.InvocationId) and expr.axis:  # The launch lies along x alone.
                return Expr.u32(0)
            if not isinstance(expr, KnownAccess):
                return expr
            if word := launch.scalar(expr):
                if expr in thread_counts:
                    return self._count(int.from_bytes(word, "little"))
                return self._scalar(elements[expr.buffer], (number, expr), word)
            array = launch.arrays[expr.buffer]
            if isinstance(expr, ir.BufLen):
                return self._count(array.size)
            if array not in self._registers:
                return replace(expr, buffer=self._names[array])
            # Past the end of its array a register stays zero, which is what a load gives there.
            held = ir.Var(self._registers[array])
            if accesses.is_id(expr.index):
                return held
            return ir.Select(inside(array, expr.index), held, self._zero(array))

        def statement(node: Node) -> list[Node]:
            if isinstance(node, ir.Threads):  # The graph gives the grid.
                return []
            if not isinstance(node, ir.Store):
                return [node]
            array = launch.arrays[node.buffer]
            if array not in self._registers:
                return [replace(node, buffer=self._names[array])]
            register, element = self._registers[array], self._elements[array]
            stored = node.value if element in ir.WIDE_TYPES else ir.Cast(_HELD[element], node.value)
            value = ir.Select(inside(array, node.index), stored, ir.Var(register))
            return [ir.Assign(register, value, origin=node.origin)]

        return ir.rewrite(as_region(launch), expr=expression, node=statement)


def _scalars_buffer(element: DataType) -> str:
    return f"scalars.{element}".lower()


def _variables(launches: Sequence[Launch]) -> Iterator[str]:
    for launch in launches:
        for node in ir.walk_nodes(launch.program.entry()):
            if isinstance(node, ir.Let | ir.Loop):
                yield node.name if isinstance(node, ir.Let) else node.var
