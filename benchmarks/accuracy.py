"""Measures the accuracy of division, square root and the transcendental functions on a device.

    python benchmarks/accuracy.py --device vulkan
    python benchmarks/accuracy.py --target nvidia-hopper --save DIR   # Needs no device.
    python benchmarks/accuracy.py --load DIR                          # Needs no compiler.

The exit status is 1 if a function is off by 1 ULP or more, or the second table has a wrong result.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import vyre_mlir as vy

F32, U32 = np.float32, np.uint32
LEAST, GREATEST = np.finfo(F32).tiny, np.finfo(F32).max
FUNCTIONS = (
    *("exp", "exp2", "log", "log2", "sin", "cos", "tan"),
    *("asin", "acos", "atan", "sinh", "cosh", "tanh"),
)
SPECIAL = np.array(
    [0, -0.0, np.inf, -np.inf, np.nan, LEAST, -LEAST, GREATEST, -GREATEST, 1, -1], F32
)
THREADS, PIECE = 256, 2**20
MODES = {"default": False, "fast_math": True}
# A constant divisor gets other code.
DIVISORS = (3.0, -0.1, 768.0, 4.0, 1.9999999, 1e-10, 3e38, 2e-38)
# Each of these shows whether subnormal operands and intermediate results are read as zeros.
CHAINS: dict[str, Callable[..., Any]] = {
    "x * y * 1e30": lambda x, y, step: step(x * y) * 1e30,
    "(x - y) * 1e30": lambda x, y, step: step(x - y) * 1e30,
    "x * y + y": lambda x, y, step: step(x * y) + y,
    "x * 1e30": lambda x, y, step: x * 1e30,
}
EXACT = ("sqrt", "x / y", *(f"x / {divisor}" for divisor in DIVISORS), *CHAINS)


def flush(x: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.where(abs(x) < LEAST, np.copysign(F32(0), x), x)


def _around(points: np.ndarray, reach: int) -> np.ndarray:
    steps = np.arange(-reach, reach + 1).astype(U32)
    return (np.asarray(points, F32).view(U32)[:, None] + steps).view(F32).ravel()


def _near_quadrants() -> np.ndarray:
    """For every exponent, floats nearest to a multiple of π/2, found from continued fractions."""
    found = []
    for exponent in range(-23, 105):
        rest = np.arctan(np.tan(2.0 ** (exponent + 1))) / np.pi % 1  # 2ᵉ / (π/2), modulo 1
        before, count = 0, 1
        while rest and count < 2**24:
            found.append(count * 2.0**exponent)
            whole, rest = divmod(1 / rest, 1)
            before, count = count, whole * count + before
    return np.array(found, F32)


def arguments(count: int, seed: int = 0) -> np.ndarray:
    """About `count` floats, over all exponents and denser near 1, and then the hard cases."""
    random = np.random.default_rng(seed)
    anywhere = random.integers(0, 2**31, count // 4, U32).view(F32)
    moderate = F32(2 ** random.uniform(-14, 18, count // 4))
    dense = F32(2 ** random.uniform(-3, 3, count // 2))
    seams = [np.arange(1, 260) * step for step in (np.log(2) / 2, np.log(2) / 4, np.pi / 4, 0.5)]
    powers = 2.0 ** np.arange(-125, 128)
    hard = _around(np.concatenate([*seams, powers, powers * 2**0.5, _near_quadrants()]), 2)
    sizes = np.concatenate([anywhere, moderate, dense]).view(U32)
    signed = (sizes | random.integers(0, 2, len(sizes), U32) << 31).view(F32)
    return flush(np.concatenate([signed, hard, -hard, SPECIAL]))


def divisions(count: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Random pairs, tiny ones, quotients next to a rounding tie, and edges. Some are subnormal."""
    random = np.random.default_rng(seed)
    pairs = [random.integers(0, 2**32, (2, count // 2), U32).view(F32)]
    pairs.append((random.integers(0, 2**32, (2, count // 64), U32) & 0x81FF_FFFF).view(F32))

    # If a·2²⁵ − q·b is ±1 or ±3 for an odd q, then a / b is almost halfway between two floats.
    b = random.integers(2**23, 2**24, count // 8, np.uint64) | 1
    b[:64] = np.arange(2**24 - 127, 2**24, 2)
    inverse = b.copy()
    for _ in range(4):
        inverse *= 2 - b * inverse
    for bits in (24, 25):
        for miss in (-3, -1, 1, 3):
            q = inverse.view(np.int64) * miss % 2**bits | 2**24
            pairs.append(np.array([(q * b.view(np.int64) - miss) >> bits, b], F32))

    edges = _around(
        np.outer([1, 1.5, 1.9], 2.0 ** np.array([-125, -1, 0, 1, 24, 126, 127])).ravel(), 2
    )
    edges = np.concatenate([edges, -edges, _around(np.array([LEAST, GREATEST]), 2), SPECIAL])
    pairs.append(np.stack(np.meshgrid(edges, edges)).reshape(2, -1))
    a, b = np.concatenate(pairs, axis=1)
    return a, b


def roots(count: int, seed: int = 0) -> np.ndarray:
    """`arguments`, and the floats whose square roots are nearest to a rounding tie."""
    ties = np.arange(2**24 + 1, 2**25, 2, dtype=float) ** 2
    return np.concatenate([arguments(count, seed), F32(ties[abs(F32(ties) - ties) < 2**13])])


def mismatches(actual: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """Where the bits of `actual` differ from `exact`, flushed. Any NaN matches a NaN."""
    differs = np.not_equal(actual.view(U32), flush(exact).view(U32))
    return np.where(np.isnan(exact), ~np.isnan(actual), differs)


def ulp_errors(name: str, x: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Distances from binary64's result; infinite where a zero, ∞ or NaN is not matched exactly."""
    with np.errstate(all="ignore"):
        true = getattr(np, name)(x.astype(float))
        rounded = flush(true.astype(F32))
        errors = abs(actual - true) / np.ldexp(1.0, np.frexp(true)[1] - 24)
    special = ~np.isfinite(rounded) | (rounded == 0) | ~np.isfinite(actual)
    return np.where(special, np.where(mismatches(actual, rounded), np.inf, 0), errors)


def fast_error(name: str, x: np.ndarray, actual: np.ndarray) -> float:
    """The worst error for |x| ≤ π (tan: 1.5): absolute up to a result of 1, and relative beyond."""
    with np.errstate(all="ignore"):
        true = getattr(np, name)(x.astype(float))
        errors = abs(actual - true) / np.maximum(1, abs(true))
    return float(errors[np.isfinite(true) & (abs(x) <= (1.5 if name == "tan" else np.pi))].max())


def program() -> "vy.Program":
    """Writes every function of `x` and `y` to a row of `out`."""
    index = vy.Expr.gid_x()
    x, y, u, v = (vy.Expr.load(name, index) for name in "xyuv")
    values = [getattr(x, name)() for name in (*FUNCTIONS, "sqrt")]
    values += [x.div(divisor) for divisor in (y, *DIVISORS)]
    # These get their own copies of x and y, so no other use of those forces a flush.
    values += [chain(u, v, lambda value: value) for chain in CHAINS.values()]
    buffers = [vy.BufferDecl.read(name, n, vy.DataType.F32) for n, name in enumerate("xyuv")]
    buffers.append(vy.BufferDecl.read_write("out", 4, vy.DataType.F32))
    count = vy.Expr.buf_len("x")
    stores = [vy.Node.store("out", count * row + index, it) for row, it in enumerate(values)]
    return vy.Program.wrapped(buffers, (THREADS, 1, 1), [vy.Node.if_then(index.lt(count), stores)])


def evaluate(kernel: "vy.Kernel", x: np.ndarray, y: np.ndarray) -> dict[str, np.ndarray]:
    """It works in pieces, since some devices allow a buffer only 128 MiB."""
    names, pieces = (*FUNCTIONS, *EXACT), []
    for start in range(0, len(x), PIECE):
        a, b = x[start : start + PIECE], y[start : start + PIECE]
        inputs = {"x": a, "y": b, "u": a, "v": b, "out": np.zeros(len(names) * len(a), F32)}
        pieces.append(kernel.run(inputs, -(-len(a) // THREADS))["out"].reshape(len(names), -1))
    return dict(zip(names, np.concatenate(pieces, axis=1), strict=True))


def function_errors(kernel: "vy.Kernel", count: int, seed: int = 0) -> dict[str, np.ndarray]:
    """Each function's errors in ULP."""
    x = arguments(count, seed)
    results = evaluate(kernel, x, x)
    return {name: ulp_errors(name, x, results[name]) for name in FUNCTIONS}


def inexact(kernel: "vy.Kernel", count: int, seed: int = 0) -> dict[str, np.ndarray]:
    """For each correctly rounded operation, which results are wrong."""
    singles, (x, y) = roots(count, seed), divisions(count, seed)
    x, y = np.concatenate([x, singles]), np.concatenate([y, singles[::-1]])
    results = evaluate(kernel, x, y)
    x, y = flush(x), flush(y)
    with np.errstate(all="ignore"):
        exact = [np.sqrt(x), *(x / divisor for divisor in (y, *np.array(DIVISORS, F32)))]
        exact += [chain(x, y, flush) for chain in CHAINS.values()]
    return {name: mismatches(results[name], it) for name, it in zip(EXACT, exact, strict=True)}


def fast_errors(kernel: "vy.Kernel", count: int) -> dict[str, float]:
    x = arguments(count)
    results = evaluate(kernel, x, x)
    return {name: fast_error(name, x, results[name]) for name in FUNCTIONS}


def report(kernels: dict[str, "vy.Kernel"], rounds: int) -> bool:
    """Prints the tables, and says whether all is within its bound."""
    count = 2**20
    worst, missed, tried = dict.fromkeys(FUNCTIONS, 0.0), Counter[str](), Counter[str]()
    for seed in range(rounds):
        for name, errors in function_errors(kernels["default"], count, seed).items():
            worst[name] = max(worst[name], errors.max())
            missed[name] += int((errors > 0.5).sum())
            tried[name] += len(errors)
        for name, wrong in inexact(kernels["default"], count, seed).items():
            missed[name] += int(wrong.sum())
            tried[name] += len(wrong)
    fast = fast_errors(kernels["fast_math"], count)

    print(f"{kernels['default'].device}: {tried['exp']:,} arguments a function\n")
    print("| Function | Worst error, ULP | Not the nearest float | Worst error, `fast_math` |")
    print("|---|--:|--:|--:|")
    for name in FUNCTIONS:
        share = missed[name] / tried[name]
        print(f"| {name} | {worst[name]:.2f} | {share:.1%} | {fast[name]:.1e} |")
    print("\n| Operation | Wrong | Tried |\n|---|--:|--:|")
    for name in EXACT:
        print(f"| {name} | {missed[name]:,} | {tried[name]:,} |")
    return max(worst.values()) < 1 and not any(missed[name] for name in EXACT)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="auto")
    parser.add_argument("--target", help="a profile or JSON file to compile for, with --save")
    parser.add_argument("--rounds", type=int, default=1, help="millions of arguments to try")
    artifacts = parser.add_mutually_exclusive_group()
    artifacts.add_argument("--save", type=Path, metavar="DIR", help="only compile, into DIR")
    artifacts.add_argument("--load", type=Path, metavar="DIR", help="run what --save left in DIR")
    options = parser.parse_args()
    if options.target and not options.save:
        parser.error("--target needs --save")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    where = {"target": options.target} if options.target else {"device": options.device}
    kernels = {
        mode: vy.load_kernel(options.load / f"{mode}.vyk", device=options.device)
        if options.load
        else vy.compile(program(), fast_math=fast_math, **where)
        for mode, fast_math in MODES.items()
    }
    if not options.save:
        return 0 if report(kernels, options.rounds) else 1
    options.save.mkdir(parents=True, exist_ok=True)
    for mode, kernel in kernels.items():
        kernel.save(options.save / f"{mode}.vyk")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (vy.VyreError, OSError) as error:
        sys.exit(f"error: {error}")
