"""Unsigned arithmetic on 64 bits, as a low and a high word. Vyre's own U64 has almost none."""

from collections.abc import Callable

from vyre_mlir.ir import Expr
from vyre_mlir.linalg import code
from vyre_mlir.linalg.code import let

Pair = tuple[Expr, Expr]

ZERO = Expr.u32(0), Expr.u32(0)
_SIGN = 2**31


def each(op: Callable[[Expr, Expr], Expr], a: Pair, b: Pair) -> Pair:
    return let(op(a[0], b[0])), let(op(a[1], b[1]))


def select(condition: Expr, a: Pair, b: Pair) -> Pair:
    return each(lambda x, y: Expr.select(let(condition), x, y), a, b)


def add(a: Pair, b: Pair) -> Pair:
    low = let(a[0] + b[0])
    return low, let(a[1] + b[1] + Expr.select(low.lt(a[0]), 1, 0))


def subtract(a: Pair, b: Pair) -> Pair:
    return let(a[0] - b[0]), let(a[1] - b[1] - Expr.select(a[0].lt(b[0]), 1, 0))


def multiply(a: Pair, b: Pair) -> Pair:
    return let(a[0] * b[0]), let(a[0].mulhi(b[0]) + a[0] * b[1] + a[1] * b[0])


def less(a: Pair, b: Pair, signed: bool = False) -> Expr:
    is_below = (a[1] ^ _SIGN).lt(b[1] ^ _SIGN) if signed else a[1].lt(b[1])
    return let(Expr.select(a[1].eq(b[1]), a[0].lt(b[0]), is_below))


# Vyre takes a shift's amount modulo 32, so the bits that change words move in two steps.


def shift_left(a: Pair, by: Expr) -> Pair:
    low = let(a[0] << by)
    return select(by.lt(32), (low, a[1] << by | a[0] >> 1 >> (31 - by)), (ZERO[0], low))


def shift_right(a: Pair, by: Expr) -> Pair:
    high = let(a[1] >> by)
    return select(by.lt(32), (a[0] >> by | a[1] << 1 << (31 - by), high), (high, ZERO[1]))


def leading_zeros(a: Pair) -> Expr:
    return let(Expr.select(a[1].eq(0), a[0].clz() + 32, a[1].clz()))


def divide(a: Pair, b: Pair) -> tuple[Pair, Pair]:
    """The quotient and the remainder, by long division from the dividend's first set bit."""
    skipped = leading_zeros(a)
    state = [code.fresh(word, "s") for word in (*shift_left(a, skipped), *ZERO)]
    with code.loop(let(64 - skipped)):
        # The dividend's bits leave `digits` at the top, as the quotient's enter at the bottom.
        low, high, rest_low, rest_high = (code.fresh(word) for word in state)
        rest = let(rest_low << 1 | high >> 31), let(rest_high << 1 | rest_low >> 31)
        goes = let(less(rest, b).not_())
        digits = low << 1 | Expr.select(goes, 1, 0), high << 1 | low >> 31
        for word, new in zip(state, (*digits, *select(goes, subtract(rest, b), rest)), strict=True):
            code.assign(word, new)
    low, high, rest_low, rest_high = (code.fresh(word) for word in state)
    return (low, high), (rest_low, rest_high)
