"""What the wire format and the canonical form know about each binary operator."""

import enum

from vyre_mlir import ir


class Swap(enum.Enum):
    """When the canonical form may exchange an operator's operands."""

    NEVER = enum.auto()
    LITERALS = enum.auto()  # Only if the left operand is a literal.
    ALWAYS = enum.auto()


# The tag of each operator, or None for one that Vyre lacks and that `to_wire` therefore refuses.
BINARY_OPERATORS: dict[ir.BinaryOp, tuple[int | None, Swap]] = {
    ir.BinaryOp.ADD: (1, Swap.LITERALS),
    ir.BinaryOp.SUB: (2, Swap.NEVER),
    ir.BinaryOp.MUL: (3, Swap.LITERALS),
    ir.BinaryOp.DIV: (4, Swap.NEVER),
    ir.BinaryOp.MOD: (5, Swap.NEVER),
    ir.BinaryOp.BIT_AND: (6, Swap.ALWAYS),
    ir.BinaryOp.BIT_OR: (7, Swap.ALWAYS),
    ir.BinaryOp.BIT_XOR: (8, Swap.ALWAYS),
    ir.BinaryOp.SHL: (9, Swap.NEVER),
    ir.BinaryOp.SHR: (10, Swap.NEVER),
    ir.BinaryOp.EQ: (11, Swap.ALWAYS),
    ir.BinaryOp.NE: (12, Swap.ALWAYS),
    ir.BinaryOp.LT: (13, Swap.NEVER),
    ir.BinaryOp.GT: (14, Swap.NEVER),
    ir.BinaryOp.LE: (15, Swap.NEVER),
    ir.BinaryOp.GE: (16, Swap.NEVER),
    ir.BinaryOp.AND: (17, Swap.ALWAYS),
    ir.BinaryOp.OR: (18, Swap.ALWAYS),
    ir.BinaryOp.ABS_DIFF: (19, Swap.ALWAYS),
    ir.BinaryOp.MIN: (20, Swap.LITERALS),
    ir.BinaryOp.MAX: (21, Swap.LITERALS),
    ir.BinaryOp.SATURATING_ADD: (22, Swap.ALWAYS),
    ir.BinaryOp.SATURATING_SUB: (23, Swap.NEVER),
    ir.BinaryOp.SATURATING_MUL: (24, Swap.ALWAYS),
    ir.BinaryOp.SHUFFLE: (25, Swap.NEVER),
    ir.BinaryOp.BALLOT: (26, Swap.NEVER),
    ir.BinaryOp.WAVE_REDUCE: (27, Swap.NEVER),
    ir.BinaryOp.WAVE_BROADCAST: (28, Swap.NEVER),
    ir.BinaryOp.ROTATE_LEFT: (29, Swap.NEVER),
    ir.BinaryOp.ROTATE_RIGHT: (30, Swap.NEVER),
    ir.BinaryOp.WRAPPING_ADD: (31, Swap.ALWAYS),
    ir.BinaryOp.WRAPPING_SUB: (32, Swap.NEVER),
    ir.BinaryOp.MUL_HIGH: (33, Swap.NEVER),
}
