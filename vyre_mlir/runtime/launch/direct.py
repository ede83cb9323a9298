"""Launches that go straight to the caller's stream, on any addresses with the same sizes.

They use no memory of the pool but a status, so they need no ticket, and wait for no other stream.
"""

from collections.abc import Callable, Collection, Mapping, Sequence

from vyre_mlir.artifact.plan import Plan, Role, Stage
from vyre_mlir.runtime.backends.commands import Handle
from vyre_mlir.runtime.backends.interface import StreamBackend
from vyre_mlir.runtime.launch.binding import Binder, Setup
from vyre_mlir.runtime.launch.choosing import Choice
from vyre_mlir.runtime.launch.memory import Pool
from vyre_mlir.runtime.launch.sizing import PushedWords
from vyre_mlir.runtime.launch.statuses import Statuses

Allocate = Callable[[int], tuple[int, object]]  # From a size, to an address and what holds it.
# A dispatch: its code and workgroups, where each of its buffers stands among the addresses, its
# constants, and which of those come from the scalars.
_Step = tuple[Handle, Sequence[int], list[int], Sequence[int], Sequence[PushedWords]]

_MOST_CHOICES = 64


class DirectKernel:
    """One kernel's code and status. Both last for good, as a caller's graph may refer to them."""

    def __init__(
        self, pool: Pool, plan: Plan, binder: Binder, code_of: Callable[[Stage], Handle]
    ) -> None:
        self.pool, self.binder, self.code_of = pool, binder, code_of
        self.statuses = Statuses(pool)
        self.status = self.statuses.buffer_for(plan.faults).handle
        self.is_replaced = False  # By tuning.
        pool.queue.keep_for_callers(self, self.statuses if plan.faults else None)

    @staticmethod
    def suits(plan: Plan, names: Sequence[str]) -> bool:
        """Whether the host has nothing to wait for, and nothing to provide but these arrays."""
        roles = {it.role for stage in plan.stages for it in stage.bindings}
        return (
            roles.isdisjoint((Role.OUTPUT, Role.LOG, Role.PARAMETERS))
            and all(fault.deferred for fault in plan.faults)
            and plan.bound_inputs() <= set(names)
            and plan.pushed_inputs().isdisjoint(names)
        )


class DirectLaunch:
    """Launches with one grid, on arrays of these names. Threads may share it."""

    def __init__(self, kernel: DirectKernel, setup: Setup, names: Sequence[str]) -> None:
        backend = kernel.pool.backend
        assert isinstance(backend, StreamBackend)
        self._kernel, self._setup, self._backend = kernel, setup, backend
        self._queue = kernel.pool.queue
        self._keys = [*((Role.INPUT, name) for name in names), (Role.STATUS, "status")]
        self._prepared: dict[Choice, tuple[list[_Step], Collection[int]]] = {}
        self._latest: tuple[object, list[_Step], Collection[int]] = None, [], ()

    def start(
        self, addresses: list[int], scalars: Mapping[str, bytes], stream: int, allocate: Allocate
    ) -> bool:
        """Launch, unless this call needs the queue, and say whether. It may raise an old fault."""
        kernel, backend = self._kernel, self._backend
        if kernel.is_replaced:
            return False
        if kernel.statuses.has_fault() and not backend.is_capturing(stream):
            self._queue.faults.raise_any()
        known, steps, temporaries = self._latest
        if scalars != known:
            _, steps, temporaries = self._latest = scalars, *self._steps(scalars)
        addresses.append(kernel.status)
        if temporaries:
            if backend.is_capturing(stream):  # CuPy would give the memory out again.
                return False
            held = list(map(allocate, temporaries))
            addresses += [address for address, _ in held]
        with self._queue.lock:
            for code, workgroups, places, constants, _ in steps:
                buffers = [addresses[it] for it in places]
                backend.launch(code, workgroups, constants, buffers, stream)
        return True

    def _steps(self, scalars: Mapping[str, bytes]) -> tuple[list[_Step], Collection[int]]:
        """The dispatches for these scalars, and the size of each temporary."""
        choice = self._setup.chooser.choose(scalars)
        if (prepared := self._prepared.get(choice)) is None:
            if len(self._prepared) >= _MOST_CHOICES:
                self._prepared.clear()
            prepared = self._prepared[choice] = self._prepare(choice)
        steps: list[_Step] = []
        for code, workgroups, places, fixed, pushed in prepared[0]:
            constants = [*fixed]
            for name, slots, unpack in pushed:
                constants[slots] = unpack(scalars[name])
            steps.append((code, workgroups, places, constants, pushed))
        return steps, prepared[1]

    def _prepare(self, choice: Choice) -> tuple[list[_Step], Collection[int]]:
        sized = self._kernel.binder.sized(self._setup, choice)
        keys = [*self._keys, *sized.temporaries]
        steps: list[_Step] = []
        for stage, dispatches, pushed, _ in sized.stages:
            places = [keys.index(it.key) for it in stage.bindings]
            code = self._kernel.code_of(stage)
            steps += [(code, groups, places, fixed, pushed) for groups, fixed in dispatches]
        return steps, sized.temporaries.values()
