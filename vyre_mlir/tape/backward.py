"""The backward pass, in three sweeps over a tape's entries.

The first finds those that can reach an output. The second finds what in them varies with the
inputs, and refuses what the host may have computed from that. The third carries the cotangents.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vyre_mlir.autodiff import GradientError
from vyre_mlir.runtime.array import Array
from vyre_mlir.tape.contents import copy_on
from vyre_mlir.tape.cotangents import Cotangents, Place, place_of
from vyre_mlir.tape.rules import Names
from vyre_mlir.tape.steps import Change, Constant, Doubt, Entry, Result, Step
from vyre_mlir.tape.windows import COTANGENTS, Block, Dtype, Window

_FIXES = {
    Doubt.MADE: "compute it with a kernel or `ops`. If it is a constant, make it before the tape, "
    "or pass it through `tape.constant`",
    Doubt.FILLED: "fill it with a kernel or `ops`. If it is a constant, call `tape.constant` on it "
    "after filling it",
    Doubt.NUMBER: "pass the array or the result itself, and do the arithmetic in the kernel. If it "
    "is a constant, pass it through `tape.constant`",
    Doubt.GRADIENT: "pass it through `tape.constant` to leave those out",
}


class _Active(NamedTuple):
    """A step that something varied enters."""

    step: Step
    inputs: Names
    dependents: Names
    cleared: list[Window]  # What it replaces, where that was varied before.
    first_varied: list[Place]


def reaching(entries: Sequence[Entry], outputs: Sequence[Window]) -> tuple[set[Step], set[Block]]:
    """The steps and the blocks from which a chain of steps leads to an output."""
    steps, blocks = set(), {it.block.root for it in outputs}
    wanted = set(blocks)  # Those whose chain no constant has cut.
    for entry in reversed(entries):
        if isinstance(entry, Step):
            used = {name: it.block.root for name, it in entry.windows.items()}
            written = [used.get(name) for name in entry.rule.writes]
            if not blocks.isdisjoint(written):
                blocks.update(used.values())
            if not wanted.isdisjoint(written):
                wanted.update(used.values())
                steps.add(entry)
        elif isinstance(entry, Constant) and entry.window.is_whole:
            wanted.discard(entry.window.block.root)
    return steps, blocks


class _Variation:
    """Follows what depends on the inputs. If any numbers of a place do, all are taken to."""

    def __init__(self, inputs: Sequence[Window], steps: set[Step], blocks: set[Block]) -> None:
        self._steps, self._blocks = steps, blocks
        self._inputs = {it.block.root for it in inputs}
        self._varied: dict[Block, dict[Dtype, set[Window]]] = collections.defaultdict(dict)
        self._host_sees_arrays = any(it.block.root.is_visible for it in inputs)
        self._host_sees_number = self._host_sees_scalar = False
        for window in inputs:
            self._vary(window)

    def _vary(self, window: Window) -> None:
        self._varied[window.block.root].setdefault(window.dtype, set()).add(window)

    def _is_varied(self, window: Window) -> bool:
        return window.dtype in self._varied.get(window.block.root, ())

    def active(self, entries: Sequence[Entry]) -> Iterator[_Active | Constant | Change]:
        for entry in entries:
            if isinstance(entry, Step):
                yield from self._follow(entry)
            else:
                for dtype, windows in self._varied.get(entry.window.block.root, {}).items():
                    if dtype == entry.window.dtype:
                        yield entry
                    else:
                        met = filter(entry.window.overlaps, windows)
                        yield from (entry._replace(window=it) for it in met)

    def _follow(self, step: Step) -> Iterator[_Active]:
        rule, windows, counts = step.rule, step.windows, step in self._steps
        if counts:
            self._check(step)
        varied = {name for name, window in windows.items() if self._is_varied(window)}
        cleared = [] if step.created else [windows[it] for it in varied.intersection(rule.replaces)]
        inputs = frozenset(varied.difference(rule.replaces))
        found = (rule.dependents(inputs) if counts else rule.writes) if inputs else ()
        written = {name: windows[name] for name in found if name in windows}
        first_varied = [place_of(it) for it in written.values() if not self._is_varied(it)]
        for name, window in written.items():
            block = window.block.root
            if window.is_float:
                self._vary(window)
                self._host_sees_arrays |= block.is_visible
                self._host_sees_scalar |= block.space is None
                # One number that leads nowhere on the tape is there for the host to use.
                is_on_host = block.is_visible or block.space is None
                self._host_sees_number |= (
                    is_on_host and window.size == 1 and block not in self._blocks
                )
            elif counts:
                raise _bits_error(step, name)
        if counts and (inputs or cleared):
            yield _Active(step, inputs, frozenset(written), cleared, first_varied)

    def _check(self, step: Step) -> None:
        for name, window in step.windows.items():
            for dtype, others in self._varied.get(window.block.root, {}).items():
                if dtype != window.dtype and any(map(window.overlaps, others)):
                    raise _bits_error(step, name)
        for name, doubt in step.doubts:
            own = step.windows.get(name)
            if own and own.block.root in self._inputs:
                continue
            if doubt is Doubt.NUMBER:
                # Arithmetic on a scalar result gives a NumPy scalar, which has a window.
                is_possible = self._host_sees_number or bool(own and self._host_sees_scalar)
            else:
                is_possible = self._host_sees_arrays or doubt is Doubt.GRADIENT
            if is_possible:
                raise GradientError(
                    f"{_argument(step, name)} {doubt.value}, so the tape cannot tell how it "
                    "depends on the inputs",
                    fix=_FIXES[doubt],
                )


def _argument(step: Step, name: str) -> str:
    return describe(step.rule.label, name)


def describe(label: str, name: str) -> str:
    return f"{name if ' ' in name else f'`{name}`'} of {label}"


def _bits_error(step: Step, name: str) -> GradientError:
    return GradientError(
        f"{_argument(step, name)} holds floats that depend on the inputs, but as another type",
        fix="keep them in arrays of floats, or of structs whose fields all have one type",
    )


def active_entries(
    entries: Sequence[Entry], inputs: Sequence[Window], steps: set[Step], blocks: set[Block]
) -> list[_Active | Constant | Change]:
    return list(_Variation(inputs, steps, blocks).active(entries))


def windows_of(active: Sequence[_Active | Constant | Change]) -> Iterator[Window]:
    for entry in active:
        if isinstance(entry, _Active):
            yield from entry.cleared
            yield from (entry.step.windows[name] for name in entry.inputs | entry.dependents)
        else:
            yield entry.window


def carry(active: Sequence[_Active | Constant | Change], cotangents: Cotangents) -> None:
    """Takes the cotangents from the end of the tape to its start."""
    repeats = _Repeats()
    for entry in reversed(active):
        if isinstance(entry, _Active):
            _pull_back(entry, cotangents, repeats)
            for place in entry.first_varied:
                cotangents.drop(place)
        elif isinstance(entry, Constant):
            cotangents.clear(entry.window)
        elif not cotangents.is_zero(entry.window):
            raise GradientError(
                f"something that the tape does not record changed {entry.where}",
                fix="change it with a kernel or `ops`. If its new contents are constants, call "
                "`tape.constant` on it after the change",
            )


def _pull_back(entry: _Active, cotangents: Cotangents, repeats: _Repeats) -> None:
    step, rule, windows = entry.step, entry.step.rule, entry.step.windows
    written = entry.dependents | entry.inputs.intersection(rule.writes)
    outputs = frozenset(name for name in written if cotangents.is_live(windows[name]))
    inputs = entry.inputs.difference(set(rule.writes) - outputs - set(rule.reads))
    names = (inputs | outputs).difference(rule.scalars) if inputs and outputs else frozenset()
    # A rule updates each cotangent in place, so one that is strided or shared is lent as a copy.
    others = [windows[name] for name in names] + entry.cleared
    arrays, lent = {}, []
    for name in names:
        window = windows[name]
        uses = sum(map(window.may_overlap, others)) - (
            name in rule.replaces and window in entry.cleared
        )
        if window.is_contiguous and uses == 1:
            arrays[name] = cotangents.view(window, rule.device)
        elif name in rule.writes:
            arrays[name] = cotangents.read(window, rule.device)
            lent.append(name)
        else:
            arrays[name] = Array.zeros(window.size, COTANGENTS[window.dtype], rule.device)
            lent.append(name)
    for name in inputs.intersection(lent, rule.writes):
        cotangents.clear(windows[name], rule.device)
    if names:
        arrays |= _of_scalars(step, inputs, cotangents)
        rule.pull_back(repeats.values_of(step), arrays, inputs, outputs)
    for window in entry.cleared:
        cotangents.clear(window, rule.device)
    for name in inputs.intersection(lent):
        cotangents.add(windows[name], arrays[name])


def _of_scalars(step: Step, inputs: Names, cotangents: Cotangents) -> dict[str, Array]:
    rule, slots = step.rule, collections.defaultdict(list)
    for name, (buffer, position) in rule.scalars.items():
        if name in inputs:
            slots[buffer].append((position, step.windows[name]))
    return {
        buffer: cotangents.of_scalars(tuple(each), *rule.form_of(buffer), rule.device)
        for buffer, each in slots.items()
    }


class _Repeats:
    """Computes again what the steps since a checkpoint wrote. It keeps that for one stretch."""

    def __init__(self) -> None:
        self._results: dict[Result, Array] = {}
        self._stretch = -1

    def values_of(self, step: Step) -> dict[str, Array]:
        if step.stretch != self._stretch:
            self._results, self._stretch = {}, step.stretch
        names = [name for name in step.values if name in step.rule.needs]
        pending = self._missing(step, names)
        while pending:
            earlier = pending[-1].step
            if pending[-1] in self._results:
                pending.pop()
            elif missing := self._missing(earlier, [*earlier.values]):
                pending += missing
            else:
                found = earlier.rule.repeat(self._known(earlier, [*earlier.values]))
                self._results |= {Result(earlier, name): it for name, it in found.items()}
        return self._known(step, names)

    def _missing(self, step: Step, names: list[str]) -> list[Result]:
        values = (step.values[name] for name in names)
        return [it for it in values if isinstance(it, Result) and it not in self._results]

    def _known(self, step: Step, names: list[str]) -> dict[str, Array]:
        values, device = {}, step.rule.device
        for name in names:
            value = step.values[name]
            array = self._results[value] if isinstance(value, Result) else value
            values[name] = array if array.device is device else copy_on(device, array, array.dtype)
        return values
