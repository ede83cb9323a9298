"""The adjoint of a program, and how it is run."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from vyre_mlir import ir
from vyre_mlir.analysis.effects import effects_of
from vyre_mlir.analysis.grid import Grid
from vyre_mlir.autodiff import names, ssa
from vyre_mlir.autodiff.activity import Flow, Inputs
from vyre_mlir.autodiff.derivation import derive
from vyre_mlir.autodiff.host import Host
from vyre_mlir.autodiff.indices import Threads
from vyre_mlir.autodiff.launches import Launch, Planner, launch
from vyre_mlir.autodiff.machines import Machine
from vyre_mlir.autodiff.reading import read
from vyre_mlir.autodiff.threads import ThreadRule
from vyre_mlir.errors import InputError
from vyre_mlir.ir import DataType
from vyre_mlir.program import Program, Registry, prepare
from vyre_mlir.program.arrays import numpy_dtype
from vyre_mlir.program.bindings import WORDS

Input = str | tuple[str, int]  # A buffer, or one scalar of a buffer.
_PLANS_KEPT = 64


def differentiate(
    program: Program,
    inputs: Iterable[Input],
    outputs: Iterable[str],
    *,
    registry: Registry | None = None,
) -> Adjoint:
    """The adjoint that takes the cotangents of `outputs` to those of `inputs`.

    Raises `GradientError`, with the source line, for what has no derivative that we can compute.
    """
    program = prepare(program, registry, lower_collectives=True)
    return Adjoint(program, _inputs(program, inputs), _floats(program, outputs, "an output"))


def dependents(
    program: Program, inputs: Iterable[Input], *, registry: Registry | None = None
) -> list[str]:
    """The written buffers whose contents after a run change with small changes of `inputs`."""
    program = prepare(program, registry, lower_collectives=True)
    with _refusing_depth():
        code = read(program)
    varied = Flow(code, _inputs(program, inputs)).varied
    written = (each for each in program.buffers() if each.name not in code.fixed)
    return [each.name for each in written if each.name in varied and each.is_returned()]


class Adjoint:
    """`cotangents` has the element of each array that `run` updates, by the name of its buffer.

    `needs` lists the buffers whose contents from before the forward run it reads.
    """

    def __init__(self, program: Program, inputs: Inputs, outputs: Sequence[str]) -> None:
        self._buffers = {
            it.name: it for it in program.buffers() if it.access is not ir.Access.WORKGROUP
        }
        with _refusing_depth():
            self._source, self._inputs = read(program), inputs
        # What a run leaves of an input that it writes is an output too.
        effects = effects_of(program.entry())
        self._outputs = [*outputs, *filter(effects.may_write, inputs)]
        self.cotangents = {name: self._cotangent_element(name) for name in (*inputs, *outputs)}
        self._rule = ThreadRule(self._source, program.workgroup_size())
        self._planner = functools.cache(self._make_planner)
        self._setting = functools.lru_cache(_PLANS_KEPT)(self._make_setting)
        self._plan = functools.lru_cache(_PLANS_KEPT)(Planner.plan)
        usual = self._planner(self._rule.usual)
        self.program, self.needs = usual.whole.program, self._needs_of(usual)
        self._originals = {
            derived(name): name
            for name in self._buffers
            for derived in (names.copy, names.cotangent)
        }

    def _needs_of(self, planner: Planner) -> tuple[str, ...]:
        used = set(planner.whole.buffers)
        supplied = (name for name, buffer in self._buffers.items() if buffer.is_supplied())
        return tuple(name for name in supplied if name in used or names.copy(name) in used)

    def _cotangent_element(self, name: str) -> DataType:
        return ssa.TYPES[ssa.FLOAT_ELEMENTS[self._buffers[name].element]]

    def _make_planner(self, threads: Threads) -> Planner:
        with _refusing_depth():
            return Planner(derive(self._source, self._inputs, self._outputs, threads), threads)

    def _make_setting(
        self, grid: Grid, lengths: Sequence[int], scalars: bytes
    ) -> tuple[Planner, Host]:
        by_name = dict(zip(self._buffers, lengths, strict=True))
        by_name |= {derived: by_name[name] for derived, name in self._originals.items()}
        host = Host(by_name, scalars, {names.groups(axis): it for axis, it in enumerate(grid)})
        counts = self._rule.counts(grid, host)
        host = host.given({names.threads(axis): it for axis, it in enumerate(counts)})
        threads = self._rule.threads(counts, host)
        if not set(self._needs_of(self._planner(threads))).issubset(self.needs):
            # Knowing more has split two indices in different ways, and so called for a log.
            threads = Threads(
                threads.workgroup, tuple(sorted({*threads.axes, *self._rule.usual.axes}))
            )
        return self._planner(threads), host

    def run(
        self,
        machine: Machine,
        values: Mapping[str, Any],
        cotangents: Mapping[str, Any],
        grid: Sequence[int],
    ) -> None:
        """Updates `cotangents` in place, for a forward run on `values` with this `grid`.

        The gradient of an input that is only read is added to its array. The array of a written
        buffer holds the cotangent of its contents after the run. If that buffer is an input, the
        array is left with that of its contents before the run, and otherwise with anything.

        `values` has each supplied buffer as it was before the run. For one that is not in `needs`,
        the number of its elements will do.
        """
        x, y, z = (*grid, 1, 1)[:3]
        grid, lengths = (x, y, z), self._lengths(values, cotangents)
        scalars = values.get(WORDS, b"")
        scalars = scalars if isinstance(scalars, bytes) else machine.read(scalars).tobytes()
        planner, host = self._setting(grid, lengths, scalars)
        if not host.threads or not planner.derivation.ops:
            return
        arrays = {name: values[name] for name in self.needs}
        arrays |= {names.cotangent(name): cotangents[name] for name in self.cotangents}
        log, depth = planner.derivation.log, 0
        if log is not None and log.depth is None:
            measured = arrays | {names.DEPTH: machine.zeros(1, DataType.U32)}
            self._launch(machine, launch(planner.measuring, host, grid), measured, host)
            depth = int(machine.read(measured.pop(names.DEPTH))[0])
        for each in self._plan(planner, host, grid, machine.tuning, depth):
            self._launch(machine, each, arrays, host)

    def _lengths(self, values: Mapping[str, Any], cotangents: Mapping[str, Any]) -> tuple[int, ...]:
        """The number of elements of each buffer. Raises `InputError` if the arrays do not fit."""
        lengths = {}
        for name, buffer in self._buffers.items():
            value = values.get(name) if buffer.is_supplied() else buffer.count
            if value is None or (isinstance(value, int) and name in self.needs):
                raise InputError(
                    f"there is no data for {name!r}", fix="give it as it was before the forward run"
                )
            lengths[name] = _length(buffer.element, value)
        for name, element in self.cotangents.items():
            if name not in cotangents or _length(element, cotangents[name]) != lengths[name]:
                raise InputError(
                    f"the cotangent of {name!r} is missing, or has another size than the buffer",
                    fix=f"give an array of {lengths[name]:,} elements of {element}",
                )
        if len({id(cotangents[name]) for name in self.cotangents}) < len(self.cotangents):
            raise InputError("two buffers have the same cotangent array", fix="give each its own")
        return tuple(lengths.values())

    def _launch(self, machine: Machine, launch: Launch, arrays: dict[str, Any], host: Host) -> None:
        for name, (length, element, is_zeroed) in launch.scratch.items():
            arrays[name] = (machine.zeros if is_zeroed else machine.empty)(length, element)
        for name in launch.stage.buffers:
            if name not in arrays:
                arrays[name] = self._start(machine, name, arrays, host)
        buffers = {name: arrays[name] for name in launch.stage.buffers}
        if launch.words:
            buffers[names.WORDS] = launch.words
        machine.launch(launch.stage.program, buffers, launch.grid)
        if names.FOLDED in launch.scratch:
            arrays[names.PARTIALS] = arrays.pop(names.FOLDED)

    def _start(self, machine: Machine, name: str, arrays: Mapping[str, Any], host: Host) -> Any:
        """A written buffer's copy, an intermediate one's cotangent, or an output's zeros."""
        original = self._originals.get(name, name)
        if name == names.copy(original) and original in self.needs:
            array, dtype = arrays[original], numpy_dtype(self._buffers[original].element)
            return machine.copy(np.frombuffer(array, dtype) if isinstance(array, bytes) else array)
        is_cotangent = name == names.cotangent(original)
        assert is_cotangent or not self._buffers[original].is_supplied()
        element = (
            self._cotangent_element(original) if is_cotangent else self._buffers[original].element
        )
        return machine.zeros(host.lengths[original], element)


@contextlib.contextmanager
def _refusing_depth() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise ssa.refusal(
            None,
            "a program with so many nested branches and early returns",
            "join their conditions, or split it into several launches",
        ) from None


def _length(element: DataType, value: Any) -> int:
    if isinstance(value, int):
        return value
    return element.element_count(len(value) if isinstance(value, bytes) else value.nbytes)


def _floats(program: Program, names: Iterable[str], role: str) -> list[str]:
    floats = [
        each.name
        for each in program.buffers()
        if each.element in ssa.FLOAT_ELEMENTS and each.access is not ir.Access.WORKGROUP
    ]
    chosen = [names] if isinstance(names, str) else list(names)
    for name in chosen:
        if name not in floats:
            raise InputError(
                f"{name!r} cannot be {role} of a gradient, since it is not a buffer of floats",
                fix=f"choose among {', '.join(map(repr, floats))}" if floats else "",
            )
    return chosen


def _inputs(program: Program, inputs: Iterable[Input]) -> Inputs:
    chosen: dict[str, set[int] | None] = {}
    for each in [inputs] if isinstance(inputs, str) else inputs:
        if isinstance(each, str):
            chosen[each] = None
        elif (positions := chosen.setdefault(each[0], set())) is not None:
            positions.add(each[1])
    _floats(program, chosen, "an input")
    return chosen
