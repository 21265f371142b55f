"""The trials of measured searches, with the features that mcts_cli gives their choices."""

import dataclasses
import json
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lora_mcts import UserError
from lora_mcts.native import installation

Trial = dict[str, Any]  # As mcts/learned/examples.h prints it.


def trials_of(problem: Path) -> list[Trial]:
    """From the journal of the same name beside it."""
    command = [str(installation.plain_cli_path()), "--program", str(problem)]
    command += ["--examples", str(problem.with_suffix(".jsonl"))]
    cli = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if cli.returncode != 0:
        raise UserError(cli.stderr.strip())
    return [json.loads(line) for line in cli.stdout.splitlines()]


@dataclasses.dataclass(frozen=True)
class Examples:
    """The choices of all decisions of all trials, in one flat list."""

    word_names: list[str]
    number_names: list[str]
    words: Tensor  # Those of one choice after another's.
    first_words: Tensor
    numbers: Tensor  # A row for each choice.
    log_priors: Tensor
    decision_of_choice: Tensor
    taken: Tensor  # The choice, for each decision.
    trial_of_decision: Tensor
    rewards: Tensor  # For each trial, as a share of its problem's best.
    problem_of_trial: Tensor


def flatten(problems: Sequence[Sequence[Trial]]) -> Examples:
    """Each problem must have a trial that passed."""
    trials = [trial for problem in problems for trial in problem]
    decisions = [decision for trial in trials for decision in trial["decisions"]]
    choices = [choice for decision in decisions for choice in decision["choices"]]
    word_names = sorted({word for choice in choices for word in choice["words"]})
    number_names = sorted({name for choice in choices for name in choice["numbers"]})

    column = {word: at for at, word in enumerate(word_names)}
    lengths = torch.tensor([len(choice["words"]) for choice in choices])
    counts = torch.tensor([len(decision["choices"]) for decision in decisions])
    return Examples(
        word_names,
        number_names,
        torch.tensor([column[word] for choice in choices for word in choice["words"]]),
        lengths.cumsum(0) - lengths,
        torch.tensor(
            [[float(c["numbers"].get(name, 0)) for name in number_names] for c in choices]
        ),
        torch.tensor([choice["prior"] for choice in choices]).clamp_min(1e-30).log(),
        torch.repeat_interleave(counts),
        counts.cumsum(0) - counts + torch.tensor([decision["taken"] for decision in decisions]),
        torch.repeat_interleave(torch.tensor([len(trial["decisions"]) for trial in trials])),
        torch.tensor([share for problem in problems for share in _shares(problem)]),
        torch.repeat_interleave(torch.tensor([len(problem) for problem in problems])),
    )


def _shares(trials: Sequence[Trial]) -> Iterator[float]:
    best = max(trial["reward"] for trial in trials)
    return (trial["reward"] / best for trial in trials)
