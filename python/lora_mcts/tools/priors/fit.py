"""The model of mcts/learned/priors.h, and its loss."""

import torch
from torch import Tensor
from torch.nn import functional

from lora_mcts.tools.priors.examples import Examples

# These two were chosen by cross-validation.
_RIDGE = 0.001
_IMITATION = 0.1

_TEMPERATURE = 0.03  # A trial that is so much slower is imitated e times less.
_LEAST_SHARE = 0.25  # A failure counts as this slow.


def log_likelihoods(examples: Examples, weights: Tensor) -> Tensor:
    """Of each trial, to be drawn from the root."""
    rows = functional.embedding_bag(examples.words, weights, examples.first_words, mode="sum")
    logits = examples.log_priors + (rows * examples.numbers).sum(1)
    decision, zeros = examples.decision_of_choice, torch.zeros(len(examples.taken))
    greatest = zeros.scatter_reduce(0, decision, logits.detach(), "amax", include_self=False)
    totals = zeros.index_add(0, decision, (logits - greatest[decision]).exp()).log() + greatest
    taken = logits[examples.taken] - totals
    return torch.zeros(len(examples.rewards)).index_add(0, examples.trial_of_decision, taken)


def no_weights(examples: Examples) -> Tensor:
    return torch.zeros(len(examples.word_names), len(examples.number_names))


def fit(examples: Examples, problems: list[int]) -> Tensor:
    """Of two trials of one of those problems, the faster should be the likelier.

    Pairs undo the bias of what the search happened to try. Alone, they would not keep the fast
    trials likely, so those are imitated too.
    """
    weights = no_weights(examples).requires_grad_()
    speeds = examples.rewards.clamp_min(_LEAST_SHARE).log()
    groups = [(examples.problem_of_trial == problem).nonzero()[:, 0] for problem in problems]

    def loss_of(speed: Tensor, likelihood: Tensor) -> Tensor:
        stakes = (speed[:, None] - speed).relu() * speed.exp()[:, None]
        log_odds = likelihood[:, None] - likelihood
        ranking = (stakes * functional.softplus(-log_odds)).mean()
        imitation = (speed / _TEMPERATURE).softmax(0) @ likelihood
        return ranking - _IMITATION * stakes.mean() * imitation

    def closure() -> Tensor:
        optimizer.zero_grad()
        likelihoods = log_likelihoods(examples, weights)
        loss = _RIDGE * weights.square().sum()
        for group in groups:
            loss = loss + loss_of(speeds[group], likelihoods[group])
        torch.autograd.backward(loss)
        return loss

    optimizer = torch.optim.LBFGS([weights], max_iter=100, line_search_fn="strong_wolfe")
    optimizer.step(closure)
    return weights.detach()
