"""Takes a program to single-assignment form.

A Return becomes a variable that says whether the invocation is still alive. Barriers and subgroup
operations are lifted out of any control flow in which invocations may differ, and the code around
them is masked instead. So every invocation reaches each of them, in the adjoint too.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from vyre_mlir import ir
from vyre_mlir.analysis import kinds
from vyre_mlir.analysis.effects import effects_of
from vyre_mlir.analysis.uniformity import Divergence
from vyre_mlir.autodiff import names, ssa
from vyre_mlir.autodiff.code import Code, trips_of
from vyre_mlir.autodiff.elements import Elements
from vyre_mlir.autodiff.extrema import recompute_winners
from vyre_mlir.autodiff.ssa import FALSE, TRUE, Custom, Value, constant
from vyre_mlir.ir import DataType, Effect, Expr, Node
from vyre_mlir.ir.gradients import OwnGradient
from vyre_mlir.ir.tree import fold
from vyre_mlir.program import Program
from vyre_mlir.program.plain_form import SPELLED_OUT_REGION

_ALIVE = " alive"  # The names of our own variables start with a space.
_SHORT_TRIPS, _SHORT_SIZE = 16, 3000
_ACROSS_LANES = (ir.SubgroupReduce, ir.SubgroupShuffle, ir.SubgroupBallot)
# These cannot change a result, given that the run has succeeded.
_IDLE = (ir.Fail, ir.Print, ir.Trap, ir.Resume, ir.Remark, ir.Threads, ir.IndirectDispatch)


def read(program: Program) -> Code:
    """The code of a prepared program."""
    entry = program.entry()
    effects = effects_of(entry)
    buffers = {each.name: replace(each, kind=ir.MemoryKind.GLOBAL) for each in program.buffers()}
    fixed = {name for name in buffers if name not in effects.writes | effects.updates}
    reader = _Reader(Code(buffers, fixed), Divergence(entry))
    reader.sequence(entry, TRUE)
    return reader.code


class _Reader:
    def __init__(self, code: Code, divergence: Divergence) -> None:
        self.code, self._divergence = code, divergence
        self._variables = {_ALIVE: TRUE}
        self._arrays: dict[str, str] = {}  # Each declaration of a local array gets its own name.
        self._elements = Elements(code)

    # Code in which invocations cooperate

    def sequence(self, nodes: Sequence[Node], mask: Value) -> None:
        """Reads statements that every invocation reaches, but only those in `mask` run."""
        for is_shared, run in itertools.groupby(nodes, _is_shared):
            if is_shared:
                for node in run:
                    self._shared(node, mask)
            else:
                self._masked(list(run), self._active(mask))

    def _active(self, mask: Value) -> Value:
        return self.code(mask.and_(self._variables[_ALIVE]))

    def _shared(self, node: Node, mask: Value) -> None:
        code = self.code
        code.origin = node.origin or code.origin
        if (own := OwnGradient.of(node)) is not None:
            self._custom(own, lambda body: self.sequence(body, mask))
        elif effects_of(ir.operands(node)).has(Effect.CROSSES_LANES):
            self.sequence([ir.map_operands(node, self._in_every_lane)], mask)
        elif isinstance(node, ir.Barrier):
            is_outermost = code.depth == 0 and mask is TRUE
            if ssa.ends_stage(code(node if is_outermost else ir.Barrier())):
                self._variables[_ALIVE] = TRUE
            self._elements.forget([node])
        elif isinstance(node, ir.Block | ir.Region):
            with self._scope():
                self.sequence(node.body, mask)
        elif isinstance(node, ir.If) and not self._is_uniform(node, mask):
            self._both_arms(node, mask)
        elif isinstance(node, ir.Loop) and not self._is_uniform(node, mask):
            self._lock_step(node, mask)
        else:
            self._statement(node, lambda body: self.sequence(body, TRUE))

    def _in_every_lane(self, expr: Expr) -> Expr:
        """Evaluates the subgroup operations in an expression, as every lane does their operands."""
        if not isinstance(expr, _ACROSS_LANES):
            return ir.map_operands(expr, self._in_every_lane)
        if effects_of([expr]).changes_memory:
            raise ssa.refusal(
                self.code.origin,
                "an atomic inside a subgroup operation",
                "bind the atomic's result with a Let first",
            )
        return self._expression(expr)

    def _is_uniform(self, node: ir.If | ir.Loop, mask: Value) -> bool:
        """Whether the invocations that cooperate in a statement all take one way through it.

        For a barrier they must, or the run would have faulted.
        """
        effects = effects_of([node])
        if self._active(mask) is not TRUE or effects.has(Effect.RETURNS):
            return False
        tests = [*ir.operands(node), *(_exit_flag(node)[0] if isinstance(node, ir.Loop) else [])]
        varies = any(_holds_value(it) or self._divergence.varies(it) for it in tests)
        return not (varies and effects.has(Effect.CROSSES_LANES))

    def _both_arms(self, node: ir.If, mask: Value) -> None:
        condition = self._truth(self._evaluated(node.cond, mask))
        for arm, taken in (node.then, condition), (node.otherwise, condition.not_()):
            with self._scope():
                self.sequence(arm, self.code(mask.and_(taken)))

    def _lock_step(self, node: ir.Loop, mask: Value) -> None:
        """Makes everyone loop for as long as anyone does."""
        code, (flags, body) = self.code, _exit_flag(node)
        start, stop = (self._word(self._evaluated(it, mask)) for it in (node.from_, node.to))
        trips = trips_of(code, start, stop)
        waits = effects_of(body).has(Effect.SYNCHRONIZES)

        def going() -> Value:
            return code(self._active(mask).and_(self._all_true(flags)))

        def anyone_goes() -> Value:
            return code(self._greatest(code(Expr.select(going(), 1, 0)), waits).ne(0))

        def trip(counter: Value) -> None:
            self._variables[node.var] = code(start + counter)
            self.sequence(body, code(going().and_(counter.lt(trips))))

        most = trips
        if trips.number is None:
            most = self._greatest(code(Expr.select(going(), trips, 0)), waits)
        leaves = bool(flags) or effects_of(body).has(Effect.RETURNS)
        self._repeat(node, constant(0), most, trip, anyone_goes if leaves else None)

    def _greatest(self, number: Value, in_workgroup: bool) -> Value:
        """The greatest of the numbers that the workgroup or the subgroup has."""
        code = self.code
        if not in_workgroup:
            return code(number.subgroup_max())
        name, at = code.fresh("greatest"), constant(0)
        code.buffers[name] = ir.BufferDecl.workgroup(name, 1, DataType.U32)
        raised = ir.Update(ir.AtomicOp.MAX, name, at, None, number)
        for step in ir.Store(name, at, at), raised, ir.Load(name, at):
            result = code(step)
            code(ir.Barrier())
        return result

    def _evaluated(self, expr: Expr, mask: Value) -> Value:
        if isinstance(expr, ir.LITERALS):
            return self.code(expr)
        self._masked([ir.Let(" operand", expr)], self._active(mask))
        return self._variables.pop(" operand")

    def _masked(self, nodes: Sequence[Node], active: Value) -> None:
        """Reads statements of single invocations. Elsewhere, the variables that they bind are 0."""
        if active is TRUE:
            self._private(nodes)
        elif active is not FALSE:
            alive = self._variables[_ALIVE]

            def run() -> None:
                self._variables[_ALIVE] = TRUE
                self._private(nodes)
                if self._variables[_ALIVE] is TRUE:
                    self._variables[_ALIVE] = alive

            self._branch(active, run, lambda: None)

    # Code of single invocations

    def _private(self, nodes: Sequence[Node]) -> None:
        for at, node in enumerate(nodes, 1):
            self._statement(node, self._private)
            if (alive := self._variables[_ALIVE]) is not TRUE:
                if nodes[at:]:
                    self._masked(nodes[at:], alive)
                return

    def _statement(self, node: Node, run: Callable[[Sequence[Node]], None]) -> None:
        code = self.code
        code.origin = node.origin or code.origin

        def scoped(body: Sequence[Node]) -> None:
            with self._scope():
                run(body)

        match node:
            case ir.Let(name, value) | ir.Assign(name, value):
                if isinstance(node, ir.Assign) and name not in self._variables:
                    raise ssa.refusal(code.origin, f"an Assign to buffer {name!r}", "use a Store")
                self._variables[name] = self._expression(value)
            case ir.Store(buffer, index, value):
                name, at = self._arrays.get(buffer, buffer), self._expression(index)
                is_wide = code.buffers[name].element == DataType.F64
                stored = self._exact(value) if is_wide else self._expression(value)
                self._elements.store(name, at, stored)
            case ir.Local(buffer):
                self._arrays[buffer] = code.fresh(buffer)
                code.declare(replace(node, buffer=self._arrays[buffer]))
            case ir.If() if (own := OwnGradient.of(node)) is not None:
                self._custom(own, run)
            case ir.If(condition, then, otherwise):
                test = self._truth(self._expression(condition))
                self._branch(test, lambda: scoped(then), lambda: scoped(otherwise))
            case ir.Loop(counter, ir.LitU32(start), ir.LitU32(stop), body) if _is_short(node):
                trips = ((ir.Let(counter, ir.LitU32(at)), *body) for at in range(start, stop))
                run([ir.Block(each, origin=node.origin) for each in trips])
            case ir.Loop():
                self._loop(node, run)
            case ir.Region(generator, _, (ir.Let(_, ir.Math()) | ir.Assign(_, ir.Math()), *_)) if (
                generator == SPELLED_OUT_REGION
            ):
                # The rest computes the same in Vyre's operators, whose derivative is not the same.
                scoped(node.body[:1])
            case ir.Block(body) | ir.Region(_, _, body):
                scoped(body)
            case ir.Return():
                self._variables[_ALIVE] = FALSE
            case _ if isinstance(node, _IDLE):
                for operand in ir.operands(node):
                    self._expression(operand)
            case _:
                raise _unknown(code.origin, node)

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        outer = list(self._variables)
        yield
        self._variables = {name: self._variables[name] for name in outer}

    def _branch(self, condition: Value, *arms: Callable[[], None]) -> None:
        if condition is TRUE or condition is FALSE:
            arms[condition is FALSE]()
            return
        before, blocks, ends = self._variables, [], []
        for arm in arms:
            self._variables = dict(before)
            with self.code.block() as block, self._elements.scope():
                arm()
            blocks.append(block)
            ends.append(self._variables)
        bound = ends[0] | ends[1]
        for block, end in zip(blocks, ends, strict=True):
            block.yields = [
                end[name] if name in end else constant(0, other.kind)
                for name, other in bound.items()
            ]
        for name, *pair in zip(bound, blocks[0].yields, blocks[1].yields, strict=True):
            self._require_one_kind(name, *pair)
        self._variables = dict(zip(bound, self.code.join(condition, *blocks), strict=True))

    def _require_one_kind(self, name: str, one: Value, other: Value) -> None:
        if one.kind != other.kind and not (one.kind.is_raw or other.kind.is_raw):
            raise ssa.refusal(
                self.code.origin,
                f"code in which variable {name!r} holds both {one.kind} and {other.kind}",
                "cast its values to one type",
            )

    def _loop(self, node: ir.Loop, run: Callable[[Sequence[Node]], None]) -> None:
        flags, body = _exit_flag(node)
        start, stop = (self._word(self._expression(it)) for it in (node.from_, node.to))
        flags += [ir.Var(_ALIVE)] if effects_of(body).has(Effect.RETURNS) else []

        def trip(counter: Value) -> None:
            self._variables[node.var] = counter
            for flag in flags:
                if self._variables[flag.name].kind == kinds.BOOL:
                    self._variables[flag.name] = TRUE
            run(body)

        self._repeat(node, start, stop, trip, (lambda: self._all_true(flags)) if flags else None)

    def _all_true(self, flags: Sequence[ir.Var]) -> Value:
        result = TRUE
        for flag in flags:
            result = self.code(result.and_(self._truth(self._variables[flag.name])))
        return result

    def _repeat(
        self,
        node: ir.Loop,
        start: Value,
        stop: Value,
        trip: Callable[[Value], None],
        goes_on: Callable[[], Value] | None,
    ) -> None:
        code = self.code
        changed = {
            each.name if isinstance(each, ir.Assign) else _ALIVE
            for each in ir.walk_nodes(node.body)
            if isinstance(each, ir.Assign | ir.Return)
        }
        at_first = goes_on() if goes_on else TRUE
        self._elements.forget(node.body, self._arrays)
        with code.loop(start, stop) as loop, self._elements.scope(), self._scope():
            carried = {
                name: loop.carry(v) for name, v in self._variables.items() if name in changed
            }
            self._variables |= {name: each.inside for name, each in carried.items()}
            trip(loop.counter)
            for name, each in carried.items():
                each.next = self._variables[name]
                self._require_one_kind(name, each.initial, each.next)
            if goes_on:
                loop.running, loop.trips = loop.carry(at_first), loop.carry(constant(0))
                loop.running.next, loop.trips.next = goes_on(), code(loop.trips.inside + 1)
        winners = recompute_winners(code, loop)
        self._variables |= {name: winners.get(it, it.final) for name, it in carried.items()}

    def _custom(self, own: OwnGradient, run: Callable[[Sequence[Node]], None]) -> None:
        code, origin = self.code, self.code.origin
        both = [*own.primal, *own.pullback]
        effects, private = effects_of(both), ir.local_arrays(both).keys()
        changing = effects_of(own.pullback).reads.difference(code.fixed)
        if (effects.writes | effects.updates | changing) - private or effects.has(Effect.RETURNS):
            raise ssa.refusal(
                origin,
                "a function with its own gradient that writes an array, or whose pullback reads "
                "one that changes",
                "pass numbers to it, and store its results outside it",
            )
        arguments = [self._variables[name] for name in own.gradients]
        named = {each.name for each in ir.walk(own.primal) if isinstance(each, ir.Var)}
        named -= {*own.gradients, *own.results}
        others: list[Value | str] = [
            it for name, it in self._variables.items() if name in named and it.kind in ssa.FLOATS
        ]
        with self._scope():
            run(own.primal)
        outer, primals = self._variables, [self._variables[name] for name in own.results]
        with code.block() as pullback, self._elements.scope():
            cotangents = [Value(each.kind, depth=code.depth) for each in primals]
            self._variables = outer | dict(zip(own.results, cotangents, strict=True))
            run(own.pullback)
            pullback.yields = [self._expression(each) for each in own.gradients.values()]
        results = [Value(each.kind, depth=code.depth) for each in primals]
        read = sorted(effects_of(own.primal).reads - private)
        others += [self._arrays.get(name, name) for name in read]
        code.append(Custom(arguments, primals, results, cotangents, pullback, others, origin))
        self._variables = outer | dict(zip(own.results, results, strict=True))

    # Expressions

    def _expression(self, expr: Expr) -> Value:
        """An expression's value. Vyre's operators round what an F64 element holds to an F32."""
        value = self._exact(expr)
        is_rounded = isinstance(expr, ir.Load | ir.OpaqueExpr) and value.kind == kinds.DOUBLE
        return self.code(ir.Convert(DataType.F32, value)) if is_rounded else value

    def _exact(self, expr: Expr) -> Value:
        code = self.code
        match expr:
            case Value():
                return expr
            case ir.Var(name):
                return self._variables[name]
            case ir.Bitcast(target) if (number := ir.wide_value(expr)) is not None:
                return constant(number, kinds.native_kind(target))
            case ir.OpaqueExpr(ir.WideLiteral(type) as literal):
                is_float = type == DataType.F64
                return constant(literal.value, kinds.DOUBLE) if is_float else _unsigned(expr)
            case ir.Bitcast(target, operand):
                value = self._exact(operand)
                is_same = value.kind == kinds.native_kind(target)
                return value if is_same else code(ir.Bitcast(target, value))
            case ir.Load(buffer, index):
                return self._elements.load(
                    self._arrays.get(buffer, buffer), self._expression(index)
                )
            case ir.BufLen(buffer):
                declared = code.buffers[self._arrays.get(buffer, buffer)]
                is_given = declared.is_supplied() and not ssa.is_local(declared)
                return code(expr) if is_given else constant(declared.count)
            case ir.GridSize(axis):
                return ssa.word(names.groups(axis))
            case ir.Index(_, _, _, checked):
                position = code(replace(ir.map_operands(expr, self._expression), checked=False))
                return self._elements.note_checked(position) if checked else position
            case ir.Select(condition, a, b):
                test = self._truth(self._expression(condition))
                return code(ir.Select(test, self._expression(a), self._expression(b)))
            case ir.Atomic() | ir.Update():
                update = ir.map_operands(expr, self._expression)
                value = self._elements.add(update, self._expression(update.index))
                self._elements.forget([expr])
                return value
        if Effect.UNKNOWN in expr.own_behaviour().effects:
            raise _unknown(code.origin, expr)
        return code(ir.map_operands(expr, self._expression))

    def _truth(self, value: Value) -> Value:
        return value if value.kind == kinds.BOOL else self.code(ir.Cast(DataType.BOOL, value))

    def _word(self, value: Value) -> Value:
        return value if value.kind == kinds.U32 else self.code(ir.Cast(DataType.U32, value))


def _unsigned(literal: Expr) -> Value:
    return ssa.leaf(literal, kinds.U64)


def _is_shared(node: Node) -> bool:
    """Whether a statement cannot go under a mask. A local array would lose its scope there."""
    return isinstance(node, ir.Local) or effects_of([node]).cooperates


def _is_short(node: Node) -> bool:
    """Whether a loop is unrolled. It then needs no tape, and its indices have literal offsets."""
    return 0 < _unrolled_trips(node) * _size(node.children()) <= _SHORT_SIZE


def _unrolled_trips(item: ir.Item) -> int:
    match item:
        case ir.Loop(_, ir.LitU32(start), ir.LitU32(stop)) if not _exit_flag(item)[0]:
            return stop - start if 0 < stop - start <= _SHORT_TRIPS else 0
    return 0


def _size(items: Sequence[ir.Item]) -> int:
    return sum(fold(items, lambda item, below: (1 + sum(below)) * (_unrolled_trips(item) or 1)))


def _holds_value(expr: Expr) -> bool:
    return any(isinstance(each, Value) for each in ir.walk([expr]))


def _exit_flag(loop: ir.Loop) -> tuple[list[ir.Var], Sequence[Node]]:
    """The flag that a loop runs on, if it has one, and the body that the flag guards."""
    match loop.body:
        case (ir.If(ir.Var(name) as flag, body, ()),) if name != loop.var:
            return [flag], body
    return [], loop.body


def _unknown(origin: ir.Origin | None, item: ir.Item) -> ssa.GradientError:
    shown = ir.describe(item) if isinstance(item, Node) else f"`{ir.format_expr(item)}`"  # type: ignore[arg-type]
    return ssa.refusal(
        origin, f"{shown}, whose derivative is unknown", "write it with loads, stores and operators"
    )
