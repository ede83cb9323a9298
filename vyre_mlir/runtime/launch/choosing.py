"""Picks the version of each stage that a launch runs. No device takes part."""

import itertools
import operator
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence

from vyre_mlir.analysis.grid import Grid
from vyre_mlir.artifact.plan import PLACEHOLDER, Plan
from vyre_mlir.artifact.versions import WORD, Leaf, Range, Term, Version, evaluate, range_of

_MOST_CHOICES = 256

# The stages that run, each as its place in the plan and the grid from which it is sized.
Choice = tuple[tuple[int, tuple[int, ...]], ...]


def words_at(indices: Iterable[int]) -> struct.Struct:
    """The layout that reads these words of a buffer as signed integers. The indices must rise."""
    gaps = (b - a - 1 for a, b in itertools.pairwise([-1, *indices]))
    return struct.Struct("<" + "".join(f"{4 * gap}xi" for gap in gaps))


class _Evaluator:
    """Evaluates one version again and again, each time only the terms that new words affect.

    A scalar such as a step's number changes at every launch, and most terms speak only of shapes.
    """

    def __init__(self, version: Version, places: Mapping[tuple[str, int], int]) -> None:
        """`places` says where each word of each buffer stands among the words of a launch."""
        self._version, self._places = version, places
        self._affected: dict[tuple[bool, ...], list[int]] = {}
        self._latest: tuple[Sequence[int], list[Range | None]] | None = None

    def grid_for(self, words: Sequence[int], read: Callable[[Term], int]) -> tuple[int, ...] | None:
        terms = self._version.terms
        if (latest := self._latest) is None:
            ranges = evaluate(terms, read)
        else:
            ranges = latest[1].copy()  # Another thread may be reading them.
            for place in self._affected_by(tuple(map(operator.ne, words, latest[0]))):
                ranges[place] = range_of(terms[place], ranges, read)
        self._latest = words, ranges
        return self._version.grid_from(ranges, read)

    def _affected_by(self, changed: tuple[bool, ...]) -> list[int]:
        if (affected := self._affected.get(changed)) is None:
            flags: list[bool] = []
            for it in self._version.terms:
                is_new = it.operator == Leaf.UNIFORM and changed[self._places[it.buffer, it.number]]
                flags.append(is_new or any(flags[operand] for operand in it.operands))
            affected = [place for place, flag in enumerate(flags) if flag]
            if len(self._affected) < _MOST_CHOICES:
                self._affected[changed] = affected
        return affected


class Chooser:
    """Chooses for the launches with one grid and one size of each buffer. Threads may share it."""

    def __init__(self, plan: Plan, sizes: Mapping[str, int], grid: Grid) -> None:
        self._stages, self.sizes, self.grid = plan.stages, sizes, grid
        deciding = plan.deciding_words()
        self._layouts = [(name, words_at(indices)) for name, indices in deciding.items()]
        listed = ((name, index) for name, indices in deciding.items() for index in indices)
        self._places = {word: place for place, word in enumerate(listed)}
        self._evaluators = [_Evaluator(stage.version, self._places) for stage in plan.stages]
        self._groups = [] if 0 in grid else plan.groups()
        self._known: dict[tuple[int, ...], Choice] = {}

    @property
    def reads_words(self) -> bool:
        """Whether two launches can differ in their choice."""
        return bool(self._layouts)

    def choose(self, uniforms: Mapping[str, bytes]) -> Choice:
        """`uniforms` has the first bytes of each uniform buffer."""
        words: tuple[int, ...] = ()
        for name, layout in self._layouts:
            words += layout.unpack_from(uniforms[name])
        if (choice := self._known.get(words)) is None:
            if len(self._known) >= _MOST_CHOICES:
                self._known.clear()
            choice = self._known[words] = self._work_out(words)
        return choice

    def _work_out(self, words: tuple[int, ...]) -> Choice:
        def read(leaf: Term) -> int:
            if leaf.operator == Leaf.UNIFORM:
                return words[self._places[leaf.buffer, leaf.number]] % WORD
            return self.grid[leaf.number] if leaf.operator == Leaf.GRID else self.sizes[leaf.buffer]

        chosen = []
        for group in self._groups:
            for place in group:
                if grid := self._evaluators[place].grid_for(words, read):
                    # A stage without a buffer of its own can have no effect.
                    if 0 not in grid and self._stages[place].bindings != (PLACEHOLDER,):
                        chosen.append((place, grid))
                    break
        return tuple(chosen)
