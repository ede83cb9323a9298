"""Finds the active values and buffers: those that lie on a way from an input to an output."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import TypeAlias

from vyre_mlir.autodiff import rules, ssa
from vyre_mlir.autodiff.code import Code
from vyre_mlir.autodiff.ssa import Branch, Custom, Loop, Value
from vyre_mlir.ir import AtomicOp

Vertex: TypeAlias = Value | str  # A value, or the name of a buffer.
# The inputs by name, each with the positions that count, or None if all do.
Inputs: TypeAlias = Mapping[str, Collection[int] | None]

_OWN_GRADIENT = "or move the code to a helper, and give that its own gradient"


class Flow:
    """Where a small change of each value or buffer goes.

    It follows the bits of a float through integers too, so that such a way is refused, and not
    taken for a derivative of zero.
    """

    def __init__(self, code: Code, inputs: Inputs) -> None:
        self._code = code
        self._into: dict[Vertex, list[Vertex]] = defaultdict(list)
        self._from: dict[Vertex, list[Vertex]] = defaultdict(list)
        self._ops = [op for op, _ in ssa.walk(code.top.ops)]
        for op in self._ops:
            match op:
                case Value():
                    self._add_value(op, inputs)
                case Branch(_, arms, results):
                    for at, result in enumerate(results):
                        self._add([arm.yields[at] for arm in arms], result)
                case Loop():
                    for each in op.carried:
                        self._add([each.initial, each.next], each.inside)
                        self._add([each.inside], each.final)
                case Custom():
                    for result in op.results:
                        self._add([*op.arguments, *op.others], result)
        self.varied = _reach(inputs, self._into)

    def _add(self, sources: Iterable[Vertex], target: Vertex) -> None:
        for source in sources:
            self._into[source].append(target)
            self._from[target].append(source)

    def _add_value(self, value: Value, inputs: Inputs) -> None:
        self._add(rules.sources(value), value)
        if value.writes:
            self._add(value.operands[-1:], value.buffer)
        if value.buffer and value.kind != ssa.NOTHING:
            positions, at = inputs.get(value.buffer), value.operands[0].number
            if positions is None or at is None or at in positions:
                self._add([value.buffer], value)

    def active(self, outputs: Collection[str]) -> set[Vertex]:
        """Raises `GradientError` if an active operation has no derivative."""
        # The bits of a float that leave in an array of integers may be read back by a later launch.
        integers = [
            name
            for name, buffer in self._code.buffers.items()
            if ssa.is_global(buffer) and buffer.element not in ssa.FLOAT_ELEMENTS
        ]
        active = self.varied & _reach([*outputs, *integers], self._from)
        for op in self._ops:
            if isinstance(op, Value):
                _check(op, active, self._code)
            elif isinstance(op, Custom) and not active.isdisjoint(op.results):
                for other in filter(active.__contains__, op.others):
                    what = f"the array {other!r}" if isinstance(other, str) else "a number"
                    raise ssa.refusal(
                        op.origin,
                        f"a function with its own gradient with respect to {what}, for which its "
                        "pullback gives none",
                        "pass the numbers that it needs as arguments",
                    )
        return active


def _check(value: Value, active: set[Vertex], code: Code) -> None:
    takes_float = any(it in active and it.kind in ssa.FLOATS for it in rules.sources(value))
    stores_float = value.writes and value.buffer in active and value.operands[-1] in active
    if (value in active and takes_float and value.kind not in ssa.FLOATS) or (
        stores_float
        and value.operands[-1].kind in ssa.FLOATS
        and code.buffers[value.buffer].element not in ssa.FLOAT_ELEMENTS
    ):
        raise ssa.refusal(value.origin, "the bits of a float", f"use arithmetic, {_OWN_GRADIENT}")
    op = getattr(value.item, "op", None)
    if not value.writes or op is None or value.kind not in ssa.FLOATS:
        return
    if value in active:
        raise order_refusal(value)
    if value.buffer in active and op not in (AtomicOp.ADD, AtomicOp.MIN, AtomicOp.MAX):
        raise order_refusal(value)


def order_refusal(atomic: Value) -> ssa.GradientError:
    return ssa.refusal(
        atomic.origin,
        f"this atomic update of {atomic.buffer!r}, whose outcome depends on the order of the "
        "threads",
        "update a shared element only with `+=`, `-=`, `atomic_min` or `atomic_max`, and leave "
        "the old value unused; a separate launch can store it for this one to read",
    )


def _reach(starts: Iterable[Vertex], edges: Mapping[Vertex, list[Vertex]]) -> set[Vertex]:
    found: set[Vertex] = set()
    pending = list(starts)
    while pending:
        if (vertex := pending.pop()) not in found:
            found.add(vertex)
            pending += edges.get(vertex, ())
    return found
