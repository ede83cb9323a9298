"""Builds single-assignment code. It folds, merges and hoists operations as they are added."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

from vyre_mlir import ir
from vyre_mlir.analysis import kinds
from vyre_mlir.analysis.kinds import Kind
from vyre_mlir.autodiff import ssa
from vyre_mlir.autodiff.ssa import FALSE, TRUE, Block, Branch, Loop, Op, Value, constant
from vyre_mlir.ir import BinaryOp, Effect, UnaryOp
from vyre_mlir.ir.expressions import Operand, as_expr

_LITERAL_KINDS = {ir.LitI32: kinds.I32, ir.LitF32: kinds.F32, ir.LitBool: kinds.BOOL}
_LEAVES = (
    *(*ir.LITERALS, ir.InvocationId, ir.WorkgroupId, ir.LocalId),
    *(ir.SubgroupLocalId, ir.SubgroupSize, ir.BufLen),
)
_ON_WORDS: dict[object, Callable[[int, int], int]] = {
    BinaryOp.ADD: operator.add,
    BinaryOp.SUB: operator.sub,
    BinaryOp.MUL: operator.mul,
    BinaryOp.MAX: max,
}
# The right operand with which an operator on words gives its left one.
_NEUTRAL: dict[object, int] = {BinaryOp.ADD: 0, BinaryOp.SUB: 0, BinaryOp.MUL: 1}


@dataclass
class _Scope:
    block: Block
    is_loop: bool
    known: dict[object, Value] = field(default_factory=dict)


class Code:
    """A growing list of operations. `fixed` names the buffers that do not change while it runs."""

    def __init__(self, buffers: dict[str, ir.BufferDecl], fixed: Collection[str]) -> None:
        self.buffers, self.fixed = buffers, fixed
        self.origin: ir.Origin | None = None
        self.top = Block()
        self._scopes = [_Scope(self.top, False)]

    @property
    def depth(self) -> int:
        return len(self._scopes) - 1

    @property
    def in_loop(self) -> bool:
        """Whether the innermost open block is the body of a loop."""
        return self._scopes[-1].is_loop

    def fresh(self, name: str) -> str:
        """A name that no buffer has."""
        taken = self.buffers
        return next(it for n in range(len(taken) + 1) if (it := f"{name}.{n}") not in taken)

    def declare(self, array: ir.Local, *, is_outermost: bool = False) -> None:
        """Adds a local array. An outermost one is filled with zeros only once."""
        self.buffers[array.buffer] = array.declaration
        self._place(array, ssa.NOTHING, 0 if is_outermost else self.depth)

    def append(self, op: Op) -> None:
        self._scopes[-1].block.ops.append(op)

    def __call__(self, item: ir.Item | Operand) -> Value:
        """Adds a statement or an expression, with all the expressions in it."""
        item = item if isinstance(item, ir.Item) else as_expr(item)
        if isinstance(item, Value):
            return item
        if isinstance(item, _LEAVES):
            return ssa.leaf(item, _LITERAL_KINDS.get(type(item), kinds.U32))
        item = ir.map_operands(item, self)
        if (simpler := self._folded(item)) is not None:
            return simpler
        kind = self._kind(item)
        if not self._is_pure(item):
            return self._place(item, kind, self.depth)
        key = (item.signature(), *item.children())
        for scope in self._scopes:
            if key in scope.known:
                return scope.known[key]
        value = self._place(item, kind, self._depth_for(item))
        self._scopes[value.depth].known[key] = value
        return value

    def access(self, item: ir.Item, in_range: bool) -> Value:
        """Adds an access. `in_range` holds only here, and so not if the access is hoisted."""
        value = self(item)
        value.in_range |= in_range and value.depth == self.depth
        return value

    def _place(self, item: ir.Item, kind: Kind, depth: int) -> Value:
        # A branch or a loop is appended when it is complete, so this comes before any that is open.
        value = Value(kind, item, depth, self.origin)
        self._scopes[depth].block.ops.append(value)
        return value

    def _is_pure(self, item: ir.Item) -> bool:
        if isinstance(item, ir.Load):
            return item.buffer in self.fixed
        is_alone = not item.own_behaviour().effects & (Effect.CROSSES_LANES | Effect.COMBINES)
        return isinstance(item, ir.Expr) and is_alone

    def _depth_for(self, item: ir.Item) -> int:
        """Where a pure operation goes: outside the loops around it that do not change it."""
        depth = self.depth
        if self.in_loop and not may_fault(item):
            least = max((each.depth for each in _operands(item)), default=0)
            while depth > least and self._scopes[depth].is_loop:
                depth -= 1
        return depth

    @contextlib.contextmanager
    def block(self, *, is_loop: bool = False) -> Iterator[Block]:
        origin = self.origin
        self._scopes.append(_Scope(Block(), is_loop))
        yield self._scopes[-1].block
        self._scopes.pop()
        self.origin = origin

    def join(self, condition: Value, then: Block, otherwise: Block) -> list[Value]:
        """Adds a branch between two finished blocks, and returns what the taken one yields."""
        pairs = list(zip(then.yields, otherwise.yields, strict=True))
        if not then.ops and not otherwise.ops:
            return [self(ir.Select(condition, *pair)) for pair in pairs]
        results = {pair: Value(pair[0].kind, depth=self.depth) for pair in pairs}
        results = {(a, b): result for (a, b), result in results.items() if a is not b}
        then.yields, otherwise.yields = [a for a, _ in results], [b for _, b in results]
        self.append(Branch(condition, (then, otherwise), list(results.values()), self.origin))
        return [results.get(pair, pair[0]) for pair in pairs]

    @contextlib.contextmanager
    def when(self, condition: Operand) -> Iterator[None]:
        test = self(condition)
        with self.block() as then:
            yield
        self.join(test, then, Block())

    def or_zeros(self, condition: Value, build: Callable[[], Sequence[Value]]) -> list[Value]:
        """What `build` gives where the condition holds, and zeros elsewhere."""
        if condition is TRUE:
            return list(build())
        with self.block() as then:
            then.yields = list(build())
        return self.join(condition, then, Block([], [constant(0, it.kind) for it in then.yields]))

    @contextlib.contextmanager
    def loop(self, start: Operand, stop: Operand, *, is_draft: bool = False) -> Iterator[Loop]:
        """Adds a loop. A draft is left for the caller to append, or to discard."""
        first, last = self(start), self(stop)
        with self.block(is_loop=True) as body:
            loop = Loop(Value(kinds.U32, depth=self.depth), first, last, body, self.origin)
            loop.counter.below = last
            yield loop
        if not is_draft:
            self.append(loop)

    def _folded(self, item: ir.Item) -> Value | None:
        match item:
            case ir.Select(Value() as condition, Value() as a, Value() as b):
                if a is b or condition is TRUE or condition is FALSE:
                    return b if condition is FALSE else a
                if {a, b} == {TRUE, FALSE} and condition.kind == kinds.BOOL:
                    return condition if a is TRUE else self(condition.not_())
            case ir.UnOp(UnaryOp.LOGICAL_NOT, Value() as a):
                match a.item:
                    case ir.LitBool(truth):
                        return FALSE if truth else TRUE
                    case ir.UnOp(UnaryOp.LOGICAL_NOT, Value(kind=kinds.BOOL) as inner):
                        return inner
            case ir.BinOp(BinaryOp.AND | BinaryOp.OR as op, Value() as a, Value() as b):
                neutral = TRUE if op is BinaryOp.AND else FALSE
                if a.kind == b.kind == kinds.BOOL and (a is b or neutral in (a, b)):
                    return b if a is neutral else a
            case ir.BinOp(op, Value(kind=kinds.U32) as a, Value() as b) if op in _ON_WORDS:
                if a.number is not None and b.number is not None:
                    return constant(_ON_WORDS[op](a.number, b.number) % 2**32)
                if b.number == _NEUTRAL.get(op, -1):
                    return a
                if op is BinaryOp.MUL and 0 in (a.number, b.number):
                    return constant(0)
                if op is BinaryOp.ADD and a.number == 0:
                    return b
                if op is BinaryOp.ADD and b.number is not None:
                    match a.item:
                        case ir.BinOp(BinaryOp.ADD, base, Value(number=int(number))):
                            return self(base + (number + b.number) % 2**32)
            case ir.Cast(target, Value() as a) | ir.Convert(target, Value() as a):
                if a.kind in ssa.FLOATS and ssa.TYPES[a.kind] == target:
                    return a
        return None

    def _kind(self, item: ir.Item) -> Kind:
        found = [each.kind for each in _operands(item)]
        kind: Kind | None
        match item:
            case ir.Load(buffer):
                element = self.buffers[buffer].element
                kind = ssa.FLOAT_ELEMENTS.get(element) or kinds.load_kind(element)
            case ir.Update():
                kind = found[-1]
            case ir.BinOp(op):
                kind = kinds.binary_kind(op, *found)
            case ir.UnOp(op):
                kind = kinds.unary_kind(op, *found)
            case ir.Select():
                kind = kinds.join(*found[1:])
            case ir.Fma():
                kind = kinds.fma_kind(*found)
            case ir.Math():
                kind = kinds.math_kind(*found)
            case ir.Cast(target):
                kind = kinds.cast_kind(target, *found)
            case ir.Convert(target):
                kind = kinds.convert_kind(target, *found)
            case ir.Bitcast(target):
                kind = kinds.bitcast_kind(target, *found)
            case ir.SubgroupReduce() | ir.SubgroupShuffle():
                kind = kinds.subgroup_kind(found[0])
            case _:
                kind = kinds.U32 if isinstance(item, ir.Expr) else ssa.NOTHING
        if kind is None or kind == kinds.ANY:
            raise ssa.refusal(
                self.origin,
                f"this {type(item).__name__} of {' and '.join(map(str, found))}, whose result has "
                "no one type",
                "cast its operands to a type that it takes",
            )
        return kind


def _operands(item: ir.Item) -> list[Value]:
    return [each for each in item.children() if isinstance(each, Value)]


def may_fault(item: ir.Item) -> bool:
    """Whether an operation on values can fault, and so must stay under its conditions."""
    first = next(iter(_operands(item)), TRUE).kind
    if isinstance(item, ir.Cast):
        return first == kinds.U64 or (first.is_raw and not kinds.is_word(first))
    if isinstance(item, ir.Load):
        return not kinds.is_word(first)
    return Effect.FAULTS in item.own_behaviour().effects and first in (kinds.I32, kinds.I64)


def trips_of(code: Code, start: Value, stop: Value) -> Value:
    """The number of trips of a loop that is not left early."""
    return code(stop - start if start.number == 0 else stop.max(start) - start)


def element_for(kind: Kind) -> ir.DataType:
    """The element in which values of a kind are kept for later."""
    words = ir.DataType.U64 if is_wide(kind) else ir.DataType.U32
    return ssa.TYPES[kind] if kind in ssa.FLOATS else words


def to_bits(code: Code, value: Value, element: ir.DataType) -> Value:
    """A value as the `element_for` its kind, or as an unsigned integer that is wide enough."""
    if element in ssa.FLOAT_ELEMENTS:
        return value
    own = ir.DataType.U64 if is_wide(value.kind) else ir.DataType.U32
    is_number = value.kind in ssa.FLOATS or is_wide(value.kind)
    bits = ir.Bitcast(own, value) if is_number else ir.Cast(own, value)
    return code(bits if own == element else ir.Convert(element, bits))


def from_bits(code: Code, bits: Value, kind: Kind) -> Value:
    """The value that `to_bits` was given. A string of bytes comes back as an unsigned integer."""
    if bits.kind == kinds.U64 and not is_wide(kind):
        bits = code(ir.Convert(ir.DataType.U32, bits))
    if kind == kinds.BOOL:
        return code(bits.ne(0))
    return bits if kind.is_raw or kind == bits.kind else code(ir.Bitcast(ssa.TYPES[kind], bits))


def is_wide(kind: Kind) -> bool:
    return kind != kinds.F32 and (kind.width or 0) > 4
