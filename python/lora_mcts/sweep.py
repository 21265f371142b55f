"""Checks many sizes, families and modes: one draw each, untimed."""

import collections
import csv
import dataclasses
import json
import math
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from lora_mcts import problem
from lora_mcts.command import Subject
from lora_mcts.grader import Verdict, judge

REPORT_VERSION = 1
_PROGRESS_SECONDS = 15
_FAILURES_SHOWN = 20


@dataclasses.dataclass(frozen=True)
class Case:
    size: int
    family: str
    mode: str
    verdict: Verdict
    plan: str


def sweep(
    subject: Subject, sizes: Sequence[int], families: Sequence[str], modes: Sequence[str], seed: int
) -> list[Case]:
    """The cases by ascending size. An exception is the last: the device may be unusable after."""
    cases = list(_run(subject, sizes, families, modes, seed))
    return sorted(cases, key=lambda case: case.size)


def _run(
    subject: Subject, sizes: Sequence[int], families: Sequence[str], modes: Sequence[str], seed: int
) -> Iterator[Case]:
    reported = time.monotonic()
    # Largest first, so that the allocator's cached blocks fit every later size.
    for done, size in enumerate(sorted(sizes, reverse=True)):
        if time.monotonic() - reported > _PROGRESS_SECONDS:
            reported = time.monotonic()
            print(f"{done} of {len(sizes)} sizes", file=sys.stderr, flush=True)
        for family in families:
            inputs = problem.draw_inputs(size, family, seed, subject.device)
            for mode in modes:
                try:
                    yield Case(size, family, mode, *_check(subject, inputs, mode))
                except RuntimeError as error:
                    fault = f"the sweep stops at this error: {error}"
                    yield Case(size, family, mode, Verdict(False, fault=fault), "")
                    return


def _check(subject: Subject, inputs: problem.Inputs, mode: str) -> tuple[Verdict, str]:
    with problem.math_mode(mode):
        expected = problem.reference(*inputs)
        return judge(subject.forward(*inputs), expected), subject.plan_for(inputs)


def summarize(cases: Sequence[Case]) -> str:
    groups = collections.defaultdict(list)
    for case in cases:
        groups[case.mode, case.family].append(case)

    lines = [f"{'mode':6}{'family':9}{'sizes':>6}{'fail':>6}{'bit-identical':>15}{'generated':>16}"]
    for (mode, family), group in sorted(groups.items()):
        failed = sum(not case.verdict.correct for case in group)
        identical = sum(case.verdict.bit_identical for case in group)
        generated = sum(case.plan.startswith("generated") for case in group)
        share = f"{generated} ({generated / len(group):.1%})"
        if not any(case.plan for case in group):
            share = "-"
        lines.append(f"{mode:6}{family:9}{len(group):6}{failed:6}{identical:15}{share:>16}")

    failures = [case for case in cases if not case.verdict.correct]
    for case in failures[:_FAILURES_SHOWN]:
        plan = f" [{case.plan}]" if case.plan else ""
        lines.append(f"FAIL d={case.size} {case.family} {case.mode}: {case.verdict.fault}{plan}")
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
