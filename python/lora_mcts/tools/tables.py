"""The benchmark's measurements, and their text."""

import dataclasses
import statistics
from collections.abc import Mapping, Sequence

from lora_mcts.tools.contenders import EAGER, LIMIT, OURS, TITLES
from lora_mcts.tools.inputs import problem


@dataclasses.dataclass(frozen=True)
class Timing:
    ms: float
    correct: bool


@dataclasses.dataclass(frozen=True)
class Row:
    size: int
    timings: Mapping[str, Timing]  # By contender, eager first.
    plan: str


Tables = Mapping[str, Sequence[Row]]  # By family.


def speedup(rows: Sequence[Row], name: str, over: str = EAGER) -> float:
    return _mean_ms(rows, over) / _mean_ms(rows, name)


def passes(rows: Sequence[Row], name: str) -> bool:
    return all(row.timings[name].correct for row in rows)


def _mean_ms(rows: Sequence[Row], name: str) -> float:
    return statistics.geometric_mean(row.timings[name].ms for row in rows)


def format_slowest(tables: Tables) -> str:
    least, family, size = min(
        (speedup([row], OURS), family, row.size) for family, rows in tables.items() for row in rows
    )
    return f"our least speedup is {least:.3f}x, on {family} at d={size}"


def format_table(rows: Sequence[Row]) -> str:
    """A line for each size, then the geometric means of the contenders that passed at all."""
    names = list(rows[0].timings)
    lines = [
        _line("", [TITLES[name] for name in names]),
        _line("d", [_cell("ms", "TFLOP/s", "speedup")] * len(names), "plan"),
    ]
    for row in rows:
        # Who computes the main product, and the plan's name; its reasons would not fit.
        plan = row.plan.partition(":")[0]
        lines.append(_line(str(row.size), [_mean_cell([row], name) for name in names], plan))
    means = [_mean_cell(rows, name) if passes(rows, name) else "not counted" for name in names]
    return "\n".join([*lines, _line("geomean", means)])


def _mean_cell(rows: Sequence[Row], name: str) -> str:
    ms = _mean_ms(rows, name)
    tflops = statistics.geometric_mean(problem.flops(row.size) for row in rows) / ms / 1e9
    verdict = f"{speedup(rows, name):.3f}x" if passes(rows, name) else "FAILS"
    return _cell(f"{ms:.3f}", f"{tflops:.1f}", verdict)


def _cell(ms: str, tflops: str, verdict: str) -> str:
    return f"{ms:>7} {tflops:>7} {verdict:>7}"


def _line(label: str, cells: Sequence[str], plan: str = "") -> str:
    return " | ".join([f"{label:>7}", *(f"{cell:>23}" for cell in cells), plan]).rstrip(" |")


def format_summary(modes: Mapping[str, Tables]) -> str:
    """Every table's geometric means, in Markdown."""
    lines = []
    for mode, tables in modes.items():
        for family, rows in tables.items():
            cells = {"Mode": mode, "Inputs": f"`{family}`"}
            timed = rows[0].timings
            for name in timed:
                if name in (EAGER, LIMIT):
                    continue
                figure = f"{speedup(rows, name):.2f}×"
                cells[TITLES[name]] = figure if passes(rows, name) else f"fails ({figure})"
            if OURS in timed and LIMIT in timed:
                cells["our share of the limit"] = f"{speedup(rows, OURS, over=LIMIT):.0%}"
            lines.append(list(cells.values()))
    lines = [list(cells), ["---"] * len(cells), *lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
