"""Encoding a whole program."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from blake3 import blake3

from vyre_mlir import ir
from vyre_mlir.errors import WireError
from vyre_mlir.wire import tags
from vyre_mlir.wire.cursor import MalformedWire
from vyre_mlir.wire.primitives import leb, optional_string, section, string, u8, u32, unwritable
from vyre_mlir.wire.reader import decode
from vyre_mlir.wire.tree_writer import TreeWriter, data_type, quantization


def encode(parts: ir.ProgramParts) -> bytes:
    """The program's bytes. Raises `WireError` rather than give bytes that no reader accepts."""
    data = assemble(parts, canonical=False)
    try:
        decode(data, resolve_extensions=False)
    except MalformedWire as refusal:
        raise unwritable(
            f"no reader would accept it, because {refusal.problem}",
            "change that, or store the program with `to_lossless`",
        ) from None
    return data


def assemble(parts: ir.ProgramParts, *, canonical: bool) -> bytes:
    """The bytes that upstream's writer gives, even if no reader accepts them, as hashes need."""
    buffers = sorted(parts.buffers, key=buffer_key) if canonical else parts.buffers
    writer = TreeWriter(canonical=canonical)
    records = [_record(tags.METADATA_OP_ID, _metadata(parts, buffers))]
    for node in writer.statements(parts.entry):
        payload = writer.statement(node)  # First, since it refuses a kind that has no op id.
        records.append(_record(tags.record_op_id(node), payload))
    regions = [_region(*numbered) for numbered in enumerate(buffers)]
    outputs = [leb(position) for position, buffer in enumerate(buffers) if buffer.is_writable()]
    body = b"".join(map(_counted, (records, regions, outputs)))
    return tags.MAGIC + struct.pack("<HH", tags.VERSION, tags.FLAGS) + blake3(body).digest() + body


def buffer_key(buffer: ir.BufferDecl) -> bytes:
    """The bytes by which the canonical form sorts buffers, and equality compares them."""
    name = buffer.name.encode()
    byte_range = b"\0"
    if buffer.output_byte_range is not None:
        byte_range = b"\1" + b"".join(map(_clamped, buffer.output_byte_range))
    try:
        element, predicate = data_type(buffer.element), _predicate(buffer.shape_predicate, 1)
    except WireError:  # Sorting and equality must also work on a buffer that cannot be written.
        element, predicate = b"\xff", repr((buffer.element, buffer.shape_predicate)).encode()
    return b"".join([
        u32(len(name)), name, u32(buffer.binding),
        tags.ACCESS.byte[buffer.access], tags.SORTED_MEMORY_KIND.byte[buffer.kind], element,
        u32(buffer.count), u8(buffer.is_output), u8(buffer.pipeline_live_out), byte_range,
        _hints(buffer.hints), u8(buffer.bytes_extraction),
        tags.LINEAR_TYPE.byte[buffer.linear_type], predicate,
    ])  # fmt: skip


def _clamped(bound: int) -> bytes:
    return u32(bound) if bound <= ir.U32_MAX else u32(ir.U32_MAX) + f"over u32: {bound}".encode()


def _counted(entries: list[bytes]) -> bytes:
    return leb(len(entries)) + b"".join(entries)


def _record(op_id: str, payload: bytes) -> bytes:
    return section(op_id.encode()) + section(payload) + leb(0)


def _metadata(parts: ir.ProgramParts, buffers: Sequence[ir.BufferDecl]) -> bytes:
    if 0 in parts.workgroup_size:
        raise unwritable(
            f"the workgroup size {parts.workgroup_size} has a zero", "use 1 for an unused axis"
        )
    return (
        tags.METADATA_MARKER
        + optional_string(parts.entry_op_id)
        + struct.pack("<3I?", *parts.workgroup_size, parts.non_composable_with_self)
        + _counted([_buffer(buffer) for buffer in buffers])
    )


def _buffer(buffer: ir.BufferDecl) -> bytes:
    if buffer.count == 0 and (buffer.access is ir.Access.WORKGROUP or buffer.pipeline_live_out):
        raise unwritable(f"buffer {buffer.name!r} has a count of 0", "size it with `with_count`")
    byte_range = b"\0"
    if buffer.output_byte_range is not None:
        start, end = buffer.output_byte_range
        if (buffer.count or start > end) and (problem := tags.byte_range_problem(buffer)):
            raise unwritable(problem, "give a range within the buffer")
        byte_range = b"\1" + leb(start) + leb(end)
    return b"".join([
        string(buffer.name), u32(buffer.binding), u32(buffer.count),
        u8(buffer.is_output), u8(buffer.pipeline_live_out), byte_range, _hints(buffer.hints),
        tags.LINEAR_TYPE.byte[buffer.linear_type], u8(buffer.bytes_extraction),
        _predicate(buffer.shape_predicate, 1),
    ])  # fmt: skip


def _hints(hints: ir.MemoryHints) -> bytes:
    axis = b"\0" if hints.coalesce_axis is None else b"\1" + u8(hints.coalesce_axis)
    return axis + u32(hints.preferred_alignment) + tags.CACHE_LOCALITY.byte[hints.cache_locality]


def _predicate(predicate: Any, level: int) -> bytes:
    if predicate is None:
        return b"\0"
    if level > tags.MAX_SHAPE_PREDICATE_DEPTH:
        problem = f"a shape predicate nests over {tags.MAX_SHAPE_PREDICATE_DEPTH} deep"
        raise unwritable(problem, "simplify it")
    encoded = u8(tags.PREDICATE_TAGS[type(predicate)])
    for field in fields(predicate):
        value = getattr(predicate, field.name)
        if isinstance(value, ir.ShapePredicate):
            encoded += _predicate(value, level + 1)
        else:
            encoded += leb(value % 2**64) if field.type == "I64" else u32(value)
    return encoded


def _region(position: int, buffer: ir.BufferDecl) -> bytes:
    element = buffer.element
    if element.kind in tags.UNWRITABLE_ELEMENTS:
        raise unwritable(f"buffer {buffer.name!r} has {element} elements", "use a dense type")
    shape = leb(buffer.count)
    if element.element is None:
        shape += b"".join(map(leb, element.parameters))
    elif element.kind is ir.TypeKind.QUANTIZED:
        shape += tags.TYPE_KIND.byte[element.element.kind]
        shape += b"".join(tag + leb(parameter) for tag, parameter in quantization(element))
    return b"".join([
        leb(position), tags.MEMORY_KIND.byte[buffer.kind], tags.ACCESS.byte[buffer.access],
        tags.TYPE_KIND.byte[element.kind], b"\0", section(shape), section(_hints(buffer.hints)),
    ])  # fmt: skip
