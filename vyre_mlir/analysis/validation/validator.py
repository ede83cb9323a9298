"""The validator's rules for declarations and statements. Issues come in upstream's order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from vyre_mlir import ir
from vyre_mlir.analysis.regions import duplicate_self_exclusive_regions
from vyre_mlir.analysis.validation.expression_rules import (
    READ_ONLY,
    ExpressionChecker,
    ValidationOptions,
    VariableFacts,
)
from vyre_mlir.analysis.validation.issues import Issue, Report
from vyre_mlir.analysis.validation.static_types import BOOL, U32, is_storable
from vyre_mlir.analysis.validation.uniformity import is_uniform, may_leave_barrier_loop
from vyre_mlir.ir.native import MAX_LOCAL_BYTES
from vyre_mlir.ir.parts import region_violation

MAX_STATEMENTS = 100_000
MAX_STATEMENT_DEPTH = 64

_WARNINGS = ("V035",)
_UNCHECKED_OPERANDS = (ir.AsyncLoad, ir.AsyncStore, ir.Trap)
_UNCHECKED = (*_UNCHECKED_OPERANDS, ir.AsyncWait, ir.Resume, ir.Return, ir.Block, ir.Region)
_ALLOWED_USES = {
    ir.LinearType.LINEAR: range(1, 2),
    ir.LinearType.AFFINE: range(2),
    ir.LinearType.RELEVANT: range(1, ir.U64_MAX),
}


def validate(parts: ir.ProgramParts, options: ValidationOptions) -> Report:
    """Find every issue of a program, which must have passed `check_limits`."""
    statements = _StatementChecker(parts, options)
    statements.check_list(parts.entry, "entry", depth=0, divergent=False)
    issues = [*_declaration_issues(parts), *statements.issues, *_usage_issues(parts)]
    issues += _local_issues(parts, statements.locals)
    return Report(
        errors=[issue for issue in issues if issue.code not in _WARNINGS],
        warnings=[issue for issue in issues if issue.code in _WARNINGS],
    )


def _declaration_issues(parts: ir.ProgramParts) -> Iterator[Issue]:
    if violation := region_violation(parts.entry):
        yield Issue.of("V105", violation)
    yield from (Issue.of("V106", axis) for axis in range(3) if parts.workgroup_size[axis] == 0)
    names: set[str] = set()
    bindings: set[int] = set()
    for buffer in parts.buffers:
        if buffer.name in names:
            yield Issue.of("V107", buffer.name)
        names.add(buffer.name)
        if buffer.access is not ir.Access.WORKGROUP:
            if buffer.binding in bindings:
                yield Issue.of("V108", buffer.name, buffer.binding)
            bindings.add(buffer.binding)
        elif buffer.count == 0:
            yield Issue.of("V109", buffer.name)
        if buffer.is_output and buffer.element.kind in (ir.TypeKind.ARRAY, ir.TypeKind.TENSOR):
            yield Issue.of("V110", buffer.name, buffer.element)
        if buffer.is_output and buffer.count == 0 and buffer.output_byte_range is None:
            yield Issue.of("V130", buffer.name)
    if len(outputs := [buffer.name for buffer in parts.buffers if buffer.is_output]) > 1:
        yield Issue.of("V022", f"buffers {outputs[0]!r} and {outputs[1]!r} are both the output")


def _usage_issues(parts: ir.ProgramParts) -> Iterator[Issue]:
    yield from (Issue.of("V115", key) for key in duplicate_self_exclusive_regions(parts.entry))
    if restricted := [buffer for buffer in parts.buffers if buffer.linear_type in _ALLOWED_USES]:
        uses = Counter(name for item in ir.walk(parts.entry) for name in ir.named_buffers(item))
        for buffer in restricted:
            if uses[buffer.name] not in _ALLOWED_USES[buffer.linear_type]:
                yield Issue.of("V070", buffer.name, buffer.linear_type, uses[buffer.name])
    for buffer in parts.buffers:
        if buffer.shape_predicate and not buffer.shape_predicate.holds(buffer.count):
            yield Issue.of("V083", buffer.count, buffer.name, buffer.shape_predicate)


def _local_issues(parts: ir.ProgramParts, arrays: dict[str, ir.BufferDecl]) -> Iterator[Issue]:
    if (size := sum(each.static_byte_len() or 0 for each in arrays.values())) > MAX_LOCAL_BYTES:
        yield Issue.of("N005", size, MAX_LOCAL_BYTES)
    for item in ir.walk(parts.entry if arrays else ()):
        if not isinstance(item, ir.Local | ir.Load | ir.Store | ir.BufLen):
            for name in arrays.keys() & ir.named_buffers(item):
                yield Issue.of("N004", type(item).__name__, name)


class _StatementChecker(ExpressionChecker):
    def __init__(self, parts: ir.ProgramParts, options: ValidationOptions) -> None:
        super().__init__(parts, options)
        self.issues: list[Issue] = []
        self.statement_count = 0
        self.too_deep = False
        self.locals: dict[str, ir.BufferDecl] = {}

    def check_list(self, nodes: Sequence[ir.Node], path: str, depth: int, divergent: bool) -> None:
        hidden: dict[str, VariableFacts | None] = {}
        accesses = _Accesses()
        for position, node in enumerate(nodes):
            self._check_limits(depth)
            if isinstance(node, ir.Let):
                self._let(node, hidden)
            else:
                self._statement(node, divergent)
            varies = divergent
            if isinstance(node, ir.If | ir.Loop):
                varies = divergent or not self._is_uniform(ir.operands(node))
            loop_scope = self._enter_loop(node, varies) if isinstance(node, ir.Loop) else {}
            for name in accesses.conflicts(node):
                self.report("V116", name)
            self._attribute_findings(node, path, position)
            for name in node.field_groups.bodies:
                self.check_list(
                    getattr(node, name), f"{path}[{position}].{name}", depth + 1, varies
                )
            self._restore(loop_scope)
        kinds = list(map(type, nodes[:-1]))
        if ir.Return in kinds:
            self.report("V112")
            self._attribute_findings(nodes[kinds.index(ir.Return)], path, kinds.index(ir.Return))
        self._restore(hidden)
        if self.locals:
            self._forget(node.buffer for node in nodes if isinstance(node, ir.Local))

    def _local(self, array: ir.BufferDecl) -> None:
        if array.name in self.buffers or self.locals.setdefault(array.name, array) != array:
            self.report("N003", array.name)
        self.buffers.setdefault(array.name, array)

    def _forget(self, names: Iterable[str]) -> None:
        """End the scope of some local arrays."""
        for name in self.locals.keys() & names:
            self.buffers.pop(name, None)

    def _attribute_findings(self, node: ir.Node, path: str, position: int) -> None:
        """Turn the findings that have been collected into issues that name this statement."""
        for code, seen in self.findings:
            self.issues.append(Issue.of(code, *seen, path=f"{path}[{position}]", statement=node))
        self.findings.clear()

    def _check_limits(self, depth: int) -> None:
        self.statement_count += 1
        if self.statement_count == MAX_STATEMENTS + 1:
            self.report("V019", MAX_STATEMENTS)
        if depth > MAX_STATEMENT_DEPTH and not self.too_deep:
            self.too_deep = True
            self.report("V018", MAX_STATEMENT_DEPTH)

    def _statement(self, node: ir.Node, divergent: bool) -> None:
        match node:
            case ir.Assign():
                self._assign(node)
            case ir.Store():
                self._store(node)
            case ir.If(cond):
                self.require("V123", self.check(cond), U32, BOOL)
            case ir.Loop(_, from_, to):
                start, end = self.check(from_), self.check(to)
                self.require("V124", start, U32)
                self.require("V125", end, U32)
            case ir.Barrier(ordering):
                if divergent:
                    self.report("V010")
                if ordering is ir.MemoryOrdering.RELAXED:
                    self.report("V043")
                if ordering is ir.MemoryOrdering.GRID_SYNC:
                    self._forget(self.locals)
            case ir.Local():
                self._local(node.declaration)
            case ir.IndirectDispatch(buffer, offset):
                if offset % 4:
                    self.report("V126", offset)
                self.buffer(buffer, "V127")
            case ir.AsyncLoad(tag="") | ir.AsyncStore(tag=""):
                self.report("V117")
            case ir.AsyncWait(tag=""):
                self.report("V128")
            case ir.AllReduce() | ir.AllGather() | ir.ReduceScatter() | ir.Broadcast():
                self._collective(ir.named_buffers(node))
                self._forget(self.locals)
            case ir.OpaqueNode(extension):
                self.check_extension("V031", extension)
            case ir.Threads(name):
                counts = self.buffer(name, "V127")
                if counts and (counts.access, counts.element) != (ir.Access.UNIFORM, U32):
                    self.report("N002", name)
            case _ if not isinstance(node, _UNCHECKED):
                self.check_by_declaration(node, 0)

    def _let(self, let: ir.Let, hidden: dict[str, VariableFacts | None]) -> None:
        variable = VariableFacts(self.check(let.value), self._is_uniform([let.value]))
        if let.name in hidden:
            self.report("V032", let.name)
        else:
            hidden[let.name] = self._hide(let.name)
        self.variables[let.name] = variable

    def _enter_loop(self, loop: ir.Loop, divergent: bool) -> dict[str, VariableFacts | None]:
        hidden = {loop.var: self._hide(loop.var)}
        self.variables[loop.var] = VariableFacts(U32, uniform=not divergent, mutable=False)
        if may_leave_barrier_loop(loop, self._is_uniform_variable):
            self.report("V055")
        return hidden

    def _hide(self, name: str) -> VariableFacts | None:
        if name in self.variables and not self.options.allow_shadowing:
            self.report("V008", name)
        return self.variables.get(name)

    def _restore(self, hidden: dict[str, VariableFacts | None]) -> None:
        for name, variable in hidden.items():
            if variable is None:
                del self.variables[name]
            else:
                self.variables[name] = variable

    def _assign(self, assign: ir.Assign) -> None:
        name = assign.name
        (value,), findings = self.check_deferred([assign.value], 0)
        if variable := self.variables.get(name):
            if not variable.mutable:
                self.report("V011", name)
            if variable.type and value and variable.type != value:
                self.report("V045", name, variable.type, value)
            variable.uniform = variable.uniform and self._is_uniform([assign.value])
        elif buffer := self.buffer(name, "V120"):
            if buffer.access is not ir.Access.READ_WRITE:
                self.report("V119", name, buffer.access)
            if not is_storable(value, buffer.element):
                self.report("V045", name, buffer.element, value)
        self.findings += findings

    def _store(self, store: ir.Store) -> None:
        (index, value), findings = self.check_deferred([store.index, store.value], 0)
        if buffer := self.buffer(store.buffer, "V064"):
            if buffer.access in READ_ONLY:
                self.report("V063", buffer.name, buffer.access)
            self.require_addressable(buffer)
            if not is_storable(value, buffer.element):
                self.report("V121", buffer.name, buffer.element, value)
            self.require("V122", index, U32)
            match store.index:
                case ir.LitU32(at) | ir.LitI32(at) if buffer.count and not 0 <= at < buffer.count:
                    self.report("V036", at, buffer.count, buffer.name)
        self.findings += findings

    def _collective(self, names: list[str]) -> None:
        if not self.options.supports_distributed_collectives:
            self.report("V046", "is not enabled")
        for name in names:
            if name not in self.buffers:
                self.report("V046", f"names the undeclared buffer {name!r}")
            elif self.buffers[name].access is ir.Access.WORKGROUP:
                self.report("V046", f"names the workgroup buffer {name!r}")
        elements = [self.buffers[name].element for name in names if name in self.buffers]
        if len(set(elements)) > 1:
            self.report("V046", "reads {} but writes {}".format(*elements))

    def _is_uniform(self, exprs: Sequence[ir.Expr]) -> bool:
        return is_uniform(exprs, self._is_uniform_variable)

    def _is_uniform_variable(self, name: str) -> bool:
        return name in self.variables and self.variables[name].uniform


class _Accesses:
    """The buffers that one statement list has accessed since its last barrier, for rule V116."""

    def __init__(self) -> None:
        self.atomic: set[str] = set()
        self.plain: set[str] = set()

    def conflicts(self, node: ir.Node) -> list[str]:
        """Record a statement, and return the buffers that now have atomic and plain accesses."""
        if isinstance(node, ir.Barrier):
            self.atomic, self.plain = set(), set()
        atomic: set[str] = set()
        plain = set(ir.named_buffers(node))
        for item in ir.walk(() if isinstance(node, _UNCHECKED_OPERANDS) else ir.operands(node)):
            if isinstance(item, ir.Atomic):
                atomic.add(item.buffer)
            elif isinstance(item, ir.Load | ir.BufLen | ir.BufferRef):
                plain.add(item.buffer)
        conflicts = (atomic & self.plain) | (plain & self.atomic)
        self.atomic |= atomic
        self.plain |= plain
        return sorted(conflicts)
