"""Hides from a Vulkan driver the constants that it would simplify wrongly.

A value is hidden by an OR with a zero that is computed from the grid's size, which the driver does
not know when it compiles. An *opaque* value is one that the driver cannot fold to a constant.
"""

from collections.abc import Callable

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering import build
from vyre_mlir.lowering.analysis.dataflow import CONTROL_FLOW, Use, joins, used
from vyre_mlir.lowering.analysis.effects import MASK
from vyre_mlir.lowering.floats.reals import LEAST_NORMAL, SIGN, known_float
from vyre_mlir.lowering.kernel import fast_math, stages, target_of
from vyre_mlir.lowering.walk import after, at_start, known, nested, producer, rewrite_each

# For each op, the constant right operands with which it discards only the left operand's top bit.
_DROPS_SIGN: dict[str, Callable[[int], bool]] = {
    "arith.andi": lambda mask: mask == SIGN - 1,
    "arith.ori": lambda mask: mask == SIGN,
    "arith.remui": lambda modulus: modulus == SIGN,
    "arith.shli": lambda distance: distance == 1,
    "arith.muli": lambda factor: factor % 4 == 2,
}

# Mesa 22.3 folds `x + 0.0` to x and `x * 0.0` to 0.0, even when asked to keep special values.
_FOLDED_WITH_ZERO = ("arith.addf", "arith.subf", "arith.mulf")
# The result of each of these is opaque if its first operand is.
_KEEP_OPAQUE = ("arith.bitcast", "arith.negf", "math.absf", "vector.extract", "vyre.flush")


def _hidden(word: ir.Value) -> ir.Value:
    """The same word. The mask is 0 because a grid is never empty, which no driver knows."""
    return build.or_(word, build.sub(build.min_(build.grid(), 1), 1))


def _hidden_float(value: ir.Value) -> ir.Value:
    return build.as_float(_hidden(build.as_bits(value)))


def _hide_factor(op: ir.Operation) -> None:
    # A constant factor is preferred, because the code that hides it can move out of any loop.
    position = int(known_float(op.operands[1]) is not None)
    op.operands[position] = _hidden_float(op.operands[position])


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
    for position, operand in enumerate(comparison.operands):
        if _drops_sign(operand):
            comparison.operands[position] = _hidden(operand)


def _origin(value: ir.Value) -> ir.Value:
    while (op := producer(value)) is not None and op.name in _KEEP_OPAQUE:
        value = op.operands[0]
    return value


def _is_opaque(value: ir.Value) -> bool:
    """Whether a value is opaque once all the stage's sums and products have an opaque operand.

    Of the loads, only a `vyre.fetch` without a guard counts. The driver can forward a store to a
    `vyre.read`, and it can find that a guard fails, in which case the load gives zero.
    """
    if (op := producer(value)) is None:
        return False
    if op.name == "vyre.fetch":
        return known(op.operands[MASK]) == 1
    return op.name in (*_FOLDED_WITH_ZERO, "math.fma")


def _operands_to_hide(op: ir.Operation) -> list[Use]:
    """The operands that must be opaque: all but a nonzero constant, and at least one."""
    numbers = map(known_float, op.operands)
    may_be_zero = [number is None or abs(number) < LEAST_NORMAL for number in numbers]
    return [(op, position) for position in (0, 1) if may_be_zero[position]] or [(op, 0)]


def _hide_possible_zeros(stage: ir.Operation) -> None:
    """Make opaque each operand of a sum or a product that the driver might find to be zero.

    The driver unrolls loops and forwards stores, so it finds zeros that are no constants here. A
    value that comes out of a branch or a loop is hidden where it goes in, so that a running sum
    costs nothing in each iteration.
    """
    incoming = {
        value: list(join.incoming)
        for op in nested(stage, *CONTROL_FLOW)
        for join in joins(op)
        for value in join.outgoing
        if value.type == build.float_type()
    }
    hidden: dict[ir.Value, ir.Value] = {}
    pending = [use for op in nested(stage, *_FOLDED_WITH_ZERO) for use in _operands_to_hide(op)]
    while pending:
        op, position = use = pending.pop()
        value = used(use)
        if (origin := _origin(value)) in incoming:
            pending += incoming[origin]
            incoming[origin] = []
        elif not _is_opaque(origin):
            if value not in hidden:
                source = producer(value)
                with at_start(value.owner) if source is None else after(source):
                    hidden[value] = _hidden_float(value)
                hidden[hidden[value]] = hidden[value]  # A loop's operand can be reached twice.
            op.operands[position] = hidden[value]


@named_pass("vyre-hide-constants")
def hide_constants(module: ir.Operation) -> None:
    """Hides values from the driver in three patterns that lavapipe simplifies wrongly.

        before:  y = mulf x, 0.0        after:  z = min(grid, 1) - 1    // 0, but only at run time
                                                y = mulf x, bitcast(bitcast(0.0) | z)

    - Mesa 22.3 folds a sum or a product with an operand that it finds to be zero. It then gives
      -0.0 for `-0.0 + 0.0`, and 0.0 for `inf * 0.0`. `fast_math` allows that.
    - Lavapipe rounds the product of an Fma's constant factors before it adds.
    - It may test whether a word's low 31 bits are zero by comparing the word with 0.0 as a float.
      Every small integer passes that test, because subnormals count as zeros.

    The pass does nothing for a target that `folds_soundly`.
    """
    if target_of(module).folds_soundly:
        return
    for stage in stages(module):
        if not fast_math(stage):
            _hide_possible_zeros(stage)
        rewrite_each(stage, {"math.fma": _hide_factor, "arith.cmpi": _hide_magnitudes})
