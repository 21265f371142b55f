"""Checks a .cu file as the grader does: load(), then allclose against PyTorch.

  python3 python/check.py FILE --inputs DIR    W.pt, X.pt, A.pt and B.pt; writes result.out
  python3 python/check.py FILE --size 3601     generated inputs; writes result.out
  python3 python/check.py FILE --sizes all     a sweep, untimed
  python3 python/check.py FILE --sizes 3601,4096 --families structured,pairs
  python3 python/check.py FILE --sizes 4096 --families hunt --draws 20000

Exits with 0 if every check passes, 1 if one fails, and 2 if none could be made.
"""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path

import torch

from lora_mcts import UserError
from lora_mcts.tools import command, sweep
from lora_mcts.tools.grader import Verdict, judge, median_ms
from lora_mcts.tools.inputs import problem

_ONE_CHECK_FLAGS = ("inputs", "size", "family", "mode", "result")
_SWEEP_FLAGS = ("sizes", "families", "modes", "draws", "report")


def main(argv: Sequence[str] | None = None, open_file: command.Opener = command.open_on_gpu) -> int:
    def run() -> bool:
        flags = _parser().parse_args(argv)
        _refuse_together(flags, _ONE_CHECK_FLAGS, _SWEEP_FLAGS)
        _refuse_together(flags, ["inputs"], ["size", "family"])
        return (_check_many if _given(flags, _SWEEP_FLAGS) else _check_one)(flags, open_file)

    return command.exit_status(run)


def _parser() -> command.Parser:
    parser = command.Parser(__doc__)
    add = parser.add_argument_group("one check, timed").add_argument
    add("--inputs", type=Path, metavar="DIR", help="a folder of .pt files")
    add("--size", type=command.parse_size, metavar="D", help="default: 4096")
    add("--family", type=command.parse_family, help="NAME or NAME@FACTOR; default: unit")
    add("--mode", choices=problem.MODES, help="default: the one that PyTorch starts in")
    add("--result", type=Path, metavar="FILE", help="default: result.out")
    add = parser.add_argument_group("a sweep").add_argument
    add("--sizes", type=command.parse_sizes, help="all, quoted (default), 17,64 or 3584-4608:4")
    add("--families", type=command.parse_families, help=f"{command.FAMILIES_HELP}; default: unit")
    add("--modes", type=command.subset_of(problem.MODES), help="all (default) or a list")
    add("--draws", type=command.parse_size, metavar="N", help="seeds from --seed on; default: 1")
    add("--report", type=Path, metavar="FILE", help="a row for each case, as .json or .csv")
    return parser


def _given(flags: argparse.Namespace, names: Sequence[str]) -> list[str]:
    return [name for name in names if getattr(flags, name) is not None]


def _refuse_together(flags: argparse.Namespace, these: Sequence[str], those: Sequence[str]) -> None:
    if (first := _given(flags, these)) and (second := _given(flags, those)):
        raise UserError(f"--{first[0]} does not go with --{second[0]}")


def _check_one(flags: argparse.Namespace, open_file: command.Opener) -> bool:
    tolerance = command.tolerance_of(flags)
    result_path = flags.result or Path("result.out")
    command.require_writable(result_path)
    saved = problem.read_inputs(flags.inputs) if flags.inputs else None
    subject = open_file(flags.file)
    if saved:
        inputs = problem.Inputs(*(matrix.to(subject.device) for matrix in saved))
    else:
        size, family = flags.size or 4096, flags.family or "unit"
        inputs = problem.draw_inputs(size, family, flags.seed, subject.device)

    mode = flags.mode or problem.current_mode()
    plan, ours_ms, torch_ms = "", math.nan, math.nan
    with problem.math_mode(mode):
        try:
            expected = problem.reference(*inputs)
            verdict = judge(subject.forward(*inputs), expected, tolerance)
            plan = subject.plan_for(inputs)
            ours_ms = median_ms(subject.forward, inputs)
            torch_ms = median_ms(problem.reference, inputs)
        except torch.cuda.OutOfMemoryError:
            raise  # It says nothing of the file.
        except RuntimeError as error:
            verdict = Verdict(False, fault=str(error))

    result = (
        f"correct: {verdict.correct}\n"
        f"max_abs_err: {verdict.max_abs_err}\n"
        f"rel_l2_err: {verdict.rel_l2_err}\n"
        f"student_median_ms: {ours_ms}\n"
        f"torch_median_ms: {torch_ms}\n"
        f"speedup: {torch_ms / ours_ms if verdict.correct else 0.0}\n"
    )
    print(result, end="")
    recipe = problem.recipe_of(flags.family or "", flags.seed)
    for name, value in {
        "mode": mode,
        "recipe": recipe,
        "plan": plan,
        "fault": verdict.fault,
    }.items():
        if value:
            print(f"{name}: {value}")
    result_path.write_text(result)
    return verdict.correct


def _check_many(flags: argparse.Namespace, open_file: command.Opener) -> bool:
    if flags.report:
        if flags.report.suffix not in (".json", ".csv"):
            raise UserError(f"--report: {flags.report} ends in neither .json nor .csv")
        command.require_writable(flags.report)
    grid = sweep.Grid(
        sizes=flags.sizes or problem.QUOTED_SIZES,
        families=flags.families or ["unit"],
        seeds=range(flags.seed, flags.seed + (flags.draws or 1)),
        modes=flags.modes or problem.MODES,
    )
    tolerance = command.tolerance_of(flags)
    return sweep.sweep(open_file(flags.file), grid, tolerance, flags.report)


if __name__ == "__main__":
    raise SystemExit(main())
