"""Times a .cu file beside PyTorch by the grader's protocol, for sizes x families x modes.

Exits with 0 if the file passes allclose everywhere, 1 if not, and 2 if it could not be tried.
"""

import argparse
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch

from lora_mcts import UserError
from lora_mcts.tools import command, contenders, tables
from lora_mcts.tools.contenders import EAGER, LIMIT, OURS, TITLES
from lora_mcts.tools.grader import Forward, Tolerance, judge, median_ms
from lora_mcts.tools.inputs import problem
from lora_mcts.tools.kernels import kernel_times
from lora_mcts.tools.tables import Row, Tables, Timing

_PICTURE_TYPES = (".png", ".svg", ".pdf")


def main(argv: Sequence[str] | None = None, open_file: command.Opener = command.open_on_gpu) -> int:
    def run() -> bool:
        flags = _parser().parse_args(argv)
        tolerance = command.tolerance_of(flags)
        draw = _plotter(flags.plot) if flags.plot else None
        subject = open_file(flags.file)
        modes = {}
        for mode in flags.modes:
            with problem.math_mode(mode):
                modes[mode] = _measure(subject, flags, tolerance)
            for family, rows in modes[mode].items():
                print(f"\n{mode} mode, {family} inputs\n{tables.format_table(rows)}", flush=True)
            if OURS in flags.contenders and len(flags.families) > 1:
                print(f"\n{mode} mode: {tables.format_slowest(modes[mode])}", flush=True)
        if len(flags.contenders) > 1:
            print(f"\n{tables.format_summary(modes)}")
        if draw:
            on_gpu = subject.device.type == "cuda"
            draw(modes, torch.cuda.get_device_name() if on_gpu else "CPU", flags.plot)
        return OURS not in flags.contenders or all(
            tables.passes(rows, OURS) for families in modes.values() for rows in families.values()
        )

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
    lists = {"modes": problem.MODES, "contenders": [name for name in TITLES if name != EAGER]}
    for name, known in lists.items():
        text = f"all (default) or some of {','.join(known)}"
        parser.add_argument(f"--{name}", type=command.subset_of(known), default="all", help=text)
    parser.add_argument("--kernels", action="store_true", help="list each contender's kernels too")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the speedups there")
    return parser


def _plotter(path: Path) -> Callable[[Mapping[str, Tables], str, Path], None]:
    """Whatever would keep the plot from being drawn is found before the measurements."""
    if path.suffix not in _PICTURE_TYPES:
        raise UserError(f"--plot {path} must end in one of {', '.join(_PICTURE_TYPES)}")
    command.require_writable(path)
    try:
        from lora_mcts.tools.plot import draw
    except ImportError as error:
        raise UserError(f"--plot needs matplotlib: {error}") from error
    return draw


def _contender(name: str, size: int, subject: command.Subject) -> Forward:
    if name == OURS:
        return subject.forward
    return contenders.limit(size, subject.device) if name == LIMIT else contenders.rival(name)


def _measure(subject: command.Subject, flags: argparse.Namespace, tolerance: Tolerance) -> Tables:
    """The rows of each family, in the current math mode."""
    families: dict[str, list[Row]] = {family: [] for family in flags.families}
    # Largest first, so that the allocator's cached blocks fit every later size.
    for size in reversed(flags.sizes):
        forwards = {name: _contender(name, size, subject) for name in (EAGER, *flags.contenders)}
        for family, rows in families.items():
            inputs = problem.draw_inputs(size, family, flags.seed, subject.device)
            expected = problem.reference(*inputs)
            timings = {}
            for name, ms in _take_turns(forwards, inputs, flags.rounds).items():
                right = name == LIMIT or judge(forwards[name](*inputs), expected, tolerance).correct
                timings[name] = Timing(ms, right)
            rows.insert(0, Row(size, timings, subject.plan_for(inputs)))
            if flags.kernels:
                print(f"\nkernels in {problem.current_mode()} mode, on {family} at d={size}")
                _print_kernels(forwards, inputs)
    return families


def _take_turns(
    forwards: Mapping[str, Forward], inputs: problem.Inputs, rounds: int
) -> dict[str, float]:
    """Each contender's median round. At its power limit a GPU favours whoever goes first."""
    times: dict[str, list[float]] = {name: [] for name in forwards}
    for turn in range(rounds):
        for name in reversed(times) if turn % 2 else times:
            times[name].append(median_ms(forwards[name], inputs))
    return {name: statistics.median(each) for name, each in times.items()}


def _print_kernels(forwards: Mapping[str, Forward], inputs: problem.Inputs) -> None:
    for name, forward in forwards.items():
        for kernel, ms in kernel_times(forward, inputs).items():
            print(f"{TITLES[name]:>13} {ms:8.3f} ms  {kernel:.75}")


if __name__ == "__main__":
    raise SystemExit(main())
