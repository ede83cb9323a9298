"""Expands the updates for which Vulkan has no instruction into those for which it has one.

A compare-exchange loop admits one thread at a time, and makes all the others try again. With a
GPU's threads on one word that takes quadratic time, so three things limit the contention:

- The lanes of a subgroup that update the same word make one attempt between them.
- A float sum that nobody looks at is made with exchanges, which never fail.
- Otherwise a thread waits after each failure, for longer every time.
"""

from collections.abc import Callable

from vyre_mlir.artifact.plan import UNBOUNDED
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.analysis.effects import INDEX, WORDS, is_workgroup_memory, unknown_ops
from vyre_mlir.lowering.convert.elements import Operator
from vyre_mlir.lowering.convert.integers import nonzero
from vyre_mlir.lowering.kernel import target_of
from vyre_mlir.lowering.walk import before, is_unused, known, nested, replace, users

_FLOAT_SUM = Operator("fadd")
_GOLDEN_RATIO = 0x9E37_79B1  # Multiplying by this spreads nearby indices over the high bits.
_WAIT = 8  # How many more square roots a thread waits for after each failure.

_first_lane = build.elementwise("math.cttz")


def _vote(flag: build.Term) -> ir.Value:
    return build.emit("vyre.vote", build.int_type(), build.value(flag))


def _from_lane(lane: ir.Value, word: ir.Value) -> ir.Value:
    return build.emit("vyre.exchange", word.type, word, lane)


def _while_any_lane(step: Callable[..., list[ir.Value]], carried: list[ir.Value]) -> list[ir.Value]:
    """A loop that all the lanes stay in, until the first carried value is 0 in each of them."""
    return build.loop_while(lambda first, *_: nonzero(_vote(nonzero(first))), step, carried)


class _Peers:
    """Active lanes of this subgroup that update the same word. The first of them is their leader.

    Lanes are matched by a hash of the index, which takes a ballot for each bit. One whose hash
    matches a leader's, but whose index does not, stays alone.
    """

    def __init__(self, index: ir.Value, subgroup_size: int) -> None:
        lane = build.emit("gpu.lane_id", ir.IndexType.get())
        self.lane = build.convert("index_castui", lane, build.int_type())
        hashed, alike = build.mul(index, _GOLDEN_RATIO), _vote(True)
        for bit in range(subgroup_size.bit_length() if known(index) is None else 0):
            is_set = nonzero(build.and_(hashed, 1 << 31 - bit))
            alike = build.and_(alike, build.xor(_vote(is_set), build.select(is_set, 0, -1)))
        agrees = build.equal(index, _from_lane(_first_lane(alike), index))
        self.bits = build.select(agrees, build.and_(alike, _vote(agrees)), build.shl(1, self.lane))
        self.leader = _first_lane(self.bits)
        self.is_leader = build.equal(self.leader, self.lane)

    def first_of(self, bits: ir.Value) -> ir.Value:
        """The first lane in `bits`. If there is none, it is this lane, which is surely active."""
        return build.select(nonzero(bits), _first_lane(bits), self.lane)

    def total(self, kind: str, value: ir.Value) -> ir.Value:
        """Combines each lane's value with those of its later peers, by pointer jumping."""

        def jump(later: ir.Value, total: ir.Value) -> list[ir.Value]:
            source = self.first_of(later)
            combined = build.combine(kind, total, _from_lane(source, total))
            return [_from_lane(source, later), build.select(nonzero(later), combined, total)]

        return _while_any_lane(jump, [build.and_(self.bits, build.shl(-2, self.lane)), value])[1]


def _is_private_sum(op: ir.Operation) -> bool:
    """Whether every access that may touch this update's word is a float sum with unused result."""

    def is_harmless(other: ir.Operation) -> bool:
        if other.name == "vyre.extent":
            return True
        indices = {known(access.operands[INDEX]) for access in (op, other)}
        if None not in indices and len(indices) == 2:
            return True
        is_sum = other.name == "vyre.update" and Operator.of(other) == _FLOAT_SUM
        return is_sum and is_unused(other.result)

    return all(map(is_harmless, users(op.operands[WORDS])))


class _Expansion:
    """Builds the code for one update."""

    def __init__(self, op: ir.Operation, *, is_private_sum: bool) -> None:
        self.words, self.index, self.mask, self.value = op.operands
        self.operator, self.is_observed = Operator.of(op), not is_unused(op.result)
        self.is_private_sum, target = is_private_sum, target_of(op)
        self.subgroup_size = target.subgroup_size if 1 < target.subgroup_size <= 32 else 0
        # A workgroup has too few threads to be worth a wait, which also uses up loop iterations.
        self.waits = not is_workgroup_memory(self.words) and target.max_trips == UNBOUNDED

    def emit(self) -> list[ir.Value]:
        return build.branch(self.mask, lambda: [self._active()], lambda: [0], [build.int_type()])

    def _active(self) -> ir.Value:
        alone = self._add_by_exchanges if self.is_private_sum else self._alone
        if not self.subgroup_size:
            return alone(self.value)
        peers = _Peers(self.index, self.subgroup_size)
        if self.is_observed:
            return self._in_turn(peers)
        total = peers.total(self.operator.kind, self.value)
        return build.branch(peers.is_leader, lambda: [alone(total)], lambda: [0], [total.type])[0]

    def _load(self, mask: build.Term = True) -> ir.Value:
        """An atomic load, since a plain one may be stale."""
        return build.update("or", self.words, self.index, 0, mask)

    def _add_by_exchanges(self, term: ir.Value) -> ir.Value:
        """Takes the sum out of the word, adds to it, and puts it back.

        What another thread put there meanwhile is displaced, and becomes the next term. Threads
        thus merge their terms as in a tree, and each makes a few exchanges however many contend.
        """
        empty = build.REDUCTIONS[_FLOAT_SUM.kind][1]

        def add(term: ir.Value, _: ir.Value) -> list[ir.Value]:
            taken = build.update("exchange", self.words, self.index, empty)
            total = _FLOAT_SUM.apply(taken, term)
            displaced = build.update("exchange", self.words, self.index, total)
            return [displaced, build.compare("ne", displaced, empty)]

        return build.loop_while(lambda _, goes_on: goes_on, add, [term, True])[0]

    def _back_off(self, failed: ir.Value, found: ir.Value, wait: ir.Value) -> list[ir.Value]:
        """The word to assume in the next attempt, and how long to wait if that fails too."""
        if not self.waits:
            return [found, wait]

        def idle() -> list[ir.Value]:
            # Vulkan cannot sleep. A chain of slow instructions leaves the others room to run.
            root = build.elementwise("math.sqrt")
            start = build.convert("uitofp", found, build.float_type())
            [x] = build.loop(0, wait, lambda _, x: [build.fadd(root(x), 1.0)], [start])
            noise = build.and_(build.as_bits(x), 1)  # Using the result keeps the loop alive.
            return [self._load(), build.add(build.add(wait, _WAIT), noise)]

        return build.branch(failed, idle, lambda: [found, wait], [found.type] * 2)

    def _swap(self, seen: ir.Value, new: ir.Value, mask: build.Term = True) -> ir.Value:
        """Tries to replace `seen`, and gives the word found. Changing nothing always succeeds."""
        changes = build.and_(build.compare("ne", new, seen), mask)
        return build.select(
            changes, build.swap_if(self.words, self.index, seen, new, changes), seen
        )

    def _alone(self, value: ir.Value) -> ir.Value:
        def attempt(_: ir.Value, seen: ir.Value, wait: ir.Value) -> list[ir.Value]:
            found = self._swap(seen, self.operator.apply(seen, value))
            failed = build.compare("ne", found, seen)
            return [failed, *self._back_off(failed, found, wait)]

        return build.loop_while(lambda failed, *_: failed, attempt, [True, self._load(), 0])[1]

    def _in_turn(self, peers: _Peers) -> ir.Value:
        """Applies the peers' values one after another, so that each sees an exact old word."""

        def take_turn(waiting: ir.Value, word: ir.Value, old: ir.Value) -> list[ir.Value]:
            source, has_turn = peers.first_of(waiting), nonzero(waiting)
            new = self.operator.apply(word, _from_lane(source, self.value))
            is_mine = build.and_(has_turn, build.equal(source, peers.lane))
            rest = build.and_(waiting, build.sub(waiting, 1))
            return [rest, build.select(has_turn, new, word), build.select(is_mine, word, old)]

        def attempt(
            waiting: ir.Value, seen: ir.Value, wait: ir.Value, old: ir.Value
        ) -> list[ir.Value]:
            seen = _from_lane(peers.leader, seen)
            _, new, old = _while_any_lane(take_turn, [waiting, seen, old])
            found = _from_lane(peers.leader, self._swap(seen, new, peers.is_leader))
            failed = build.compare("ne", found, seen)
            following = self._back_off(build.and_(failed, peers.is_leader), found, wait)
            return [build.select(failed, waiting, 0), *following, old]

        zero = build.constant(0)
        return _while_any_lane(attempt, [peers.bits, self._load(peers.is_leader), zero, zero])[3]


def expand_updates(stage: ir.Operation) -> None:
    """Leave in a stage only the updates that are one instruction."""
    ops = [op for op in nested(stage, "vyre.update") if not Operator.of(op).is_native]
    is_known = bool(ops) and not unknown_ops(stage)
    # All are judged first, since an expansion changes which accesses its buffer has.
    are_private = [is_known and _is_private_sum(op) for op in ops]
    for op, is_private in zip(ops, are_private, strict=True):
        with before(op):
            replace(op, _Expansion(op, is_private_sum=is_private).emit())
