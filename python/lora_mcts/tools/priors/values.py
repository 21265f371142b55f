"""The value model of mcts/learned/priors.h: a ridge regression of the logarithm of the speed."""

import dataclasses

import torch
from torch import Tensor

from lora_mcts.tools.priors.examples import Examples

_RIDGE = 2  # Chosen by cross-validation.

# As in the search's own regression, a very slow trial says little about most of its choices.
_GREATEST_SHORTFALL = 0.5
_HALF_WEIGHT_SHORTFALL = 0.2


@dataclasses.dataclass(frozen=True)
class ValueModel:
    weights: Tensor  # By word and number.
    trust: float  # The weight of the written priors' logarithms.

    def predict(self, examples: Examples) -> Tensor:
        """For each trial, but for a constant of its problem."""
        coefficients = torch.cat([self.weights.flatten(), torch.tensor([self.trust])])
        return _design(examples) @ coefficients


def fit(examples: Examples, problems: list[int]) -> ValueModel:
    """Each problem has its own intercept, and weighs as the root of its number of trials."""
    design, speeds = _design(examples).double(), log_speeds(examples).double()
    gram = _RIDGE * torch.eye(design.shape[1], dtype=torch.float64)
    moments = torch.zeros(design.shape[1], dtype=torch.float64)
    for problem in problems:
        own = examples.problem_of_trial == problem
        shares = 1 / (1 + (speeds[own] / _HALF_WEIGHT_SHORTFALL) ** 2)
        shares /= shares.sum()
        centred = design[own] - shares @ design[own]
        weighted = centred.T * shares * len(shares) ** 0.5
        gram += weighted @ centred
        moments += weighted @ speeds[own]
    solution = torch.linalg.solve(gram, moments).float()
    return ValueModel(solution[:-1].view(len(examples.word_names), -1), float(solution[-1]))


def log_speeds(examples: Examples) -> Tensor:
    return examples.rewards.log().clamp_min(-_GREATEST_SHORTFALL)


def _design(examples: Examples) -> Tensor:
    """A row for each trial: the sum of its choices' features, and then of their log priors."""
    trials, numbers = len(examples.rewards), len(examples.number_names)
    trial_of_choice = torch.full(examples.log_priors.shape, -1)
    trial_of_choice[examples.taken] = examples.trial_of_decision
    lengths = examples.first_words.diff(append=torch.tensor([len(examples.words)]))
    choice_of_word = torch.repeat_interleave(lengths)
    taken = trial_of_choice[choice_of_word] >= 0
    choices = choice_of_word[taken]
    sums = torch.zeros(trials, len(examples.word_names), numbers)
    places = (trial_of_choice[choices], examples.words[taken])
    sums.index_put_(places, examples.numbers[choices], accumulate=True)
    priors = torch.zeros(trials).index_add(
        0, examples.trial_of_decision, examples.log_priors[examples.taken]
    )
    return torch.cat([sums.flatten(1), priors[:, None]], dim=1)
