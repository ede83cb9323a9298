"""Python statements, and the inlining of helpers.

Vyre has counted loops and no jumps but Return. So `break`, `continue` and a helper's `return`
clear flags, and whatever they would skip stands under `If(flag)`. Each method that translates a
statement returns whether control can go on to the next one.
"""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from vyre_mlir import ir
from vyre_mlir.errors import CompileError
from vyre_mlir.frontend import memory, operators
from vyre_mlir.frontend.counting import count
from vyre_mlir.frontend.emitter import Cell, Emitter
from vyre_mlir.frontend.expressions import Expressions
from vyre_mlir.frontend.intrinsics import items_of
from vyre_mlir.frontend.signature import annotation_of
from vyre_mlir.frontend.source import Place, Source, assigned_names
from vyre_mlir.frontend.types import Kind, Scalar, scalar_type
from vyre_mlir.frontend.values import (
    Memory,
    Range,
    Unset,
    Value,
    common_form,
    describe,
    form_of,
    identity,
    plain,
)
from vyre_mlir.ir import Node, Origin

MAX_CALL_DEPTH = 32

_ONE_ARM = Unset("is set in only one arm of an `if`", "give it a value before the `if`")
_TWO_SORTS = Unset(
    "depends on an `if` at run time, and is not a number in both arms", "use it inside each arm"
)
_IN_A_LOOP = Unset("is set only inside a loop", "give it a value before the loop")
_NOT_A_NUMBER = Unset(
    "is assigned in a loop, and only numbers can change there", "use `vl.unroll` for the loop"
)


class Flag:
    """A variable that is true until a jump clears it."""

    def __init__(self, out: Emitter, name: str) -> None:
        self._out = out
        self.variable: Value = out.variable(name, Kind.BOOL)
        self.jumps: list[Origin] = []

    def raise_(self) -> None:
        self._out.assign(self.variable, True)

    def clear(self) -> None:
        self._out.assign(self.variable, False)
        self.jumps.append(self._out.origin())

    def guard(self, body: list[Node]) -> Node:
        return ir.If(self.variable.expr, tuple(body), origin=self.jumps[-1])


@dataclass(frozen=True)
class Exits:
    """The flags of a loop or a helper. They are the same flag unless there is a `continue`."""

    running: Flag
    this_trip: Flag

    def leave(self) -> None:
        self.running.clear()
        if self.this_trip is not self.running:
            self.this_trip.clear()


class Function(Expressions):
    """The translation of the kernel's body, or of one call of a helper."""

    def __init__(self, out: Emitter, source: Source, caller: Place | None, depth: int = 0) -> None:
        super().__init__(out, source, caller)
        self._depth = depth
        active = Flag(out, "active")
        self._exits = [Exits(active, active)]
        self._cells: dict[str, Cell] = {}
        self._declared: dict[str, Scalar] = {}
        self._branches = 0  # The run-time `if`s and loops around the current statement.
        self._result: Any = None
        self._result_cell: Cell | None = None
        self._returns_nothing = False

    def run(self) -> Any:
        """Translate the body, once the parameters are in `names`, and give its result."""
        tree = self.source.tree
        if isinstance(tree, ast.Lambda):
            return self.evaluate(tree.body)
        self._exits[0].running.raise_()
        self._returns_nothing |= self._block(tree.body)
        if self._result_cell is None:
            return self._result
        if self._returns_nothing:
            self.out.refuse(
                f"`{tree.name}` returns a value on some paths only", "end it with a `return`"
            )
        return self._result_cell.value

    def inline(self, function: FunctionType, args: list[Any], kwargs: dict[str, Any]) -> Any:
        out = self.out
        if self._depth == MAX_CALL_DEPTH:
            out.refuse(
                f"helpers are inlined, and these calls nest over {MAX_CALL_DEPTH} deep",
                "write the recursion as a loop",
            )
        try:
            source = out.source_of(function)
            bound = inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs)
        except CompileError as error:
            cause, _, fix = str(error).rstrip(".").partition(". Fix: ")
            out.refuse(f"cannot inline this call: {cause}", fix)
        except TypeError as error:
            out.refuse(f"{error}", f"match the parameters of `{function.__name__}`")
        bound.apply_defaults()
        callee = Function(out, source, out.place, self._depth + 1)
        for name, value in bound.arguments.items():
            callee.names[name] = out.hold(callee._annotated(name, plain(value)), name)
        return callee._annotated("return", callee.run())

    def _annotated(self, name: str, value: Any) -> Any:
        """A helper's argument or result, converted if its annotation is a number type."""
        annotation = annotation_of(self.source, self.source.function.__annotations__.get(name))
        target = scalar_type(annotation)
        if target is None or (annotation is int and form_of(value) in (Kind.INT, Kind.U32)):
            return value
        return value if type(value) is annotation else self._as_declared(name, value, target)

    def _as_declared(self, name: str, value: Any, target: Scalar) -> Value:
        if self.out.kind(value) is Kind.F32 and target.kind is not Kind.F32:
            self.out.refuse(
                f"`{name}` is declared {target.element}, but this is a float",
                "convert it with `int(...)`, or change the annotation",
            )
        return memory.cast(self.out, value, target)

    def _block(self, body: list[ast.stmt]) -> bool:
        steps = (functools.partial(self._statement, node) for node in body)
        return self._in_order(self._exits[-1].this_trip, steps)

    def _in_order(self, flag: Flag, steps: Iterable[Callable[[], bool]]) -> bool:
        """Take steps, guarding those that follow a jump. Guards are siblings, and do not nest."""
        out = self.out
        outer, jumps = out.statements, len(flag.jumps)
        guarded: list[tuple[Origin, list[Node]]] = []
        goes_on = True
        for step in steps:
            if len(flag.jumps) > jumps:
                jumps, out.statements = len(flag.jumps), []
                guarded.append((flag.jumps[-1], out.statements))
            if not (goes_on := step()):
                break
        out.statements = outer
        for origin, body in guarded:
            out.emit(ir.If(flag.variable.expr, tuple(body), origin=origin))
        return goes_on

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
                    self._update(node)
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
                    self.out.trap(ast.unparse(error) if error else "raise")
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
        self.out.wanted_name = name or "shared"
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
        if name in self._cells:
            self._cells[name].assign(value)
        else:
            self.names[name] = self.out.hold(value, name)

    def _element(self, target: ast.expr) -> tuple[Memory, ir.Expr]:
        if isinstance(target, ast.Starred):
            raise self.unsupported(target)
        array = self.evaluate(target.value) if isinstance(target, ast.Subscript) else None
        if not isinstance(array, Memory) or not isinstance(target, ast.Subscript):
            self.out.refuse(
                "only a variable or an array's element can be assigned",
                "use a variable for each item, an array parameter or `vl.shared`",
            )
        return array, memory.position(self.out, array, self.evaluate(target.slice))

    def _update(self, node: ast.AugAssign) -> None:
        out = self.out
        if isinstance(node.target, ast.Name):
            old = self.evaluate(node.target)
            self._bind(
                node.target.id, operators.binary(out, node.op, old, self.evaluate(node.value))
            )
            return
        array, place = self._element(node.target)
        place = out.hold(Value(place, Kind.U32)).expr
        old = memory.load(out, array, place)
        new = operators.binary(out, node.op, old, self.evaluate(node.value))
        memory.store(out, array, place, new)

    def _assert(self, node: ast.Assert) -> bool:
        message = self.evaluate(node.msg) if node.msg else None
        if not isinstance(message, str):
            message = f"assert {ast.unparse(node.test)}"
        holds = self.condition(node.test)
        if isinstance(holds, Value):
            self.out.trap_if(holds.expr.not_(), message)
        elif not holds and isinstance(node.test, ast.Constant):
            self.out.trap(message)
        elif not holds:
            self.out.refuse(f"false at compile time: {message}", "change the constants")
        return holds is not False

    def _return(self, value: Any) -> None:
        out = self.out
        if self.caller is None:
            if value is not None:
                out.refuse("a kernel returns nothing", "store the result in an array parameter")
            out.emit(ir.Return())
            return
        if not self._branches and not any(exits.this_trip.jumps for exits in self._exits):
            self._result = value  # The only return that can be reached: any constant will do.
            self._returns_nothing = value is None
        elif value is None:
            self._returns_nothing = True
        else:
            form = form_of(value)
            if form is None:
                out.refuse(f"cannot choose {describe(value)} at run time", "return a number")
            self._result_cell = self._result_cell or out.cell(self.source.function.__name__, form)
            self._result_cell.assign(value)
        for exits in self._exits:
            exits.leave()

    def _if(self, node: ast.If) -> bool:
        out = self.out
        condition = self.condition(node.test)
        if isinstance(condition, bool):
            return self._block(node.body if condition else node.orelse)
        before = self.names
        bodies, reaching = [], []
        self._branches += 1
        for arm in node.body, node.orelse:
            self.names = dict(before)
            with out.into([]) as statements:
                if self._block(arm):
                    reaching.append((statements, self.names))
            bodies.append(statements)
        self._branches -= 1
        if reaching:
            self.names = self._merge(*reaching) if len(reaching) == 2 else reaching[0][1]
        out.emit(ir.If(condition.expr, *map(tuple, bodies)))
        return bool(reaching)

    def _merge(self, *arms: tuple[list[Node], dict[str, Any]]) -> dict[str, Any]:
        """The names after an `if`. Where the arms disagree, each assigns a new variable."""
        merged = {}
        for name in arms[0][1] | arms[1][1]:
            first, second = values = [names.get(name, _ONE_ARM) for _, names in arms]
            if first is second or identity(first) == identity(second) or isinstance(first, Unset):
                merged[name] = first
            elif (form := common_form(form_of(first), form_of(second))) is None:
                merged[name] = second if isinstance(second, Unset) else _TWO_SORTS
            else:
                merged[name] = self.out.variable(name, form)
                for (statements, _), value in zip(arms, values, strict=True):
                    with self.out.into(statements):
                        self.out.assign(merged[name], value)
        return merged

    @contextmanager
    def _loop(self, node: ast.For | ast.While, *, carries: bool = True) -> Iterator[Exits]:
        """The flags of a loop. With `carries`, the names that it assigns are kept in cells."""
        out = self.out
        assigned = assigned_names(node) if carries else []
        outer_cells, changing = dict(self._cells), set(out.changing)
        for name in assigned:
            value = self.names.get(name, _IN_A_LOOP)
            if (form := form_of(value)) is None:
                self.names[name] = _IN_A_LOOP if isinstance(value, Unset) else _NOT_A_NUMBER
            elif name not in self._cells:
                cell = self._cells[name] = out.cell(name, form)
                cell.assign(value)
                out.changing |= cell.names()
                self.names[name] = cell.value
        running = Flag(out, "running")
        running.raise_()
        exits = Exits(running, Flag(out, "trip") if ast.Continue in _jumps(node) else running)
        before = dict(self.names)
        self._exits.append(exits)
        yield exits
        self._exits.pop()
        if carries:
            self.names, self._cells, out.changing = before, outer_cells, changing

    def _trip(self, exits: Exits, body: list[ast.stmt]) -> bool:
        """One pass through a loop's body. Returns whether another can follow."""
        if exits.this_trip is exits.running:
            return self._block(body)
        exits.this_trip.raise_()
        continues = len(exits.this_trip.jumps) - len(exits.running.jumps)
        return (
            self._block(body) or len(exits.this_trip.jumps) - len(exits.running.jumps) > continues
        )

    def _for(self, node: ast.For) -> bool:
        out = self.out
        sequence = self.evaluate(node.iter)
        array = sequence if isinstance(sequence, Memory) else None
        if array is not None:
            sequence = Range(0, array.shape[0], 1)
        if not isinstance(sequence, range | Range):
            return self._unrolled(node, out.hold(items_of(out, sequence)))
        counter = out.fresh(node.target.id if isinstance(node.target, ast.Name) else "item")
        start, stop, item = count(out, sequence, ir.Var(counter))
        self._branches += 1
        with self._loop(node) as exits, out.into([]) as body:
            if array is not None:
                item = memory.load(out, array, memory.position(out, array, item))
            self._assign(node.target, item)
            self._trip(exits, node.body)
        self._branches -= 1
        if exits.running.jumps:
            body = [exits.running.guard(body)]
        out.emit(ir.Loop(counter, start, stop, tuple(body)))
        return True

    def _unrolled(self, node: ast.For, items: tuple[Any, ...]) -> bool:
        jumps = _jumps(node)
        with self._loop(node, carries=bool(jumps)) as exits:
            before = self.names

            def trip(item: Any) -> bool:
                if jumps:
                    self.names = dict(before)
                self._assign(node.target, item)
                return self._trip(exits, node.body)

            finishes = self._in_order(exits.running, (functools.partial(trip, x) for x in items))
        return finishes or ast.Break in jumps

    def _while(self, node: ast.While) -> bool:
        out = self.out
        counter = out.fresh("trips")
        self._branches += 1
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
        self._branches -= 1
        if condition is False:
            return True
        running = exits.running.variable.expr
        guard = ir.If(running, tuple(body), origin=out.origin())
        # The last trip is there to find the condition false.
        out.emit(Node.loop_for(counter, 0, out.max_trips + 1, [guard]))
        out.trap_if(running, f"`while` went past max_trips={out.max_trips} of `@vy.kernel`")
        return condition is not True or ast.Break in _jumps(node)


def _jumps(loop: ast.For | ast.While) -> set[type]:
    """Which of `break` and `continue` the loop has of its own."""
    found, pending = set[type](), list(loop.body)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.If):
            pending += node.body + node.orelse
        elif isinstance(node, ast.Break | ast.Continue):
            found.add(type(node))
    return found
