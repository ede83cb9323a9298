"""Compares the results of two runs byte for byte, except that F32 elements have a tolerance."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vyre_mlir.ir import DataType
from vyre_mlir.program import Program, tolerance
from vyre_mlir.reference.values import F32, U32, Value

_SIGN = 0x8000_0000


def ulp_distance(first: Value, second: Value) -> Value:
    """The distance between binary32 values in units of the last place. -0 and +0 are 1 apart.

    A NaN is infinitely far from any other bit pattern.
    """
    bits = [each.view(U32) for each in (first, second)]
    ranks = [np.where(each & _SIGN, ~each, each | _SIGN).astype(float) for each in bits]
    has_nan = np.isnan(bits[0].view(F32)) | np.isnan(bits[1].view(F32))
    return np.where(has_nan & (bits[0] != bits[1]), np.inf, np.abs(ranks[0] - ranks[1]))


def differences(
    program: Program,
    expected: Mapping[str, Any],
    actual: Mapping[str, Any],
    ulps: int | None = None,
) -> list[str]:
    """One sentence for each buffer in which two runs disagree. Buffers are arrays or bytes.

    `ulps` replaces the program's own tolerance.
    """
    if expected.keys() != actual.keys():
        return [f"expected buffers {sorted(expected)}, got {sorted(actual)}"]
    allowed = tolerance(program) if ulps is None else ulps
    elements = {buffer.name: buffer.element for buffer in program.buffers()}
    found = {
        name: _difference(elements[name], _bytes(expected[name]), _bytes(actual[name]), allowed)
        for name in expected
    }
    return [f"buffer {name!r}: {problem}" for name, problem in found.items() if problem]


def _bytes(data: Any) -> Value:
    if isinstance(data, bytes | bytearray | memoryview):
        return np.frombuffer(data, np.uint8)
    return np.ascontiguousarray(data).ravel().view(np.uint8)


def _difference(element: DataType, expected: Value, actual: Value, ulps: int) -> str | None:
    if len(expected) != len(actual):
        return f"expected {len(expected)} bytes, got {len(actual)}"
    width = element.min_bytes() or 1
    # Only elements whose bytes differ need a closer look, and usually there are none.
    wrong = np.unique(np.flatnonzero(expected != actual) // width)
    if element == DataType.F32:
        whole = len(expected) // width
        floats = [
            data[: whole * width].view(F32)[wrong[wrong < whole]] for data in (expected, actual)
        ]
        wrong = np.delete(wrong, np.flatnonzero(ulp_distance(*floats) <= ulps))
    if not len(wrong):
        return None
    place = slice(wrong[0] * width, (wrong[0] + 1) * width)
    return (
        f"{len(wrong)} of {-(-len(expected) // width)} elements differ; at {wrong[0]} "
        f"expected {_show(element, expected[place])}, got {_show(element, actual[place])}"
    )


def _show(element: DataType, data: Value) -> str:
    digits = "0x" + data[::-1].tobytes().hex()
    return (
        f"{data.view(F32)[0]} ({digits})" if element == DataType.F32 and len(data) == 4 else digits
    )
