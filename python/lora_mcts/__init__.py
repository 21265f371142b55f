"""Tuned GPU kernels for LoRA layers and compiled models, and the checks of an emitted file."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lora_mcts.layers.accelerate import accelerate
    from lora_mcts.layers.trainer import accelerate_trainer
    from lora_mcts.ops.linear import lora_linear
    from lora_mcts.regions.report import explain
    from lora_mcts.tuning.tuning import tune

__all__ = ["UserError", "accelerate", "accelerate_trainer", "explain", "lora_linear", "tune"]

# Imported on first use, since PyTorch and PEFT take seconds to load.
_HOMES = {
    "accelerate": "layers.accelerate",
    "accelerate_trainer": "layers.trainer",
    "explain": "regions.report",
    "lora_linear": "ops.linear",
    "tune": "tuning.tuning",
}


class UserError(Exception):
    """A fault in what the user gave. Its message is all that is shown."""


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        home = importlib.import_module(f"{__name__}.{_HOMES[name]}")
    except ModuleNotFoundError as error:
        raise ImportError(f"{__name__}.{name} needs the package {error.name}") from error
    globals()[name] = getattr(home, name)
    return globals()[name]
