"""What a user can choose about a compilation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, get_args

# The places in the pipeline at which a user's passes can run, in order.
Point = Literal["dialect", "kernel", "optimized", "lowered"]
POINTS: tuple[Point, ...] = get_args(Point)


@dataclass(frozen=True)
class OwnPass:
    """Something of the user's that runs at a point of the pipeline, as a saved kernel records it.

    `text` is that of a pipeline, of a transform script, or of kernel IR that takes the place of
    the kernel. `name` is that of the text's file, or of a Python function, which has no text.
    """

    point: Point
    kind: Literal["pipeline", "script", "kernel IR", "function"]
    name: str = ""
    text: str = ""

    def __str__(self) -> str:
        return f"the {self.kind} {self.name or repr(self.text)}"

    def calling(self, function: Callable[[Any], object]) -> "LivePass":
        live = LivePass(self.point, self.kind, self.name, self.text)
        live.function = function
        return live


class LivePass(OwnPass):
    """One that has a function to call on the module. That is no field, so it is never saved."""

    function: Callable[[Any], object]


@dataclass(frozen=True)
class Options:
    """The choices that change a kernel's code."""

    fast_math: bool = False
    optimize: bool = True
    ranked: bool = False  # Collectives are left to the host, for any number of ranks.
    choice: int = 0  # How many of the cost model's best schedules each stage passes over.
    passes: tuple[OwnPass, ...] = ()
