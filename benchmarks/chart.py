"""Draws the gain of each program, from the JSON that `scale.py` or `everyday.py` wrote.

python benchmarks/chart.py results.json docs/performance.svg
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import tables


def label(gain: float) -> str:
    """A ratio to two digits, or three near 1, since runs differ in any further digit."""
    return f"{gain:.2f}×" if gain < 2 else f"{float(f'{gain:.2g}'):,g}×"


def draw(results: dict) -> plt.Figure:
    gains = tables.gains(tables.all_rows(results["sets"]))
    if not gains:
        sys.exit(f"the results have no {results['peer']} times: measure without --alone")
    names = sorted(gains, key=gains.get)
    figure, axes = plt.subplots(figsize=(8, 1 + len(names) / 4), layout="constrained")
    colours = ["tab:blue" if gains[name] >= 1 else "tab:red" for name in names]
    bars = axes.barh(names, [gains[name] - 1 for name in names], left=1, color=colours)
    axes.bar_label(bars, [label(gains[name]) for name in names], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(min(gains.values()) / 3, max(gains.values()) * 3))
    axes.set(xlabel=f"{results['peer'].title()} time over ours", title=results["device"])
    axes.spines[["top", "right"]].set_visible(False)
    return figure


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "chart"}  # Small, and repeatable.
    draw(json.loads(Path(sys.argv[1]).read_text())).savefig(sys.argv[2], metadata={"Date": None})
