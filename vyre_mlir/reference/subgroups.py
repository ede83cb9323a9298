"""Subgroup operations. Their operand is evaluated in all 32 lanes, including inactive ones."""

import numpy as np

from vyre_mlir.errors import CompileError
from vyre_mlir.ir import BinaryOp, SubgroupReduceOp
from vyre_mlir.reference.invocations import SUBGROUP_SIZE, Invocations
from vyre_mlir.reference.operators import binary, refusal
from vyre_mlir.reference.values import (
    F32,
    I32,
    U32,
    Value,
    flush,
    is_float,
    per_invocation,
    pick,
    spread,
    truth,
    word,
)

_MAX_MEMBERS = 2**25

_INTEGER_FOLDS: dict[SubgroupReduceOp, np.ufunc] = {
    SubgroupReduceOp.ADD: np.add,
    SubgroupReduceOp.MUL: np.multiply,
    SubgroupReduceOp.MIN: np.minimum,
    SubgroupReduceOp.MAX: np.maximum,
    SubgroupReduceOp.AND: np.bitwise_and,
    SubgroupReduceOp.OR: np.bitwise_or,
    SubgroupReduceOp.XOR: np.bitwise_xor,
}
_FLOAT_FOLDS = {
    SubgroupReduceOp.ADD: (BinaryOp.ADD, 0.0),
    SubgroupReduceOp.MUL: (BinaryOp.MUL, 1.0),
    SubgroupReduceOp.MIN: (BinaryOp.MIN, np.inf),
    SubgroupReduceOp.MAX: (BinaryOp.MAX, -np.inf),
}


class Subgroups:
    """The subgroups of the invocations that call an operation. Evaluate its operand in `members`.

    The callers in one subgroup share an evaluation, unless `each_caller` asks for one each.
    """

    def __init__(self, callers: Invocations, each_caller: bool) -> None:
        width = callers.batch.width
        self._own_lane = callers.numbers % width % SUBGROUP_SIZE
        firsts = callers.numbers - self._own_lane
        if each_caller:
            self._of_caller = np.arange(len(callers))
        else:
            firsts, self._of_caller = np.unique(firsts, return_inverse=True)
        self._sizes = np.minimum(width - firsts % width, SUBGROUP_SIZE)
        if self._sizes.sum() > _MAX_MEMBERS:
            raise CompileError(
                "each subgroup operation around an atomic repeats it 32 times, which here passes "
                f"the limit of {_MAX_MEMBERS:,} at once",
                fix="bind the inner results with Lets",
            )
        self._starts = self._sizes.cumsum() - self._sizes
        self._lane = np.arange(self._sizes.sum()) - self._starts.repeat(self._sizes)
        actors = callers.actors.repeat(self._sizes) if each_caller else None
        self.members = Invocations(callers.batch, firsts.repeat(self._sizes) + self._lane, actors)

    def ballot(self, condition: Value) -> Value:
        bits = truth(condition).astype(U32) << self._lane.astype(U32)
        return self.reduce(SubgroupReduceOp.OR, bits)

    def shuffle(self, value: Value, lane: Value) -> Value:
        value = self._operand("a subgroup shuffle", value)
        starts = self._starts[self._of_caller]
        lane = word(pick(lane, starts + self._own_lane), "lane")
        exists = lane < self._sizes[self._of_caller]
        return np.where(exists, value[starts + lane * exists], 0)

    def reduce(self, op: SubgroupReduceOp, value: Value) -> Value:
        value = self._operand(f"subgroup {op}", value)
        if not is_float(value):
            totals: Value = _INTEGER_FOLDS[op].reduceat(value, self._starts, dtype=value.dtype)
            return totals[self._of_caller]
        if op not in _FLOAT_FOLDS:
            raise refusal(f"subgroup {op}", value)
        step, start = _FLOAT_FOLDS[op]
        totals = np.full(len(self._sizes), start, F32)
        for lane in range(self._sizes.max()):
            exists = lane < self._sizes
            totals[exists] = binary(step, totals[exists], value[self._starts[exists] + lane])
        return totals[self._of_caller]

    def _operand(self, operation: str, value: Value) -> Value:
        value = _rounded(value)
        if value.dtype.hasobject:
            raise refusal(operation, *{each.dtype: each for each in value}.values())
        if value.dtype not in (U32, I32, F32):
            raise refusal(operation, value)
        return spread(value, len(self.members))


@per_invocation
def _rounded(value: Value) -> Value:
    return flush(value) if is_float(value) else value
