"""Lowers an extension by calling its `lower` method, which builds kernel IR."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from vyre_mlir.analysis.kinds import Kind, load_kind
from vyre_mlir.dialect.exporter import extension_of
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.ir import Access
from vyre_mlir.lowering import build
from vyre_mlir.lowering.convert.buffers import WordBuffer
from vyre_mlir.lowering.convert.control import unpredicated
from vyre_mlir.lowering.convert.conversion import Conversion, lowers, refuse
from vyre_mlir.lowering.convert.ids import IdBuilder
from vyre_mlir.lowering.convert.memory import load, store
from vyre_mlir.lowering.convert.values import Datum, part_types


@dataclass(frozen=True)
class Elements:
    """A buffer of scalars as an extension sees it. Every access is bounds-checked."""

    _conversion: Conversion
    _buffer: WordBuffer

    def length(self) -> ir.Value:
        return self._buffer.length()

    def load(self, index: build.Term) -> ir.Value:
        kind = load_kind(self._buffer.decl.element)
        (value,) = load(self._conversion, self._buffer, build.value(index), kind)
        return value

    def store(self, index: build.Term, value: build.Term) -> None:
        if not self._buffer.decl.is_writable():
            raise ValueError(f"buffer {self._buffer.decl.name!r} cannot be written")
        datum = _received(self._conversion, load_kind(self._buffer.decl.element), value)
        store(self._conversion, self._buffer, build.value(index), datum)


def _received(conversion: Conversion, kind: Kind, term: build.Term) -> Datum:
    """Check that a value from an extension has the machine type of `kind`, and flush a float."""
    types = part_types(kind)
    value = build.value(term, types[0])
    if not isinstance(value, ir.Value) or [value.type] != types:
        raise TypeError(f"it gave {getattr(value, 'type', value)} where {types[0]} is needed")
    return Datum(kind, [conversion.flush(value) if value.type == build.float_type() else value])


def _lower(op: ir.Operation, use: Callable[[Callable[..., Any]], Any]) -> Any:
    extension = extension_of(op)
    name = f"extension {extension.extension_kind()!r} ({extension.debug_identity()})"
    if not callable(hook := getattr(extension, "lower", None)):
        refuse(f"{name} has no lowering", fix="give its class a `lower` method")
    try:
        return use(hook)
    except Exception as error:
        refuse(f"{name} failed to lower itself: {error!r}", fix="correct its `lower` method")


@lowers("vyre.opaque")
def _expression(conversion: Conversion, op: ir.Operation) -> Any:
    ids, kind = IdBuilder(conversion.survey.sizes), conversion.kind(op.result.type)
    return _lower(op, lambda hook: _received(conversion, kind, hook(ids)).parts)


@lowers("vyre.opaque_statement")
def _statement(conversion: Conversion, op: ir.Operation) -> None:
    buffers: Mapping[str, Elements] = {
        buffer.decl.name: Elements(conversion, buffer)
        for buffer in conversion.buffers.values()
        if buffer.decl.access is not Access.WORKGROUP
    }
    with unpredicated(conversion, op):
        _lower(op, lambda hook: hook(IdBuilder(conversion.survey.sizes), buffers))
