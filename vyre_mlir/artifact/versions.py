"""Versions of a stage: what each one requires of a launch, and how the host checks that.

A requirement is a small formula over the grid, the buffers' sizes and the words of uniform
buffers. It may speak of all threads and iterations at once, so its values are ranges.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

WORD = 1 << 32

# The least and the greatest of some integers, each of which stands for itself modulo 2³².
Range = tuple[int, int]
ANY: Range = (0, WORD - 1)
FALSE, TRUE, EITHER = (0, 0), (1, 1), (0, 1)


class Leaf(StrEnum):
    """The terms that have no operands."""

    CONSTANT = "constant"  # `number` itself.
    GRID = "grid"  # The program's number of workgroups on the axis `number`.
    BYTES = "bytes"  # The exact size of the input `buffer`.
    UNIFORM = "uniform"  # Word `number` of the uniform `buffer`.


@dataclass(frozen=True)
class Term:
    """One step of a formula. Its operands are the positions of earlier terms."""

    operator: str  # A `Leaf`, or a key of `OPERATORS`.
    operands: tuple[int, ...] = ()
    number: int = 0
    buffer: str = ""


_AXES = tuple(Term(Leaf.GRID, number=axis) for axis in range(3))


def unsigned(span: Range) -> Range:
    """The range of the same values as unsigned words."""
    turns = span[0] // WORD
    return (span[0] - turns * WORD, span[1] - turns * WORD) if span[1] // WORD == turns else ANY


def _product(a: Range, b: Range) -> Range:
    # The factor 2³² - 1 gives a much narrower range when it is read as -1.
    a, b = ((low - WORD, high - WORD) if low >= WORD // 2 else (low, high) for low, high in (a, b))
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)


def _remainder(a: Range, b: Range) -> Range:
    if not b[0]:
        return ANY
    if a[1] < b[0] or (b[0] == b[1] and a[0] // b[0] == a[1] // b[0]):
        return a[0] % b[0], a[1] % b[0]
    return 0, min(a[1], b[1] - 1)


def _bits(exact: Callable[[int, int], int], most: Callable[[int, int], int]) -> "Operator":
    def apply(a: Range, b: Range) -> Range:
        is_one_pair = a[0] == a[1] and b[0] == b[1]
        return (exact(a[0], b[0]),) * 2 if is_one_pair else (0, most(a[1], b[1]))

    return apply


def _ones(a: int, b: int) -> int:
    return (1 << max(a, b).bit_length()) - 1


def _equal(a: Range, b: Range) -> Range:
    return FALSE if a[1] < b[0] or b[1] < a[0] else TRUE if len({*a, *b}) == 1 else EITHER


def _other_than(a: Range, b: Range) -> Range:
    return (a[0] + (a[0] == b[0]), a[1] - (a[1] == b[0])) if b[0] == b[1] else a


def _select(flag: Range, a: Range, b: Range) -> Range:
    return {TRUE: a, FALSE: b}.get(flag, (min(a[0], b[0]), max(a[1], b[1])))


Operator = Callable[..., Range]

# These agree with arithmetic modulo 2³², so a range may pass through 0 without losing precision.
_MODULAR: dict[str, Operator] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "sub": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "mul": _product,
}
OPERATORS: dict[str, Operator] = _MODULAR | {
    "div": lambda a, b: (a[0] // b[1], a[1] // b[0]) if b[0] else ANY,
    "rem": _remainder,
    "min": lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    "max": lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    "and": _bits(int.__and__, min),
    "or": _bits(int.__or__, _ones),
    "xor": _bits(int.__xor__, _ones),
    "less": lambda a, b: (int(a[1] < b[0]), int(a[0] < b[1])),
    "equal": _equal,
    "select": _select,
    # All the values of a counter that runs from `a` up to, but not including, `b`.
    "count": lambda a, b: (a[0], b[1] - 1),
    # The values of `a` for which a comparison with `b` can hold.
    "below": lambda a, b: (a[0], min(a[1], b[1] - 1)),
    "at_most": lambda a, b: (a[0], min(a[1], b[1])),
    "above": lambda a, b: (max(a[0], b[0] + 1), a[1]),
    "at_least": lambda a, b: (max(a[0], b[0]), a[1]),
    "other_than": _other_than,
}


def apply(operator: str, operands: Sequence[Range | None]) -> Range | None:
    """The range of one operator's result. None is the range of code that no thread reaches."""
    given = [span for span in operands if span is not None]
    if len(given) < len(operands):
        return None
    low, high = OPERATORS[operator](*(given if operator in _MODULAR else map(unsigned, given)))
    if high - low >= WORD:
        return ANY
    turns = low // WORD * WORD
    return (low - turns, high - turns) if low <= high else None


def range_of(
    term: Term, ranges: Sequence[Range | None], read: Callable[[Term], int]
) -> Range | None:
    """The range of one term, given those of the terms before it."""
    if term.operands:
        return apply(term.operator, [ranges[place] for place in term.operands])
    return (term.number if term.operator == Leaf.CONSTANT else read(term),) * 2


def evaluate(terms: Sequence[Term], read: Callable[[Term], int]) -> list[Range | None]:
    """The range of every term. `read` gives the value of each leaf that is not a constant."""
    ranges: list[Range | None] = []
    for term in terms:
        ranges.append(range_of(term, ranges, read))
    return ranges


@functools.cache
def _arity(operator: str) -> int:
    if operator in OPERATORS:
        return len(inspect.signature(OPERATORS[operator]).parameters)
    if operator not in list(Leaf):
        raise ValueError(f"a version has the unknown operator {operator!r}")
    return 0


def _check_term(term: Term, place: int) -> None:
    if len(term.operands) != _arity(term.operator):
        raise ValueError(f"a version gives {term.operator!r} {len(term.operands)} operand(s)")
    if not all(0 <= operand < place for operand in term.operands):
        raise ValueError("a version uses a term before its definition")
    if term.operator == Leaf.GRID and term.number not in range(3):
        raise ValueError(f"a version reads axis {term.number} of the grid")
    if term.operator in (Leaf.BYTES, Leaf.UNIFORM) and not term.buffer:
        raise ValueError("a version reads a buffer that has no name")


@dataclass(frozen=True)
class Version:
    """When a stage may run, and on which grid.

    A stage that `requires` anything is followed in its plan by another version of the same work.
    A launch runs the first of them whose requirements hold, and the last has none.
    """

    terms: tuple[Term, ...] = ()
    requires: tuple[int, ...] = ()  # The terms that must be true in every thread.
    grid: tuple[int, ...] = ()  # Three terms that take the place of the program's grid, or none.

    def check(self) -> None:
        """Raise ValueError if a version from a file could not be evaluated."""
        for place, term in enumerate(self.terms):
            _check_term(term, place)
        if len(self.grid) not in (0, 3):
            raise ValueError(f"a version's grid has {len(self.grid)} axes")
        if not all(0 <= place < len(self.terms) for place in (*self.requires, *self.grid)):
            raise ValueError("a version names a term that it lacks")

    def grid_for(self, read: Callable[[Term], int]) -> tuple[int, ...] | None:
        """The grid on which this version runs, or None if it does not suit the launch."""
        return self.grid_from(evaluate(self.terms, read), read)

    def grid_from(
        self, ranges: Sequence[Range | None], read: Callable[[Term], int]
    ) -> tuple[int, ...] | None:
        """As `grid_for`, when the range of each term is at hand."""
        if any(ranges[place] not in (TRUE, None) for place in self.requires):
            return None
        own = [unsigned(ranges[place] or FALSE)[0] for place in self.grid]
        return tuple(own or map(read, _AXES))


FOR_ANY_LAUNCH = Version()
