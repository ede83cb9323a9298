"""Writes a tape's entries, and keeps what the backward pass will need of each array."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from vyre_mlir.runtime.array import Array, wrap
from vyre_mlir.tape.backward import describe
from vyre_mlir.tape.births import Births
from vyre_mlir.tape.contents import Contents, Copies, News
from vyre_mlir.tape.rules import Copy, Rule
from vyre_mlir.tape.steps import Change, Constant, Doubt, Entry, Result, Step
from vyre_mlir.tape.windows import BYTE, Block, Blocks, Dtype, Window


class Recording:
    """Its methods must be called while no recorder is set, since they make copies."""

    def __init__(self, checkpoint_every: int | None) -> None:
        self.entries: list[Entry] = []
        self.launches = 0
        self.numbers = {0.0, 1.0}  # The scalars that are known to be constants.
        self._every = checkpoint_every
        self._births, self._copies = Births(), Copies()
        self._contents: dict[Block, Contents] = {}
        self.blocks = Blocks(self._births.includes)

    @property
    def nbytes(self) -> int:
        self._follow_blocks()
        return self._copies.nbytes + sum(it.nbytes for it in self._contents.values())

    def _follow_blocks(self) -> None:
        for block in self.blocks.ended():
            known = self._contents.pop(block, None)
            if known and block.merged_into:
                self._of(block.root).take_over(known)

    def _of(self, block: Block) -> Contents:
        if block not in self._contents:
            self._contents[block] = Contents(block)
        return self._contents[block]

    def _contents_of(self, window: Window) -> Contents:
        self._follow_blocks()
        return self._of(window.block.root)

    def begin(
        self,
        rule: Rule,
        arrays: Mapping[str, Any],
        dtypes: Mapping[str, Dtype],
        numbers: Mapping[str, Window | float] = {},
    ) -> Step:
        """Looks at the arguments of a step that is about to run. `numbers` are its scalars."""
        step = Step(rule, self.launches // self._every if self._every else 0)
        keeps_all = bool(self._every) and rule.can_repeat
        for name, array in arrays.items():
            if window := self.blocks.window(array, dtypes.get(name)):
                step.windows[name] = window
                known = self._look(step, name, array)
                if (keeps_all or name in rule.needs) and name not in rule.replaces:
                    step.values[name] = self._value(step, known, window, array)
        for name, number in numbers.items():
            if isinstance(number, Window):
                step.windows[name] = number
                self._look(step, name, self._array_at(number))
            else:
                self._look_at_number(step, name, number)
        return step

    def _look_at_number(self, step: Step, name: str, number: float) -> None:
        if number not in self.numbers:
            step.doubts.append((name, Doubt.NUMBER))
            self.numbers.add(number)

    def _value(self, step: Step, known: Contents, window: Window, array: Any) -> Array | Result:
        value: Array | Result | None = known.values.get(window)
        if value is None or (isinstance(value, Result) and value.step.stretch != step.stretch):
            value = known.values[window] = self._copies.of(array, window.dtype, step.rule.device)
        return value

    def end(self, step: Step, written: Mapping[str, Any]) -> None:
        """Adds a step that has run. `written` includes the arrays that it has created."""
        arrays = {}
        for name, array in written.items():
            if window := step.windows.get(name) or self.blocks.window(array):
                step.created |= name not in step.windows
                step.windows[name], arrays[name] = window, self._contents_of(window)
                arrays[name].wrote(window, array)
        if self._every and step.rule.can_repeat:
            for name, known in arrays.items():
                known.values[step.windows[name]] = Result(step, name)
        self.entries.append(step)
        if not isinstance(step.rule, Copy):
            self.launches += 1
            self._births.start()

    def _look(self, step: Step, name: str, array: Any) -> Contents:
        window, rule = step.windows[name], step.rule
        known = self._contents_of(window)
        news = known.look(window, array)
        if news is News.CHANGE:
            where = f"{describe(rule.label, name)} before launch {self.launches + 1}"
            self._note_change(known, window, array, where)
        if window.block.space is None and window.is_float and not known.written:
            self._look_at_number(step, name, float(window.block.owner()))
        if name in rule.reads or name in rule.scalars:
            is_made = news is News.FIRST_SIGHT and window.block.root.is_new
            if is_made and window.is_float and not _is_blank(known, window, array):
                known.doubted[window] = Doubt.MADE
            if doubt := next(
                (it for w, it in known.doubted.items() if w.may_overlap(window)), None
            ):
                step.doubts.append((name, doubt))
        return known

    def _note_change(self, known: Contents, window: Window, array: Any, where: str) -> None:
        block = window.block.root
        if not block.is_visible:
            window = _all_of(block)
        elif not known.bytes_of(window, array).any():  # Zeros depend on nothing.
            self.entries.append(Constant(window))
            known.doubted.pop(window, None)
            return
        self.entries.append(Change(window, where))
        if window.is_float or not block.is_visible:
            known.doubted[window] = Doubt.FILLED

    def _array_at(self, window: Window) -> Array | None:
        """Only a device's memory needs an array to be read through."""
        block = window.block.root
        if not (block.is_visible and isinstance(block.space, tuple)):
            return None
        device = block.space[0]
        part = device.pool.adopt(window.address, window.nbytes)
        return wrap(part, device, window.dtype, window.shape)

    def constant(self, array: Any, doubt: Doubt | None = None) -> None:
        if window := self.blocks.window(array):
            known = self._contents_of(window)
            known.look(window, array)
            known.doubted = {w: it for w, it in known.doubted.items() if not w.may_overlap(window)}
            if doubt:
                known.doubted[window] = doubt
            self.entries.append(Constant(window))

    def share(self, array: Array) -> None:
        """A version no longer tells of every write, so a mirror takes over from it."""
        window = self.blocks.window(array)
        if window and not (block := window.block.root).is_visible:
            known, whole = self._contents_of(window), _all_of(block)
            if known.look(whole, None) is News.CHANGE:
                self._note_change(known, whole, None, f"{array!r} before it was shared")
            block.is_visible = True
            known.look(whole, self._array_at(whole))

    def look_at_results(self) -> None:
        """Notes what has changed in the written arrays since the tape last saw them."""
        self._follow_blocks()
        for block, known in list(self._contents.items()):
            if (owner := block.owner()) is not None:
                for window in known.written:
                    array = self._array_at(window)
                    if known.look(window, array) is News.CHANGE:
                        where = f"an array of {window.size:,} {window.dtype} after its last launch"
                        self._note_change(known, window, array, where)
            del owner

    def close(self) -> None:
        """From here on no change matters, since the steps have their own copies."""
        self._births.stop()
        try:
            self.look_at_results()
        finally:
            self._contents.clear()


def _all_of(block: Block) -> Window:
    return Window(block, block.low, (block.high - block.low,), (1,), BYTE)


def _is_blank(known: Contents, window: Window, array: Any) -> bool:
    """Whether it holds only zeros or only ones, as a new array often does."""
    numbers = known.bytes_of(window, array).view(window.dtype)
    return not numbers.any() or bool((numbers == 1).all())
