"""Counts the items in a program's records without building them.

An item can be one byte on the wire and fifty in memory. Stepping over it is several times as fast
as building it, so a program with too many is refused before it has cost much time or any memory.
"""

from __future__ import annotations

import contextlib
import struct

from vyre_mlir import ir
from vyre_mlir.ir.types import TYPE_FORMS
from vyre_mlir.wire import tags

# A step is a number of bytes to pass over, or one of these. The first three read an item's tag.
_NODE, _EXPR, _TYPE, _OPERATOR, _STRING, _NODES, _EXPRS, _DIMENSIONS, _IF_PRESENT = range(
    -1, -10, -1
)

_FIELD_STEPS = {
    "Expr": (_EXPR,),
    "Expr | None": (_IF_PRESENT, _EXPR),
    "tuple[Expr, ...]": (_EXPRS,),
    "tuple[Node, ...]": (_NODES,),
    "DataType": (_TYPE,),
    "str": (_STRING,),
    "str | None": (_IF_PRESENT, _STRING),
    "bool": (1,),
    "U8": (1,),
    "U32": (4,),
    "I32": (4,),
    "U64": (8,),
    "ExprExtension": (_STRING, _STRING),
    "NodeExtension": (_STRING, _STRING),
    **{name: (_OPERATOR if "OpaqueOp" in name else 1,) for name in tags.ENUM_FIELDS},
}
_QUANTIZATION_BYTES = 10  # A tag and a word, for the scale and for the zero point.
_u32_at = struct.Struct("<I").unpack_from


def _item_steps(kind: type[ir.Item]) -> list[int]:
    return [step for field in tags.wire_fields(kind).values() for step in _FIELD_STEPS[field]]


def _type_steps(kind: ir.TypeKind) -> list[int]:
    has_element, count, bits = TYPE_FORMS.get(kind, (False, 0, 0))
    parameters = _DIMENSIONS if count is None else count * (1 if bits == 8 else 4)
    last = _QUANTIZATION_BYTES if kind is ir.TypeKind.QUANTIZED else parameters
    return [_TYPE] * has_element + ([last] if last else [])


# The steps that follow each tag, last first, as they go on the stack.
_STEPS_AFTER = {
    _NODE: {tag: _item_steps(kind)[::-1] for kind, tag in tags.NODE_TAGS.items()},
    _EXPR: {tag: _item_steps(kind)[::-1] for kind, tag in tags.EXPR_TAGS.items()},
    _TYPE: {tag: _type_steps(kind)[::-1] for tag, kind in tags.TYPE_KIND.member.items()},
}


def count_items(record: bytes) -> int:
    """The statements, expressions, types and dimensions in the record of a top-level statement.

    Counting ends at the first damage, which the reader then reports.
    """
    items, position, pending = 0, 0, [_NODE]
    with contextlib.suppress(LookupError, struct.error):
        while pending:
            step = pending.pop()
            if step > 0:
                position += step
            elif step >= _TYPE:
                pending += _STEPS_AFTER[step][record[position]]
                position += 1
                items += 1
            elif step == _OPERATOR:
                position += 5 if record[position] == tags.OPAQUE else 1
            elif step == _IF_PRESENT:
                if not record[position]:
                    pending.pop()
                position += 1
            else:
                (count,) = _u32_at(record, position)
                position += 4
                if count > len(record) - position:
                    break
                if step == _STRING:
                    position += count
                elif step == _DIMENSIONS:
                    position += 4 * count
                    items += count
                elif len(pending) > len(record):  # Each step needs a byte, so it is damaged.
                    break
                else:
                    pending += [_NODE if step == _NODES else _EXPR] * count
    return items
