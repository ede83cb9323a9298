"""Derives the constants of the float routines, and prints each polynomial's error to stderr.

python scripts/fit_polynomials.py > vyre_mlir/lowering/floats/coefficients.py
"""

import sys
import textwrap
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp  # type: ignore[import-untyped]
import numpy as np

mp.mp.prec = 400
Function = Callable[[mp.mpf], mp.mpf]
MARGIN = 1.002  # A reduced argument can lie a little outside its interval.
ROUND: dict[int, Callable[[mp.mpf], np.floating]] = {
    32: lambda number: np.float32(float(number)),
    64: lambda number: np.float64(float(number)),
}


def minimax(basis: np.ndarray, wanted: np.ndarray) -> float:
    """The first coefficient of the fit whose greatest error is least, by Lawson's method."""
    basis, wanted, weights = basis.astype(float), wanted.astype(float), np.ones(len(wanted))
    for _ in range(200):
        root = np.sqrt(weights)
        solution = np.linalg.lstsq(basis * root[:, None], wanted * root)[0]
        weights *= abs(basis @ solution - wanted)
        weights /= weights.sum()
    return float(solution[0])


class Fit(NamedTuple):
    """Asks for the c that minimise the error of head(x) + factor(x)·Σ cₙ·variable(x)ⁿ."""

    formula: str
    whole: Function  # What is approximated. The error is relative to this.
    head: Function
    factor: Function
    interval: tuple[float, float]
    terms: int
    variable: Function = lambda x: x

    def coefficients(self, width: int) -> tuple[list[np.floating], float]:
        """Also returns the greatest error."""
        low, high = self.interval
        middle, radius = (low + high) / 2, (high - low) / 2 * MARGIN
        points = [mp.mpf(middle + radius * t) for t in np.polynomial.chebyshev.chebpts1(400)]
        rows = [(self.whole(x), self.factor(x), self.variable(x)) for x in points]
        basis = np.array([[f * v**n / w for n in range(self.terms)] for w, f, v in rows])
        rest = np.array([1 - self.head(x) / row[0] for x, row in zip(points, rows, strict=True)])
        gram, chosen = basis.T @ basis, []
        for n in range(self.terms):  # Later coefficients make up for the rounding of earlier ones.
            if width == 32:
                best = minimax(basis[:, n:], rest)
            else:  # LAPACK is too coarse here. At these points, least squares is nearly minimax.
                best = mp.lu_solve(gram[n:, n:].tolist(), list(rest @ basis[:, n:]))[0]
            chosen.append(ROUND[width](best))
            rest = rest - basis[:, n] * float(chosen[-1])
        return chosen, float(abs(rest).max())


def power(n: int) -> Function:
    return lambda x: x**n


LN2, PI = float(mp.ln2), float(mp.pi)
NEAR_ONE, OCTANT = (2**-0.5 - 1, 2**0.5 - 1), (0, PI / 4 * 1.01)
ERFC_PIVOT = 3.5
ONE, SAME, SQUARE, CUBE = map(power, range(4))


def erfc_at(t: mp.mpf) -> mp.mpf:
    x = ERFC_PIVOT * t / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def fits(width: int) -> dict[str, Fit]:
    def by_width(single: int, double: int) -> int:
        return single if width == 32 else double

    ln2, erfc_ends = float(ROUND[width](mp.ln2)), by_width(10, 28)
    # fmt: off
    exact = {
        "EXP": Fit("eˣ = 1 + x + x²·P(x)",
                   mp.exp, lambda x: 1 + x, SQUARE, (-LN2 / 2, LN2 / 2), by_width(5, 10)),
        "EXP2": Fit("2ˣ = 1 + LN2[0]·x + x²·P(x)",
                    lambda x: 2**x, lambda x: 1 + ln2 * x, SQUARE, (-0.5, 0.5), by_width(5, 11)),
        "TANH": Fit("(e²ˣ − 1) / 2 = x + x² + x³·P(x)",
                    lambda x: mp.expm1(2 * x) / 2, lambda x: x + x * x, CUBE, (-LN2 / 4, LN2 / 4),
                    by_width(5, 10)),
        "LOG": Fit("ln(1 + x) = x − x²/2 + x³·P(x)",
                   mp.log1p, lambda x: x - x * x / 2, CUBE, NEAR_ONE, by_width(9, 21)),
        "ATANH": Fit("2·atanh x = 2·x + 2·x³/3 + x⁵·P(x²)",
                     lambda x: 2 * mp.atanh(x), lambda x: 2 * x + 2 * x**3 / 3, power(5),
                     (0, 3 - 8**0.5), by_width(4, 8), SQUARE),
        "SIN": Fit("sin x = x + x³·P(x²)", mp.sin, SAME, CUBE, OCTANT, by_width(4, 6), SQUARE),
        "COS": Fit("cos x = 1 − x²/2 + x⁴·P(x²)",
                   mp.cos, lambda x: 1 - x * x / 2, power(4), OCTANT, by_width(3, 6), SQUARE),
        "ASIN": Fit("asin x = x + x³·P(x²)",
                    mp.asin, SAME, CUBE, (0, 0.5), by_width(6, 13), SQUARE),
        "ATAN": Fit("atan x = x + x³·P(x²)",
                    mp.atan, SAME, CUBE, (0, 0.5), by_width(6, 13), SQUARE),
        "ERF": Fit("erf x = x + x·P(x²)", mp.erf, SAME, SAME, (0, 1), by_width(7, 12), SQUARE),
        "ERF_TAIL": Fit("erf x = 1 − exp(−x²)·P(x − 1)",
                        mp.erf, ONE, lambda x: -mp.exp(-x * x), (1, by_width(4, 6)),
                        by_width(9, 22), lambda x: x - 1),
        "ERFC": Fit("(1 + 2x)·exp(x²)·erfc x = 1 + t·P(t − ½), for t = x / (x + ERFC_PIVOT)",
                    erfc_at, ONE, SAME, (0, erfc_ends / (erfc_ends + ERFC_PIVOT)),
                    by_width(10, 22), lambda t: t - 0.5),
    }
    fast = {
        "FAST_EXP2": Fit("2ˣ = 1 + x·P(x)", lambda x: 2**x, ONE, SAME, (-0.5, 0.5), 5),
        "FAST_LOG2": Fit("log₂(1 + x) = x·P(x)",
                         lambda x: mp.log1p(x) / mp.ln2, lambda x: 0, SAME, NEAR_ONE, 8),
        "FAST_SIN": Fit("sin x = x + x³·P(x²)", mp.sin, SAME, CUBE, (0, PI / 2), 4, SQUARE),
    }
    # fmt: on
    return exact | fast if width == 32 else exact


def split(number: mp.mpf, parts: int, width: int) -> list[np.floating]:
    """Writes a number as the sum of `parts` floats of decreasing size."""
    first = ROUND[width](number)
    return [first, *split(number - float(first), parts - 1, width)] if parts > 1 else [first]


def show(name: str, meaning: str, rows: dict[int, list[np.floating]]) -> None:
    print(f"\n# {meaning}\n{name} = {{")
    for width, numbers in rows.items():
        text = f"{width}: ({', '.join(map(str, numbers))}),"
        print(textwrap.fill(text, 100, initial_indent=" " * 4, subsequent_indent=" " * 9))
    print("}")


SUMS = {
    "LN2": ("ln 2", mp.ln2, 2),
    "LOG2_E": ("1 / ln 2", 1 / mp.ln2, 2),
    "LOG10_E": ("1 / ln 10", 1 / mp.ln10, 2),
    "TWO_THIRDS": ("2 / 3", mp.mpf(2) / 3, 2),
    "HALF_PI": ("π / 2", mp.pi / 2, 3),
}

if __name__ == "__main__":
    print('"""Written by scripts/fit_polynomials.py.\n')
    print("Each table has a row for each width of float. Coefficients start at the lowest power.")
    print('"""\n\n# fmt: off')
    print(f"\nERFC_PIVOT = {ERFC_PIVOT}")
    for name, fit in fits(32).items():
        rows = {}
        for width in (width for width in ROUND if name in fits(width)):
            rows[width], error = fits(width)[name].coefficients(width)
            print(f"{name}, f{width}: relative error 2^{np.log2(error):.1f}", file=sys.stderr)
        show(name, fit.formula, rows)
    for name, (text, number, parts) in SUMS.items():
        show(name, f"The terms add up to {text}.", {it: split(number, parts, it) for it in ROUND})
    with mp.workprec(1300):
        digits = textwrap.wrap(f"{int(mp.floor(2**1201 / mp.pi)):X}", 75)
    lines = "".join(f'    "{line}"\n' for line in digits)
    print(f"\n# ⌊2¹²⁰⁰ · 2/π⌋\nTWO_OVER_PI = int(\n{lines[:-1]},\n    16,\n)")
