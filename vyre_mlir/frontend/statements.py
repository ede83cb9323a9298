"""Translates Python statements: assignments, assertions, branches and loops.

The methods that return a bool say whether control can reach the next statement. Where it cannot, as
after a `break`, the rest of the block is not translated.
"""

from __future__ import annotations

import abc
import ast
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vyre_mlir import ir
from vyre_mlir.frontend import memory, operators
from vyre_mlir.frontend.constants import identity
from vyre_mlir.frontend.emitter import Emitter, MutableVariable
from vyre_mlir.frontend.expressions import ExpressionTranslator
from vyre_mlir.frontend.intrinsics import items_of
from vyre_mlir.frontend.jumps import Exits, Flag, in_sequence, own_jumps
from vyre_mlir.frontend.places import Place
from vyre_mlir.frontend.ranges import loop_bounds
from vyre_mlir.frontend.source import Source, assigned_names
from vyre_mlir.frontend.types import NumberKind, Scalar, scalar_type
from vyre_mlir.frontend.values import (
    ArrayRef,
    Range,
    Unset,
    Value,
    common_type,
    type_of,
)
from vyre_mlir.ir import Node

_SET_IN_ONE_ARM = Unset("is set in only one arm of an `if`", "give it a value before the `if`")
_ARMS_DISAGREE = Unset(
    "depends on an `if` at run time, and is not a number in both arms", "use it inside each arm"
)
_SET_IN_A_LOOP = Unset("is set only inside a loop", "give it a value before the loop")
_NOT_A_NUMBER = Unset(
    "is assigned in a loop, and only numbers can change there", "use `vl.unroll` for the loop"
)


class StatementTranslator(ExpressionTranslator):
    """Translates the statements of one function. A subclass says what `return` does."""

    def __init__(self, out: Emitter, source: Source, caller: Place | None) -> None:
        super().__init__(out, source, caller)
        active = Flag(out, "active")
        self._exits = [Exits(active, active)]  # The function's, then each enclosing loop's.
        self._mutables: dict[str, MutableVariable] = {}
        self._declared: dict[str, Scalar] = {}  # The variables that have a type annotation.
        self._run_time_nesting = 0  # How many run-time `if`s and loops enclose this statement.

    @abc.abstractmethod
    def _return(self, value: Any) -> None: ...

    def _as_declared(self, name: str, value: Any, target: Scalar) -> Value:
        """Converts a value to the type that is annotated on `name`. It never truncates a float."""
        if self.out.kind(value) is NumberKind.F32 and target.kind is not NumberKind.F32:
            self.out.refuse(
                f"`{name}` is declared {target.element}, but this is a float",
                "convert it with `int(...)`, or change the annotation",
            )
        return memory.cast(self.out, value, target)

    def _block(self, body: list[ast.stmt]) -> bool:
        steps = (functools.partial(self._statement, node) for node in body)
        return in_sequence(self.out, self._exits[-1].this_trip, steps)

    def _statement(self, node: ast.stmt) -> bool:
        with self.at(node):
            match node:
                case ast.Pass():
                    pass
                case ast.Expr(value):
                    self.evaluate(value)
                case ast.Assign() | ast.AnnAssign():
                    self._assignment(node)
                case ast.AugAssign():
                    self._augmented_assignment(node)
                case ast.If():
                    return self._if(node)
                case ast.For(orelse=[_, *_]) | ast.While(orelse=[_, *_]):
                    self.out.refuse("a kernel's loop cannot have an `else`", "use a variable")
                case ast.For():
                    return self._for(node)
                case ast.While():
                    return self._while(node)
                case ast.Break():
                    self._exits[-1].leave()
                case ast.Continue():
                    self._exits[-1].this_trip.clear()
                case ast.Return(value):
                    self._return(value and self.evaluate(value))
                case ast.Assert():
                    return self._assert(node)
                case ast.Raise(error):
                    self.out.emit(
                        ir.Trap(ir.InvocationId(0), ast.unparse(error) if error else "raise")
                    )
                case _:
                    raise self.unsupported(node)
            return not isinstance(node, ast.Break | ast.Continue | ast.Return | ast.Raise)

    def _assignment(self, node: ast.Assign | ast.AnnAssign) -> None:
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        name = targets[0].id if isinstance(targets[0], ast.Name) else None
        declared = isinstance(node, ast.AnnAssign) and scalar_type(self.evaluate(node.annotation))
        if name and declared:
            self._declared[name] = declared
        if node.value is None:
            return
        self.out.assigned_name = name or "shared"
        value = self.evaluate(node.value)
        if len(targets) > 1 or isinstance(value, tuple):
            value = self.out.hold(value, name or "t")
        for target in targets:
            self._assign(target, value)

    def _assign(self, pattern: ast.expr, whole: Any) -> None:
        for target, value in self.unpack(pattern, whole):
            with self.at(target):
                if isinstance(target, ast.Name):
                    self._bind(target.id, value)
                else:
                    memory.store(self.out, *self._element(target), value)

    def _bind(self, name: str, value: Any) -> None:
        if name in self._declared:
            value = self._as_declared(name, value, self._declared[name])
        if name in self._mutables:
            self._mutables[name].assign(value)
        else:
            self.names[name] = self.out.hold(value, name)

    def _element(self, target: ast.expr) -> tuple[ArrayRef, ir.Expr]:
        """The array and the flat index of an assignment's target, such as `a[i, j]`."""
        if isinstance(target, ast.Starred):
            raise self.unsupported(target)
        array = self.evaluate(target.value) if isinstance(target, ast.Subscript) else None
        if not isinstance(array, ArrayRef) or not isinstance(target, ast.Subscript):
            self.out.refuse(
                "only a variable or an array's element can be assigned",
                "use a variable for each item, an array parameter or `vl.shared`",
            )
        return array, memory.flat_index(self.out, array, self.evaluate(target.slice))

    def _augmented_assignment(self, node: ast.AugAssign) -> None:
        out = self.out
        if isinstance(node.target, ast.Name):
            old = self.evaluate(node.target)
            self._bind(
                node.target.id, operators.binary(out, node.op, old, self.evaluate(node.value))
            )
            return
        array, index = self._element(node.target)
        index = out.hold(Value(index, NumberKind.U32)).expr
        old = memory.load(out, array, index)
        new = operators.binary(out, node.op, old, self.evaluate(node.value))
        memory.store(out, array, index, new)

    def _assert(self, node: ast.Assert) -> bool:
        message = self.evaluate(node.msg) if node.msg else None
        if not isinstance(message, str):
            message = f"assert {ast.unparse(node.test)}"
        holds = self.condition(node.test)
        if isinstance(holds, Value):
            self.out.emit(
                ir.If(
                    holds.expr.not_(),
                    (ir.Trap(ir.InvocationId(0), message, origin=self.out.origin()),),
                )
            )
        elif not holds and isinstance(node.test, ast.Constant):
            self.out.emit(ir.Trap(ir.InvocationId(0), message))
        elif not holds:
            self.out.refuse(f"false at compile time: {message}", "change the constants")
        return holds is not False

    def _if(self, node: ast.If) -> bool:
        out = self.out
        condition = self.condition(node.test)
        if isinstance(condition, bool):
            return self._block(node.body if condition else node.orelse)
        before = self.names
        bodies, reaching = [], []
        self._run_time_nesting += 1
        for arm in node.body, node.orelse:
            self.names = dict(before)
            with out.into([]) as statements:
                if self._block(arm):
                    reaching.append((statements, self.names))
            bodies.append(statements)
        self._run_time_nesting -= 1
        if reaching:
            self.names = self._merge(*reaching) if len(reaching) == 2 else reaching[0][1]
        out.emit(ir.If(condition.expr, *map(tuple, bodies)))
        return bool(reaching)

    def _merge(self, *arms: tuple[list[Node], dict[str, Any]]) -> dict[str, Any]:
        """Joins the names that the two arms of an `if` leave, as φ nodes would.

        Each of `arms` holds an arm's statements and its names. Where a name has different values,
        both arms get an assignment to one new variable.
        """
        merged = {}
        for name in arms[0][1] | arms[1][1]:
            first, second = values = [names.get(name, _SET_IN_ONE_ARM) for _, names in arms]
            if first is second or identity(first) == identity(second) or isinstance(first, Unset):
                merged[name] = first
            elif (value_type := common_type(type_of(first), type_of(second))) is None:
                merged[name] = second if isinstance(second, Unset) else _ARMS_DISAGREE
            else:
                merged[name] = self.out.variable(name, value_type)
                for (statements, _), value in zip(arms, values, strict=True):
                    with self.out.into(statements):
                        self.out.assign(merged[name], value)
        return merged

    @contextmanager
    def _loop(self, node: ast.For | ast.While, *, carries: bool = True) -> Iterator[Exits]:
        """Sets up a loop's flags and its loop-carried variables, while its body is translated.

        With `carries`, each name that the body assigns becomes a `MutableVariable`. An unrolled
        loop without jumps needs none, because its copies are straight-line code.
        """
        out = self.out
        assigned = assigned_names(node) if carries else []
        outer_mutables, loop_carried = dict(self._mutables), set(out.loop_carried)
        for name in assigned:
            value = self.names.get(name, _SET_IN_A_LOOP)
            if (value_type := type_of(value)) is None:
                self.names[name] = _SET_IN_A_LOOP if isinstance(value, Unset) else _NOT_A_NUMBER
            elif name not in self._mutables:
                mutable = self._mutables[name] = out.mutable(name, value_type)
                mutable.assign(value)
                out.loop_carried |= mutable.names()
                self.names[name] = mutable.value
        running = Flag(out, "running")
        running.set()
        exits = Exits(running, Flag(out, "trip") if ast.Continue in own_jumps(node) else running)
        before = dict(self.names)
        self._exits.append(exits)
        yield exits
        self._exits.pop()
        if carries:
            self.names, self._mutables, out.loop_carried = before, outer_mutables, loop_carried

    def _trip(self, exits: Exits, body: list[ast.stmt]) -> bool:
        """Translates a loop's body once, and returns whether another iteration can follow."""
        if exits.this_trip is exits.running:
            return self._block(body)
        exits.this_trip.set()
        continues = len(exits.this_trip.jumps) - len(exits.running.jumps)
        return (
            self._block(body) or len(exits.this_trip.jumps) - len(exits.running.jumps) > continues
        )

    def _for(self, node: ast.For) -> bool:
        out = self.out
        sequence = self.evaluate(node.iter)
        array = sequence if isinstance(sequence, ArrayRef) else None
        if array is not None:
            sequence = Range(0, array.shape[0], 1)
        if not isinstance(sequence, range | Range):
            return self._unrolled(node, out.hold(items_of(out, sequence)))
        counter = out.fresh(node.target.id if isinstance(node.target, ast.Name) else "item")
        start, stop, item = loop_bounds(out, sequence, ir.Var(counter))
        self._run_time_nesting += 1
        with self._loop(node) as exits, out.into([]) as body:
            if array is not None:
                item = memory.load(out, array, memory.flat_index(out, array, item))
            self._assign(node.target, item)
            self._trip(exits, node.body)
        self._run_time_nesting -= 1
        if exits.running.jumps:
            body = [exits.running.guard(body)]
        out.emit(ir.Loop(counter, start, stop, tuple(body)))
        return True

    def _unrolled(self, node: ast.For, items: tuple[Any, ...]) -> bool:
        """Translates a copy of the loop's body for each item."""
        jumps = own_jumps(node)
        with self._loop(node, carries=bool(jumps)) as exits:
            before = self.names

            def trip(item: Any) -> bool:
                if jumps:
                    self.names = dict(before)
                self._assign(node.target, item)
                return self._trip(exits, node.body)

            finishes = in_sequence(
                self.out, exits.running, (functools.partial(trip, x) for x in items)
            )
        return finishes or ast.Break in jumps

    def _while(self, node: ast.While) -> bool:
        """Translates `while` as a counted loop, and traps if it is still running at the end."""
        out = self.out
        counter = out.fresh("trips")
        self._run_time_nesting += 1
        with self._loop(node) as exits, out.into([]) as body:
            condition = self.condition(node.test)
            if isinstance(condition, Value):
                with out.into([]) as then:
                    self._trip(exits, node.body)
                with out.into([]) as otherwise:
                    exits.running.clear()
                out.emit(ir.If(condition.expr, tuple(then), tuple(otherwise)))
            elif condition:
                self._trip(exits, node.body)
        self._run_time_nesting -= 1
        if condition is False:
            for statement in body:  # The condition is still evaluated once, and may store.
                out.emit(statement)
            return True
        running = exits.running.variable.expr
        guard = ir.If(running, tuple(body), origin=out.origin())
        # A loop whose body runs `max_trips` times needs one more trip to test its condition.
        out.emit(Node.loop_for(counter, 0, out.max_trips + 1, [guard]))
        out.fail_if(
            running,
            f"`while` went past max_trips={out.max_trips} of `@vy.kernel`",
            fix="raise that limit, or make the loop end",
        )
        return condition is not True or ast.Break in own_jumps(node)
