"""Runs statements for all the invocations of a batch, in lockstep.

Every invocation finishes a statement before any starts the next, which is one of the orders that a
device may choose. A barrier therefore has nothing to wait for.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from vyre_mlir import ir
from vyre_mlir.errors import CompileError, KernelFault
from vyre_mlir.reference import native
from vyre_mlir.reference.copies import Copies
from vyre_mlir.reference.expressions import Evaluator, Observers, hook_of
from vyre_mlir.reference.invocations import Batch, Invocations, Variable, unbound
from vyre_mlir.reference.memory import BufferState, LocalArray
from vyre_mlir.reference.races import Action
from vyre_mlir.reference.values import Value, pick, truth


class Executor(Evaluator):
    """Runs one stage over one batch."""

    def __init__(
        self,
        batch: Batch,
        buffers: Mapping[str, BufferState],
        variables: dict[str, Variable],
        observers: Observers,
    ) -> None:
        super().__init__(batch, buffers, variables, observers)
        self._copies = Copies(buffers)
        self._running = np.ones(len(batch), bool)
        # Counts the Returns executed, so that a loop can cheaply see that nobody has returned.
        self._returns = 0

    def run(self, stage: Iterable[ir.Node]) -> None:
        """Run a stage. Its top-level variables stay bound, because later stages may use them."""
        try:
            self._sequence(stage, Invocations(self.batch, np.arange(len(self.batch))))
        except (KernelFault, CompileError) as error:
            raise error if error.place else error.within(ir.describe(self._statement)) from None
        self._copies.require_finished()

    def _sequence(self, body: Iterable[ir.Node], active: Invocations | None) -> None:
        for node in body:
            if active is None:
                return
            self._statement = node
            if self.monitor:
                self.monitor.start_statement(node)
            returns = self._returns
            _RULES[type(node)](self, node, active)
            if self._returns != returns:
                active = active.where(self._running[active.numbers])

    def _scope(self, body: Iterable[ir.Node], active: Invocations | None) -> None:
        outer = len(self.variables)
        self._sequence(body, active)
        while len(self.variables) > outer:
            self.variables.popitem()

    def _block(self, node: ir.Block | ir.Region, active: Invocations) -> None:
        self._scope(node.body, active)

    def _let(self, node: ir.Let, active: Invocations) -> None:
        self.variables[node.name] = Variable(node.name, active, self.evaluate(node.value, active))

    def _assign(self, node: ir.Assign, active: Invocations) -> None:
        value = self.evaluate(node.value, active)
        if node.name in self.variables:
            self.variables[node.name].write(active, value)
        elif node.name in self.buffers:
            raise CompileError(f"{node.name!r} is a buffer, not a variable", fix="use a Store")
        else:
            raise unbound(node.name)

    def _store(self, node: ir.Store, active: Invocations) -> None:
        index = self.position(Action.STORE, node, active)
        self.buffers[node.buffer].store(index, self.evaluate(node.value, active), active)

    def _local(self, node: ir.Local, active: Invocations) -> None:
        array = self.buffers[node.buffer]
        assert isinstance(array, LocalArray)
        array.clear(active)

    def _if(self, node: ir.If, active: Invocations) -> None:
        condition = truth(self.evaluate(node.cond, active))
        self._scope(node.then, active.where(condition))
        if node.otherwise:
            self._scope(node.otherwise, active.where(~condition))

    def _loop(self, node: ir.Loop, active: Invocations) -> None:
        counter = self.word(node.from_, active, "loop's start")
        end = self.word(node.to, active, "loop's end")
        flag = _flag_of(node)
        returns = self._returns
        while True:
            going = counter < end
            if flag is not None and going.any():
                going = going & truth(self.evaluate(flag, active))
            if self._returns != returns:
                going, returns = going & self._running[active.numbers], self._returns
            remaining = active.where(going)
            if remaining is None:
                break
            if remaining is not active:
                active, counter, end = remaining, pick(counter, going), pick(end, going)
            self.variables[node.var] = Variable(node.var, active, counter)
            self._scope(node.body, active)
            counter = counter + 1
        self.variables.pop(node.var, None)

    def _return(self, node: ir.Return, active: Invocations) -> None:
        self._running[active.numbers] = False
        self._returns += 1

    def _barrier(self, node: ir.Barrier, active: Invocations) -> None:
        if not active.is_whole:
            arrived = np.bincount(active.workgroups, minlength=self.batch.count)
            running = self._running.reshape(self.batch.count, -1).sum(axis=1)
            if ((arrived > 0) & (arrived < running)).any():
                raise KernelFault(
                    "only part of a workgroup reaches the barrier",
                    fix="make the conditions and loop bounds around it uniform",
                )
        if self.monitor:
            self.monitor.barrier(active)

    def _start_copy(self, node: ir.AsyncLoad | ir.AsyncStore, active: Invocations) -> None:
        offset = self.word(node.offset, active, "offset")
        self._copies.start(node, offset, self.word(node.size, active, "size"), active)

    def _wait(self, node: ir.AsyncWait, active: Invocations) -> None:
        self._copies.wait(node.tag, active)

    def _trap(self, node: ir.Trap, active: Invocations) -> None:
        address = self.word(node.address, active, "address")[0]
        invocation = tuple(self.ids(active).invocation[:, 0].tolist())
        raise KernelFault(
            f"invocation {invocation} trapped with tag {node.tag!r} at address {address}",
            fix="give the program inputs that do not lead to this Trap",
        )

    def _fail(self, node: ir.Fail, active: Invocations) -> None:
        cause = native.cause(node.message, self._shown(node, active), active, 0)
        raise KernelFault(cause, fix=node.fix, place=ir.place_of(node))

    def _print(self, node: ir.Print, active: Invocations) -> None:
        values = self._shown(node, active)
        if self.prints:
            self.prints.record(node.message, values, self.ids(active).invocation)

    def _shown(self, node: ir.Fail | ir.Print, active: Invocations) -> list[Value]:
        values = [self.evaluate(each, active) for each in node.values]
        native.check_shown(node.message, values)
        return values

    def _resume(self, node: ir.Resume, active: Invocations) -> None:
        raise KernelFault("a Trap ends the run, so nothing can resume", fix="remove the Resume")

    def _run_extension(self, node: ir.OpaqueNode, active: Invocations) -> None:
        storage = {
            name: buffer.bytes()
            for name, buffer in self.buffers.items()
            if buffer.declaration.access is not ir.Access.WORKGROUP
            and not isinstance(buffer, LocalArray)
        }
        hook_of(node.extension)(self.ids(active), storage)


def _flag_of(loop: ir.Loop) -> ir.Var | None:
    """The variable `flag` in `loop { if flag { ... } }`. Once it is false, the loop can stop."""
    match loop.body:
        case (ir.If(cond=ir.Var(name=name) as flag, otherwise=()),) if name != loop.var:
            return flag
    return None


_RULES: dict[type[ir.Node], Callable[[Executor, Any, Invocations], None]] = {
    ir.Let: Executor._let,
    ir.Assign: Executor._assign,
    ir.Store: Executor._store,
    ir.Local: Executor._local,
    ir.If: Executor._if,
    ir.Loop: Executor._loop,
    ir.Block: Executor._block,
    ir.Region: Executor._block,
    ir.Return: Executor._return,
    ir.Barrier: Executor._barrier,
    ir.AsyncLoad: Executor._start_copy,
    ir.AsyncStore: Executor._start_copy,
    ir.AsyncWait: Executor._wait,
    ir.Trap: Executor._trap,
    ir.Resume: Executor._resume,
    ir.OpaqueNode: Executor._run_extension,
    ir.Fail: Executor._fail,
    ir.Print: Executor._print,
    ir.Remark: lambda *_: None,
    # The grid was read before the run started.
    **dict.fromkeys((ir.IndirectDispatch, ir.Threads), lambda *_: None),
}
