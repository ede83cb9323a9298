"""Adapts barriers and subgroup operations to upstream's validator and reference."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from vyre_mlir import ir
from vyre_mlir.analysis.effects import effects_of
from vyre_mlir.analysis.uniformity import Divergence
from vyre_mlir.errors import CompileError
from vyre_mlir.frontend.places import Place
from vyre_mlir.ir import Effect, Node, Origin


def _has(nodes: Sequence[ir.Item], kind: type) -> bool:
    return any(isinstance(item, kind) for item in ir.walk(nodes))


class _BarrierPlacement:
    """Refuses barriers in divergent code, and adds those that subgroup operations need.

    Upstream's reference runs the lanes round-robin, one statement at a time. Lanes that took
    different paths therefore reach a subgroup operation at different times, unless a barrier has
    made them converge again.
    """

    def __init__(self, body: Sequence[Node], places: Mapping[Origin | None, Place]) -> None:
        self._places = places
        # The first says where a barrier is allowed, and the second where one is needed.
        self._unproven = Divergence(body, pessimistic=True)
        self._actual = Divergence(body)

    def place(
        self, body: Sequence[Node], fork: Node | None, converged: bool
    ) -> tuple[tuple[Node, ...], bool]:
        """Returns `body` with the barriers added, and whether the lanes are converged after it.

        `converged` says whether they are converged before it. `fork` is the outermost enclosing If
        or Loop that may diverge, if there is one. No barrier is allowed inside such a statement.
        """
        result: list[Node] = []
        for node in body:
            inner_fork = fork or (node if self._unproven.diverges(node) else None)
            if isinstance(node, ir.Barrier):
                if fork is not None:
                    raise self._divergent_barrier(node, fork)
                converged = True
            elif isinstance(node, ir.If):
                then, after_then = self.place(node.then, inner_fork, converged)
                otherwise, after_otherwise = self.place(node.otherwise, inner_fork, converged)
                ends = _terminates(then) or _terminates(otherwise)
                converged = (
                    after_then and after_otherwise and (ends or not self._actual.diverges(node))
                )
                node = replace(node, then=then, otherwise=otherwise)
            elif isinstance(node, ir.Loop):
                inside, after = self.place(node.body, inner_fork, converged)
                if converged and not after:
                    inside, _ = self.place(node.body, inner_fork, False)
                converged = converged and after and not self._actual.diverges(node)
                node = self._with_safe_exit(replace(node, body=inside))
            elif not converged and effects_of([node]).has(Effect.CROSSES_LANES):
                if fork is not None:
                    raise self._not_converged(node, fork)
                result.append(ir.Barrier(origin=node.origin))
                converged = True
            result.append(node)
        return tuple(result), converged or _terminates(result)

    def _with_safe_exit(self, loop: ir.Loop) -> ir.Loop:
        """Ends the loop's body with a barrier if the body has both a barrier and a Return.

        The validator allows a Return in such a loop only if a barrier follows in the same
        iteration.
        """
        if not (_has(loop.body, ir.Barrier) and _has(loop.body, ir.Return)):
            return loop
        if isinstance(loop.body[-1], ir.Barrier):
            return loop
        # No barrier may follow a final Return. And a loop exits early only while its flag's guard
        # is its whole body, so none can be added after that either.
        if len(loop.body) == 1 or _terminates(loop.body):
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

    def _not_converged(self, operation: Node, fork: Node) -> CompileError:
        line = self._places[fork.origin].node.lineno
        return self._places[operation.origin].error(
            "the lanes may reach this subgroup operation at different times, and cannot wait for "
            f"each other inside the branch or loop on line {line}",
            "move the operation out of it, leave early with `return`, or replace the branches "
            "before it with `vl.select`",
        )


def _terminates(body: Sequence[Node]) -> bool:
    return bool(body) and isinstance(body[-1], ir.Return | ir.Fail)


def place_barriers(body: Sequence[Node], places: Mapping[Origin | None, Place]) -> Sequence[Node]:
    """Checks the kernel's own barriers, and adds those that its subgroup operations need."""
    if not effects_of(body).cooperates:
        return body
    body, _ = _BarrierPlacement(body, places).place(body, None, True)
    return _hide_barriers(body, False)


def _hide_barriers(body: Sequence[Node], under_if: bool) -> tuple[Node, ...]:
    """Wraps in a Region each barrier that stands under an If.

    Upstream's reference faults if an If around a barrier goes both ways, even when it does so in
    different iterations of a loop. That check does not look inside a Region.
    """
    result: list[Node] = []
    for node in body:
        if under_if and isinstance(node, ir.Barrier):
            result.append(ir.Region("barrier", None, (node,), origin=node.origin))
        else:
            hide = functools.partial(_hide_barriers, under_if=under_if or isinstance(node, ir.If))
            result.append(ir.map_bodies(node, hide))
    return tuple(result)
