"""Converts a `Program` to a `vyre.program` op."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vyre_mlir import ir as model
from vyre_mlir.analysis import kinds
from vyre_mlir.analysis.kinds import Kind
from vyre_mlir.dialect import expression_ops, statement_ops
from vyre_mlir.dialect.attributes import write_settings
from vyre_mlir.dialect.base import Fields, Vyre
from vyre_mlir.dialect.buffers import buffer_fields, fields_of
from vyre_mlir.dialect.constants import typed_bits
from vyre_mlir.dialect.diagnostics import verify
from vyre_mlir.dialect.locations import describe, location_for
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.native_ops import MATH_OPS
from vyre_mlir.dialect.operator_ops import OPERATORS
from vyre_mlir.dialect.ops import load_dialect
from vyre_mlir.dialect.source_op import TERMINATOR, SourceOp, kind_through
from vyre_mlir.dialect.types import BufferType, VarType, element_type, kind_type
from vyre_mlir.errors import InputError, ValidationError
from vyre_mlir.ir.limits import check_limits
from vyre_mlir.program import Program

# The op class for each kind of item. For BinOp and UnOp it is the op of an opaque operator.
_OPS = {cls.models: cls for cls in Vyre.operations if issubclass(cls, SourceOp) and not cls.fixed}

# A variable's type must hold everything assigned to it, and widening one variable can widen
# another. After this many rounds, every assigned variable gets the type `any`.
_ROUNDS = 8


@dataclass(frozen=True, slots=True)
class _Bound:
    """An SSA value and its kind. For a handle, this is the kind of what is read through it."""

    value: ir.Value
    kind: Kind
    variable: int | None = None  # For a variable's handle, the number of its Let.


def import_program(program: Program, module: ir.Module, name: str | None = None) -> None:
    """Append a verified `vyre.program` to a module, loading the dialect if need be.

    `name` becomes its `sym_name`. Raises `ValidationError`, with the place, if the program names
    something undeclared or would fault on the kinds of its values.
    """
    if not isinstance(program, Program) or not isinstance(module, ir.Module):
        raise InputError(
            f"cannot import a {type(program).__name__} into a {type(module).__name__}",
            fix="pass a Program and an `ir.Module`",
        )
    if name is not None and str(name).encode(errors="replace").decode() != name:
        raise InputError(f"{name!r} cannot name a program", fix="use a str of valid Unicode")
    # The op is not returned, because a pass may replace it, and using an erased op crashes Python.
    load_dialect(module.context)
    with module.context:
        module.body.append(build_program(program, name))


def build_program(program: Program, name: str | None) -> ir.Operation:
    """A verified `vyre.program` that has not been inserted into a module."""
    too_deep = check_limits(program.parts()).nesting >= statement_ops.WIRE_LEVELS
    verbatim = too_deep or not program.is_top_level_region_wrapped()
    assigned = _assigned_lets(program.entry())
    variables: dict[int, Kind] = {}
    for round_ in range(_ROUNDS + 1):
        before = dict.fromkeys(assigned, kinds.ANY) if round_ == _ROUNDS else variables
        importer = _Importer(assigned, before)
        op = importer.program(program, name, verbatim)
        if not importer.widened:
            break
        variables = before | importer.widened
    verify(op)
    return op


def import_before(
    op: ir.Operation, nodes: Sequence[model.Node], buffers: Mapping[str, ir.Value]
) -> None:
    """Build statements in front of an op of a program, at that op's location.

    They may name `buffers` and the variables that they declare, and may not assign to a variable.
    """
    importer = _Importer(set(), {}, op.location)
    importer.buffers = {name: _Bound(it, kind_through(it)) for name, it in buffers.items()}
    importer.point = ir.InsertionPoint(op)
    for node in nodes:
        importer.statement(node, "")


def _assigned_lets(entry: Sequence[model.Node]) -> set[int]:
    """The Lets that some Assign changes, numbered in pre-order."""
    latest: dict[str, int] = {}
    assigned, count = set(), 0
    # Shadowing is not allowed, so a visible name refers to the latest Let with that name.
    for node in model.walk_nodes(entry):
        if isinstance(node, model.Let):
            latest[node.name], count = count, count + 1
        elif isinstance(node, model.Assign) and node.name in latest:
            assigned.add(latest[node.name])
    return assigned


class _Importer:
    def __init__(
        self,
        assigned: set[int],
        variables: dict[int, Kind],
        only_location: ir.Location | None = None,
    ) -> None:
        self.only_location = only_location
        self.assigned, self.variables = assigned, variables
        # The variables that were assigned a value of another kind, with the kind that they need.
        self.widened: dict[int, Kind] = {}
        self.lets, self.ill_typed = 0, False
        self.buffers: dict[str, _Bound] = {}
        self.visible: dict[str, _Bound] = {}
        self.types: dict[Kind, ir.Type] = {}
        self.location = ir.Location.name("program")
        self.point: ir.InsertionPoint | bool = False

    def program(self, program: Program, name: str | None, verbatim: bool) -> ir.Operation:
        fields = {
            "workgroup_size": list(program.workgroup_size()),
            "sym_name": name,
            "op_id": program.entry_op_id(),
            "non_composable": program.is_non_composable_with_self(),
            "verbatim": verbatim,
            "version": statement_ops.FORMAT_VERSION,
        }
        op = self.create(statement_ops.Program, fields, regions=1)
        block = op.regions[0].blocks.append()
        self.point = ir.InsertionPoint(block)
        for position, buffer in enumerate(program.buffers()):
            self.location = ir.Location.name(f"buffers[{position}]")
            handle = BufferType.get(element_type(buffer.element))
            declared = self.create(statement_ops.Buffer, buffer_fields(buffer), result=handle)
            self.buffers[buffer.name] = _Bound(declared.result, kinds.load_kind(buffer.element))
        self.location = op.location
        self.fill(block, program.entry(), "entry")
        return op

    def create(
        self,
        cls: Any,
        fields: Fields,
        operands: Sequence[_Bound] = (),
        result: ir.Type | None = None,
        regions: int = 0,
    ) -> ir.Operation:
        if cls is expression_ops.Call or (
            cls.is_variadic and len({operand.value.type for operand in operands}) > 1
        ):
            operands = [self.argument(operand) for operand in operands]
        return ir.Operation.create(
            cls.OPERATION_NAME,
            results=[] if result is None else [result],
            operands=[operand.value for operand in operands],
            attributes=write_settings(cls.settings, fields),
            regions=regions,
            loc=self.location,
            ip=self.point,
        ).operation

    def type_of(self, kind: Kind) -> ir.Type:
        if kind not in self.types:
            self.types[kind] = kind_type(kind)
        return self.types[kind]

    def refuse(self, cause: str, *, fix: str) -> ValidationError:
        return ValidationError(cause, fix=fix, place=describe(self.location))

    def bind(self, name: str, bound: _Bound) -> None:
        if name in self.visible:
            raise self.refuse(f"{name!r} is already a variable here", fix="rename one of them")
        self.visible[name] = bound

    def variable(self, name: str) -> _Bound:
        if name not in self.visible:
            raise self.refuse(f"no variable {name!r} is visible", fix="declare it with a Let")
        return self.visible[name]

    def operands(self, item: model.Node | model.Expr) -> list[_Bound]:
        found = []
        for name in model.named_buffers(item):
            if name not in self.buffers:
                raise self.refuse(f"there is no buffer {name!r}", fix="declare it")
            found.append(self.buffers[name])
        for operand in model.operands(item):
            found.append(self.expression(operand))
        return found

    def fill(self, block: ir.Block, body: Sequence[model.Node], path: str) -> None:
        outer = self.point, self.location
        declared, buffers = len(self.visible), self.buffers
        self.point = ir.InsertionPoint(block)
        for position, node in enumerate(body):
            self.statement(node, f"{path}[{position}]")
        ir.Operation.create(TERMINATOR, loc=outer[1], ip=self.point)
        self.point, self.location = outer
        self.buffers = buffers
        while len(self.visible) > declared:
            self.visible.popitem()

    def statement(self, node: model.Node, path: str) -> None:
        self.location = self.only_location or location_for(node.origin, path)
        if isinstance(node, model.Local):
            self.local(node)
            return
        operands, fields = self.operands(node), _fields(node)
        if isinstance(node, model.Let):
            self.bind(node.name, self.let(fields, *operands))
            return
        if isinstance(node, model.Assign):
            operands.insert(0, self.assignable(node.name, operands[0].kind))
        op = self.create(_OPS[type(node)], fields, operands, regions=len(node.field_groups.bodies))
        for region, field in zip(op.regions, node.field_groups.bodies, strict=True):
            if isinstance(node, model.Loop):
                block = region.blocks.append(self.type_of(kinds.U32), arg_locs=[self.location])
                self.bind(node.var, _Bound(block.arguments[0], kinds.U32))
                self.fill(block, node.body, f"{path}.{field}")
                del self.visible[node.var]
            elif fields[field] or field != "otherwise":
                self.fill(region.blocks.append(), fields[field], f"{path}.{field}")

    def local(self, node: model.Local) -> None:
        if node.buffer in self.buffers:
            raise self.refuse(f"{node.buffer!r} is already an array here", fix="rename one of them")
        handle = BufferType.get(element_type(node.element))
        op = self.create(_OPS[model.Local], _fields(node), result=handle)
        # The dictionary is copied, so that the enclosing body can restore its own.
        self.buffers = self.buffers | {node.buffer: _Bound(op.result, kind_through(op.result))}

    def let(self, fields: Fields, value: _Bound) -> _Bound:
        number, self.lets = self.lets, self.lets + 1
        if number not in self.assigned:
            op = self.create(statement_ops.Let, fields, [value], self.type_of(value.kind))
            return _Bound(op.result, value.kind)
        kind = kinds.join(value.kind, self.variables.get(number, value.kind))
        op = self.create(statement_ops.Var, fields, [value], VarType.get(self.type_of(kind)))
        return _Bound(op.result, kind, number)

    def assignable(self, name: str, kind: Kind) -> _Bound:
        if name in self.buffers and name not in self.visible:
            raise self.refuse(f"{name!r} is a buffer and cannot be assigned", fix="use a Store")
        target = self.variable(name)
        if target.variable is None:
            raise self.refuse(f"{name!r} counts a loop and cannot be assigned", fix="copy it")
        # An `any` that results from a type error must not widen the variable, or the verifier would
        # miss that error.
        if not kinds.holds(target.kind, kind) and not (self.ill_typed and kind == kinds.ANY):
            so_far = self.widened.get(target.variable, target.kind)
            self.widened[target.variable] = kinds.join(so_far, kind)
        return target

    def argument(self, value: _Bound) -> _Bound:
        op = self.create(expression_ops.Argument, {}, [value], self.type_of(kinds.ANY))
        return _Bound(op.result, kinds.ANY)

    def expression(self, expr: model.Expr) -> _Bound:
        cls: Any
        fields: Fields
        if isinstance(expr, model.Var):
            bound = self.variable(expr.name)
            if bound.variable is None:
                return bound
            cls, fields, operands = expression_ops.Get, {}, [bound]
        elif typed_bits(expr):
            cls, fields, operands = expression_ops.Constant, {"value": expr}, []
        else:
            fields, operands = _fields(expr), self.operands(expr)
            if isinstance(expr, model.BufferRef):
                return operands[0]
            operator: Any = fields.get("op")
            cls = OPERATORS.get(operator) or MATH_OPS.get(operator) or _OPS[type(expr)]
        if isinstance(expr, model.OpaqueExpr):
            kind = kinds.value_kind(expr.extension.result_type())
        elif (kind := cls.infer([operand.kind for operand in operands], fields)) is None:
            kind, self.ill_typed = kinds.ANY, True  # The verifier reports the error afterwards.
        return _Bound(self.create(cls, fields, operands, self.type_of(kind)).result, kind)


def _fields(item: model.Node | model.Expr) -> Fields:
    if isinstance(item, model.OpaqueNode | model.OpaqueExpr):
        return {"kind": item.extension.extension_kind(), "payload": item.extension.wire_payload()}
    return fields_of(item)
