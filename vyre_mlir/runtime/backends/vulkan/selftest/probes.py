"""What the compiler relies on a driver to do, as terms with the values that they must have."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

from vyre_mlir.runtime.backends.vulkan.selftest.shader import THREAD, Input, Term


class Probe(NamedTuple):
    term: Term
    wanted: int | float | Callable[[int], int]  # A function gives the value for each thread.


def _on_inputs(name: str, *numbers: int | float, gives: int | float) -> Probe:
    return Probe((name, *map(Input, numbers)), gives)


_ULP, _LEAST_NORMAL, _SUBNORMAL, _SIGN = 2.0**-23, 2.0**-126, 2.0**-130, 2**31
_ROOT = 1 + 2.0**-12  # Its square lies halfway between `_SQUARE` and the next float.
_SQUARE = 1 + 2.0**-11
# Lavapipe keeps a value in a float register if the threads leave its loop at different times.
_SMALL_WORD: Term = ("CountTo", ("UMod", ("IAdd", THREAD, Input(0)), 4))
_LOADED_OR_KNOWN: tuple[Callable[[float], Term], ...] = (Input, float)

# No kernel can do without these. Each is keyed by what a driver that fails it does.
REQUIRED = {
    "does not round each operation to the nearest even float": (
        _on_inputs("FAdd", 1.0, _ULP / 2, gives=1.0),
        _on_inputs("FAdd", 1 + _ULP, _ULP / 2, gives=1 + 2 * _ULP),
        _on_inputs("FSub", -1.0, 0.75 * _ULP, gives=-1 - _ULP),
        _on_inputs("FMul", _ROOT, _ROOT, gives=_SQUARE),
        _on_inputs("FMul", 1 + _ULP, 1.75, gives=1.75 + 2 * _ULP),
        _on_inputs("ConvertSToF", 2**24 + 3, gives=2.0**24 + 4),
        Probe(("FSub", ("FMul", Input(_ROOT), Input(_ROOT)), Input(_SQUARE)), 0.0),
        Probe(("FSub", ("FAdd", Input(0.5), 2.0**24), 2.0**24), 0.0),
    ),
    "loses the sign of zero": (
        _on_inputs("FAdd", -0.0, 0.0, gives=0.0),
        _on_inputs("FAdd", -0.0, -0.0, gives=-0.0),
        _on_inputs("FMul", -1.0, 0.0, gives=-0.0),
        _on_inputs("FNegate", 0.0, gives=-0.0),
    ),
    "mishandles infinities or NaNs": (
        _on_inputs("FMul", 2.0**127, -2.0, gives=-math.inf),
        _on_inputs("FMul", math.inf, 0.0, gives=math.nan),
        _on_inputs("FSub", math.inf, math.inf, gives=math.nan),
        _on_inputs("FAdd", math.nan, 1.0, gives=math.nan),
        _on_inputs("IsNan", math.nan, gives=True),
        _on_inputs("FOrdEqual", math.nan, math.nan, gives=False),
        _on_inputs("FUnordNotEqual", math.nan, 1.0, gives=True),
        _on_inputs("FOrdLessThan", math.nan, 1.0, gives=False),
        _on_inputs("FOrdGreaterThanEqual", math.nan, 1.0, gives=False),
    ),
}

# Each is keyed by the field of `Target` that is true if a driver passes it.
ABILITIES = {
    "fused_fma": (
        _on_inputs("Fma", _ROOT, _ROOT, -_SQUARE, gives=_ULP / 2),
        # A driver that computes in 64 bits finds a tie here, and rounds the wrong way.
        _on_inputs("Fma", _ULP / 2 * (1 + _ULP), 1 - _ULP, 1 + _ULP, gives=1 + _ULP),
    ),
    "rounds_unsigned": (_on_inputs("ConvertUToF", 2**31 + 2**30 + 129, gives=1.5 * 2**31 + 256),),
    "rounds_up_to_normal": (_on_inputs("FMul", 1 - _ULP / 2, _LEAST_NORMAL, gives=_LEAST_NORMAL),),
    "subnormals_are_zero": (
        _on_inputs("FAdd", _SUBNORMAL, _LEAST_NORMAL, gives=_LEAST_NORMAL),
        _on_inputs("FSub", _LEAST_NORMAL, -_SUBNORMAL, gives=_LEAST_NORMAL),
        _on_inputs("FMul", -_SUBNORMAL, 2.0**30, gives=-0.0),
        _on_inputs("Fma", _SUBNORMAL, 2.0**30, 0.0, gives=0.0),
        _on_inputs("Fma", _LEAST_NORMAL, 1.0, _SUBNORMAL, gives=_LEAST_NORMAL),
    ),
    # It must flush even where the driver knows some operands, or all of them.
    "fma_flushes": tuple(
        Probe(("Fma", first(a), 1.0, second(b)), total)
        for a, b, total in (
            (-_SUBNORMAL, -0.0, -0.0),
            (-0.0, _SUBNORMAL, 0.0),
            (_SUBNORMAL, _LEAST_NORMAL, _LEAST_NORMAL),
            (_LEAST_NORMAL, _SUBNORMAL, _LEAST_NORMAL),
            (-1.5 * _LEAST_NORMAL, _LEAST_NORMAL, -0.0),
        )
        for first, second in itertools.product(_LOADED_OR_KNOWN, repeat=2)
    ),
    # These are the patterns that `vyre-hide-constants` hides.
    "folds_soundly": (
        Probe(("FAdd", Input(-0.0), 0.0), 0.0),
        Probe(("FSub", 0.0, Input(0.0)), 0.0),
        Probe(("FMul", Input(-1.0), 0.0), -0.0),
        Probe(("FMul", Input(math.inf), 0.0), math.nan),
        Probe(("Fma", _ROOT, _ROOT, Input(-_SQUARE)), _ULP / 2),
        Probe(("IEqual", ("BitwiseAnd", _SMALL_WORD, _SIGN - 1), 0), False),
        Probe(("IEqual", ("ShiftLeftLogical", _SMALL_WORD, 1), 0), False),
    ),
}

# Lavapipe has stopped loops at half this count.
LONG_LOOP = _on_inputs("CountTo", 2**17, gives=2**17)


def subgroup_probes(size: int) -> tuple[Probe, ...]:
    """Vulkan does not promise that a subgroup is a run of consecutive threads, in their order."""
    value: Term = ("IAdd", THREAD, Input(0))

    def lanes(thread: int) -> range:
        return range(thread - thread % size, thread - thread % size + size)

    def ballot(thread: int) -> int:
        return sum((other % 3 == 0) << lane for lane, other in enumerate(lanes(thread)[:32]))

    return (
        Probe(
            ("Shuffle", value, ("UMod", ("IAdd", value, 1), size)),
            lambda thread: lanes(thread)[(thread + 1) % size],
        ),
        Probe(("Sum", value), lambda thread: sum(lanes(thread))),
        Probe(("Ballot", ("IEqual", ("UMod", value, 3), 0)), ballot),
    )
