"""Checks many sizes, families, draws and modes, untimed."""

import collections
import csv
import dataclasses
import itertools
import json
import math
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from lora_mcts import UserError
from lora_mcts.tools.command import Subject
from lora_mcts.tools.grader import Tolerance, Verdict, judge
from lora_mcts.tools.inputs import catalogue, problem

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

    @property
    def recipe(self) -> str:
        return problem.recipe_of(self.family, self.seed)


def sweep(subject: Subject, grid: Grid, tolerance: Tolerance, report: Path | None) -> bool:
    """Whether every case passes. Prints a summary and writes the report, even if stopped early."""
    cases, stopped = _collect(_run(subject, grid, tolerance))
    cases.sort(key=lambda case: case.size)
    if cases:
        print(summarize(cases), flush=True)
        if report:
            write_report(cases, report)
    passed = all(case.verdict.correct for case in cases)
    if stopped:
        total = len(grid.sizes) * len(grid.families) * len(grid.seeds) * len(grid.modes)
        notice = f"the sweep was stopped after {len(cases)} of {total} cases"
        if passed:
            raise UserError(notice)
        print(notice, file=sys.stderr)
    return passed


def _collect(stream: Iterator[Case]) -> tuple[list[Case], bool]:
    """The cases, and whether Ctrl-C or SIGTERM cut them short."""
    cases: list[Case] = []
    reported = time.monotonic()
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for case in stream:
            cases.append(case)
            if time.monotonic() - reported > _PROGRESS_SECONDS:
                reported = time.monotonic()
                failed = sum(not each.verdict.correct for each in cases)
                print(f"{len(cases)} cases, {failed} failed", file=sys.stderr, flush=True)
    except KeyboardInterrupt:
        return cases, True
    finally:
        signal.signal(signal.SIGTERM, handler)
    return cases, False


def _run(subject: Subject, grid: Grid, tolerance: Tolerance) -> Iterator[Case]:
    """An exception is the last case: the device may be unusable after."""
    # Largest first, so that the allocator's cached blocks fit every later size.
    for draw in itertools.product(sorted(grid.sizes, reverse=True), grid.families, grid.seeds):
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


def _recipe_lines(case: Case) -> list[str]:
    return [f"  {case.recipe}"] if case.recipe else []


def summarize(cases: Sequence[Case]) -> str:
    """A line for each mode and family, with all its factors together; the worst case; failures."""
    groups = collections.defaultdict(list)
    for case in cases:
        name, has_factor, _ = case.family.partition("@")
        groups[case.mode, "pairs" if catalogue.is_pair(name) else name + has_factor].append(case)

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
        lines += _recipe_lines(worst)

    failures = [case for case in cases if not case.verdict.correct]
    for case in failures[:_FAILURES_SHOWN]:
        plan = f" [{case.plan}]" if case.plan else ""
        lines.append(f"FAIL {case.name}: {case.verdict.fault}{plan}")
        lines += _recipe_lines(case)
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
    row.update(row.pop("verdict"), recipe=case.recipe)
    # JSON has no NaN and no infinity.
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in row.items()
    }
