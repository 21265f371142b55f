"""The comparison's picture: each strategy's best so far, against its trials."""

import statistics
from collections.abc import Container, Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

Curves = Mapping[str, Sequence[Sequence[float]]]


def draw(panels: Mapping[str, Curves], names: Container[str], path: Path) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    grid = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, variants) in zip(grid, panels.items(), strict=True):
        for name, curves in variants.items():
            if name in names:
                medians = [statistics.median(shares) for shares in zip(*curves, strict=True)]
                width = 2.4 if name.startswith("MCTS") else 1.2
                trials = range(1, len(medians) + 1)
                axes.step(trials, medians, where="post", label=name, linewidth=width)
        axes.axhline(0.97, color="black", linewidth=0.6, linestyle=":")
        axes.set(title=title, xscale="log", xlabel="trials", ylim=(0.9, 1.003))
        axes.set_ylabel("share of the best program's speed")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.grid(alpha=0.25)
        axes.label_outer()
        axes.legend(frameon=False, loc="lower right")
    figure.savefig(path)
