"""Accelerates the model of a Trainer, from the steps that it really takes."""

import functools
from collections.abc import Mapping
from typing import Any, cast

import transformers
from torch import Tensor, nn

from lora_mcts import UserError
from lora_mcts.layers import survey
from lora_mcts.layers.accelerate import tune_and_swap
from lora_mcts.ops.kernels import MOST_TIMES_THE_TOKENS
from lora_mcts.tuning import search


def accelerate_trainer(
    trainer: transformers.Trainer, budget: float | str = "10m", *, progress: bool = True
) -> None:
    """Has the trainer call `accelerate` after its first step, and print the report.

    That step shows each layer's input, under the trainer's own autocast. The same happens after a
    batch that is too large for the kernels so far, with the whole `budget` again.
    """
    if not isinstance(trainer, transformers.Trainer):
        raise UserError(f"accelerate_trainer takes a Trainer, not a {type(trainer).__name__}")
    seconds = search.parse_budget(budget)
    survey.lora_layers(cast(nn.Module, trainer.model))  # It refuses now, not after a step.
    step = trainer.training_step
    served = -1

    # A callback gets no batch, and hears of no exception that ends a step.
    @functools.wraps(step)
    def training_step(model: nn.Module, inputs: Any, *args: Any, **kwargs: Any) -> Tensor:
        nonlocal served
        size = _size_of(inputs)
        if size <= served:
            return step(model, inputs, *args, **kwargs)
        unwrapped = cast(nn.Module, trainer.model)
        with survey.watching(survey.lora_layers(unwrapped)) as findings:
            loss = step(model, inputs, *args, **kwargs)
        speaks = trainer.is_world_process_zero()
        report = tune_and_swap(unwrapped, findings, seconds, False, progress and speaks)
        if speaks:
            print(report)
        served = size * (MOST_TIMES_THE_TOKENS if report.swapped else 2)
        return loss

    vars(trainer)["training_step"] = training_step


def _size_of(batch: object) -> int:
    """In proportion to its tokens."""
    values = batch.values() if isinstance(batch, Mapping) else ()
    return max((each.numel() for each in values if isinstance(each, Tensor)), default=0)
