"""Applies many atomic updates at once, with the results that they would have in sequence."""

from collections.abc import Callable

import numpy as np

from vyre_mlir.ir import AtomicOp
from vyre_mlir.reference.values import Value

_ASSOCIATIVE: dict[AtomicOp, Callable[[Value, Value], Value]] = {
    AtomicOp.ADD: np.add,
    AtomicOp.AND: np.bitwise_and,
    AtomicOp.OR: np.bitwise_or,
    AtomicOp.XOR: np.bitwise_xor,
    AtomicOp.MIN: np.minimum,
    AtomicOp.MAX: np.maximum,
    AtomicOp.LRU_UPDATE: np.maximum,
    AtomicOp.EXCHANGE: lambda old, value: value,
}


def _compare_exchange(old: Value, value: Value, expected: Value) -> Value:
    return np.where(old == expected, value, old)


# These are not associative, so the updates to one address are applied one after another.
_ONE_BY_ONE: dict[AtomicOp, Callable[[Value, Value, Value], Value]] = {
    AtomicOp.COMPARE_EXCHANGE: _compare_exchange,
    AtomicOp.COMPARE_EXCHANGE_WEAK: _compare_exchange,
    AtomicOp.FETCH_NAND: lambda old, value, _: ~(old & value),
}


def serialise(
    op: AtomicOp, addresses: Value, initial: Value, values: Value, expected: Value
) -> tuple[Value, Value]:
    """The value before and after each update, if the updates happen in the order given.

    `initial` is what each address held before all of them. Only a compare-exchange uses `expected`.
    """
    order = addresses.argsort(kind="stable")
    addresses, initial, values, expected = (
        v[order] for v in (addresses, initial, values, expected)
    )
    turn = np.arange(len(order)) - addresses.searchsorted(addresses)
    if op in _ASSOCIATIVE:
        after = _ASSOCIATIVE[op](initial, _scan(_ASSOCIATIVE[op], values, turn))
    else:
        after = np.empty_like(initial)
        by_turn = turn.argsort(kind="stable")
        for now in np.split(by_turn, np.bincount(turn).cumsum()[:-1]):
            old = after[now - 1] if turn[now[0]] else initial[now]
            after[now] = _ONE_BY_ONE[op](old, values[now], expected[now])
    before = np.where(turn == 0, initial, np.roll(after, 1))
    restore = order.argsort()
    return before[restore], after[restore]


def _scan(combine: Callable[[Value, Value], Value], values: Value, turn: Value) -> Value:
    """A segmented prefix scan: each value is combined with the `turn` values before it."""
    for step in range(int(turn.max()).bit_length()):
        later = np.flatnonzero(turn >= 1 << step)
        values[later] = combine(values[later - (1 << step)], values[later])
    return values
