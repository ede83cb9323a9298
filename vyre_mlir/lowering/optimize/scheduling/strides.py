"""How far an index moves from one invocation or iteration to the next. It is only an estimate.

The index is computed for a sample launch, and again with one coordinate or counter moved. That
sees through divisions, clamps and the addressing of bytes alike.
"""

from collections.abc import Mapping

from vyre_mlir.artifact.versions import WORD, apply
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering.analysis.effects import INDEX, LOADS
from vyre_mlir.lowering.analysis.formulas import OPERATORS, SHIFTS
from vyre_mlir.lowering.analysis.polynomials import CHOICES
from vyre_mlir.lowering.optimize.scheduling.schedule import AXES, QUAD
from vyre_mlir.lowering.walk import body, known, producer, setting

Dimension = int | ir.Value  # An axis, or the counter of a loop.

_NOTHING = -1  # In place of a dimension, for the sample in which none moves.
_STEP, _DEEPEST = 32, 32
_SCATTER = 33  # An index that is loaded is taken to move by this much, which is a new cache line.
_NARROWEST = 1 / 8  # Elements of less than half a byte are not worth telling apart.


class Strides:
    """The strides in a stage in normal form, if each size of the launch is `length` or in `sizes`."""

    def __init__(self, length: int, sizes: Mapping[ir.Value, int] | None = None) -> None:
        self._length, self._sizes = length, sizes or {}
        self._samples: dict[tuple[ir.Value, Dimension], int] = {}

    def offset(self, index: ir.Value) -> int:
        return self._sample(index, _NOTHING, _DEEPEST)

    def stride(self, index: ir.Value, along: Dimension) -> float:
        """In words, so neighbouring bytes are a quarter apart."""
        moved = self._sample(index, along, _DEEPEST) - self.offset(index)
        return abs((moved + WORD // 2) % WORD - WORD // 2) / _STEP

    def _sample(self, value: ir.Value, moved: Dimension, depth: int) -> int:
        if (value, moved) not in self._samples:
            self._samples[value, moved] = self._compute(value, moved, depth - 1) if depth else 0
        return self._samples[value, moved]

    def _compute(self, value: ir.Value, moved: Dimension, depth: int) -> int:
        def sample(operand: ir.Value) -> int:
            return self._sample(operand, moved, depth)

        op, scattered = producer(value), 1 + _SCATTER * _STEP * (moved in AXES)
        if op is None:
            loop = value.owner.owner.operation
            is_counter = loop.name == "scf.for" and value == body(loop).arguments[0]
            return sample(loop.operands[0]) + _STEP * (moved == value) if is_counter else scattered
        if (number := known(value)) is not None:
            return number
        if op.name == "vyre.group":
            return _STEP * (1 + (moved == setting(op, "axis")))
        if op.name in LOADS and known(op.operands[INDEX]) is None:
            return 1 + _SCATTER * sample(op.operands[INDEX])
        if op.name in CHOICES:  # A clamp usually leaves alone the operand that moves.
            ordered = sorted(op.operands[-2:], key=lambda it: known(it) is not None)
            moving = (it for it in ordered if sample(it) != self._sample(it, _NOTHING, depth))
            chosen = next(moving, ordered[0])
            return (
                self._sample(ordered[0], _NOTHING, depth)
                + sample(chosen)
                - self._sample(chosen, _NOTHING, depth)
            )
        if op.name not in (*OPERATORS, *SHIFTS):
            return (
                self._sizes.get(value, self._length) if op.name.startswith("vyre.") else scattered
            )
        left, right = map(sample, op.operands)
        if op.name in SHIFTS:
            right = 1 << right % 32
        span = apply((OPERATORS | SHIFTS)[op.name], [(left % WORD,) * 2, (right % WORD,) * 2])
        return span[0] if span else 0


def per_quad(stride: float) -> int:
    """How many consecutive steps of this stride fill whole quads, or 1 if they leave gaps."""
    if not _NARROWEST <= stride < QUAD:
        return 1
    return next((n for n in (2, 4, 8, 16, 32) if n * stride % QUAD == 0), 1)
