"""The dialect's types: run-time kinds, element types, and handles to buffers and variables."""

import re
from typing import Any

from vyre_mlir.analysis import kinds
from vyre_mlir.analysis.kinds import Kind
from vyre_mlir.dialect import attributes as forms
from vyre_mlir.dialect.attributes import Form, IllFormed
from vyre_mlir.dialect.base import Type
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.ir.types import DataType, Granularity, Quantization, TypeKind

MAX_TYPE_DEPTH = 64


class BufferType(Type, name="buf"):
    """A handle to a buffer of `element`s."""

    element: Any


class VarType(Type, name="ref"):
    """A handle to a variable that holds a value of `kind`."""

    kind: Any


class AnyType(Type, name="any"):
    """A value whose kind depends on the path taken, or is not known yet, as for a call's result."""


class DoubleType(Type, name="double"):
    """An IEEE binary64 that operators keep in full. They round an `f64` to an `f32`, as in Vyre."""


KIND_SPELLINGS = {
    kinds.U32: "ui32",
    kinds.I32: "si32",
    kinds.U64: "ui64",
    kinds.BOOL: "i1",
    kinds.F32: "f32",
    kinds.F64: "f64",
    kinds.I64: "si64",
    kinds.DOUBLE: "!vyre.double",
    kinds.BYTES: "tensor<?xi8>",
    kinds.ANY: "!vyre.any",
}
_KINDS = {spelling: kind for kind, spelling in KIND_SPELLINGS.items()}

BUILTIN_ELEMENTS = {
    DataType.U8: "ui8",
    DataType.I8: "si8",
    DataType.U16: "ui16",
    DataType.I16: "si16",
    DataType.U32: "ui32",
    DataType.I32: "si32",
    DataType.U64: "ui64",
    DataType.I64: "si64",
    DataType.BOOL: "i1",
    DataType.F16: "f16",
    DataType.BF16: "bf16",
    DataType.F32: "f32",
    DataType.F64: "f64",
    DataType.VEC2_U32: "vector<2xui32>",
    DataType.VEC4_U32: "vector<4xui32>",
    DataType.F8E4M3: "f8E4M3FN",
    DataType.F8E5M2: "f8E5M2",
    DataType.I4: "si4",
    DataType.FP4: "f4E2M1FN",
}
_BUILTIN_DATA_TYPES = {spelling: element for element, spelling in BUILTIN_ELEMENTS.items()}


def spelling(kind: Kind) -> str:
    return KIND_SPELLINGS.get(kind) or f"tensor<{kind.width}xi8>"


def kind_type(kind: Kind) -> ir.Type:
    return ir.Type.parse(spelling(kind))


def kind_of(type_: ir.Type) -> Kind:
    text = str(type_)
    if kind := _KINDS.get(text):
        return kind
    if raw := re.fullmatch(r"tensor<(\d+)xi8>", text):
        return kinds.raw(int(raw[1]))
    legal = ", ".join([*_KINDS, "tensor<Nxi8>"])
    raise IllFormed(f"cannot have a value of type {text:.80}", fix=f"use one of {legal}")


def element_type(element: DataType) -> ir.Type:
    if builtin := BUILTIN_ELEMENTS.get(element):
        return ir.Type.parse(builtin)
    fields = _OWN_ELEMENTS[element.kind]
    parameters = [form.write(getattr(element, name)) for name, form in fields.items()]
    return ir.DynamicType.get(f"vyre.{_NAMES[element.kind]}", parameters)


def data_type_of(type_: ir.Type) -> DataType:
    if builtin := _BUILTIN_DATA_TYPES.get(text := str(type_)):
        return builtin
    if text.count("<") > MAX_TYPE_DEPTH:
        raise IllFormed(f"has a type of more than {MAX_TYPE_DEPTH} levels", fix="flatten it")
    try:
        own = ir.DynamicType(type_)
        kind = _OWN_KINDS[re.split(r"[.<]", text)[1]]
        fields = zip(_OWN_ELEMENTS[kind].items(), own.params, strict=True)
        return DataType(kind, **{name: form.read(given) for (name, form), given in fields})
    except (ValueError, TypeError, KeyError):
        raise IllFormed(
            f"cannot have elements of type {text:.80}",
            fix="use one of Vyre's, such as ui32, si32 or f32",
        ) from None


def held_type(handle: ir.Type) -> ir.Type:
    """The element type of a buffer, or the value type of a variable."""
    held = ir.DynamicType(handle).params[0].maybe_downcast()
    if not isinstance(held, ir.TypeAttr):
        raise IllFormed(f"cannot have the handle {handle!s:.80}", fix="give it a type to hold")
    return held.value


ELEMENT = Form(
    "an element type",
    ir.TypeAttr,
    lambda element: ir.TypeAttr.get(element_type(element)),
    lambda attribute: data_type_of(ir.TypeAttr(attribute).value),
)
_QUANTIZATION = forms.converted(
    forms.row(forms.choice(Granularity), forms.U32),
    lambda part: (part.granularity, part.parameter),
    lambda fields: Quantization(*fields),
)

# The element types that MLIR has no type for, each with the `DataType` fields that it sets.
_OWN_ELEMENTS: dict[TypeKind, dict[str, Form]] = {
    TypeKind.NF4: {},
    TypeKind.BYTES: {},
    TypeKind.TENSOR: {},
    TypeKind.ARRAY: {"parameters": forms.row(forms.U64)},
    TypeKind.HANDLE: {"parameters": forms.row(forms.U32)},
    TypeKind.VEC: {"element": ELEMENT, "parameters": forms.row(forms.U8)},
    TypeKind.TENSOR_SHAPED: {"element": ELEMENT, "parameters": forms.many(forms.U32)},
    TypeKind.SPARSE_CSR: {"element": ELEMENT},
    TypeKind.SPARSE_COO: {"element": ELEMENT},
    TypeKind.SPARSE_BSR: {"element": ELEMENT, "parameters": forms.row(forms.U32, forms.U32)},
    TypeKind.DEVICE_MESH: {"parameters": forms.many(forms.U32)},
    TypeKind.QUANTIZED: {"element": ELEMENT, "scale": _QUANTIZATION, "zero_point": _QUANTIZATION},
    TypeKind.OPAQUE: {"parameters": forms.row(forms.OPAQUE_ID)},
}

# IRDL keeps types and ops in one namespace, and the name `vyre.opaque` belongs to an op.
_NAMES = {kind: str(kind) for kind in _OWN_ELEMENTS} | {TypeKind.OPAQUE: "opaque_type"}
_OWN_KINDS = {name: kind for kind, name in _NAMES.items()}

for _kind, _fields in _OWN_ELEMENTS.items():
    _meanings = [
        f"`{name}` is {form.meaning}." for name, form in _fields.items() if form != ELEMENT
    ]
    _members = {
        "__doc__": " ".join([f"An element of Vyre's type `{_kind}`.", *_meanings]),
        "__annotations__": dict.fromkeys(_fields, Any),
    }
    type(f"{_kind.name.title()}Type", (Type,), _members, name=_NAMES[_kind])
