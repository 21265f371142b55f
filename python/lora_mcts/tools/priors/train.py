"""Fits the search's priors and value model to measured searches, for mcts_cli --priors.

It needs no GPU. It prints how fast the likeliest trials are on problems that a fit has not seen.
"""

import argparse
import json
import statistics
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from torch import Tensor

from lora_mcts import UserError
from lora_mcts.tools import command
from lora_mcts.tools.priors import examples, fit, values
from lora_mcts.tools.priors.examples import Examples, Trial
from lora_mcts.tuning.table import format_columns

_PRECISIONS = ["16-bit", "tf32", "fp32"]
_FOLDS = 5
_LIKELIEST = (1, 3, 10)


def main(argv: Sequence[str] | None = None) -> int:
    def run() -> bool:
        flags = _parser().parse_args(argv)
        command.require_writable(flags.out)
        problems, arch = _read(flags.data, flags.precisions)
        found = examples.flatten(problems)
        flags.out.write_text(_fitted(found, problems, arch))
        print(f"Wrote {flags.out}, from {len(found.rewards)} trials of {len(problems)} problems.\n")
        print(_cross_validation(found, len(problems)))
        return True

    return command.exit_status(run)


def _parser() -> argparse.ArgumentParser:
    parser = command.PlainParser(__doc__)
    add = parser.add_argument
    add("data", type=Path, help="a folder with each NAME.ir, and its journal as NAME.jsonl")
    add("--out", type=Path, default=Path("weights.json"), help="the file to write")
    add("--precisions", type=command.subset_of(_PRECISIONS), default=",".join(_PRECISIONS),
        help="the others keep the written priors")  # fmt: skip
    return parser


def _read(folder: Path, precisions: Sequence[str]) -> tuple[list[list[Trial]], str]:
    """The problems that teach something, and their architecture."""
    if not (files := sorted(folder.glob("*.ir"))):
        raise UserError(f"{folder} is not a folder with .ir files")
    with ThreadPoolExecutor() as pool:
        problems = list(pool.map(examples.trials_of, files))
    problems = [each for each in problems if sum(trial["reward"] > 0 for trial in each) > 1]
    problems = [each for each in problems if each[0]["precision"] in precisions]
    if len(problems) < _FOLDS:
        raise UserError(f"{folder} needs {_FOLDS} problems with two trials that passed")
    archs = sorted({each[0]["arch"] for each in problems})
    if len(archs) > 1:
        raise UserError(f"weights are for one architecture, and {folder} has {', '.join(archs)}")
    return problems, archs[0]


def _ranges(problems: Sequence[Sequence[Trial]]) -> dict[str, dict[str, list[int]]]:
    """The least and the greatest of each size, for each precision."""
    ranges: dict[str, dict[str, list[int]]] = {}
    for first, *_ in problems:
        own = ranges.setdefault(first["precision"], {})
        for name, size in first["sizes"].items():
            seen = [*own.get(name, []), int(size)]
            own[name] = [min(seen), max(seen)]
    return ranges


def _fitted(found: Examples, problems: Sequence[Sequence[Trial]], arch: str) -> str:
    """The file's JSON, with a line for each word."""

    def table(weights: Tensor, digits: int) -> str:
        lines = []
        for word, row in zip(found.word_names, weights.tolist(), strict=True):
            rounded = zip(found.number_names, (round(each, digits) for each in row), strict=True)
            if kept := {name: each for name, each in rounded if each}:
                lines.append(f"{json.dumps(word)}: {json.dumps(kept)}")
        return "{\n" + ",\n".join(lines) + "\n}"

    every = list(range(len(problems)))
    model = values.fit(found, every)
    head = {"version": 1, "arch": arch, "ranges": _ranges(problems), "trust": round(model.trust, 4)}
    tables = f'"weights": {table(fit.fit(found, every), 2)}, "values": {table(model.weights, 3)}'
    return f"{json.dumps(head)[:-1]}, {tables}}}\n"


def _cross_validation(found: Examples, count: int) -> str:
    written = fit.log_likelihoods(found, fit.no_weights(found))
    learned, predicted = written.clone(), written.clone()
    for fold in range(_FOLDS):
        seen = [each for each in range(count) if each % _FOLDS != fold]
        unseen = found.problem_of_trial % _FOLDS == fold
        learned[unseen] = fit.log_likelihoods(found, fit.fit(found, seen))[unseen]
        predicted[unseen] = values.fit(found, seen).predict(found)[unseen]

    def share(likelihoods: Tensor, likeliest: int) -> str:
        bests = []
        for problem in range(count):
            own = found.problem_of_trial == problem
            order = likelihoods[own].argsort(descending=True)
            bests.append(float(found.rewards[own][order[:likeliest]].max()))
        return f"{statistics.mean(bests):.1%}"

    lines = [["mean share of the best speed", *(f"likeliest {each}" for each in _LIKELIEST)]]
    scores = {"written priors": written, "learned, unseen": learned, "values, unseen": predicted}
    for name, likelihoods in scores.items():
        lines.append([name, *(share(likelihoods, each) for each in _LIKELIEST)])
    return format_columns(lines)


if __name__ == "__main__":
    raise SystemExit(main())
