"""Launches that go straight to the caller's stream, on any addresses with the same sizes.

They use no memory of the pool but a status, so they need no ticket, and wait for no other stream.
"""

import struct
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any

from vyre_mlir.artifact.plan import Plan, Quantity, Role, Stage
from vyre_mlir.runtime.backends.commands import Dispatch, Handle, Late
from vyre_mlir.runtime.backends.interface import StreamBackend
from vyre_mlir.runtime.launch.binding import Binder, Setup
from vyre_mlir.runtime.launch.choosing import Choice
from vyre_mlir.runtime.launch.memory import Pool
from vyre_mlir.runtime.launch.statuses import Statuses

Allocate = Callable[[int], tuple[int, object]]  # From a size, to an address and what holds it.
_Prepared = tuple[Callable[..., None], list[int]]  # A launcher, and the size of each temporary.

_MOST_CHOICES = 64


class DirectKernel:
    """One kernel's code and status. Both last for good, as a caller's graph may refer to them."""

    def __init__(
        self, pool: Pool, plan: Plan, binder: Binder, code_of: Callable[[Stage], Handle]
    ) -> None:
        self.pool, self.binder, self.code_of = pool, binder, code_of
        self.statuses = Statuses(pool)
        status = self.statuses.buffer_for(plan.faults)
        self.status, self.status_words = status.handle, status.view().cast("I")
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

    def __init__(
        self, kernel: DirectKernel, setup: Setup, names: Sequence[str], has_fixed_choice: bool
    ) -> None:
        backend = kernel.pool.backend
        assert isinstance(backend, StreamBackend)
        self._kernel, self._setup, self._backend = kernel, setup, backend
        self._names, self._lock = names, kernel.pool.queue.lock
        self._choose = None if has_fixed_choice else setup.chooser.choose
        self._prepared: dict[Choice | None, _Prepared] = {}

    def start(
        self, addresses: list[Any], scalars: Mapping[str, bytes], stream: int, allocate: Allocate
    ) -> bool:
        """Launch, unless this call needs the queue, and say whether. It may raise an old fault.

        It uses `addresses` up.
        """
        kernel = self._kernel
        if kernel.is_replaced:
            return False
        if kernel.status_words[0] and not self._backend.is_capturing(stream):
            kernel.pool.queue.faults.raise_any()
        choice = self._choose(scalars) if self._choose else None
        launch, temporaries = self._prepared.get(choice) or self._prepare(choice, scalars)
        if temporaries:
            if self._backend.is_capturing(stream):  # CuPy would give the memory out again.
                return False
            held = list(map(allocate, temporaries))
            addresses += [address for address, _ in held]
        addresses += scalars.values()
        with self._lock:
            launch(stream, addresses)
        return True

    def _prepare(self, key: Choice | None, scalars: Mapping[str, bytes]) -> _Prepared:
        """Lays out the arrays' addresses, those of the temporaries, and then the scalars."""
        kernel, setup = self._kernel, self._setup
        sized = kernel.binder.sized(setup, setup.chooser.choose(scalars))
        given = [*((Role.INPUT, name) for name in self._names), *sized.temporaries]
        buffers = {key: Late(8 * at) for at, key in enumerate(given)}
        sizes = list(map(len, scalars.values()))
        starts = dict(zip(scalars, accumulate(sizes, initial=8 * len(given)), strict=False))
        dispatches = []
        for stage, parts, _, _ in sized.stages:
            bound = [buffers.get(it.key, kernel.status) for it in stage.bindings]
            for workgroups, fixed in parts:
                constants = [
                    Late(starts[str(it.subject)] + 4 * it.index)
                    if it.source is Quantity.WORD
                    else word
                    for it, word in zip(stage.constants, fixed, strict=True)
                ]
                dispatches.append(Dispatch(kernel.code_of(stage), workgroups, constants, bound))
        layout = struct.Struct(f"{len(given)}Q" + "".join(f"{size}s" for size in sizes))
        if len(self._prepared) >= _MOST_CHOICES:
            self._prepared.clear()
        prepared = self._backend.launcher(dispatches, layout), [*sized.temporaries.values()]
        return self._prepared.setdefault(key, prepared)
