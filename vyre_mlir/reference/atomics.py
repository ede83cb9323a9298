"""Applies many atomic updates at once, with the results that they would have in sequence."""

from collections.abc import Callable

import numpy as np

from vyre_mlir.ir import AtomicOp
from vyre_mlir.reference.values import Value, is_float

Narrow = Callable[[Value], Value]

_ASSOCIATIVE: dict[AtomicOp, Callable[[Value, Value], Value]] = {
    AtomicOp.ADD: np.add,
    AtomicOp.AND: np.bitwise_and,
    AtomicOp.OR: np.bitwise_or,
    AtomicOp.XOR: np.bitwise_xor,
    AtomicOp.MIN: np.fmin,
    AtomicOp.MAX: np.fmax,
    AtomicOp.LRU_UPDATE: np.maximum,
    AtomicOp.EXCHANGE: lambda old, value: value,
}


def _compare_exchange(old: Value, value: Value, expected: Value) -> Value:
    same_number = (old == expected) & (np.signbit(old) == np.signbit(expected))
    return np.where(same_number | (np.isnan(old) & np.isnan(expected)), value, old)


# One update, for the operators whose updates to an address may have to be applied one by one.
_STEPS: dict[AtomicOp, Callable[[Value, Value, Value], Value]] = {
    AtomicOp.ADD: lambda old, value, _: old + value,
    AtomicOp.MIN: lambda old, value, _: np.where(value < old, value, old),
    AtomicOp.MAX: lambda old, value, _: np.where(value > old, value, old),
    AtomicOp.COMPARE_EXCHANGE: _compare_exchange,
    AtomicOp.COMPARE_EXCHANGE_WEAK: _compare_exchange,
    AtomicOp.FETCH_NAND: lambda old, value, _: ~(old & value),
}


def serialise(
    op: AtomicOp,
    addresses: Value,
    initial: Value,
    values: Value,
    expected: Value,
    narrow: Narrow | None = None,
) -> tuple[Value, Value]:
    """The value before and after each update, if the updates happen in the order given.

    `initial` is what each address held before all of them. Only a compare-exchange uses `expected`.
    `narrow` gives what an element holds once a value is stored in it, if that may be another value.
    """
    order = addresses.argsort(kind="stable")
    addresses, initial, values, expected = (
        v[order] for v in (addresses, initial, values, expected)
    )
    turn = np.arange(len(order)) - addresses.searchsorted(addresses)

    def preceding(after: Value) -> Value:
        return np.where(turn == 0, initial, np.roll(after, 1))

    def step(old: Value, now: Value | slice) -> Value:
        new = _STEPS[op](old, values[now], expected[now])
        return narrow(new) if narrow else new

    after = _all_at_once(op, initial, values, turn)
    if after is not None and narrow:
        # Narrowing each result can give other values than narrowing at the end, but seldom does.
        after = narrow(after)
        if op in _STEPS and step(preceding(after), slice(None)).tobytes() != after.tobytes():
            after = None
    if after is None:
        after = np.empty_like(initial)
        by_turn = turn.argsort(kind="stable")
        for now in np.split(by_turn, np.bincount(turn).cumsum()[:-1]):
            after[now] = step(after[now - 1] if turn[now[0]] else initial[now], now)
    restore = order.argsort()
    return preceding(after)[restore], after[restore]


def _all_at_once(op: AtomicOp, initial: Value, values: Value, turn: Value) -> Value | None:
    """The value after each update, or None if it is best to find them turn by turn."""
    if op is AtomicOp.ADD and is_float(values):
        return _running_sums(initial, values, turn)
    if op in _ASSOCIATIVE:
        return _ASSOCIATIVE[op](initial, _scan(_ASSOCIATIVE[op], values.copy(), turn))
    return None


def _running_sums(initial: Value, values: Value, turn: Value) -> Value | None:
    """Float sums must keep their order, so this takes the addresses one by one, if they are few."""
    starts = np.flatnonzero(turn == 0)
    if len(starts) > 16 * turn.max():
        return None
    terms = np.where(turn == 0, initial + values, values)
    return np.concatenate([each.cumsum() for each in np.split(terms, starts[1:])])


def _scan(combine: Callable[[Value, Value], Value], values: Value, turn: Value) -> Value:
    """A segmented prefix scan: each value is combined with the `turn` values before it."""
    for step in range(int(turn.max()).bit_length()):
        later = np.flatnonzero(turn >= 1 << step)
        values[later] = combine(values[later - (1 << step)], values[later])
    return values
