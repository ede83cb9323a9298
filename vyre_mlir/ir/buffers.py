"""The declaration of a buffer, and the questions that a run asks about it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from vyre_mlir.errors import InputError
from vyre_mlir.ir.enums import Access, CacheLocality, LinearType, MemoryKind
from vyre_mlir.ir.integers import U8, U32, U64, plain
from vyre_mlir.ir.shapes import ShapePredicate
from vyre_mlir.ir.types import DataType

_DEFAULT_KINDS = {
    Access.READ_ONLY: MemoryKind.READONLY,
    Access.UNIFORM: MemoryKind.UNIFORM,
    Access.WORKGROUP: MemoryKind.SHARED,
}


@dataclass(frozen=True, slots=True)
class MemoryHints:
    """Advice to a back end, which never changes a result."""

    coalesce_axis: U8 | None = None
    preferred_alignment: U32 = 0
    cache_locality: CacheLocality = CacheLocality.TEMPORAL


@dataclass(frozen=True, slots=True)
class BufferDecl:
    """One buffer of a program. A `count` of 0 means that the supplied data gives the size."""

    name: str
    binding: U32
    access: Access
    kind: MemoryKind
    element: DataType
    count: U32 = 0
    is_output: bool = False
    pipeline_live_out: bool = False
    output_byte_range: tuple[U64, U64] | None = None
    hints: MemoryHints = MemoryHints()
    bytes_extraction: bool = False
    linear_type: LinearType = LinearType.UNRESTRICTED
    shape_predicate: ShapePredicate | None = None

    @staticmethod
    def storage(name: str, binding: int, access: Access, element: DataType) -> BufferDecl:
        kind = _DEFAULT_KINDS.get(access, MemoryKind.GLOBAL)
        return BufferDecl(name, plain(binding), access, kind, element)

    @staticmethod
    def read(name: str, binding: int, element: DataType) -> BufferDecl:
        return BufferDecl.storage(name, binding, Access.READ_ONLY, element)

    @staticmethod
    def read_write(name: str, binding: int, element: DataType) -> BufferDecl:
        return BufferDecl.storage(name, binding, Access.READ_WRITE, element)

    @staticmethod
    def output(name: str, binding: int, element: DataType) -> BufferDecl:
        """A buffer for the result. The run allocates and zeroes it, so it needs `with_count`."""
        buffer = BufferDecl.read_write(name, binding, element)
        return replace(buffer, is_output=True, pipeline_live_out=True)

    @staticmethod
    def uniform(name: str, binding: int, element: DataType) -> BufferDecl:
        return BufferDecl.storage(name, binding, Access.UNIFORM, element)

    @staticmethod
    def workgroup(name: str, count: int, element: DataType) -> BufferDecl:
        """Memory shared by one workgroup. The second argument is a count, not a binding."""
        return BufferDecl.storage(name, 0, Access.WORKGROUP, element).with_count(count)

    def with_count(self, count: int) -> BufferDecl:
        return replace(self, count=plain(count))

    def with_pipeline_live_out(self, flag: bool) -> BufferDecl:
        return replace(self, pipeline_live_out=flag)

    def with_output_byte_range(self, bounds: tuple[int, int] | range) -> BufferDecl:
        """A copy of which a run returns only the half-open range of bytes `(start, end)`."""
        start, end = (bounds.start, bounds.stop) if isinstance(bounds, range) else bounds
        return replace(self, output_byte_range=(plain(start), plain(end)))

    def with_kind(self, kind: MemoryKind) -> BufferDecl:
        return replace(self, kind=kind)

    def with_hints(self, hints: MemoryHints) -> BufferDecl:
        return replace(self, hints=hints)

    def with_bytes_extraction(self, flag: bool) -> BufferDecl:
        return replace(self, bytes_extraction=flag)

    def with_linear_type(self, linear_type: LinearType) -> BufferDecl:
        return replace(self, linear_type=linear_type)

    def with_shape_predicate(self, predicate: ShapePredicate | None) -> BufferDecl:
        return replace(self, shape_predicate=predicate)

    def is_backend_allocated_output(self) -> bool:
        """Whether a run creates the buffer instead of taking it from the caller."""
        return (
            self.is_output
            or self.access is Access.WRITE_ONLY
            or (self.pipeline_live_out and self.access is Access.READ_WRITE)
        )

    def is_supplied(self) -> bool:
        """Whether the caller of a run provides the contents."""
        return self.access is not Access.WORKGROUP and not self.is_backend_allocated_output()

    def is_returned(self) -> bool:
        """Whether the buffer is among the results of a run."""
        return self.access is not Access.WORKGROUP and (
            self.access is Access.READ_WRITE or self.is_backend_allocated_output()
        )

    def is_writable(self) -> bool:
        """Whether it is a storage buffer that a Store may change."""
        return self.access in (Access.READ_WRITE, Access.WRITE_ONLY)

    def static_byte_len(self) -> int | None:
        """The packed size of `count` elements, or None if the size comes from the supplied data."""
        return self.element.packed_size(self.count) if self.count else None

    def require_static_readback_size(self) -> None:
        """Raise `InputError` if a run must allocate the buffer and cannot know its size."""
        if self.is_backend_allocated_output() and not self.count and not self.output_byte_range:
            raise InputError(
                f"output buffer {self.name!r} has no size", fix="declare it with `with_count(n)`"
            )

    def has_static_element_count(self) -> bool:
        if self.kind is MemoryKind.PERSISTENT:
            return False
        return self.kind in (MemoryKind.SHARED, MemoryKind.LOCAL) or self.access is Access.WORKGROUP
