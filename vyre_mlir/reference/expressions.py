"""Evaluates an expression for many invocations at once."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from vyre_mlir import ir
from vyre_mlir.errors import CompileError, KernelFault
from vyre_mlir.ir import messages
from vyre_mlir.reference import native, operators, wide
from vyre_mlir.reference.bounds import BoundsLog
from vyre_mlir.reference.invocations import (
    SUBGROUP_SIZE,
    Batch,
    InvocationIds,
    Invocations,
    Variable,
    unbound,
)
from vyre_mlir.reference.memory import BufferState
from vyre_mlir.reference.prints import PrintLog
from vyre_mlir.reference.races import Action, Monitor
from vyre_mlir.reference.subgroups import Subgroups
from vyre_mlir.reference.values import (
    BOOL,
    F32,
    F64,
    I32,
    U32,
    U64,
    Dtype,
    Value,
    flush,
    spread,
    word,
)

_EXTENSION_KINDS: dict[ir.DataType | None, Dtype] = {
    ir.DataType.U32: U32,
    ir.DataType.I32: I32,
    ir.DataType.U64: U64,
    ir.DataType.I64: U64,
    ir.DataType.BOOL: BOOL,
    ir.DataType.F32: F32,
    ir.DataType.F64: F64,
}
_COMPARING = (ir.AtomicOp.COMPARE_EXCHANGE, ir.AtomicOp.COMPARE_EXCHANGE_WEAK)


def hook_of(extension: ir.Extension) -> Callable[..., Any]:
    """The extension's `interpret` method."""
    hook: Callable[..., Any] | None = getattr(extension, "interpret", None)
    if hook is None:
        raise CompileError(
            f"extension {extension.extension_kind()!r} cannot be interpreted",
            fix="give its class an `interpret` method",
        )
    return hook


class Observers(NamedTuple):
    """What watches a run: its races, its accesses out of bounds and its prints."""

    monitor: Monitor | None = None
    bounds: BoundsLog | None = None
    prints: PrintLog | None = None


class Evaluator:
    """Evaluates expressions over the buffers and variables of one batch.

    It checks names and axes again, because the validator skips the operands of Traps and copies.
    """

    _statement: ir.Node

    def __init__(
        self,
        batch: Batch,
        buffers: Mapping[str, BufferState],
        variables: dict[str, Variable],
        observers: Observers,
    ) -> None:
        self.batch = batch
        self.buffers = buffers
        self.variables = variables
        self.monitor, self.bounds, self.prints = observers

    def evaluate(self, expr: ir.Expr, active: Invocations) -> Value:
        return _RULES[type(expr)](self, expr, active)

    def word(self, expr: ir.Expr, active: Invocations, role: str) -> Value:
        value = self.evaluate(expr, active)
        return value if value.dtype == U32 else word(value, role)

    def ids(self, active: Invocations) -> InvocationIds:
        return InvocationIds(*(rows[:, active.numbers] for rows in vars(self._all_ids).values()))

    @cached_property
    def _all_ids(self) -> InvocationIds:
        return self.batch.ids()

    def _id(
        self, expr: ir.InvocationId | ir.WorkgroupId | ir.LocalId, active: Invocations
    ) -> Value:
        row: Value = getattr(self._all_ids, _ID_FIELDS[type(expr)])[_axis(expr)]
        return row if active.is_whole else row[active.numbers]

    def _subgroup_lane(self, expr: ir.SubgroupLocalId, active: Invocations) -> Value:
        return np.asarray(active.numbers % self.batch.width % SUBGROUP_SIZE, U32)

    def _variable(self, expr: ir.Var, active: Invocations) -> Value:
        if expr.name not in self.variables:
            raise unbound(expr.name)
        return self.variables[expr.name].read(active)

    def _load(self, expr: ir.Load, active: Invocations) -> Value:
        buffer = self._buffer(expr.buffer)
        index = self.position(Action.LOAD, expr, active)
        return buffer.load(index, active, is_inside=not self.bounds and _checks_its_length(expr))

    def position(
        self,
        action: Action,
        access: ir.Load | ir.Store | ir.Atomic | ir.Update,
        active: Invocations,
    ) -> Value:
        """The index of an access, as a word."""
        index = self.word(access.index, active, "index")
        if self.bounds:
            buffer = self.buffers[access.buffer]
            self.bounds.note_access(self._statement, action, access.index, buffer, index, active)
        return index

    def _index(self, expr: ir.Index, active: Invocations) -> Value:
        indices = [self.evaluate(each, active) for each in expr.indices]
        shape = [self.evaluate(each, active) for each in expr.shape]
        position, outside = native.flatten(indices, shape)
        if outside is not None and expr.checked:
            template = messages.index_template(expr.array, len(shape))
            cause = native.cause(template, indices + shape, active, int(outside.argmax()))
            count = int(np.count_nonzero(spread(outside, len(active))))
            if not (self.bounds and self.bounds.note_index(self._statement, expr, cause, count)):
                raise KernelFault(cause, fix=messages.INDEX_FIX, place=ir.place_of(self._statement))
        return position

    def _update(self, expr: ir.Update, active: Invocations) -> Value:
        buffer = self._buffer(expr.buffer)
        index = self.position(Action.ATOMIC, expr, active)
        operands = [self.evaluate(each, active) for each in ir.operands(expr)[1:]]
        native.check_update(expr.op, buffer.declaration.element, operands)
        return buffer.update_typed(expr.op, index, operands[0], operands[-1], active)

    def _length(self, expr: ir.BufLen, active: Invocations) -> Value:
        return self._buffer(expr.buffer).length

    def _buffer(self, name: str) -> BufferState:
        if name not in self.buffers:
            raise CompileError(f"there is no buffer {name!r}", fix="declare it")
        return self.buffers[name]

    def _binary(self, expr: ir.BinOp, active: Invocations) -> Value:
        left = self.evaluate(expr.left, active)
        return operators.binary(expr.op, left, self.evaluate(expr.right, active))

    def _unary(self, expr: ir.UnOp, active: Invocations) -> Value:
        return operators.unary(expr.op, self.evaluate(expr.operand, active))

    def _cast(self, expr: ir.Cast, active: Invocations) -> Value:
        return operators.cast(expr.target, self.evaluate(expr.value, active))

    def _select(self, expr: ir.Select, active: Invocations) -> Value:
        return operators.select(*[self.evaluate(each, active) for each in ir.operands(expr)])

    def _fma(self, expr: ir.Fma, active: Invocations) -> Value:
        factors = [self.evaluate(each, active) for each in ir.operands(expr)]
        return operators.fused_multiply_add(*factors)

    def _convert(self, expr: ir.Convert, active: Invocations) -> Value:
        return wide.convert(expr.target, self.evaluate(expr.value, active))

    def _bitcast(self, expr: ir.Bitcast, active: Invocations) -> Value:
        return wide.bitcast(expr.target, self.evaluate(expr.value, active))

    def _math(self, expr: ir.Math, active: Invocations) -> Value:
        return wide.function(expr.op, *[self.evaluate(each, active) for each in expr.operands])

    def _grid_size(self, expr: ir.GridSize, active: Invocations) -> Value:
        return np.array([self.batch.grid[_axis(expr)]], U32)

    def _atomic(self, expr: ir.Atomic, active: Invocations) -> Value:
        buffer = self._buffer(expr.buffer)
        if isinstance(expr.op, ir.OpaqueOp) or buffer.declaration.element != ir.DataType.U32:
            raise CompileError(
                f"atomic {expr.op} has no meaning on {buffer.declaration.element}",
                fix="use a built-in operator and a buffer of u32",
            )
        if expr.op in _COMPARING and expr.expected is None:
            raise CompileError(f"{expr.op} has nothing to compare with", fix="give it `expected`")
        index = self.position(Action.ATOMIC, expr, active)
        operands = [self.word(each, active, "atomic operand") for each in ir.operands(expr)[1:]]
        return buffer.update(expr.op, index, operands[0], operands[-1], active)

    def _subgroup_operands(
        self, expr: ir.Expr, active: Invocations
    ) -> tuple[Subgroups, list[Value]]:
        """Evaluate the operands of a subgroup operation in every lane.

        In Vyre each caller evaluates them for its whole subgroup. Only an atomic or the race
        checker can observe the repetition, so otherwise the callers of a subgroup share one
        evaluation.
        """
        accessing = {type(item) for item in ir.walk([expr]) if item.buffer_fields} - {ir.BufLen}
        is_outermost = active.actors is active.numbers
        is_watched = self.monitor is not None and ir.Load in accessing and is_outermost
        subgroups = Subgroups(active, each_caller=is_watched or bool(accessing - {ir.Load}))
        return subgroups, [self.evaluate(each, subgroups.members) for each in ir.operands(expr)]

    def _ballot(self, expr: ir.SubgroupBallot, active: Invocations) -> Value:
        subgroups, operands = self._subgroup_operands(expr, active)
        return subgroups.ballot(*operands)

    def _shuffle(self, expr: ir.SubgroupShuffle, active: Invocations) -> Value:
        subgroups, operands = self._subgroup_operands(expr, active)
        return subgroups.shuffle(*operands)

    def _reduce(self, expr: ir.SubgroupReduce, active: Invocations) -> Value:
        subgroups, operands = self._subgroup_operands(expr, active)
        return subgroups.reduce(expr.op, *operands)

    def _extension(self, expr: ir.OpaqueExpr, active: Invocations) -> Value:
        extension = expr.extension
        if isinstance(extension, ir.WideLiteral):
            return np.array([extension.bits], U64).view(_EXTENSION_KINDS[extension.type])
        value = np.array(hook_of(extension)(self.ids(active)), ndmin=1)
        result_type = extension.result_type()
        kind = _EXTENSION_KINDS.get(result_type)
        if kind is None or value.shape not in ((1,), (len(active),)):
            raise CompileError(
                f"extension {extension.extension_kind()!r} gave {result_type} values in the shape "
                f"{value.shape}",
                fix="return a 32- or 64-bit scalar, or one for each invocation",
            )
        return flush(value) if kind == F32 else value.astype(kind)

    def _not_inlined(self, expr: ir.Call | ir.BufferRef, active: Invocations) -> Value:
        raise CompileError(
            f"`{ir.format_expr(expr)}` stands where calls are not inlined",
            fix="bind the call to a variable first",
        )


def _axis(expr: ir.InvocationId | ir.WorkgroupId | ir.LocalId | ir.GridSize) -> int:
    if expr.axis > 2:
        raise CompileError(f"there is no axis {expr.axis}", fix="use 0, 1 or 2")
    return expr.axis


def _checks_its_length(load: ir.Load) -> bool:
    """Whether the load's index has been checked against its buffer, and so needs no second test."""
    index = load.index
    if type(index) is not ir.Index or not index.checked or len(index.shape) > 1:
        return False
    return type(extent := index.shape[0]) is ir.BufLen and extent.buffer == load.buffer


_ID_FIELDS = {ir.InvocationId: "invocation", ir.WorkgroupId: "workgroup", ir.LocalId: "local"}

_RULES: dict[type[ir.Expr], Callable[[Evaluator, Any, Invocations], Value]] = {
    ir.LitU32: lambda _, expr, active: np.array([expr.value], U32),
    ir.LitI32: lambda _, expr, active: np.array([expr.value], I32),
    ir.LitBool: lambda _, expr, active: np.array([expr.value], BOOL),
    ir.LitF32: lambda _, expr, active: flush(np.array([expr.bits], U32).view(F32)),
    ir.SubgroupSize: lambda _, expr, active: np.array([SUBGROUP_SIZE], U32),
    ir.Var: Evaluator._variable,
    ir.Load: Evaluator._load,
    ir.BufLen: Evaluator._length,
    ir.InvocationId: Evaluator._id,
    ir.WorkgroupId: Evaluator._id,
    ir.LocalId: Evaluator._id,
    ir.SubgroupLocalId: Evaluator._subgroup_lane,
    ir.BinOp: Evaluator._binary,
    ir.UnOp: Evaluator._unary,
    ir.Cast: Evaluator._cast,
    ir.Select: Evaluator._select,
    ir.Fma: Evaluator._fma,
    ir.Atomic: Evaluator._atomic,
    ir.Convert: Evaluator._convert,
    ir.Bitcast: Evaluator._bitcast,
    ir.Math: Evaluator._math,
    ir.GridSize: Evaluator._grid_size,
    ir.Index: Evaluator._index,
    ir.Update: Evaluator._update,
    ir.SubgroupBallot: Evaluator._ballot,
    ir.SubgroupShuffle: Evaluator._shuffle,
    ir.SubgroupReduce: Evaluator._reduce,
    ir.OpaqueExpr: Evaluator._extension,
    ir.Call: Evaluator._not_inlined,
    ir.BufferRef: Evaluator._not_inlined,
}
