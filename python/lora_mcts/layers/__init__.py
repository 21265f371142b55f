"""LoRA layers on tuned kernels: y = x Wᵀ + bias + s (x Aᵀ) Bᵀ. See docs/layers.md."""

import torch

if torch.__version__ < "2.6":
    raise ImportError(f"LoRA layers need PyTorch 2.6 or newer, and this is {torch.__version__}")
