"""Times the training steps of an MLP under torch.compile, with Inductor and with our backend.

Exits with 1 if the two runs' losses disagree.
"""

import argparse
import copy
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

import lora_mcts
from lora_mcts.tuning.measure import race


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu", help="to train on")
    add("--width", type=int, default=4096, help="of its three layers")
    add("--batch", type=int, default=4096, help="rows in a step")
    add("--steps", type=int, default=30, help="that are timed")
    add("--budget", default="20s", help="for each new region")
    flags = parser.parse_args()

    torch.manual_seed(0)
    with torch.device(flags.device):
        layers = [nn.Linear(flags.width, flags.width) for _ in range(3)]
        x, target = torch.randn(2, flags.batch, flags.width)
    model = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])
    theirs = torch.compile(copy.deepcopy(model))
    ours = torch.compile(model, backend="lora_mcts", options={"budget": flags.budget})

    def stepper(compiled: Any) -> Callable[[], torch.Tensor]:
        optimizer = torch.optim.SGD(compiled.parameters(), lr=1.0)

        def step() -> torch.Tensor:
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(compiled(x), target)
            loss.backward()
            optimizer.step()
            return loss.detach()

        return step

    steps = [stepper(theirs), stepper(ours)]
    their_ms, our_ms = race(steps, x.device, flags.steps)
    their_loss, our_loss = (float(step()) for step in steps)
    print(lora_mcts.explain(ours))
    print(f"A step takes {their_ms:.2f} ms under Inductor, and {our_ms:.2f} ms under lora_mcts.")
    print(f"The last losses are {their_loss:.6f} and {our_loss:.6f}.")
    return 0 if math.isclose(their_loss, our_loss, rel_tol=1e-4) else 1


if __name__ == "__main__":
    raise SystemExit(main())
