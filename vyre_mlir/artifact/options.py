"""What a user can choose about a compilation."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """The choices that change a kernel's code."""

    fast_math: bool = False
    optimize: bool = True
    ranked: bool = False  # Collectives are left to the host, for any number of ranks.
    choice: int = 0  # How many of the cost model's best schedules each stage passes over.
