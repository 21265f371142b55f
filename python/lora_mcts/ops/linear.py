"""The operator `lora_linear`: its checks, autocast, and the choice of a path."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from lora_mcts import UserError
from lora_mcts.ops import dropout, parts
from lora_mcts.ops.dispatch_state import compiles_only_backward, under_forward_ad, under_torch_func
from lora_mcts.ops.product import native_output, product
from lora_mcts.ops.shape import FEW_TOKENS, padded_rank, shrinks_t
from lora_mcts.ops.snapshot import snapshot

_NAME = "lora_mcts::lora_linear"


def layer_output(
    x: Tensor,
    drops: nn.Dropout | None,
    weight: Tensor,
    lora_a: Tensor,
    lora_b: Tensor,
    scale: float,
    bias: Tensor | None,
    least_tokens: int,
    casts_input: bool = True,
    remake_weight: Callable[[], Tensor] | None = None,
) -> Tensor:
    """`drops` is the low-rank path's dropout, which must not change x itself.

    `casts_input` is PEFT's setting: whether that path first takes x to the adapters' dtype.
    """
    given, adapters = x, lora_a.dtype if casts_input else x.dtype

    def dropped_by_pytorch() -> Tensor | None:
        # In PEFT's dtype: a seed then gives the same mask.
        return drops.forward(given.to(adapters)) if drops else None

    fuses = may_fuse(x, least_tokens, drops)
    dtype = lora_a.dtype  # That of the adapters' products.
    narrow = autocast_dtype(x) if fuses else None
    if narrow and torch.float64 not in (x.dtype, weight.dtype, dtype, lora_b.dtype):
        x, weight, dtype = _cast(x, narrow), _cast(weight, narrow), narrow
        bias = None if bias is None else _cast(bias, narrow)
    else:
        fuses = fuses and dtypes_fit(x.dtype, weight, lora_a, lora_b, bias)
    if not fuses or shrinks_t(scale, dtype):
        source = dropped_by_pytorch() if drops or casts_input else x
        return unfused(x, source, weight, lora_a, lora_b, scale, bias)

    x, rank = x.contiguous(), lora_a.shape[0]
    if padding := padded_rank(rank) - rank:
        lora_a = functional.pad(lora_a, (0, 0, 0, padding))
        lora_b = functional.pad(lora_b, (0, padding))
    dropped = mask = copy = None
    if drops:
        threshold = kernels_threshold(drops.p, x.dtype, weight.shape[0], x.shape[-1], rank)
        if threshold and not drops.inplace:
            mask = dropout.draw(threshold, x.device)
        elif (dropped := dropped_by_pytorch()) is not None:
            dropped = _cast(dropped, dtype)
    # Where PEFT keeps a copy of x for backward, so must this: x may yet be changed in place, or
    # come from inference mode.
    for_backward = lora_a.requires_grad and torch.is_grad_enabled()
    if for_backward and dropped is None and x is given and (mask or x.dtype != adapters):
        copy = snapshot(x)
    rest = (scale, bias, copy, mask, remake_weight)
    if dropped is None and x.dtype.itemsize == 2:
        y = native_output(x, weight, lora_a, lora_b, *rest, dtype)
        if y is not None:
            return y
    return product(x, dropped, weight, _cast(lora_a, dtype), _cast(lora_b, dtype), *rest)[0]


def kernels_threshold(
    rate: float, dtype: torch.dtype, out_features: int, in_features: int, rank: int
) -> int | None:
    """That of the mask, if kernels make it on such a base."""
    served = parts.serves(dtype, in_features, out_features, rank)
    return dropout.threshold_of(rate) if served else None


def may_fuse(x: Tensor, least_tokens: int, drops: nn.Dropout | None) -> bool:
    """The product has no rules for torch.func, forward-mode derivatives or compiled autograd."""
    if x.numel() <= (least_tokens - 1) * x.shape[-1] or under_torch_func() or under_forward_ad():
        return False
    # That is slow to ask. Without gradients it matters only to a checkpoint, for the same mask.
    return not ((drops or torch.is_grad_enabled()) and compiles_only_backward())


def unfused(
    x: Tensor,
    dropped: Tensor | None,
    weight: Tensor,
    lora_a: Tensor,
    lora_b: Tensor,
    scale: float,
    bias: Tensor | None,
) -> Tensor:
    """PEFT's own products. The scaling is folded into the sum, which saves a launch."""
    base = functional.linear(x, weight, bias)
    if dropped is None:
        dropped = x if x.dtype == lora_a.dtype else x.to(lora_a.dtype)
    down = functional.linear(dropped, lora_a)
    # The last product may add as well, where nothing has to follow a change in place.
    if (
        not torch.is_grad_enabled()
        and not under_torch_func()
        and type(base) is Tensor
        and base.dtype == down.dtype == lora_b.dtype
    ):
        tokens, (out_features, rank) = math.prod(x.shape[:-1]), lora_b.shape
        base.view(tokens, out_features).addmm_(down.view(tokens, rank), lora_b.t(), alpha=scale)
        return base
    y = base.add(functional.linear(down, lora_b), alpha=scale)
    return y if y.dtype == base.dtype else y.to(base.dtype)


def autocast_dtype(x: Tensor) -> torch.dtype | None:
    """The dtype in which autocast has products on x's device computed just now, if it is on."""
    kind = "cuda" if x.is_cuda else "cpu"
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None


def dtypes_fit(
    dtype: torch.dtype, weight: Tensor, lora_a: Tensor, lora_b: Tensor, bias: Tensor | None
) -> bool:
    adapters = lora_a.dtype
    return (
        weight.dtype == dtype
        and (bias is None or bias.dtype == dtype)
        and lora_b.dtype == adapters
        and (adapters == dtype or (adapters == torch.float32 and dtype.itemsize == 2))
    )


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype in (dtype, torch.float64) else tensor.to(dtype)


def _check(x: Tensor, weight: Tensor, lora_a: Tensor, lora_b: Tensor, bias: Tensor | None) -> None:
    given = {"x": x, "weight": weight, "lora_a": lora_a, "lora_b": lora_b}
    if bias is not None:
        given["bias"] = bias

    def refuse(rule: str, attribute: str) -> UserError:
        found = ", ".join(f"{name}: {getattr(each, attribute)}" for name, each in given.items())
        return UserError(f"lora_linear needs {rule}, but got {found}")

    if not (
        weight.dim() == lora_a.dim() == 2
        and x.shape[-1:] == weight.shape[1:] == lora_a.shape[1:]
        and lora_b.shape == (weight.shape[0], lora_a.shape[0])
        and (bias is None or bias.shape == weight.shape[:1])
    ):
        shapes = "x [..., in], weight [out, in], lora_a [rank, in], lora_b [out, rank], bias [out]"
        raise refuse(shapes, "shape")
    device = x.device
    for each in given.values():
        if each.device != device:
            raise refuse("one device", "device")
        if not each.is_floating_point():
            raise refuse("floating-point tensors", "dtype")
    if not dtypes_fit(x.dtype, weight, lora_a, lora_b, bias) and not autocast_dtype(x):
        raise refuse("one dtype, or float32 adapters on a 16-bit base", "dtype")


def _lora_linear(
    x: Tensor,
    weight: Tensor,
    lora_a: Tensor,
    lora_b: Tensor,
    scale: float = 1.0,
    bias: Tensor | None = None,
) -> Tensor:
    """lora_linear(x, weight, lora_a, lora_b, scale=1.0, bias=None)

    x weightᵀ + bias + scale (x lora_aᵀ) lora_bᵀ, for x [..., in], weight [out, in], lora_a
    [rank, in] and lora_b [out, rank]. It runs a kernel that `tune` or `accelerate` left in the
    cache, and otherwise PyTorch's own calls. It never starts a search.
    """
    _check(x, weight, lora_a, lora_b, bias)
    return layer_output(x, None, weight, lora_a, lora_b, scale, bias, FEW_TOKENS + 1)


torch.library.define(
    _NAME,
    "(Tensor x, Tensor weight, Tensor lora_a, Tensor lora_b, float scale=1.0, Tensor? bias=None) "
    "-> Tensor",
    tags=(torch.Tag.pt2_compliant_tag,),
)
torch.library.impl(_NAME, "CompositeImplicitAutograd", _lora_linear)

lora_linear = torch.ops.lora_mcts.lora_linear.default
lora_linear.__doc__ = _lora_linear.__doc__
