"""Remembers which elements a thread has just loaded or stored, so that fewer loads need a log."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence

from vyre_mlir import ir
from vyre_mlir.analysis import kinds
from vyre_mlir.analysis.effects import effects_of
from vyre_mlir.autodiff import ssa
from vyre_mlir.autodiff.code import Code
from vyre_mlir.autodiff.ssa import Value
from vyre_mlir.ir import BinaryOp, DataType


class Elements:
    """Adds loads and stores to `code`.

    A load of a known element gives its value. A store of that value plus a term becomes an
    addition, whose adjoint only reads the cotangent.
    """

    def __init__(self, code: Code) -> None:
        self._code = code
        self._known: dict[tuple[str, Value], Value] = {}
        self._checked: set[tuple[Value, Value]] = set()  # Indices, each with an extent above it.

    def note_checked(self, position: Value) -> Value:
        """Notes that a position is in range, since the run would otherwise have faulted."""
        self._checked.update(ssa.axes_of(position))
        return position

    def add(self, item: ir.Item, at: Value) -> Value:
        """Adds an access to the element `at`."""
        return self._code.access(item, self._is_in_range(at))

    def _is_in_range(self, position: Value) -> bool:
        return isinstance(position.item, ir.Index) and all(
            (index, extent) in self._checked
            or (index.number is not None and index.number < (extent.number or 0))
            for index, extent in ssa.axes_of(position)
        )

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """What is learnt in a block that may not run does not hold after it."""
        before, checked = dict(self._known), set(self._checked)
        yield
        self._known = {key: it for key, it in before.items() if self._known.get(key) is it}
        self._checked = checked

    def forget(self, items: Sequence[ir.Item], renamed: Mapping[str, str] | None = None) -> None:
        """Forgets all that some statements may change."""
        effects = effects_of(items)
        changed = {(renamed or {}).get(name, name) for name in effects.writes | effects.updates}
        waits = effects.has(ir.Effect.SYNCHRONIZES)
        self._known = {k: it for k, it in self._known.items() if not waits and k[0] not in changed}

    def load(self, buffer: str, at: Value) -> Value:
        if buffer in self._code.fixed:
            return self.add(ir.Load(buffer, at), at)
        if (buffer, at) not in self._known:
            self._known[buffer, at] = self.add(ir.Load(buffer, at), at)
        return self._known[buffer, at]

    def store(self, buffer: str, at: Value, value: Value) -> None:
        code = self._code
        element = code.buffers[buffer].element
        if element == DataType.F64 and value.kind == kinds.F32:
            value = code(ir.Convert(element, value))
        term = self._term(self._known.get((buffer, at)), _before_rounding(value, element))
        if term is not None and term.kind == ssa.FLOAT_ELEMENTS.get(element):
            self.add(ir.Update(ir.AtomicOp.ADD, buffer, at, None, term), at)
        else:
            self.add(ir.Store(buffer, at, value), at)
        self._known = {
            key: it for key, it in self._known.items() if key[0] != buffer or _differ(key[1], at)
        }
        if self._is_in_range(at) and ssa.TYPES.get(value.kind) == element != DataType.BOOL:
            self._known[buffer, at] = value

    def _term(self, old: Value | None, new: Value) -> Value | None:
        match new.item:
            case ir.BinOp(BinaryOp.ADD, Value() as a, Value() as b) if old in (a, b):
                return b if a is old else a
            case ir.BinOp(BinaryOp.SUB, a, b) if a is old and new.kind in ssa.FLOATS:
                return self._code(-b)
        return None


def _before_rounding(value: Value, element: DataType) -> Value:
    is_rounded = isinstance(value.item, ir.Cast | ir.Convert) and value.item.target == element
    return value.operands[0] if is_rounded and value.operands[0].kind == value.kind else value


def _differ(one: Value, other: Value) -> bool:
    """Whether two positions have different literals on some axis."""
    pairs = [(one, other)]
    if isinstance(one.item, ir.Index) and isinstance(other.item, ir.Index):
        if one.item.shape != other.item.shape:
            return False
        pairs = list(zip(one.operands, other.operands, strict=True))
    return any(None not in (a.number, b.number) and a is not b for a, b in pairs)
