"""Element and value types, with their sizes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import auto
from typing import ClassVar

from vyre_mlir.errors import InputError
from vyre_mlir.ir import integers
from vyre_mlir.ir.enums import Named


class TypeKind(Named):
    """The family of a `DataType`."""

    U8 = auto()
    I8 = auto()
    U16 = auto()
    I16 = auto()
    F16 = auto()
    BF16 = auto()
    U32 = auto()
    I32 = auto()
    F32 = auto()
    BOOL = auto()
    U64 = auto()
    I64 = auto()
    F64 = auto()
    VEC2_U32 = auto()
    VEC4_U32 = auto()
    F8E4M3 = auto()
    F8E5M2 = auto()
    I4 = auto()
    FP4 = auto()
    NF4 = auto()
    BYTES = auto()
    TENSOR = auto()
    ARRAY = auto()
    HANDLE = auto()
    VEC = auto()
    TENSOR_SHAPED = auto()
    SPARSE_CSR = auto()
    SPARSE_COO = auto()
    SPARSE_BSR = auto()
    DEVICE_MESH = auto()
    QUANTIZED = auto()
    OPAQUE = auto()


class Granularity(Named):
    """How many elements share one scale or zero point."""

    ABSENT = auto()
    PER_TENSOR = auto()
    PER_CHANNEL = auto()
    PER_GROUP = auto()


@dataclass(frozen=True, slots=True)
class Quantization:
    """A scale or zero point. `parameter` is the axis per channel and the size per group."""

    granularity: Granularity
    parameter: integers.U32 = 0

    def __str__(self) -> str:
        label = _PARAMETER_LABELS.get(self.granularity)
        return f"{self.granularity}({label}={self.parameter})" if label else str(self.granularity)


_PARAMETER_LABELS = {Granularity.PER_CHANNEL: "axis", Granularity.PER_GROUP: "size"}

_KINDS_BY_BITS = {
    4: (TypeKind.I4, TypeKind.FP4, TypeKind.NF4),
    8: (TypeKind.U8, TypeKind.I8, TypeKind.F8E4M3, TypeKind.F8E5M2, TypeKind.BYTES),
    16: (TypeKind.U16, TypeKind.I16, TypeKind.F16, TypeKind.BF16),
    32: (
        TypeKind.U32,
        TypeKind.I32,
        TypeKind.F32,
        TypeKind.BOOL,
        TypeKind.HANDLE,
        TypeKind.DEVICE_MESH,
    ),
    64: (TypeKind.U64, TypeKind.I64, TypeKind.F64, TypeKind.VEC2_U32),
    128: (TypeKind.VEC4_U32,),
}
_BITS = {kind: bits for bits, kinds in _KINDS_BY_BITS.items() for kind in kinds}

TYPE_FORMS = {
    TypeKind.ARRAY: (False, 1, 64),
    TypeKind.HANDLE: (False, 1, 32),
    TypeKind.VEC: (True, 1, 8),
    TypeKind.TENSOR_SHAPED: (True, None, 32),
    TypeKind.SPARSE_CSR: (True, 0, 32),
    TypeKind.SPARSE_COO: (True, 0, 32),
    TypeKind.SPARSE_BSR: (True, 2, 32),
    TypeKind.DEVICE_MESH: (False, None, 32),
    TypeKind.QUANTIZED: (True, 0, 32),
    TypeKind.OPAQUE: (False, 1, 32),
}
"""For each kind that has a builder: whether it has an element type, how many parameters it takes
(None for any number), and how many bits each parameter may have.
"""

# The printed form of each kind that has parameters. The other kinds print as their names.
_SPELLINGS = {
    TypeKind.VEC2_U32: "vec2<u32>",
    TypeKind.VEC4_U32: "vec4<u32>",
    TypeKind.ARRAY: "array<{0}B>",
    TypeKind.HANDLE: "handle<{0:#010x}>",
    TypeKind.VEC: "vec<{type.element};{0}>",
    TypeKind.TENSOR_SHAPED: "tensor<{type.element};{shape}>",
    TypeKind.SPARSE_CSR: "sparse_csr<{type.element}>",
    TypeKind.SPARSE_COO: "sparse_coo<{type.element}>",
    TypeKind.SPARSE_BSR: "sparse_bsr<{type.element};{shape}>",
    TypeKind.DEVICE_MESH: "device_mesh<{shape}>",
    TypeKind.QUANTIZED: "quantized<{type.element};scale:{type.scale};zp:{type.zero_point}>",
    TypeKind.OPAQUE: "opaque<{0:#010x}>",
}


@dataclass(frozen=True, slots=True)
class DataType:
    """A type: one of the constants, such as `DataType.U32`, or the result of a builder.

    `element` is the inner type (the storage, for a quantized one). `parameters` holds the
    builder's integers in order: a size, an id, a count, a shape or the sides of a block.
    """

    kind: TypeKind
    element: DataType | None = None
    parameters: tuple[integers.U64, ...] = ()
    scale: Quantization | None = None
    zero_point: Quantization | None = None

    U8: ClassVar[DataType]
    I8: ClassVar[DataType]
    U16: ClassVar[DataType]
    I16: ClassVar[DataType]
    F16: ClassVar[DataType]
    BF16: ClassVar[DataType]
    U32: ClassVar[DataType]
    I32: ClassVar[DataType]
    F32: ClassVar[DataType]
    BOOL: ClassVar[DataType]
    U64: ClassVar[DataType]
    I64: ClassVar[DataType]
    F64: ClassVar[DataType]
    VEC2_U32: ClassVar[DataType]
    VEC4_U32: ClassVar[DataType]
    F8E4M3: ClassVar[DataType]
    F8E5M2: ClassVar[DataType]
    I4: ClassVar[DataType]
    FP4: ClassVar[DataType]
    NF4: ClassVar[DataType]
    BYTES: ClassVar[DataType]
    TENSOR: ClassVar[DataType]

    @staticmethod
    def array(element_size: int) -> DataType:
        return DataType(TypeKind.ARRAY, None, (element_size,))

    @staticmethod
    def handle(id: int) -> DataType:
        return DataType(TypeKind.HANDLE, None, (id,))

    @staticmethod
    def vec(element: DataType, count: int) -> DataType:
        return DataType(TypeKind.VEC, element, (count,))

    @staticmethod
    def tensor_shaped(element: DataType, shape: Iterable[int]) -> DataType:
        return DataType(TypeKind.TENSOR_SHAPED, element, tuple(shape))

    @staticmethod
    def sparse_csr(element: DataType) -> DataType:
        return DataType(TypeKind.SPARSE_CSR, element)

    @staticmethod
    def sparse_coo(element: DataType) -> DataType:
        return DataType(TypeKind.SPARSE_COO, element)

    @staticmethod
    def sparse_bsr(element: DataType, block_rows: int, block_cols: int) -> DataType:
        return DataType(TypeKind.SPARSE_BSR, element, (block_rows, block_cols))

    @staticmethod
    def device_mesh(axes: Iterable[int]) -> DataType:
        return DataType(TypeKind.DEVICE_MESH, None, tuple(axes))

    @staticmethod
    def quantized(storage: DataType, scale: Quantization, zero_point: Quantization) -> DataType:
        return DataType(TypeKind.QUANTIZED, storage, (), scale, zero_point)

    @staticmethod
    def opaque(id: int) -> DataType:
        return DataType(TypeKind.OPAQUE, None, (id,))

    def bit_width(self) -> int | None:
        """The bits of one element, or None if that is not fixed."""
        if packed := self._packed():
            element, count = packed
            bits = element.bit_width()
            return None if bits is None else bits * count
        return _BITS.get(self.kind)

    def size_bytes(self) -> int | None:
        """The whole bytes that one element takes, or None if the type is unsized."""
        if packed := self._packed():
            element, count = packed
            size = element.size_bytes()
            return None if size is None else size * count
        if self.kind is TypeKind.ARRAY:
            return self.parameters[0]
        bits = _BITS.get(self.kind)
        return None if bits is None else (bits + 7) // 8

    def min_bytes(self) -> int:
        """The stride in bytes of an indexed access, or 0 for a type that cannot be indexed so."""
        if packed := self._packed():
            element, count = packed
            return element.min_bytes() * count
        if self.kind in (TypeKind.BYTES, TypeKind.ARRAY, TypeKind.DEVICE_MESH):
            return 0
        return self.size_bytes() or 0

    def packed_size(self, count: int) -> int | None:
        """The bytes of `count` elements laid end to end, or None if the type is unsized."""
        if (bits := self.bit_width()) is not None:
            return (count * bits + 7) // 8
        size = self.size_bytes()
        return None if size is None else count * size

    def packed_bits(self) -> int:
        """The bits that each element takes in a buffer, or 0 if the type is unsized."""
        return self.bit_width() or 8 * (self.size_bytes() or 0)

    def element_count(self, byte_length: int) -> int:
        """The number of whole elements in that many bytes, which is what BufLen gives."""
        bits = self.packed_bits()
        return 8 * byte_length // bits if bits else 0

    def is_well_formed(self) -> bool:
        """Whether exactly the fields that this kind's builder fills are set, and are in range."""
        has_element, count, bits = TYPE_FORMS.get(self.kind, (False, 0, 0))
        quantized = self.kind is TypeKind.QUANTIZED
        return (
            (self.element is not None) == has_element
            and (self.scale is not None) == (self.zero_point is not None) == quantized
            and count in (None, len(self.parameters))
            and all(parameter < 2**bits for parameter in self.parameters)
        )

    def validate_layout(self) -> None:
        """Raise `InputError` if a dimension is zero or a quantized type is ill-formed."""
        if self.element is not None:
            self.element.validate_layout()
        if self.kind not in (TypeKind.HANDLE, TypeKind.OPAQUE) and 0 in self.parameters:
            raise InputError(f"type {self} has a dimension of 0", fix="make it at least 1")
        if self.kind is TypeKind.DEVICE_MESH and not self.parameters:
            raise InputError("a device mesh has no axes", fix="give it at least one")
        if error := self.quantization_error():
            raise error

    def quantization_error(self) -> InputError | None:
        """What is wrong with a quantized type, or None if it is legal or is not quantized."""
        if self.scale is None or self.zero_point is None:
            return None
        if self.element not in _QUANTIZED_STORAGE:
            legal = ", ".join(map(str, _QUANTIZED_STORAGE))
            return InputError(f"type {self} has illegal storage", fix=f"use one of {legal}")
        if self.scale.granularity is Granularity.ABSENT:
            fix = "give one per tensor, channel or group"
            return InputError(f"type {self} has no scale", fix=fix)
        for part in (self.scale, self.zero_point):
            if part.granularity is Granularity.PER_GROUP and part.parameter == 0:
                return InputError(f"type {self} has a group size of 0", fix="make it at least 1")
            if part.granularity not in _PARAMETER_LABELS and part.parameter != 0:
                return InputError(f"in type {self}, {part} takes no parameter", fix="leave it at 0")
        return None

    def _packed(self) -> tuple[DataType, int] | None:
        """For a vector or a quantized type: the inner type, and its count in one element."""
        if self.element is not None and self.kind is TypeKind.VEC:
            return self.element, self.parameters[0]
        if self.element is not None and self.kind is TypeKind.QUANTIZED:
            return self.element, 1
        return None

    def __str__(self) -> str:
        shape = "x".join(map(str, self.parameters))
        spelling = _SPELLINGS.get(self.kind, str(self.kind))
        return spelling.format(*self.parameters, type=self, shape=shape)

    def __repr__(self) -> str:
        return f"DataType.{self.kind.name}" if self.kind in PLAIN_TYPES else f"<DataType {self}>"


PLAIN_TYPES = {kind: DataType(kind) for kind in TypeKind if kind not in TYPE_FORMS}
"""The types that take no parameters, by kind."""

for _kind, _type in PLAIN_TYPES.items():
    setattr(DataType, _kind.name, _type)

_QUANTIZED_STORAGE = (
    DataType.I4,
    DataType.I8,
    DataType.I16,
    DataType.U8,
    DataType.U16,
    DataType.F8E4M3,
    DataType.F8E5M2,
    DataType.FP4,
    DataType.NF4,
)
