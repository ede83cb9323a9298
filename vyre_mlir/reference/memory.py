"""Buffers: how elements are loaded, stored and updated, and what happens out of bounds."""

from collections.abc import Callable

import numpy as np

from vyre_mlir.errors import InputError
from vyre_mlir.ir import Access, AtomicOp, BufferDecl, TypeKind
from vyre_mlir.reference.atomics import serialise
from vyre_mlir.reference.invocations import Invocations
from vyre_mlir.reference.races import Action, Monitor
from vyre_mlir.reference.values import (
    DOUBLE,
    F32,
    F64,
    I32,
    MIXED,
    U32,
    Dtype,
    Value,
    bytes_of,
    double,
    flush,
    from_half,
    is_float,
    mixed,
    number_of,
    per_invocation,
    pick,
    raw,
    resized,
    spread,
    to_half,
)

# Any other element is loaded as Raw bytes.
_DECODERS: dict[TypeKind, Callable[[Value], Value]] = {
    TypeKind.U32: lambda cells: cells,
    TypeKind.BOOL: lambda cells: cells,
    TypeKind.U64: lambda cells: cells,
    TypeKind.I32: lambda cells: cells.view(I32),
    TypeKind.F64: lambda cells: cells.view(F64),
    TypeKind.F32: lambda cells: flush(cells.view(F32)),
    TypeKind.F16: lambda cells: from_half(TypeKind.F16, cells),
    TypeKind.BF16: lambda cells: from_half(TypeKind.BF16, cells),
}

_CONDITIONAL = (AtomicOp.MIN, AtomicOp.MAX, AtomicOp.COMPARE_EXCHANGE)


@per_invocation
def _encode(element: TypeKind, cell: Dtype, value: Value) -> Value:
    if element not in (TypeKind.F32, TypeKind.F16, TypeKind.BF16):
        return resized(value, cell)
    if element is TypeKind.F32 and value.dtype == U32:
        value = value.view(F32)
    if not is_float(value):
        return np.zeros(1, cell)
    return flush(value).view(cell) if element is TypeKind.F32 else to_half(element, flush(value))


class BufferState:
    """A buffer's contents. Workgroup memory has `copies`, one for each workgroup of a batch."""

    def __init__(
        self, declaration: BufferDecl, size: int, monitor: Monitor | None, copies: int = 1
    ) -> None:
        element = declaration.element
        self.declaration = declaration
        self.size = size
        self.length = np.array([element.element_count(size)]).astype(U32)
        self._monitor = monitor
        self._has_copies = declaration.access is Access.WORKGROUP
        self._is_bytes = element.kind is TypeKind.BYTES
        self._stride = stride = element.min_bytes() or 1
        self.count = size // stride if element.min_bytes() or self._is_bytes else 0
        # The length of a buffer of 4-bit elements is more than can be loaded.
        self._holds_length = self.count >= element.element_count(size)
        # The extra cell holds a partial last element, and keeps the array from being empty.
        self._pitch = size // stride + 1
        cell = f"u{stride}" if stride in (1, 2, 4, 8) else f"V{stride}"
        try:
            self._cells: Value = np.zeros(copies * self._pitch, cell)
        # NumPy raises ValueError for a size that overflows its index.
        except (MemoryError, ValueError):
            raise InputError(
                f"buffer {declaration.name!r} takes {size:,} bytes, more than this machine has",
                fix="declare it with a smaller count",
            ) from None

    def bytes(self, workgroup: int = 0) -> Value:
        """The buffer's bytes. For workgroup memory, these are the given workgroup's copy."""
        start = self._base(workgroup)
        return self._cells[start : start + self._pitch].view(np.uint8)[: self.size]

    def load(self, index: Value, active: Invocations, *, is_inside: bool = False) -> Value:
        """Load an element for each invocation. `is_inside` says that all are below `length`."""
        addresses, inside = self._locate(index, active, is_inside)
        if self._monitor:
            self._report(Action.LOAD, addresses, _within(active.actors, inside))
        if self._is_bytes:
            return self._tails(index, active)
        cells = _zero_outside(self._cells[addresses], inside)
        if decode := _DECODERS.get(self.declaration.element.kind):
            return decode(cells)
        width = self.declaration.element.min_bytes()
        return cells.view(f"V{width}") if width else np.zeros(1, "V0")

    def store(self, index: Value, value: Value, active: Invocations) -> None:
        addresses, inside = self._locate(spread(index, len(active)), active)
        if self._is_bytes:
            entries = spread(value, len(active))
            for position, start in enumerate(spread(index, len(active)).tolist()):
                entry = entries[position] if value.dtype == MIXED else entries[position, None]
                invocation = Invocations(active.batch, active.numbers[position, None])
                self.write_bytes(start, bytes_of(entry)[0], invocation)
            return
        cells = _encode(self.declaration.element.kind, self._cells.dtype, value)
        if inside is not None:
            cells = pick(cells, inside)
        if self._monitor and len(addresses):
            after = spread(cells, len(addresses))
            before, _ = serialise(
                AtomicOp.EXCHANGE, addresses, self._cells[addresses], after, after
            )
            self._report(Action.STORE, addresses, _within(active.actors, inside), before, after)
        self._cells[addresses] = cells  # If several stores have one address, NumPy keeps the last.

    def update(
        self, op: AtomicOp, index: Value, expected: Value, value: Value, active: Invocations
    ) -> Value:
        """Apply an atomic operator in the order of the invocations, and return the old values."""
        addresses, inside = self._locate(spread(index, len(active)), active)
        if not len(addresses):
            return np.zeros(1, U32)
        value, expected = (_within(spread(each, len(active)), inside) for each in (value, expected))
        before, after = serialise(op, addresses, self._cells[addresses], value, expected)
        self._report(Action.ATOMIC, addresses, _within(active.actors, inside), before, after)
        self._cells[addresses] = after
        return _zero_outside(before, inside)

    def update_typed(
        self, op: AtomicOp, index: Value, expected: Value, value: Value, active: Invocations
    ) -> Value:
        """As `update`, for an `Update`, whose operands have the kind of the widened element."""
        addresses, inside = self._locate(spread(index, len(active)), active)
        kind, element, cell = value.dtype, self.declaration.element.kind, self._cells.dtype
        if not len(addresses):
            return np.zeros(1, kind)

        def widen(cells: Value) -> Value:
            if kind == DOUBLE:
                return number_of(double(cells.view(F64)))
            if kind == F32:
                return _DECODERS[element](cells)
            return cells.view(f"{kind.kind}{cell.itemsize}").astype(kind)

        def encode(new: Value) -> Value:
            if kind == DOUBLE:
                return double(new).view(cell)
            return _encode(element, cell, new) if kind == F32 else new.astype(cell)

        value, expected = number_of(value), number_of(expected)
        value, expected = (_within(spread(each, len(active)), inside) for each in (value, expected))
        cells = self._cells[addresses]
        initial = widen(cells)
        before, after = serialise(
            op, addresses, initial, value, expected, lambda v: widen(encode(v))
        )
        word = f"u{kind.itemsize}"
        bits = before.view(word), after.view(word)
        self._report(Action.ATOMIC, addresses, _within(active.actors, inside), *bits)
        # An element that is not replaced keeps its bits, even if it is a subnormal.
        is_kept = (op in _CONDITIONAL) & (after.view(word) == initial.view(word))
        self._cells[addresses] = np.where(is_kept, cells, encode(after))
        return _zero_outside(before, inside).view(kind)

    def read_bytes(self, start: int, size: int, active: Invocations) -> Value:
        """Copy `size` bytes, padded with zeros past the end, on behalf of all of `active`."""
        result = np.zeros(size, np.uint8)
        found = self.bytes(active.workgroups[0])[start : start + size]
        result[: len(found)] = found
        if self._monitor:
            addresses = self._span(start, len(found), active)
            # The invocations all make the same access, so the first and last reveal any race.
            for actor in active.actors[[0, -1], None]:
                self._report(Action.LOAD, addresses, actor)
        return result

    def write_bytes(self, start: int, data: Value, active: Invocations) -> None:
        """Write as much of `data` as fits, on behalf of all of `active`."""
        target = self.bytes(active.workgroups[0])[start : start + len(data)]
        if not self._monitor:
            target[:] = data[: len(target)]
            return
        addresses = self._span(start, len(target), active)
        for actor in active.actors[[0, -1], None]:
            before = self._cells[addresses]
            target[:] = data[: len(target)]
            self._report(Action.STORE, addresses, actor, before, self._cells[addresses])

    def _owners(self, active: Invocations) -> Value:
        """The copy that each invocation accesses."""
        return active.workgroups

    def _base(self, workgroup: int) -> int:
        return workgroup * self._pitch if self._has_copies else 0

    def _span(self, start: int, size: int, active: Invocations) -> Value:
        """The addresses of the elements that a range of bytes touches."""
        end = -(-(start + size) // self._stride) if size else 0
        return np.arange(start // self._stride, end) + self._base(active.workgroups[0])

    def _locate(
        self, index: Value, active: Invocations, is_inside: bool = False
    ) -> tuple[Value, Value | None]:
        """The addresses of the accesses in bounds, and their mask, which is None if all are."""
        if self._has_copies or self._monitor:
            index = spread(index, len(active))
        addresses = index.astype(np.intp)
        inside = None if is_inside and self._holds_length else addresses < self.count
        if self._has_copies:
            addresses += self._owners(active) * self._pitch
        if inside is None or np.count_nonzero(inside) == len(inside):
            return addresses, None
        return addresses[inside], inside

    def _tails(self, index: Value, active: Invocations) -> Value:
        """Load from a Bytes buffer. The value is every byte from the index on, so widths differ."""
        snapshot = self._cells.copy()
        bases = map(self._base, active.workgroups.tolist())
        places = zip(bases, spread(index, len(active)).tolist(), strict=True)
        return mixed([raw(snapshot[base + start : base + self.size]) for base, start in places])

    def _report(self, action: Action, addresses: Value, actors: Value, *values: Value) -> None:
        if self._monitor and len(addresses):
            self._monitor.record(self.declaration, self._pitch, action, addresses, actors, *values)


class LocalArray(BufferState):
    """The array of a `Local`. Each invocation has its own copy, so the race checker ignores it."""

    def __init__(self, declaration: BufferDecl, invocations: int) -> None:
        super().__init__(declaration, declaration.static_byte_len() or 0, None, invocations)
        self._has_copies = True

    def clear(self, active: Invocations) -> None:
        self._cells.reshape(-1, self._pitch)[active.numbers] = 0

    def _owners(self, active: Invocations) -> Value:
        return active.numbers


def _within(value: Value, inside: Value | None) -> Value:
    return value if inside is None else value[inside]


def _zero_outside(found: Value, inside: Value | None) -> Value:
    if inside is None:
        return found
    result = np.zeros(len(inside), found.dtype)
    result[inside] = found
    return result
