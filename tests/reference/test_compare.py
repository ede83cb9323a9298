"""The comparison of results accepts what the tolerance allows, and nothing else."""

import numpy as np
import pytest

from tests.reference.programs import ME, program, words
from vyre_mlir.ir import DataType, Expr, Node
from vyre_mlir.reference.compare import differences, ulp_distance

ONE, INFINITY, NAN, SIGN = 0x3F80_0000, 0x7F80_0000, 0x7FC0_0000, 0x8000_0000


def disagreements(expected, actual, element=DataType.F32, value=1.0, **options):
    code = program([Node.store("out", ME, value)], out=element)
    return differences(code, {"out": expected}, {"out": actual}, **options)


@pytest.mark.parametrize(
    ("first", "second", "distance"),
    [
        (ONE, ONE + 3, 3),
        (0, SIGN, 1),
        (2, SIGN + 2, 5),
        (INFINITY - 1, INFINITY, 1),
        (NAN, NAN, 0),
        (NAN, NAN + 1, np.inf),
        (INFINITY, INFINITY + 1, np.inf),
    ],
)
def test_distance_counts_the_floats_between(first, second, distance):
    assert ulp_distance(words(first, second), words(second, first)).tolist() == [distance] * 2


@pytest.mark.parametrize(
    ("options", "allowed"), [({}, 4), ({"value": Expr.exp(1.0)}, 128), ({"ulps": 0}, 0)]
)
def test_the_tolerance_comes_from_the_program_unless_it_is_given(options, allowed):
    assert not disagreements(words(ONE, ONE), words(ONE, ONE + allowed), **options)
    (found,) = disagreements(words(ONE, ONE), words(ONE - allowed, ONE + allowed + 1), **options)
    assert "1 of 2 elements differ; at 1 expected 1.0" in found


def test_other_elements_ragged_ends_lengths_and_names_must_match_exactly():
    assert not disagreements(words(ONE), words(ONE).tobytes(), DataType.U32)
    assert disagreements(words(ONE), words(ONE + 1), DataType.U32)
    assert disagreements(bytes(5), bytes(4) + b"\1")
    assert disagreements(bytes(4), bytes(8))
    assert differences(program([]), {"out": b""}, {})
