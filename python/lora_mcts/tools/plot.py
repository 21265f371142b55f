"""The benchmark's picture: speedup against size, for each mode and family."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lora_mcts.tools.contenders import EAGER, LIMIT, OURS, TITLES
from lora_mcts.tools.tables import Row, Tables, passes, speedup


def draw(modes: Mapping[str, Tables], title: str, path: Path) -> None:
    panels = {
        f"{mode} mode, {family} inputs": rows
        for mode, tables in modes.items()
        for family, rows in tables.items()
    }
    columns = len(panels) // len(modes)
    figure = Figure(figsize=(max(4.5 * columns, 8), 2.8 * len(modes) + 0.8), layout="constrained")
    grid = figure.subplots(len(modes), columns, sharex=True, sharey="row", squeeze=False)
    for axes, (name, rows) in zip(grid.flat, panels.items(), strict=True):
        _draw_panel(axes, rows)
        axes.set(title=name, xlabel="d", ylabel="speedup over eager PyTorch")
        axes.label_outer()
    for axes in grid[:, 0]:
        axes.set_ylim(bottom=0)
    handles, labels = grid[0, 0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
    figure.suptitle(title)
    figure.savefig(path)


def _draw_panel(axes: Axes, rows: Sequence[Row]) -> None:
    axes.axhline(1, color="black", linewidth=0.6)
    axes.grid(axis="y", alpha=0.25)
    failures = []
    for name in rows[0].timings:
        if name == EAGER:
            continue
        speedups = [speedup([row], name) for row in rows]
        (line,) = axes.plot([row.size for row in rows], speedups, ".-", label=TITLES[name])
        if name == OURS:
            line.set(linewidth=2.5, zorder=3)
        if name == LIMIT:
            line.set(color="gray", linestyle=":", marker="")
        failures += [(row.size, speedup([row], name)) for row in rows if not passes([row], name)]
    sizes, heights = [size for size, _ in failures], [height for _, height in failures]
    axes.scatter(sizes, heights, marker="x", color="black", zorder=4, label="fails allclose")
