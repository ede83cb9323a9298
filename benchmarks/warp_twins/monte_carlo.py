"""`examples/monte_carlo.py` in Warp."""

import math

import warp as wp

SPOT, STRIKE, RATE, VOLATILITY, DATES = 100.0, 95.0, 0.05, 0.3, 64
DRIFT, SHOCK = (RATE - VOLATILITY**2 / 2) / DATES, VOLATILITY / math.sqrt(DATES)


@wp.kernel
def walk(seed: int, payoff: wp.array[float]):
    i = wp.tid()
    random = wp.rand_init(seed, i)
    growth, total = float(0.0), float(0.0)  # noqa: UP018  Warp takes a bare literal for a constant.
    for _ in range(DATES):
        growth += DRIFT + SHOCK * wp.randn(random)
        total += growth
    payoff[i] = wp.exp(-RATE) * max(SPOT * wp.exp(total / float(DATES)) - STRIKE, 0.0)


def simulate(seed, paths, device):
    payoff = wp.empty(paths, dtype=float, device=device)
    wp.launch(walk, paths, [seed, payoff], device=device)
    return payoff.numpy()
