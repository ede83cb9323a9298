"""Picks the version of each stage that a launch runs. No device takes part."""

import itertools
import struct
from collections.abc import Iterable, Mapping

from vyre_mlir.analysis.grid import Grid
from vyre_mlir.artifact.plan import PLACEHOLDER, Plan
from vyre_mlir.artifact.versions import Leaf, Term

_MOST_CHOICES = 256

# The stages that run, each as its place in the plan and the grid from which it is sized.
Choice = tuple[tuple[int, tuple[int, ...]], ...]


def words_at(indices: Iterable[int]) -> struct.Struct:
    """The layout that reads these words of a buffer as signed integers. The indices must rise."""
    gaps = (b - a - 1 for a, b in itertools.pairwise([-1, *indices]))
    return struct.Struct("<" + "".join(f"{4 * gap}xi" for gap in gaps))


class Chooser:
    """Chooses for the launches with one grid and one size of each buffer. Threads may share it."""

    def __init__(self, plan: Plan, sizes: Mapping[str, int], grid: Grid) -> None:
        self._plan, self.sizes, self.grid = plan, sizes, grid
        self._layouts = [(name, words_at(at)) for name, at in plan.deciding_words().items()]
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
            choice = self._known[words] = () if 0 in self.grid else self._work_out(uniforms)
        return choice

    def _work_out(self, uniforms: Mapping[str, bytes]) -> Choice:
        def read(leaf: Term) -> int:
            if leaf.operator == Leaf.GRID:
                return self.grid[leaf.number]
            if leaf.operator == Leaf.BYTES:
                return self.sizes[leaf.buffer]
            return int.from_bytes(uniforms[leaf.buffer][4 * leaf.number :][:4], "little")

        stages, chosen = self._plan.stages, []
        for group in self._plan.groups():
            grids = ((place, stages[place].version.grid_for(read)) for place in group)
            place, grid = next((place, grid) for place, grid in grids if grid)
            # A stage without a buffer of its own can have no effect.
            if 0 not in grid and stages[place].bindings != (PLACEHOLDER,):
                chosen.append((place, grid))
        return tuple(chosen)
