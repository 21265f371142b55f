"""Finds a PEFT model's LoRA layers, and swaps those that gain. See docs/layers.md."""
