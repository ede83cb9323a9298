"""A buffer's declaration as the attributes of `vyre.buffer`."""

import dataclasses
from typing import Any

from vyre_mlir.dialect import attributes as forms
from vyre_mlir.dialect.attributes import Setting, read_settings
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.types import data_type_of, held_type
from vyre_mlir.ir import (
    Access,
    BufferDecl,
    CacheLocality,
    LinearType,
    Local,
    MemoryHints,
    MemoryKind,
)

BUFFER_SETTINGS = (
    Setting("name", forms.TEXT),
    Setting("access", forms.choice(Access)),
    Setting("binding", forms.U32, 0),
    Setting("count", forms.U32, 0),
    Setting("output", forms.FLAG, False, "is_output"),
    Setting("live_out", forms.FLAG, False, "pipeline_live_out"),
    Setting("byte_range", forms.row(forms.U64, forms.U64), None, "output_byte_range"),
    Setting("memory", forms.choice(MemoryKind), None, "kind"),
    Setting("coalesce_axis", forms.U8, None),
    Setting("alignment", forms.U32, 0, "preferred_alignment"),
    Setting("locality", forms.choice(CacheLocality), CacheLocality.TEMPORAL, "cache_locality"),
    Setting("bytes_extraction", forms.FLAG, False),
    Setting("linear", forms.choice(LinearType), LinearType.UNRESTRICTED, "linear_type"),
    Setting("shape", forms.PREDICATE, None, "shape_predicate"),
)
LOCAL_SETTINGS = (Setting("name", forms.TEXT, field="buffer"), Setting("count", forms.U32))


def fields_of(value: Any) -> dict[str, Any]:
    """A dataclass's fields by name. Unlike `dataclasses.asdict`, this does not copy the values."""
    return {name: getattr(value, name) for name in value.__match_args__}


def buffer_fields(buffer: BufferDecl) -> dict[str, Any]:
    """The values for `BUFFER_SETTINGS`. The memory kind is left out if the access implies it."""
    implied = BufferDecl.storage(buffer.name, 0, buffer.access, buffer.element).kind
    kind = None if buffer.kind is implied else buffer.kind
    return fields_of(buffer) | fields_of(buffer.hints) | {"kind": kind}


def buffer_decl(op: ir.Operation) -> BufferDecl:
    """What a `vyre.buffer` or a `vyre.local` declares."""
    element = data_type_of(held_type(op.result.type))
    if op.operation.name == "vyre.local":
        return Local(element=element, **read_settings(LOCAL_SETTINGS, op)).declaration
    fields = read_settings(BUFFER_SETTINGS, op)
    usual = BufferDecl.storage(fields["name"], 0, fields["access"], element)
    fields["kind"] = fields["kind"] or usual.kind
    fields["hints"] = MemoryHints(*(fields.pop(name) for name in MemoryHints.__match_args__))
    return dataclasses.replace(usual, **fields)
