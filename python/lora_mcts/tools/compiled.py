"""Prints torch.compile's speedup over eager PyTorch, given MODE and D, for --reward milestone."""

import sys

import torch

from lora_mcts.tools import contenders
from lora_mcts.tools.grader import median_ms
from lora_mcts.tools.inputs import problem


def compiled_speedup(mode: str, size: int, device: torch.device) -> float:
    inputs = problem.draw_inputs(size, "unit", 0, device)
    with problem.math_mode(mode):
        return median_ms(problem.reference, inputs) / median_ms(contenders.rival("compile"), inputs)


if __name__ == "__main__":
    print(compiled_speedup(sys.argv[1], int(sys.argv[2]), torch.device("cuda")))
