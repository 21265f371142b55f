"""The operator y = x Wᵀ + bias + s (x Aᵀ) Bᵀ, on tuned kernels where the cache has them."""

import torch

if torch.__version__ < "2.6":
    raise ImportError(f"LoRA layers need PyTorch 2.6 or newer, and this is {torch.__version__}")
