"""Decoding a whole program: the header, the records and the buffer tables."""

from __future__ import annotations

import copy
import struct
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from blake3 import blake3

from vyre_mlir import ir
from vyre_mlir.errors import WireError
from vyre_mlir.wire import tags
from vyre_mlir.wire.census import count_items
from vyre_mlir.wire.cursor import Cursor, MalformedWire
from vyre_mlir.wire.tree_reader import TreeReader, checked_type

_PREDICATES = {tag: kind for kind, tag in tags.PREDICATE_TAGS.items()}


def is_wire(data: bytes) -> bool:
    """Whether the data starts as wire bytes do."""
    return data.startswith(tags.MAGIC)


def decode(data: bytes, *, resolve_extensions: bool = True) -> ir.ProgramParts:
    """The program in `data`, neither validated nor wrapped. Raises `WireError`."""
    version = _header(data)
    body = Cursor(data, 0)
    body.position = tags.HEADER_BYTES

    records = body.leb("the record count", tags.MAX_NODES)
    if records == 0:
        raise body.error("there are no records", tags.HEADER_BYTES)
    start = body.position
    op_id, payload = _record(body)
    if op_id != tags.METADATA_OP_ID:
        raise body.error(f"the first record is {op_id!r}, not the metadata", start)
    parts = _metadata(Cursor(*payload), version)
    if len(data) > tags.MAX_ITEMS:  # Every item takes a byte at least.
        _check_items(copy.copy(body), records - 1)
    entry = tuple(_statement(body, resolve_extensions) for _ in range(records - 1))

    body.expect(len(parts.buffers), "the memory region count")
    buffers = tuple(_region(body, *numbered) for numbered in enumerate(parts.buffers))
    outputs = [position for position, buffer in enumerate(buffers) if buffer.is_writable()]
    body.expect(len(outputs), "the output count")
    for position in outputs:
        body.expect(position, "an output's position")
    body.finish("the program")
    return replace(parts, buffers=buffers, entry=entry)


def _header(data: bytes) -> int:
    """Check the header, and return the version."""
    if len(data) > tags.MAX_PROGRAM_BYTES:
        problem = f"the input passes the limit of {tags.MAX_PROGRAM_BYTES:,} bytes"
        raise MalformedWire(problem, tags.MAX_PROGRAM_BYTES, "split the program")
    if not is_wire(data):
        raise MalformedWire(f"expected {tags.MAGIC!r} but found {data[:4]!r}", 0)
    header = Cursor(data, 0)
    header.position = len(tags.MAGIC)
    if (version := header.unsigned(2)) not in tags.READABLE_VERSIONS:
        raise WireError(
            f"cannot read the program: at byte 4, expected version {tags.VERSION} but found "
            f"{version}",
            4,
            "VersionMismatch",
            fix=f"export it in one of the versions {tags.READABLE_VERSIONS}",
        )
    flags, checksum = header.unsigned(2), header.take(32)
    if flags != tags.FLAGS:
        raise header.error(f"expected the flags {tags.FLAGS} but found {flags}", 6)
    if checksum != blake3(memoryview(data)[tags.HEADER_BYTES :]).digest():
        raise header.error("the checksum does not match the contents", 8)
    return version


def _record(body: Cursor) -> tuple[str, tuple[bytes, int]]:
    op_id = body.text(body.leb("an op id's length", tags.MAX_STRING_LEN))
    payload = body.section("a top-level record", tags.MAX_OPAQUE_PAYLOAD_LEN)
    body.expect(0, "a record's operand count")
    return op_id, payload


def _check_items(body: Cursor, records: int) -> None:
    items = 0
    for _ in range(records):
        _, (payload, _) = _record(body)
        items += count_items(payload)
        if items > tags.MAX_ITEMS:
            raise body.error(
                f"its statements, expressions and types pass the limit of {tags.MAX_ITEMS:,}",
                fix="write repetition as a loop, or split the program",
            )


def _statement(body: Cursor, resolve_extensions: bool) -> ir.Node:
    start = body.position
    op_id, payload = _record(body)
    reader = TreeReader(*payload, resolve_extensions=resolve_extensions)
    node = reader.top_level_node()
    reader.finish("a statement")
    if op_id != tags.record_op_id(node):
        raise body.error(f"a record named {op_id!r} holds a {tags.record_op_id(node)!r}", start)
    return node


def _metadata(cursor: Cursor, version: int) -> ir.ProgramParts:
    if cursor.take(len(tags.METADATA_MARKER)) != tags.METADATA_MARKER:
        raise cursor.error(f"expected the marker {tags.METADATA_MARKER!r}", 0)
    entry_op_id = cursor.optional_string()
    size = struct.unpack("<3I", cursor.take(12))
    if 0 in size:
        raise cursor.error(f"the workgroup size {size} has a zero", cursor.position - 12)
    non_composable = cursor.boolean()
    count = cursor.leb("the buffer count", tags.MAX_BUFFERS)
    buffers = tuple(_buffer(cursor, version) for _ in range(count))
    cursor.finish("the metadata")
    return ir.ProgramParts(buffers, size, (), entry_op_id, non_composable)


def _buffer(cursor: Cursor, version: int) -> ir.BufferDecl:
    """Read a buffer's metadata. `_region` later fills in its kind, access, element and hints."""
    start = cursor.position
    name, binding, count = cursor.string(), cursor.u32(), cursor.u32()
    is_output, live_out = cursor.u8() != 0, cursor.u8() != 0
    if count == 0 and (is_output or live_out):
        raise cursor.error(f"output buffer {name!r} has a count of 0", start)
    byte_range = (cursor.leb(), cursor.leb()) if cursor.boolean() else None
    later: Any = None
    buffer = ir.BufferDecl(
        name, binding, later, later, later, count, is_output, live_out, byte_range, _hints(cursor)
    )
    if version < 6:
        return buffer
    return replace(
        buffer,
        linear_type=cursor.member(tags.LINEAR_TYPE),
        bytes_extraction=cursor.boolean(),
        shape_predicate=_predicate(cursor, 1),
    )


def _hints(cursor: Cursor) -> ir.MemoryHints:
    axis = cursor.u8() if cursor.boolean() else None
    return ir.MemoryHints(axis, cursor.u32(), cursor.member(tags.CACHE_LOCALITY))


def _predicate(cursor: Cursor, level: int) -> ir.ShapePredicate | None:
    if level > tags.MAX_SHAPE_PREDICATE_DEPTH:
        raise cursor.error(f"a shape predicate nests over {tags.MAX_SHAPE_PREDICATE_DEPTH} deep")
    tag = cursor.u8()
    if tag == 0 and level == 1:
        return None
    if tag not in _PREDICATES:
        raise cursor.error(f"{tag} is not the tag of a shape predicate", cursor.position - 1)
    kind: Any = _PREDICATES[tag]
    read: dict[str, Callable[[], object]] = {
        "U32": cursor.u32,
        "I64": lambda: (cursor.leb() ^ 2**63) - 2**63,
        "ShapePredicate": lambda: _predicate(cursor, level + 1),
    }
    predicate: ir.ShapePredicate = kind(*[read[field]() for field in kind.__annotations__.values()])
    return predicate


def _region(body: Cursor, position: int, buffer: ir.BufferDecl) -> ir.BufferDecl:
    start = body.position
    body.expect(position, "a memory region's id")
    kind, access = body.member(tags.MEMORY_KIND), body.member(tags.ACCESS)
    element_kind = body.member(tags.TYPE_KIND)
    if element_kind in tags.UNREADABLE_ELEMENTS:
        raise body.error(f"buffer {buffer.name!r} has {element_kind} elements", body.position - 1)
    if (shape_tag := body.u8()) != 0:
        raise body.error(f"{shape_tag} is not the tag of a shape", body.position - 1)

    shape = Cursor(*body.section("a shape", tags.MAX_REGION_FIELD_LEN))
    shape.expect(buffer.count, f"the count of buffer {buffer.name!r}")
    element = checked_type(shape, _element(shape, element_kind))
    shape.finish("a shape")
    hints = Cursor(*body.section("the hints", tags.MAX_REGION_FIELD_LEN))
    buffer = replace(buffer, kind=kind, access=access, element=element, hints=_hints(hints))
    hints.finish("the hints")

    if buffer.count == 0 and access is ir.Access.WORKGROUP:
        raise body.error(f"workgroup buffer {buffer.name!r} has a count of 0", start)
    if problem := tags.byte_range_problem(buffer):
        raise body.error(problem, start)
    return buffer


def _element(shape: Cursor, kind: ir.TypeKind) -> ir.DataType:
    if kind in ir.PLAIN_TYPES:
        return ir.PLAIN_TYPES[kind]
    if kind is ir.TypeKind.ARRAY:
        return ir.DataType.array(shape.leb())
    if kind is not ir.TypeKind.QUANTIZED:
        return ir.DataType(kind, None, (shape.leb("a type's id", ir.U32_MAX),))
    storage = shape.member(tags.TYPE_KIND, as_leb=True)
    if storage not in ir.PLAIN_TYPES:
        raise shape.error(f"{storage} cannot store quantized values")
    scale, zero_point = (
        ir.Quantization(shape.member(table, as_leb=True), shape.leb("a parameter", ir.U32_MAX))
        for table in (tags.SCALE, tags.ZERO_POINT)
    )
    return ir.DataType.quantized(ir.PLAIN_TYPES[storage], scale, zero_point)
