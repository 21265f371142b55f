"""Times a .cu file beside PyTorch by the grader's protocol, for sizes x families x modes.

Exits with 0 if the file passes allclose everywhere, 1 if not, and 2 if it could not be tried.
"""

import argparse
import dataclasses
import statistics
from collections.abc import Mapping, Sequence

import torch

from lora_mcts import command, problem
from lora_mcts.grader import Forward, Tolerance, judge, median_ms

_EAGER = "eager"  # Always timed: every speedup is over it.
_CONTENDERS = ("ours", "addmm", "compile")
_TITLES = {_EAGER: "eager", "ours": "ours", "addmm": "mm + addmm_", "compile": "torch.compile"}


@dataclasses.dataclass(frozen=True)
class Timing:
    ms: float
    correct: bool


@dataclasses.dataclass(frozen=True)
class Row:
    size: int
    timings: Mapping[str, Timing]  # By contender, eager first.
    plan: str


def main(argv: Sequence[str] | None = None, open_file: command.Opener = command.open_on_gpu) -> int:
    def run() -> bool:
        flags = _parser().parse_args(argv)
        tolerance = command.tolerance_of(flags)
        subject = open_file(flags.file)
        passed = True
        for mode in flags.modes:
            with problem.math_mode(mode):
                tables = _measure(subject, flags, tolerance)
            for family, rows in tables.items():
                print(f"\n{mode} mode, {family} inputs\n{format_table(rows)}", flush=True)
                if "ours" in flags.contenders:
                    passed &= all(row.timings["ours"].correct for row in rows)
            if "ours" in flags.contenders and len(tables) > 1:
                print(f"\n{mode} mode: {_slowest(tables)}", flush=True)
        return passed

    return command.exit_status(run)


def _parser() -> command.Parser:
    parser = command.Parser(__doc__)
    parser.add_argument(
        "--sizes",
        type=command.parse_sizes,
        default="quoted",
        help="all, quoted (default), 17,64 or 3584-4608:4",
    )
    parser.add_argument(
        "--families",
        type=command.parse_families,
        default="all",
        help=f"{command.FAMILIES_HELP}; default: all",
    )
    parser.add_argument(
        "--rounds",
        type=int,
        choices=range(1, 100),
        default=1,
        metavar="N",
        help="repeat the protocol, contenders taking turns, and keep the median; default: 1",
    )
    lists = {"modes": problem.MODES, "contenders": _CONTENDERS}
    for name, known in lists.items():
        text = f"all (default) or some of {','.join(known)}"
        parser.add_argument(f"--{name}", type=command.subset_of(known), default="all", help=text)
    return parser


def _addmm(W: torch.Tensor, X: torch.Tensor, A: torch.Tensor, B: torch.Tensor) -> torch.Tensor:
    return torch.mm(W, X).addmm_(A, torch.mm(B.transpose(0, 1).contiguous(), X))


def _contender(name: str, subject: command.Subject) -> Forward:
    """For one size and mode."""
    if name == "compile":
        # After a few shapes, torch.compile would give up on the function and run it eagerly.
        torch.compiler.reset()
        return torch.compile(problem.reference, dynamic=False)
    return {_EAGER: problem.reference, "ours": subject.forward, "addmm": _addmm}[name]


def _measure(
    subject: command.Subject, flags: argparse.Namespace, tolerance: Tolerance
) -> dict[str, list[Row]]:
    """The rows of each family, in the current math mode."""
    tables: dict[str, list[Row]] = {family: [] for family in flags.families}
    # Largest first, so that the allocator's cached blocks fit every later size.
    for size in reversed(flags.sizes):
        contenders = {name: _contender(name, subject) for name in (_EAGER, *flags.contenders)}
        for family, rows in tables.items():
            inputs = problem.draw_inputs(size, family, flags.seed, subject.device)
            expected = problem.reference(*inputs)
            times = _take_turns(contenders, inputs, flags.rounds)
            timings = {
                name: Timing(times[name], judge(forward(*inputs), expected, tolerance).correct)
                for name, forward in contenders.items()
            }
            rows.insert(0, Row(size, timings, subject.plan_for(inputs)))
    return tables


def _take_turns(
    contenders: Mapping[str, Forward], inputs: problem.Inputs, rounds: int
) -> dict[str, float]:
    """Each contender's median round. At its power limit a GPU favours whoever goes first."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for turn in range(rounds):
        for name in reversed(times) if turn % 2 else times:
            times[name].append(median_ms(contenders[name], inputs))
    return {name: statistics.median(each) for name, each in times.items()}


def _slowest(tables: Mapping[str, Sequence[Row]]) -> str:
    speedup, family, size = min(
        (row.timings[_EAGER].ms / row.timings["ours"].ms, family, row.size)
        for family, rows in tables.items()
        for row in rows
    )
    return f"our least speedup is {speedup:.3f}x, on {family} at d={size}"


def format_table(rows: Sequence[Row]) -> str:
    """A line for each size, then the geometric means of the contenders that passed at all."""
    names = list(rows[0].timings)
    lines = [
        _line("", [_TITLES[name] for name in names]),
        _line("d", [_cell("ms", "TFLOP/s", "speedup")] * len(names), "plan"),
    ]
    for row in rows:
        # Who computes the main product, and the plan's name; its reasons would not fit.
        plan = row.plan.partition(":")[0]
        lines.append(_line(str(row.size), [_mean_cell([row], name) for name in names], plan))
    means = [
        _mean_cell(rows, name) if all(row.timings[name].correct for row in rows) else "not counted"
        for name in names
    ]
    return "\n".join([*lines, _line("geomean", means)])


def _mean_cell(rows: Sequence[Row], name: str) -> str:
    mean = statistics.geometric_mean
    ms = mean(row.timings[name].ms for row in rows)
    tflops = mean(problem.flops(row.size) for row in rows) / ms / 1e9
    speedup = mean(row.timings[_EAGER].ms for row in rows) / ms
    correct = all(row.timings[name].correct for row in rows)
    return _cell(f"{ms:.3f}", f"{tflops:.1f}", f"{speedup:.3f}x" if correct else "FAILS")


def _cell(ms: str, tflops: str, speedup: str) -> str:
    return f"{ms:>7} {tflops:>7} {speedup:>7}"


def _line(label: str, cells: Sequence[str], plan: str = "") -> str:
    return " | ".join([f"{label:>7}", *(f"{cell:>23}" for cell in cells), plan]).rstrip(" |")
