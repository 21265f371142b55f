"""Checks many sizes, families, draws and modes, untimed."""

import collections
import csv
import dataclasses
import itertools
import json
import math
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from lora_mcts import problem
from lora_mcts.command import Subject
from lora_mcts.grader import Tolerance, Verdict, judge

REPORT_VERSION = 1
_PROGRESS_SECONDS = 15
_FAILURES_SHOWN = 20


@dataclasses.dataclass(frozen=True)
class Grid:
    sizes: Sequence[int]
    families: Sequence[str]
    seeds: Sequence[int]
    modes: Sequence[str]


@dataclasses.dataclass(frozen=True)
class Case:
    size: int
    family: str
    seed: int
    mode: str
    verdict: Verdict
    plan: str

    @property
    def name(self) -> str:
        return f"d={self.size} {self.family} {self.mode} seed={self.seed}"


def sweep(subject: Subject, grid: Grid, tolerance: Tolerance) -> list[Case]:
    """The cases by ascending size. An exception is the last: the device may be unusable after."""
    return sorted(_run(subject, grid, tolerance), key=lambda case: case.size)


def _run(subject: Subject, grid: Grid, tolerance: Tolerance) -> Iterator[Case]:
    reported = time.monotonic()
    # Largest first, so that the allocator's cached blocks fit every later size.
    draws = list(itertools.product(sorted(grid.sizes, reverse=True), grid.families, grid.seeds))
    for done, draw in enumerate(draws):
        if time.monotonic() - reported > _PROGRESS_SECONDS:
            reported = time.monotonic()
            print(f"{done} of {len(draws)} draws", file=sys.stderr, flush=True)
        inputs = problem.draw_inputs(*draw, subject.device)
        for mode in grid.modes:
            try:
                yield Case(*draw, mode, *_check(subject, inputs, mode, tolerance))
            except RuntimeError as error:
                fault = f"the sweep stops at this error: {error}"
                yield Case(*draw, mode, Verdict(False, fault=fault), "")
                return


def _check(
    subject: Subject, inputs: problem.Inputs, mode: str, tolerance: Tolerance
) -> tuple[Verdict, str]:
    with problem.math_mode(mode):
        expected = problem.reference(*inputs)
        return judge(subject.forward(*inputs), expected, tolerance), subject.plan_for(inputs)


def _share(case: Case) -> float:
    """A call that gave no result is as bad as any."""
    share = case.verdict.tolerance_share
    return math.inf if math.isnan(share) else share


def summarize(cases: Sequence[Case]) -> str:
    """A line for each mode and family, with all its factors together; the worst case; failures."""
    groups = collections.defaultdict(list)
    for case in cases:
        name, has_factor, _ = case.family.partition("@")
        groups[case.mode, name + has_factor].append(case)

    width = max(len("family"), *(len(family) for _, family in groups))
    row = f"{{:6}}{{:{width}}}{{:>7}}{{:>6}}{{:>15}}{{:>16}}{{:>17}}".format
    lines = [
        row("mode", "family", "cases", "fail", "bit-identical", "generated", "error/tolerance")
    ]
    for (mode, family), group in sorted(groups.items()):
        failed = sum(not case.verdict.correct for case in group)
        identical = sum(case.verdict.bit_identical for case in group)
        generated = sum(case.plan.startswith("generated") for case in group)
        share = f"{generated} ({generated / len(group):.1%})"
        if not any(case.plan for case in group):
            share = "-"
        error = f"{max(map(_share, group)):.3g}"
        lines.append(row(mode, family, len(group), failed, identical, share, error))
    if _share(worst := max(cases, key=_share)) > 0:
        lines.append(f"The worst error is {_share(worst):.3g} of the tolerance, at {worst.name}")

    failures = [case for case in cases if not case.verdict.correct]
    for case in failures[:_FAILURES_SHOWN]:
        plan = f" [{case.plan}]" if case.plan else ""
        lines.append(f"FAIL {case.name}: {case.verdict.fault}{plan}")
    if len(failures) > _FAILURES_SHOWN:
        lines.append(f"and {len(failures) - _FAILURES_SHOWN} more failures")
    return "\n".join(lines)


def write_report(cases: Sequence[Case], path: Path) -> None:
    """A row for each case, as CSV or JSON by the suffix."""
    rows = [_row(case) for case in cases]
    with path.open("w", newline="", encoding="utf-8") as file:
        if path.suffix == ".json":
            json.dump({"version": REPORT_VERSION, "cases": rows}, file, indent=1)
            return
        writer = csv.DictWriter(file, ["version", *rows[0]])
        writer.writeheader()
        writer.writerows({"version": REPORT_VERSION, **row} for row in rows)


def _row(case: Case) -> dict[str, object]:
    row = dataclasses.asdict(case)
    row.update(row.pop("verdict"))
    # JSON has no NaN and no infinity.
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in row.items()
    }
