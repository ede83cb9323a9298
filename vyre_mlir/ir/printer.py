"""Prints programs as pseudo-code for diagnostics and `str(program)`. The text is never parsed."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from string import Formatter

from vyre_mlir.ir import expressions as e
from vyre_mlir.ir import native as n
from vyre_mlir.ir import statements as s
from vyre_mlir.ir.buffers import BufferDecl
from vyre_mlir.ir.enums import Access, BinaryOp, LinearType, MemoryOrdering, UnaryOp
from vyre_mlir.ir.extensions import Extension
from vyre_mlir.ir.parts import ProgramParts
from vyre_mlir.ir.traversal import bodies
from vyre_mlir.ir.tree import Item, snake_name

_DIAGNOSTIC_WIDTH = 100

_INFIX: dict[object, str] = {op: op.symbol for op in BinaryOp if op.symbol}
_PREFIX: dict[object, str] = {UnaryOp.NEGATE: "-", UnaryOp.BIT_NOT: "~", UnaryOp.LOGICAL_NOT: "!"}

# A field with the spec `operand` is put in brackets if it is itself an infix expression.
_TEMPLATES: dict[type[Item], str] = {
    e.LitU32: "{value}",
    e.LitI32: "{value}i",
    e.LitF32: "{value}",
    e.LitBool: "{value}",
    e.Var: "{name}",
    e.Load: "{buffer}[{index}]",
    e.BufLen: "len({buffer})",
    e.BufferRef: "&{buffer}",
    e.InvocationId: "gid({axis})",
    e.WorkgroupId: "workgroup_id({axis})",
    e.LocalId: "local_id({axis})",
    e.BinOp: "{op}({left}, {right})",
    e.UnOp: "{op}({operand})",
    e.Call: "call {op_id}({args})",
    e.Select: "select({cond}, {true_val}, {false_val})",
    e.Cast: "{target}({value})",
    e.Fma: "fma({a}, {b}, {c})",
    e.SubgroupBallot: "subgroup_ballot({cond})",
    e.SubgroupShuffle: "subgroup_shuffle({value}, {lane})",
    e.SubgroupReduce: "subgroup_{op}({value})",
    e.SubgroupLocalId: "subgroup_local_id()",
    e.SubgroupSize: "subgroup_size()",
    e.OpaqueExpr: "{extension}",
    s.Let: "let {name} = {value}",
    s.Assign: "{name} = {value}",
    s.Store: "{buffer}[{index}] = {value}",
    s.If: "if {cond}",
    s.Loop: "for {var} in {from_:operand}..{to:operand}",
    s.Return: "return",
    s.Block: "block",
    s.Region: "region {generator}",
    s.Barrier: "barrier({ordering})",
    s.IndirectDispatch: "indirect_dispatch({count_buffer}, offset={count_offset})",
    s.AsyncLoad: "async_load({source} -> {destination}, offset={offset}, size={size}, tag={tag})",
    s.AsyncStore: "async_store({source} -> {destination}, offset={offset}, size={size}, tag={tag})",
    s.AsyncWait: "async_wait({tag})",
    s.Trap: "trap({address}, tag={tag})",
    s.Resume: "resume({tag})",
    s.AllReduce: "all_reduce({buffer}, {op}, group={group})",
    s.AllGather: "all_gather({input} -> {output}, group={group})",
    s.ReduceScatter: "reduce_scatter({input} -> {output}, {op}, group={group})",
    s.Broadcast: "broadcast({buffer}, root={root}, group={group})",
    s.OpaqueNode: "opaque {extension}",
    n.Convert: "convert_{target}({value})",
    n.Bitcast: "bitcast_{target}({value})",
    n.Math: "{op}({operands})",
    n.Local: "local {buffer}: {element}[{count}]",
    n.Threads: "threads({count_buffer}, index={index})",
}


def format_program(parts: ProgramParts) -> str:
    """The text of a whole program, which must have passed `check_limits`."""
    name = "" if parts.entry_op_id is None else f" {_name(parts.entry_op_id)}"
    exclusive = " non_composable" * parts.non_composable_with_self
    head = f"program{name} workgroup_size{parts.workgroup_size}{exclusive}:"
    buffers = [f"    {_declaration(buffer)}" for buffer in parts.buffers]
    return "\n".join([head, *buffers, *_lines(parts.entry, "    ")])


def format_expr(expr: e.Expr) -> str:
    """An expression on one line, cut short if it is long."""
    return _render(expr, _DIAGNOSTIC_WIDTH)


def format_statement(node: s.Node) -> str:
    """A statement without its bodies, on one line, cut short if it is long."""
    return _render(node, _DIAGNOSTIC_WIDTH)


def describe(node: s.Node) -> str:
    """A statement as a diagnostic quotes it, with its place in the source if that is known."""
    quoted = f"`{format_statement(node)}`"
    return f"{quoted} at {node.origin}" if node.origin else quoted


def place_of(node: s.Node) -> str:
    """A statement's place in the source, or else the statement itself."""
    return str(node.origin or describe(node))


def _declaration(buffer: BufferDecl) -> str:
    notes = {
        f"binding={buffer.binding}": buffer.access is not Access.WORKGROUP,
        "output": buffer.is_output,
        "live_out": buffer.pipeline_live_out and not buffer.is_output,
        f"bytes={buffer.output_byte_range}": buffer.output_byte_range is not None,
        "bytes_extraction": buffer.bytes_extraction,
        str(buffer.linear_type): buffer.linear_type is not LinearType.UNRESTRICTED,
        f"where {buffer.shape_predicate}": buffer.shape_predicate is not None,
    }
    head = f"{buffer.access} {_name(buffer.name)}: {buffer.element}[{buffer.count or ''}]"
    return " ".join([head, *(note for note, applies in notes.items() if applies)])


def _lines(nodes: Sequence[s.Node], indent: str) -> Iterator[str]:
    for node in nodes:
        nested = bodies(node)
        yield f"{indent}{_render(node, math.inf)}{':' if nested else ''}"
        if nested:
            yield from _lines(nested[0], indent + "    ") if nested[0] else [f"{indent}    pass"]
        if isinstance(node, s.If) and node.otherwise:
            yield f"{indent}else:"
            yield from _lines(node.otherwise, indent + "    ")


def _render(root: Item, width: float) -> str:
    text: list[str] = []
    length = 0
    pending: list[str | Item] = [root]
    while pending and length <= width:
        piece = pending.pop()
        if isinstance(piece, str):
            text.append(piece)
            length += len(piece)
        else:
            pending += reversed(list(_pieces(piece)))
    line = "".join(text)
    return line if length <= width else f"{line[: int(width)]}..."


def _pieces(item: Item) -> Iterator[str | Item]:
    """The text of one item in pieces. Its operands are yielded as items, to be rendered later."""
    for literal, name, spec, _ in Formatter().parse(_template(item)):
        yield literal
        if name is None:
            continue
        value = getattr(item, name)
        if isinstance(value, tuple):
            for position, argument in enumerate(value):
                yield from (", " if position else "", argument)
        elif spec and isinstance(value, e.BinOp) and value.op in _INFIX:
            yield from ("(", value, ")")
        else:
            yield value if isinstance(value, Item) else _attribute(value)


def _template(item: Item) -> str:
    match item:
        case e.BinOp(op) if op in _INFIX:
            return f"{{left:operand}} {_INFIX[op]} {{right:operand}}"
        case e.UnOp(op) if op in _PREFIX:
            return f"{_PREFIX[op]}{{operand:operand}}"
        case e.Atomic():
            expected = "" if item.expected is None else "{expected}, "
            ordering = "" if item.ordering is MemoryOrdering.SEQ_CST else ", {ordering}"
            return f"atomic_{{op}}({{buffer}}[{{index}}], {expected}{{value}}{ordering})"
        case n.Update():
            expected = "" if item.expected is None else "{expected}, "
            return f"update_{{op}}({{buffer}}[{{index}}], {expected}{{value}})"
        case n.Index():
            return f"{'checked' if item.checked else 'padded'}_index({{indices}} in {{shape}})"
        case n.Fail() | n.Print():
            return f"{snake_name(type(item))}({{message}}{', {values}' if item.values else ''})"
        case s.Region(source_region=str()):
            return "region {generator} in {source_region}"
    return _TEMPLATES.get(type(item)) or _as_call(type(item))


def _as_call(kind: type[Item]) -> str:
    """The template of a kind that has none of its own, such as `my_kind({first}, {second})`."""
    fields = [name for name in kind.__match_args__ if name not in kind.field_groups.bodies]
    return f"{snake_name(kind)}({', '.join(f'{{{name}}}' for name in fields)})"


def _attribute(value: object) -> str:
    match value:
        case str():
            return _name(value)
        case bool():
            return str(value).lower()
        case float():
            return _shortest_f32(value)
        case Extension():
            return value.debug_identity()
    return str(value)


def _name(text: str) -> str:
    return text if re.fullmatch(r"[A-Za-z_][\w.:#]*", text, re.ASCII) else repr(text)


def _shortest_f32(value: float) -> str:
    """The fewest digits that read back as the same binary32."""
    candidates = (float(f"{value:.{digits}g}") for digits in range(1, 10))
    exact = (each for each in candidates if e.Expr.f32(each).value == value)
    return repr(next(exact, value))
