"""Finds a PEFT model's LoRA layers, and swaps those that gain. See docs/layers.md."""

import lora_mcts.ops  # noqa: F401  It refuses an old PyTorch, before PEFT trips over that.
