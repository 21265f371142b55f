"""Stand-ins for a loaded file, on CPU tensors."""

import torch

from lora_mcts.tools import command
from lora_mcts.tools.inputs import problem

CPU = torch.device("cpu")


def opener(forward=problem.reference, plan=None):
    return lambda path: command.Subject(forward, plan, CPU)


def without_low_rank_term(W, X, A, B):
    return W @ X


def wrong_at(size, mode):
    def forward(*inputs):
        wrong = len(inputs[0]) == size and problem.current_mode() == mode
        return (without_low_rank_term if wrong else problem.reference)(*inputs)

    return forward
