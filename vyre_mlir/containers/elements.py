"""Element types in the JSON that graphs and artifacts use for them."""

import json
from typing import Any

from vyre_mlir.ir import DataType, TypeKind
from vyre_mlir.ir.types import PLAIN_TYPES, TYPE_FORMS, Granularity, Quantization

_MAX_DEPTH = 64

_NAMES = """U8 U16 U32 U64 I8 I16 I32 I64 Vec2U32 Vec4U32 Bool Bytes F16 BF16 F32 F64 Tensor F8E4M3
    F8E5M2 I4 FP4 NF4 Array Vec TensorShaped SparseCsr SparseCoo SparseBsr DeviceMesh Handle Opaque
    Quantized Absent PerTensor PerChannel PerGroup"""
_BY_LETTERS = {name.upper(): name for name in _NAMES.split()}
_SPELLINGS = {it: _BY_LETTERS[it.name.replace("_", "")] for it in (*TypeKind, *Granularity)}
_KINDS = {_SPELLINGS[kind]: kind for kind in TypeKind}
_GRANULARITIES = {_SPELLINGS[granularity]: granularity for granularity in Granularity}

# The fields of each variant that has any. Handle and Opaque hold a bare number instead.
_FIELDS: dict[TypeKind | Granularity, tuple[str, ...]] = {
    TypeKind.ARRAY: ("element_size",),
    TypeKind.VEC: ("element", "count"),
    TypeKind.TENSOR_SHAPED: ("element", "shape"),
    TypeKind.SPARSE_CSR: ("element",),
    TypeKind.SPARSE_COO: ("element",),
    TypeKind.SPARSE_BSR: ("element", "block_rows", "block_cols"),
    TypeKind.DEVICE_MESH: ("axes",),
    TypeKind.QUANTIZED: ("storage", "scale", "zero_point"),
    Granularity.PER_CHANNEL: ("axis",),
    Granularity.PER_GROUP: ("group_size",),
}


def element_text(element: DataType) -> bytes:
    return json.dumps(_element_json(element), separators=(",", ":")).encode()


def _element_json(element: DataType) -> object:
    values: list[object] = [_element_json(element.element)] if element.element else []
    is_list = element.kind in TYPE_FORMS and TYPE_FORMS[element.kind][1] is None
    values += [element.parameters] if is_list else element.parameters
    for part in filter(None, (element.scale, element.zero_point)):
        values.append(
            _variant_json(part.granularity, [part.parameter] * (part.granularity in _FIELDS))
        )
    return _variant_json(element.kind, values)


def _variant_json(variant: TypeKind | Granularity, values: list[object]) -> object:
    if variant in _FIELDS:
        return {_SPELLINGS[variant]: dict(zip(_FIELDS[variant], values, strict=True))}
    return {_SPELLINGS[variant]: values[0]} if values else _SPELLINGS[variant]


def parse_element(value: object, depth: int = 0) -> DataType:
    """The type that parsed JSON spells. Raises ValueError if it spells none."""
    kind, values = _variant(value, _KINDS)
    if kind in PLAIN_TYPES and not values:
        return PLAIN_TYPES[kind]
    if kind in PLAIN_TYPES or depth == _MAX_DEPTH:
        raise ValueError(f"{_SPELLINGS[kind]} is given parameters, or is nested too deeply")
    has_element, count, bits = TYPE_FORMS[kind]
    element = parse_element(values.pop(0), depth + 1) if has_element else None
    if kind is TypeKind.QUANTIZED:
        return DataType(kind, element, (), *map(_quantization, values))
    return DataType(kind, element, _numbers(values[0] if count is None else values, count, bits))


def _quantization(value: object) -> Quantization:
    granularity, values = _variant(value, _GRANULARITIES)
    return Quantization(granularity, *_numbers(values, len(_FIELDS.get(granularity, ())), 32))


def _variant(value: object, variants: dict[str, Any]) -> tuple[Any, list[Any]]:
    """Which of `variants` the JSON names, and the values of its fields in order."""
    is_tagged = isinstance(value, dict) and len(value) == 1
    name, body = (
        next(iter(value.items())) if isinstance(value, dict) and is_tagged else (value, None)
    )
    if not isinstance(name, str) or name not in variants:
        raise ValueError(f"expected one of {', '.join(list(variants)[:4])} and so on")
    variant = variants[name]
    if variant not in _FIELDS:
        return variant, [] if body is None else [body]
    if not isinstance(body, dict) or not body.keys() >= set(_FIELDS[variant]):
        raise ValueError(f"{name} needs the fields {', '.join(_FIELDS[variant])}")
    return variant, [body[field] for field in _FIELDS[variant]]


def _numbers(values: object, count: int | None, bits: int) -> tuple[int, ...]:
    if not isinstance(values, list) or count not in (None, len(values)):
        raise ValueError("its parameters are missing or misplaced")
    if not all(type(value) is int and 0 <= value < 2**bits for value in values):
        raise ValueError(f"a parameter is not a whole number of {bits} bits")
    return tuple(values)
