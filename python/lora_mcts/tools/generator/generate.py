"""Composes matmuls with pointwise operations and reductions, over shapes, layouts and dtypes.

Each that is worth a search becomes a file for mcts_cli --program. The same flags give the same
files. It needs no GPU.
"""

import argparse
import collections
from collections.abc import Sequence
from pathlib import Path

from torch._subclasses import FakeTensorMode

from lora_mcts import UserError
from lora_mcts.regions.region import Region
from lora_mcts.tools import command, kernelbench
from lora_mcts.tools.generator import compose, sieve


def main(argv: Sequence[str] | None = None) -> int:
    def run() -> bool:
        flags = _parser().parse_args(argv)
        if flags.out.exists() and any(flags.out.iterdir()):
            raise UserError(f"{flags.out} is not empty")
        paths = kernelbench.problem_files(flags.unlike)
        benchmarks = [region for path in paths for region in _regions_in(path)]
        flags.out.mkdir(parents=True, exist_ok=True)
        dropped = _generate(flags.count, flags.seed, benchmarks, flags.out)
        print(f"\nKept {flags.count}, beside {len(benchmarks)} matmuls of {len(paths)} benchmarks.")
        for reason, count in dropped.most_common():
            print(f"Dropped {count}: {reason}.")
        return True

    return command.exit_status(run)


def _parser() -> argparse.ArgumentParser:
    parser = command.PlainParser(__doc__)
    add = parser.add_argument
    add("out", type=Path, help="a new or empty folder")
    add("--count", type=command.parse_size, default=64, help="of files")
    add("--seed", type=int, default=0, help="another gives other problems")
    add("--unlike", nargs="+", type=Path, default=[], help="KernelBench problems, or their folders")
    return parser


def _regions_in(path: Path) -> list[Region]:
    problem = kernelbench.read_problem(path)
    try:
        with FakeTensorMode():
            model = problem["Model"](*problem["get_init_inputs"]())
            return compose.regions_of(model, *problem["get_inputs"]())
    except RuntimeError as error:
        raise UserError(f"{path} cannot be traced without data: {error}") from error


def _generate(
    count: int, seed: int, benchmarks: Sequence[Region], out: Path
) -> collections.Counter[str]:
    dropped: collections.Counter[str] = collections.Counter()
    drawn = compose.regions(seed)
    for number in range(count):
        while reason := sieve.why_dropped(region := next(drawn), benchmarks):
            dropped[reason] += 1
        path = out / f"{number:04}.ir"
        path.write_text(compose.text_of(region), encoding="utf-8")
        print(path.name, region, flush=True)
    return dropped


if __name__ == "__main__":
    raise SystemExit(main())
