"""The GEMMs of a layer, for the calls that native/layer.h does not take.

None is differentiable. PyTorch's calls work in place, which autocast leaves alone.
"""

import math

import torch
from torch import Tensor

from lora_mcts.native import host
from lora_mcts.ops import kernels
from lora_mcts.ops.shape import fields_of


def rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1])


def scaled(left: Tensor, right: Tensor, scale: float) -> Tensor:
    """In the dtype of `right`."""
    result = right.new_empty(len(left), right.shape[1])
    return result.addmm_(left.to(right.dtype), right, beta=0, alpha=scale)


def layer(
    x: Tensor,
    dropped: Tensor | None,
    weight: Tensor,
    lora_a: Tensor,
    lora_b: Tensor,
    bias: Tensor | None,
    inner: float,
) -> tuple[Tensor, Tensor]:
    """Y, and T with the factor `inner`."""
    if x.dtype == torch.float32 and (kernel := _find(x, weight, lora_b, bias)):
        return kernel.run_whole(x, dropped, weight, lora_a, lora_b, bias)
    t = scaled(rows(x if dropped is None else dropped), lora_a.t(), inner)
    return main(x, weight, t, lora_b, bias), t


def main(x: Tensor, weight: Tensor, t: Tensor, lora_b: Tensor, bias: Tensor | None) -> Tensor:
    """x weightᵀ + t lora_bᵀ + bias."""
    if t.dtype.itemsize == 2 and (kernel := _find(x, weight, lora_b, bias)):
        return kernel.run_main(x, weight, t, lora_b, bias, None)
    return main_by_pytorch(x, weight, t, lora_b, bias)


def _find(x: Tensor, weight: Tensor, lora_b: Tensor, bias: Tensor | None) -> host.Kernel | None:
    fields = fields_of(weight, lora_b.shape[1], bias)
    return kernels.find(x.numel() // x.shape[-1], False, *fields) if x.numel() else None


def main_by_pytorch(
    x: Tensor, weight: Tensor, t: Tensor, lora_b: Tensor, bias: Tensor | None
) -> Tensor:
    y = base(x, weight, bias)
    if t.dtype == y.dtype:
        rows(y).addmm_(t, lora_b.t())
    else:
        rows(y).add_(scaled(t, lora_b.t(), 1))  # Rounded once, as in PEFT.
    return y


def base(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The result is no view, since callers may modify it."""
    y = x.new_empty(*x.shape[:-1], len(weight))
    if bias is None:
        torch.mm(rows(x), weight.t(), out=rows(y))
    else:
        torch.addmm(bias, rows(x), weight.t(), out=rows(y))
    return y
