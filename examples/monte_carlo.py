"""Prices an Asian option by Monte Carlo, with a random path for each thread, and draws payoffs.png.

The option pays on the geometric mean of the path's prices, so there is a formula to check against.

Usage: python examples/monte_carlo.py [DEVICE]
"""

import math
import statistics
import sys

import numpy as np

import vyre_mlir as vy
from vyre_mlir import lang as vl

SPOT, STRIKE, RATE, VOLATILITY, DATES = 100.0, 95.0, 0.05, 0.3, 64
DRIFT, SHOCK = (RATE - VOLATILITY**2 / 2) / DATES, VOLATILITY / math.sqrt(DATES)


@vy.kernel
def walk(seed: int, payoff: vl.Array[vl.f32]):
    i = vl.global_id()
    random = vl.Random(seed, i)  # Each thread has its own stream, the same on every device.
    growth, total = 0.0, 0.0
    for _ in range(DATES):
        growth += DRIFT + SHOCK * random.normal()
        total += growth
    payoff[i] = math.exp(-RATE) * max(SPOT * vl.exp(total / DATES) - STRIKE, 0.0)


def simulate(seed, paths, device):
    payoff = np.empty(paths, np.float32)
    walk(seed, payoff, device=device)
    return payoff


def problem(paths=200_000):
    return 2026, paths


def exact_price():
    """The logarithm of the geometric mean is normal, so this is Black's formula."""
    mean = math.log(SPOT) + DRIFT * (DATES + 1) / 2
    spread = SHOCK * math.sqrt((DATES + 1) * (2 * DATES + 1) / (6 * DATES))
    cdf, d = statistics.NormalDist().cdf, (mean - math.log(STRIKE)) / spread
    return math.exp(-RATE) * (math.exp(mean + spread**2 / 2) * cdf(d + spread) - STRIKE * cdf(d))


def check(payoff, seed, paths):
    standard_error = payoff.std(dtype=np.float64) / math.sqrt(paths)
    np.testing.assert_allclose(payoff.mean(dtype=np.float64), exact_price(), 0, 4 * standard_error)


def main(device="auto"):
    from matplotlib.figure import Figure

    given = problem()
    payoff = simulate(*given, device)
    check(payoff, *given)

    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    axes.hist(payoff, 100, log=True)
    axes.set(xlabel="discounted payoff", ylabel="paths")
    figure.savefig("payoffs.png")
    print(f"Wrote payoffs.png. The price is {payoff.mean():.3f}, and exactly {exact_price():.3f}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
