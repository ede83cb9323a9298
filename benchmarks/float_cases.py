"""Arguments that are hard for each float function, and its error on them."""

import numpy as np

F32, U32 = np.float32, np.uint32
LEAST, GREATEST = np.finfo(F32).tiny, np.finfo(F32).max
FUNCTIONS = {
    name: getattr(np, name)
    for name in "exp exp2 log log2 sin cos tan asin acos atan sinh cosh tanh".split()
}
SPECIAL = F32([0, -0.0, np.inf, -np.inf, np.nan, LEAST, -LEAST, GREATEST, -GREATEST, 1, -1])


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
    return F32(found)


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
    """Random pairs, quotients next to a rounding tie or to the ends of the range, and edges."""
    random = np.random.default_rng(seed)
    pairs = [random.integers(0, 2**32, (2, count // 2), U32).view(F32)]

    # If a·2²⁵ − q·b is ±1 or ±3 for an odd q, then a / b is all but halfway between two floats.
    b = random.integers(2**23, 2**24, count // 8, np.uint64) | 1
    b[:64] = np.arange(2**24 - 127, 2**24, 2)
    inverse = b.copy()
    for _ in range(4):
        inverse *= 2 - b * inverse
    for bits in (24, 25):
        for miss in (-3, -1, 1, 3):
            q = inverse.view(np.int64) * miss % 2**bits | 2**24
            pairs.append(F32([(q * b.view(np.int64) - miss) >> bits, b]))

    edges = _around(
        np.outer([1, 1.5, 1.9], 2.0 ** np.array([-125, -1, 0, 1, 24, 126, 127])).ravel(), 2
    )
    edges = np.concatenate([edges, -edges, _around(F32([LEAST, GREATEST]), 2), SPECIAL])
    pairs.append(np.stack(np.meshgrid(edges, edges)).reshape(2, -1))
    a, b = flush(np.concatenate(pairs, axis=1))
    return a, b


def roots(count: int, seed: int = 0) -> np.ndarray:
    """`arguments`, and the floats whose square roots are nearest to a rounding tie."""
    ties = np.arange(2**24 + 1, 2**25, 2, dtype=float) ** 2
    return np.concatenate([arguments(count, seed), F32(ties[abs(F32(ties) - ties) < 2**13])])


def mismatches(actual: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """Where `actual` is not `exact`, flushed, to the bit. Any NaN matches a NaN."""
    return (actual.view(U32) != flush(exact).view(U32)) & ~(np.isnan(actual) & np.isnan(exact))


def ulp_errors(name: str, x: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Distances from binary64's result; infinite where a zero, ∞ or NaN is not matched exactly."""
    with np.errstate(all="ignore"):
        true = FUNCTIONS[name](x.astype(float))
        rounded = flush(F32(true))
        errors = abs(actual - true) / np.ldexp(1.0, np.frexp(true)[1] - 24)
    special = ~np.isfinite(rounded) | (rounded == 0) | ~np.isfinite(actual)
    return np.where(special, np.where(mismatches(actual, rounded), np.inf, 0), errors)
