"""Fitting barriers, subgroup operations and atomics to what upstream validates and runs."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from vyre_mlir import ir
from vyre_mlir.errors import CompileError
from vyre_mlir.frontend.source import Place
from vyre_mlir.ir import Expr, Node, Origin

_ACROSS_LANES = (ir.SubgroupReduce, ir.SubgroupBallot, ir.SubgroupShuffle)
_PER_THREAD = (ir.InvocationId, ir.LocalId, ir.SubgroupLocalId, ir.Atomic, ir.SubgroupShuffle)


class _Variation:
    """Which expressions can differ between threads, when those of the kinds `sources` can.

    Unlike the validator, this counts a variable assigned under a varying condition as varying.
    The flags of `break` are such variables, and would otherwise hide a barrier that can hang.
    """

    def __init__(self, body: Sequence[Node], sources: tuple[type, ...]) -> None:
        self._sources = sources
        self._variables: set[str] = set()
        known = -1
        while known != len(self._variables):
            known = len(self._variables)
            self._spread(body, False)

    def varies(self, expr: Expr) -> bool:
        if isinstance(expr, self._sources):
            return True
        if isinstance(expr, ir.Var):
            return expr.name in self._variables
        return not isinstance(expr, _ACROSS_LANES) and any(map(self.varies, ir.operands(expr)))

    def diverges(self, node: Node) -> bool:
        return isinstance(node, ir.If | ir.Loop) and any(map(self.varies, ir.operands(node)))

    def _spread(self, body: Sequence[Node], divergent: bool) -> None:
        for node in body:
            inside = divergent or self.diverges(node)
            if isinstance(node, ir.Assign) and (divergent or self.varies(node.value)):
                self._variables.add(node.name)
            elif isinstance(node, ir.Loop) and inside:
                self._variables.add(node.var)
            for inner in ir.bodies(node):
                self._spread(inner, inside)


def _has(nodes: Sequence[ir.Item], kind: type | tuple[type, ...]) -> bool:
    return any(isinstance(item, kind) for item in ir.walk(nodes))


class _Barriers:
    """Checks the barriers, and adds those that subgroup operations need.

    Upstream's reference advances each lane by one statement in turn, so lanes that took different
    paths arrive at a subgroup operation at different times. Only a barrier puts them in step.
    """

    def __init__(self, body: Sequence[Node], places: Mapping[Origin | None, Place]) -> None:
        self._places = places
        self._unproven = _Variation(body, (*_PER_THREAD, *_ACROSS_LANES, ir.Load))
        self._actual = _Variation(body, _PER_THREAD)

    def place(
        self, body: Sequence[Node], fork: Node | None, in_step: bool
    ) -> tuple[tuple[Node, ...], bool]:
        """`fork` is the enclosing statement, if any, that rules a barrier out."""
        result: list[Node] = []
        for node in body:
            inner_fork = fork or (node if self._unproven.diverges(node) else None)
            if isinstance(node, ir.Barrier):
                if fork is not None:
                    raise self._divergent_barrier(node, fork)
                in_step = True
            elif isinstance(node, ir.If):
                then, after_then = self.place(node.then, inner_fork, in_step)
                otherwise, after_otherwise = self.place(node.otherwise, inner_fork, in_step)
                ends = _ends(then) or _ends(otherwise)
                in_step = (
                    after_then and after_otherwise and (ends or not self._actual.diverges(node))
                )
                node = replace(node, then=then, otherwise=otherwise)
            elif isinstance(node, ir.Loop):
                inside, after = self.place(node.body, inner_fork, in_step)
                if in_step and not after:
                    inside, _ = self.place(node.body, inner_fork, False)
                in_step = in_step and after and not self._actual.diverges(node)
                node = self._with_safe_exit(replace(node, body=inside))
            elif not in_step and _has([node], _ACROSS_LANES):
                if fork is not None:
                    raise self._out_of_step(node, fork)
                result.append(ir.Barrier(origin=node.origin))
                in_step = True
            result.append(node)
        return tuple(result), in_step or _ends(result)

    def _with_safe_exit(self, loop: ir.Loop) -> ir.Loop:
        """A loop with a barrier may return only if another barrier follows in the same trip."""
        if not (_has(loop.body, ir.Barrier) and _has(loop.body, ir.Return)):
            return loop
        if isinstance(loop.body[-1], ir.Barrier):
            return loop
        if len(loop.body) == 1 or _ends(loop.body):  # Another statement would undo the early exit.
            leaving = next(node for node in ir.walk(loop.body) if isinstance(node, ir.Return))
            raise self._places[leaving.origin].error(
                "Vyre cannot return from this loop, because it has a barrier",
                "return before the loop, or set a variable and return after it",
            )
        return replace(loop, body=(*loop.body, ir.Barrier(origin=loop.origin)))

    def _divergent_barrier(self, barrier: Node, fork: Node) -> CompileError:
        line = self._places[fork.origin].node.lineno
        if isinstance(fork, ir.Loop):
            cause = f"the bounds of the loop on line {line} are the same in every thread"
            fix = (
                "bound the loop by a constant, a `vl.Const` parameter or the `len()` of a "
                "one-axis array, and test any other limit with an `if` that has no barrier in it"
            )
        else:
            cause = f"every thread takes the same way at line {line}"
            fix = (
                "move the barrier out of the branch, leave early with `return`, or decide from "
                "constants, `vl.Const` parameters, `len()` and `vl.group_id()` alone"
            )
        return self._places[barrier.origin].error(
            f"the whole workgroup must reach a barrier, and Vyre cannot tell that {cause}", fix
        )

    def _out_of_step(self, operation: Node, fork: Node) -> CompileError:
        line = self._places[fork.origin].node.lineno
        return self._places[operation.origin].error(
            "the lanes may reach this subgroup operation at different times, and cannot wait for "
            f"each other inside the branch or loop on line {line}",
            "move the operation out of it, leave early with `return`, or replace the branches "
            "before it with `vl.select`",
        )


def _ends(body: Sequence[Node]) -> bool:
    return bool(body) and isinstance(body[-1], ir.Return | ir.Trap)


def place_barriers(body: Sequence[Node], places: Mapping[Origin | None, Place]) -> Sequence[Node]:
    if not _has(body, (ir.Barrier, *_ACROSS_LANES)):
        return body
    body, _ = _Barriers(body, places).place(body, None, True)

    return _hide_barriers(body, False)


def _hide_barriers(body: Sequence[Node], under_if: bool) -> tuple[Node, ...]:
    """The reference faults if an If around a barrier goes both ways, even on different trips of
    a loop. It does not look inside a Region."""
    result: list[Node] = []
    for node in body:
        if under_if and isinstance(node, ir.Barrier):
            result.append(ir.Region("barrier", None, (node,), origin=node.origin))
        else:
            hide = functools.partial(_hide_barriers, under_if=under_if or isinstance(node, ir.If))
            result.append(ir.map_bodies(node, hide))
    return tuple(result)


def isolate_atomics(body: Sequence[Node]) -> tuple[Node, ...]:
    """One list may not name a buffer both in an atomic and otherwise, even to take its length."""
    uses = [item for node in body for item in (node, *ir.walk(ir.operands(node)))]
    plain = {n for item in uses if not isinstance(item, ir.Atomic) for n in ir.named_buffers(item)}
    result: list[Node] = []
    for node in body:
        update = node.value if isinstance(node, ir.Assign) else None
        if isinstance(update, ir.Atomic) and update.buffer in plain:
            result.append(ir.Region("atomic", None, (node,), origin=node.origin))
        else:
            result.append(ir.map_bodies(node, isolate_atomics))
    return tuple(result)
