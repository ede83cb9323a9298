"""Keeps from a driver the facts that it would simplify wrongly."""

from collections.abc import Callable

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering import build
from vyre_mlir.lowering.floats.reals import SIGN, known_float
from vyre_mlir.lowering.kernel import stages, target_of
from vyre_mlir.lowering.walk import known, producer, rewrite_each

# With which right operand an op loses the top bit of its left one, and no other.
_DROPS_SIGN: dict[str, Callable[[int], bool]] = {
    "arith.andi": lambda mask: mask == SIGN - 1,
    "arith.ori": lambda mask: mask == SIGN,
    "arith.remui": lambda modulus: modulus == SIGN,
    "arith.shli": lambda distance: distance == 1,
    "arith.muli": lambda factor: factor % 4 == 2,
}


def _hidden(word: ir.Value) -> ir.Value:
    """No driver knows that a grid is never empty."""
    return build.or_(word, build.sub(build.min_(build.grid(), 1), 1))


def _hide_factor(op: ir.Operation) -> None:
    place = int(known_float(op.operands[1]) is not None)  # A constant is hidden outside any loop.
    op.operands[place] = build.as_float(_hidden(build.as_bits(op.operands[place])))


def _drops_sign(value: ir.Value) -> bool:
    op = producer(value)
    if op is None or value.type != build.int_type():
        return False
    if op.name == "arith.addi":
        return bool(op.operands[0] == op.operands[1])
    if op.name not in _DROPS_SIGN or (number := known(op.operands[1])) is None:
        return False
    return _DROPS_SIGN[op.name](number)


def _hide_magnitudes(comparison: ir.Operation) -> None:
    for place, operand in enumerate(comparison.operands):
        if _drops_sign(operand):
            comparison.operands[place] = _hidden(operand)


@named_pass("vyre-hide-constants")
def hide_constants(module: ir.Operation) -> None:
    """Mixes a zero that only the host knows into two patterns that lavapipe simplifies wrongly.

    It rounds the product of an Fma's constant factors before it adds. And it may test a word's
    low 31 bits by comparing it with 0.0, as a float, to which every small integer is equal where
    subnormals count as zeros. A target that `folds_soundly` is left alone.
    """
    if not target_of(module).folds_soundly:
        for stage in stages(module):
            rewrite_each(stage, {"math.fma": _hide_factor, "arith.cmpi": _hide_magnitudes})
