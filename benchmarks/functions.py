"""Measures the error of each maths function against mpmath, for `f32` and `f64`.

    python benchmarks/functions.py --device vulkan
    python benchmarks/functions.py --device cpu --time   # Also times each, beside NumPy.

The exit status is 1 if a function is beyond its bound.
"""

import argparse
import functools
import itertools
import math
import sys
import timeit
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import mpmath as mp  # type: ignore[import-untyped]
import numpy as np
import scipy.special

import vyre_mlir as vy
from vyre_mlir import ir
from vyre_mlir.runtime.device import Device

THREADS = 64
FLOATS = {32: np.float32, 64: np.float64}


class Function(NamedTuple):
    in_c: np.ufunc  # It is the judge at 0, ∞ and NaN, outside the domain, and if `bound` is 0.
    exact: Callable[..., mp.mpf] | None
    bound: float = 1  # The error in units in the last place (ULP) must be less, or else 0.
    span: float = 8  # A quarter of the arguments are spread evenly over ± this.


FUNCTIONS = {
    "exp": Function(np.exp, mp.exp, span=760),
    "exp2": Function(np.exp2, lambda x: 2**x, span=1090),
    "expm1": Function(np.expm1, mp.expm1, span=50),
    "log": Function(np.log, mp.log),
    "log2": Function(np.log2, lambda x: mp.log(x, 2)),
    "log10": Function(np.log10, mp.log10),
    "log1p": Function(np.log1p, mp.log1p, span=1),
    "pow": Function(np.power, mp.power),
    "sin": Function(np.sin, mp.sin),
    "cos": Function(np.cos, mp.cos),
    "tan": Function(np.tan, mp.tan),
    "asin": Function(np.arcsin, mp.asin, span=1),
    "acos": Function(np.arccos, mp.acos, span=1),
    "atan": Function(np.arctan, mp.atan),
    "atan2": Function(np.arctan2, mp.atan2),
    "hypot": Function(np.hypot, mp.hypot),
    "sinh": Function(np.sinh, mp.sinh, span=720),
    "cosh": Function(np.cosh, mp.cosh, span=720),
    "tanh": Function(np.tanh, mp.tanh, span=21),
    "erf": Function(scipy.special.erf, mp.erf, bound=1.5, span=6.5),
    "erfc": Function(scipy.special.erfc, lambda x: mp.erfc(max(-99, min(x, 99))), 1.5, span=29),
    "divide": Function(np.divide, None, bound=0),
    "sqrt": Function(np.sqrt, None, bound=0),
    "fmod": Function(np.fmod, None, bound=0),
}


def flushed(x: np.ndarray) -> np.ndarray:
    """An `f32` has no subnormals."""
    is_tiny = abs(x) < np.finfo(np.float32).tiny
    return np.where(is_tiny & (x.dtype == np.float32), np.copysign(0, x), x)


def _beside(x: np.ndarray, steps: np.ndarray | int) -> np.ndarray:
    whole = np.dtype(f"i{x.itemsize}")
    return (x.view(whole) + np.asarray(steps, whole)).view(x.dtype)


def _edges(dtype: Any) -> np.ndarray:
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 0.5, 1, 2, 3, 2 / limits.eps, limits.max]
    return np.array([*sizes, math.inf, *(-size for size in sizes), -math.inf, math.nan], dtype)


@functools.cache
def _seams(dtype: Any) -> np.ndarray:
    """Where a routine changes its method or its result overflows, and near multiples of π/2."""
    limits = np.finfo(dtype)
    ends = np.array([limits.max, limits.tiny, limits.smallest_subnormal], float)
    found = [*np.log(ends), *np.log2(ends), *(np.log(ends) + math.log(2)), 2**0.5 - 1, 2**0.5]
    found += [k * step for k in range(1, 12) for step in (math.log(2) / 4, math.pi / 4, 0.5)]
    found += [2.0**k for k in (*range(-56, -10, 2), 16, 30)]
    with mp.workprec(limits.maxexp + 200):
        for exponent in range(-limits.nmant, limits.maxexp - limits.nmant - 1, limits.nexp):
            # A continued fraction finds the multiple of 2ᵉ that is nearest to one of π/2.
            rest, before, count = mp.frac(mp.ldexp(2 / mp.pi, exponent)), 0, 1
            while (following := int(1 / rest) * count + before) < 2 / limits.eps:
                rest, before, count = mp.frac(1 / rest), count, following
            found.append(math.ldexp(count, exponent))
    return np.array(found, dtype)


def _numbers(random: np.random.Generator, dtype: Any, span: float, count: int) -> np.ndarray:
    """Floats of every size, more of them near 1 and within the span, and the hard cases."""
    part, size = count // 8, np.dtype(dtype).itemsize
    anywhere = np.frombuffer(random.bytes(part * size), dtype)
    moderate = 2 ** np.concatenate([random.uniform(-60, 35, part), random.uniform(-3, 3, 2 * part)])
    near_one = 1 + random.choice([-1, 1], part) * 2 ** random.uniform(-7 * size, -1, part)
    hard = _beside(np.resize(_seams(dtype), part), random.integers(-2, 3, part) * (part > 999))
    even = random.uniform(0, span if size == 8 else min(span, max(span / 7, 12)), count - 6 * part)
    sizes = np.concatenate([anywhere, moderate, near_one, hard, even], dtype=dtype)
    return np.where(random.random(count) < 0.3, -sizes, sizes)


def _near_ties(random: np.random.Generator, name: str, dtype: Any, count: int) -> np.ndarray:
    """Operands whose quotient or root is all but halfway between two floats."""
    digits, found = np.finfo(dtype).nmant + 1, []
    for odd in (random.integers(2 ** (digits - 1), 2**digits, count) | 1).tolist():
        miss = 1 - 8 * (odd >> 1 & 1023)
        if name == "sqrt":  # Hensel's lemma finds a midpoint whose square ends in `miss`.
            middle = 1
            for bit in range(3, digits + 2):
                middle += (middle * middle - miss & 1 << bit) >> 1
            found.append([(2 ** (digits + 1) - middle) ** 2, 1])
        else:
            middle = pow(odd, -1, 2**digits) * (odd % 4 - 2) % 2**digits + 2**digits
            found.append([middle * odd, odd])
    return np.array(found, float).astype(dtype).T


@np.errstate(all="ignore")
def arguments(name: str, width: int, count: int, seed: int = 0) -> np.ndarray:
    """Two rows of `count` operands. A function of one ignores the second."""
    random, dtype, function = np.random.default_rng(seed), FLOATS[width], FUNCTIONS[name]
    x, y = (random.permutation(_numbers(random, dtype, function.span, count)) for _ in range(2))
    limits, half, few = np.finfo(dtype), count // 2, min(count // 8, 2000)
    binades = random.uniform(limits.minexp - limits.nmant - 2, limits.maxexp + 1, half)
    if name == "pow":  # The results then cover the whole range.
        y[:half] = binades / np.log2(abs(x[:half]))
        y[:half] = np.where(x[:half] < 0, y[:half].round(), y[:half])
    elif function.in_c.nin == 2:
        y[:half] = x[:half] * 2 ** np.where(np.arange(half) % 4, random.normal(0, 2, half), binades)
        x[:few], y[:few] = limits.tiny * random.integers(1, 99, few) * x[:few].clip(-1, 1), 64 * 3
    if name in ("divide", "sqrt"):
        x[few : 2 * few], y[few : 2 * few] = _near_ties(random, name, dtype, few)
    edges = np.array(list(itertools.product(_edges(dtype), repeat=function.in_c.nin))).T
    x[-edges.shape[1] :], y[-edges.shape[1] :] = edges[0], edges[-1]
    return flushed(np.stack([x, y]))


class Judge:
    """The true values of one function, which are worked out once."""

    @np.errstate(all="ignore")
    def __init__(self, name: str, width: int, count: int) -> None:
        function, limits = FUNCTIONS[name], np.finfo(FLOATS[width])
        self.arguments = arguments(name, width, count)
        operands = self.arguments[: function.in_c.nin]
        self._nearest = function.in_c(*operands)
        self._excess = np.full(count, math.nan)  # In ULP. It is NaN where only one result will do.
        self._unit = np.ones(count)
        is_usual = (np.isfinite(operands) & (operands != 0)).all(0) & np.isfinite(self._nearest)
        is_usual &= (self._nearest != 0) | (name == "erfc")  # SciPy's underflows too soon.
        with mp.workprec(2 * width):
            for at in np.flatnonzero(is_usual) if function.exact else ():
                true = function.exact(*map(mp.mpf, operands[:, at].tolist()))
                binade = max(mp.frexp(true)[1] - 1, limits.minexp) - limits.nmant
                units = mp.ldexp(true, -binade)
                self._nearest[at] = math.ldexp(whole := int(mp.nint(units)), binade)
                self._excess[at], self._unit[at] = whole - units, math.ldexp(1, binade)
        self._nearest = flushed(self._nearest)
        self._excess[(self._nearest == 0) & (width == 32)] = math.nan

    @np.errstate(all="ignore")
    def errors(self, actual: np.ndarray, flushes: bool = False) -> np.ndarray:
        """In ULP. It is infinite for a wrong sign, and where an exact result is missed.

        For a device that `flushes` doubles, it is 0 where an operand or the result is subnormal.
        """
        distance = abs((actual.astype(float) - self._nearest) / self._unit + self._excess)
        has_sign = np.signbit(actual) == np.signbit(self._nearest)
        is_same = has_sign & (actual == self._nearest) | np.isnan(actual) & np.isnan(self._nearest)
        errors = np.where(has_sign & ~np.isnan(distance), distance, np.where(is_same, 0, math.inf))
        sizes = abs(np.vstack([self.arguments, self._nearest]))
        return np.where(flushes & ((sizes > 0) & (sizes < sys.float_info.min)).any(0), 0, errors)


def flushes_doubles(device: Device) -> bool:
    return device.target.kind == "vulkan" and not device.is_gpu


def _call(name: str, x: ir.Expr, y: ir.Expr) -> ir.Expr:
    if name in map(str, ir.MathOp):
        return ir.Math(op := ir.MathOp(name), (x, y)[: op.arity])
    result: ir.Expr = x.div(y) if name == "divide" else getattr(x, name)()
    return result


def program(names: Sequence[str], width: int) -> vy.Program:
    """Each function has a row of `x`, `y` and `out`. The grid must fit a row exactly."""
    element = ir.DataType.F32 if width == 32 else ir.DataType.F64
    load = ir.Load if width == 32 else functools.partial(ir.wide_load, element)
    stores = []
    for row, name in enumerate(names):
        index = ir.Expr.buf_len("x") // len(names) * row + ir.Expr.gid_x()
        stores.append(ir.Store("out", index, _call(name, load("x", index), load("y", index))))
    buffers = [vy.BufferDecl.read(name, slot, element) for slot, name in enumerate("xy")]
    buffers.append(vy.BufferDecl.read_write("out", 2, element))
    return vy.Program.wrapped(buffers, (THREADS, 1, 1), stores)


def evaluate(kernel: vy.Kernel, operands: Sequence[np.ndarray]) -> np.ndarray:
    """The results of `program`, from the `arguments` of each of its functions."""
    x, y = np.concatenate(operands, axis=1)
    results = kernel.run({"x": x, "y": y, "out": np.zeros_like(x)}, len(operands[0].T) // THREADS)
    return results["out"].reshape(len(operands), -1)


def is_within_bound(name: str, worst: float) -> bool:
    return worst == 0 or worst < FUNCTIONS[name].bound


def _times(name: str, width: int, device: str) -> str:
    """Nanoseconds an element, ours and then NumPy's, for 2¹⁸ operands between 0 and 1."""
    in_c, count = FUNCTIONS[name].in_c, 2**18
    x, y, out = np.random.default_rng(0).uniform(0.01, 1, (3, count)).astype(FLOATS[width])
    kernel = vy.compile(program([name], width), device)
    ours = kernel.benchmark({"x": x, "y": y, "out": out}, count // THREADS).seconds
    theirs = timeit.repeat(lambda: in_c(*(x, y)[: in_c.nin], out=out), number=1, repeat=15)
    results = evaluate(kernel, [np.stack([x, y])])[0]
    np.testing.assert_allclose(results, out, 16 * np.finfo(x.dtype).eps)  # SciPy's erfc needs this.
    return f"{ours / count * 1e9:.2f} | {np.median(theirs) / count * 1e9:.2f}"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="auto")
    parser.add_argument("--count", type=int, default=16, help="times 1,024 arguments a function")
    parser.add_argument("--time", action="store_true", help="also time each function")
    options = parser.parse_args()
    if options.count < 1:
        parser.error("--count must be at least 1")

    worst = {}
    for width in FLOATS:
        kernel = vy.compile(program(list(FUNCTIONS), width), options.device)
        judges = [Judge(name, width, 1024 * options.count) for name in FUNCTIONS]
        results = evaluate(kernel, [judge.arguments for judge in judges])
        for name, judge, actual in zip(FUNCTIONS, judges, results, strict=True):
            worst[name, width] = judge.errors(actual, flushes_doubles(kernel.device)).max()

    titles = [f"f{width}, ULP" for width in FLOATS]
    titles += [it for width in FLOATS for it in (f"f{width}, ns", "NumPy") if options.time]
    print(f"{kernel.device}\n\n| Function | {' | '.join(titles)} |\n|---|{'--:|' * len(titles)}")
    for name in FUNCTIONS:
        cells = [f"{worst[name, width]:.2f}" for width in FLOATS]
        cells += [_times(name, width, options.device) for width in FLOATS if options.time]
        print(f"| {name} | {' | '.join(cells)} |")
    return 0 if all(is_within_bound(name, error) for (name, _), error in worst.items()) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except vy.VyreError as error:
        sys.exit(f"error: {error}")
