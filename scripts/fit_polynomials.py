"""Derives the constants of the float routines, and prints each polynomial's error to stderr.

python scripts/fit_polynomials.py > vyre_mlir/lowering/floats/coefficients.py
"""

import sys
from collections.abc import Callable

import mpmath as mp  # type: ignore[import-untyped]
import numpy as np

mp.mp.prec = 300
Function = Callable[[mp.mpf], mp.mpf]
MARGIN = 1.002  # A reduced argument can lie a little outside its interval.


def single(number: float) -> float:
    """Rounds a number to binary32."""
    return float(np.float32(number))


def minimax(basis: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Minimises the greatest error by Lawson's method of iteratively reweighted least squares."""
    weights = np.ones(len(wanted))
    for _ in range(200):
        root = np.sqrt(weights)
        solution: np.ndarray = np.linalg.lstsq(basis * root[:, None], wanted * root)[0]
        weights *= abs(basis @ solution - wanted)
        weights /= weights.sum()
    return solution


def fit(
    name: str, whole: Function, head: Function, powers: range, low: float, high: float
) -> tuple[float, ...]:
    """Finds the c that minimise the relative error of head(x) + Σ c·xⁿ against whole(x)."""
    middle, radius = (low + high) / 2, (high - low) / 2 * MARGIN
    points = [mp.mpf(middle + radius * t) for t in np.polynomial.chebyshev.chebpts1(400)]
    basis = np.array([[x**n / whole(x) for n in powers] for x in points], float)
    rest = np.array([1 - head(x) / whole(x) for x in points], float)
    chosen = []
    for n in range(len(powers)):  # Later coefficients make up for the rounding of earlier ones.
        chosen.append(single(minimax(basis[:, n:], rest)[0]))
        rest -= chosen[-1] * basis[:, n]
    print(f"{name}: relative error 2^{np.log2(abs(rest).max()):.1f}", file=sys.stderr)
    return tuple(chosen)


def split(number: mp.mpf, parts: int) -> tuple[float, ...]:
    """Writes a number as the sum of `parts` binary32 values of decreasing size."""
    first = single(float(number))
    return (first, *split(number - first, parts - 1)) if parts > 1 else (first,)


def show(name: str, meaning: str, numbers: tuple[float, ...]) -> None:
    lines = "".join(f"    {np.float32(number)!s},\n" for number in numbers)
    print(f"\n# {meaning}\n{name} = (\n{lines})")


LN2, PI = float(mp.ln2), float(mp.pi)
NEAR_ONE = (2**-0.5 - 1, 2**0.5 - 1)
# Each row holds the formula as text, the function to approximate, its leading terms, which are
# fixed, the powers whose coefficients are fitted, and the two ends of the interval.
POLYNOMIALS: dict[str, tuple[str, Function, Function, range, float, float]] = {
    "EXP": ("eˣ = 1 + x + x²·P(x)", mp.exp, lambda x: 1 + x, range(2, 7), -LN2 / 2, LN2 / 2),
    "EXP2": (
        "2ˣ = 1 + LN2[0]·x + x²·P(x)",
        *(lambda x: 2**x, lambda x: 1 + single(LN2) * x, range(2, 7), -0.5, 0.5),
    ),
    "TANH": (
        "(e²ˣ − 1) / 2 = x + x² + x³·P(x)",
        *(lambda x: mp.expm1(2 * x) / 2, lambda x: x + x * x, range(3, 8), -LN2 / 4, LN2 / 4),
    ),
    "LOG": (
        "ln(1 + x) = x − x²/2 + x³·P(x)",
        *(mp.log1p, lambda x: x - x * x / 2, range(3, 12), *NEAR_ONE),
    ),
    "SIN": ("sin x = x + x³·P(x²)", mp.sin, lambda x: x, range(3, 11, 2), 0, PI / 4 * 1.01),
    "COS": (
        "cos x = 1 − x²/2 + x⁴·P(x²)",
        *(mp.cos, lambda x: 1 - x * x / 2, range(4, 10, 2), 0, PI / 4 * 1.01),
    ),
    "ASIN": ("asin x = x + x³·P(x²)", mp.asin, lambda x: x, range(3, 15, 2), 0, 0.5),
    "ATAN": ("atan x = x + x³·P(x²)", mp.atan, lambda x: x, range(3, 15, 2), 0, 0.5),
    "FAST_EXP2": ("2ˣ = 1 + x·P(x)", lambda x: 2**x, lambda x: 1, range(1, 6), -0.5, 0.5),
    "FAST_LOG2": (
        "log₂(1 + x) = x·P(x)",
        *(lambda x: mp.log1p(x) / mp.ln2, lambda x: 0, range(1, 9), *NEAR_ONE),
    ),
    "FAST_SIN": ("sin x = x + x³·P(x²)", mp.sin, lambda x: x, range(3, 11, 2), 0, PI / 2),
}

if __name__ == "__main__":
    print('"""Written by scripts/fit_polynomials.py. Coefficients start at the lowest power."""')
    for name, (meaning, whole, head, powers, low, high) in POLYNOMIALS.items():
        coefficients = fit(name, whole, head, powers, low, high)
        show(name, f"{meaning} on [{low:.3g}, {high:.3g}]", coefficients)
    show("LN2", "The terms add up to ln 2.", split(mp.ln2, 2))
    show("LOG2_E", "The terms add up to 1 / ln 2.", split(1 / mp.ln2, 2))
    show("HALF_PI", "The terms add up to π / 2.", split(mp.pi / 2, 3))
    print(f"\n# ⌊2²⁰⁸ · 2/π⌋\nTWO_OVER_PI = 0x{int(mp.floor(2**209 / mp.pi)):X}")
