"""The range of each term of a version holds every value that a thread can compute."""

import itertools
import operator
import random

import pytest

from vyre_mlir.artifact.versions import OPERATORS, WORD, Leaf, Term, Version, apply, evaluate


def where(holds):
    return lambda a, b: [a] if holds(a, b) else []


# The words that each operator can give for single words. A division by zero may give anything.
ANYTHING = [0, 1, WORD // 2, WORD - 1]
MEANINGS = {
    "add": lambda a, b: [a + b],
    "sub": lambda a, b: [a - b],
    "mul": lambda a, b: [a * b],
    "div": lambda a, b: [a // b] if b else ANYTHING,
    "rem": lambda a, b: [a % b] if b else ANYTHING,
    "min": lambda a, b: [min(a, b)],
    "max": lambda a, b: [max(a, b)],
    "and": lambda a, b: [a & b],
    "or": lambda a, b: [a | b],
    "xor": lambda a, b: [a ^ b],
    "less": lambda a, b: [int(a < b)],
    "equal": lambda a, b: [int(a == b)],
    "select": lambda flag, a, b: [a if flag else b],
    "count": lambda a, b: [a, (a + b) // 2, b - 1] if a < b else [],
    "below": where(operator.lt),
    "at_most": where(operator.le),
    "above": where(operator.gt),
    "at_least": where(operator.ge),
    "other_than": where(operator.ne),
}
STARTS = [0, 1, 2, 3, 7, 8, 65_535, WORD // 2 - 1, WORD // 2, WORD - 4, WORD - 2, WORD - 1]
SPANS = [(low, low + width) for low in STARTS for width in (0, 1, 3)]


def arity(name):
    return MEANINGS[name].__code__.co_argcount


def holds(span, value):
    return span is not None and (value - span[0]) % WORD <= span[1] - span[0]


def results(name, operands):
    return {it % WORD for each in itertools.product(*operands) for it in MEANINGS[name](*each)}


def test_every_operator_has_a_meaning_here():
    assert MEANINGS.keys() == OPERATORS.keys()


@pytest.mark.parametrize("name", MEANINGS)
def test_a_range_holds_every_result_of_its_operands(name):
    flags = [[(0, 0), (1, 1), (0, 1), (0, 2), (2, 2)]] * (arity(name) - 2)
    for spans in itertools.product(*flags, *[SPANS] * min(2, arity(name))):
        span = apply(name, spans)
        values = results(name, [[it % WORD for it in range(low, high + 1)] for low, high in spans])
        assert all(holds(span, value) for value in values), (spans, span)


def test_the_ranges_of_random_formulas_hold_every_result():
    draw = random.Random(0)
    for _ in range(1000):
        numbers = [draw.choice([*STARTS, draw.randrange(WORD)]) for _ in range(4)]
        terms, values = [Term(Leaf.CONSTANT, number=n) for n in numbers], [[n] for n in numbers]
        for place in range(4, 16):
            name = draw.choice([*MEANINGS, "count", "count"])
            operands = tuple(draw.choices(range(place), k=arity(name)))
            found = sorted(results(name, [values[it] for it in operands]))
            terms.append(Term(name, operands))
            values.append(found[:2] + found[-2:] + draw.sample(found, min(3, len(found))))
        for span, found in zip(evaluate(terms, None), values, strict=True):
            assert all(holds(span, value) for value in found), terms


@pytest.mark.parametrize(("end", "grid"), [(0, (7, 7, 7)), (5, (7, 7, 7)), (6, None)])
def test_a_requirement_must_hold_in_every_iteration_that_there_is(end, grid):
    constants = [Term(Leaf.CONSTANT, number=n) for n in (0, end, 5)]
    version = Version((*constants, Term("count", (0, 1)), Term("less", (3, 2))), requires=(4,))
    assert version.grid_for(lambda leaf: 7) == grid
