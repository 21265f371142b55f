"""The operator that a kernel computes, T = s D Aᵀ and Y = X Wᵀ + T Bᵀ + bias, and its gradients.

D is x after dropout, or None for x itself. D, A and B may be float32 beside a 16-bit x: they are
then rounded for Y and T, and their own gradients keep all of float32's accuracy.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor
from torch.nn import functional

from lora_mcts.layers import kernels
from lora_mcts.layers.shape import padded_rank, uses_tf32

ORDINARY_TENSORS = (Tensor, torch.nn.Parameter)

_NAME = "lora_mcts::lora_product"


def product(
    x: Tensor,
    dropped: Tensor | None,
    weight: Tensor,
    lora_a: Tensor,
    lora_b: Tensor,
    scale: float,
    bias: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Y, and T, which takes no gradient.

    The dispatcher's trips through Python would delay the launch, so it is left out where nothing
    traces or intercepts the call.
    """
    inputs = (x, dropped, weight, lora_a, lora_b, scale, bias)
    outputs: tuple[Tensor, Tensor]
    if (
        torch.compiler.is_compiling()
        or type(x) not in ORDINARY_TENSORS
        or type(weight) not in ORDINARY_TENSORS
        or type(lora_a) not in ORDINARY_TENSORS
        or type(lora_b) not in ORDINARY_TENSORS
        or torch._C._len_torch_dispatch_stack()
        or torch._C._get_tracing_state()
    ):
        outputs = torch.ops.lora_mcts.lora_product.default(*inputs)
    elif torch.is_grad_enabled():
        # Autograd's records are made after the launch, while the GPU is at work.
        with torch._C._AutoDispatchBelowAutograd():
            outputs = _compute(*inputs)
        outputs = LoraProduct.apply(*inputs, outputs)  # type: ignore[no-untyped-call]
    else:
        outputs = _compute(*inputs)
    return outputs


def by_pytorch(
    x: Tensor,
    dropped: Tensor | None,
    weight: Tensor,
    lora_a: Tensor,
    lora_b: Tensor,
    scale: float,
    bias: Tensor | None,
) -> tuple[Tensor, Tensor]:
    # In place, which autocast leaves alone, and so that Y is no view, which callers may modify.
    y, t = _empty_outputs(x, dropped, weight, lora_a)
    x_rows, y_rows = _rows(x), y.view(len(t), len(weight))
    if bias is None:
        torch.mm(x_rows, weight.t(), out=y_rows)
    else:
        torch.addmm(bias, x_rows, weight.t(), out=y_rows)
    source = x_rows if dropped is None else _rows(dropped).to(x.dtype)
    t.addmm_(source, lora_a.to(x.dtype).t(), beta=0, alpha=scale)
    y_rows.addmm_(t, lora_b.to(x.dtype).t())
    return y, t


def _compute(
    x: Tensor,
    dropped: Tensor | None,
    weight: Tensor,
    lora_a: Tensor,
    lora_b: Tensor,
    scale: float,
    bias: Tensor | None,
) -> tuple[Tensor, Tensor]:
    out_features, in_features = weight.shape
    rank = lora_a.shape[0]
    padded = padded_rank(rank)
    dtype = x.dtype
    elements = x.numel()
    kernel = elements and kernels.find(
        elements // in_features,
        x.device,
        dtype,
        uses_tf32(dtype),
        in_features,
        out_features,
        padded,
        scale,
        bias is not None,
        not weight.is_contiguous() and weight.stride(0) == 1,
    )
    if not kernel:
        return by_pytorch(x, dropped, weight, lora_a, lora_b, scale, bias)
    if padded == rank:
        return kernel.run(x, dropped, weight, lora_a, lora_b, bias)
    lora_a = functional.pad(lora_a, (0, 0, 0, padded - rank))
    lora_b = functional.pad(lora_b, (0, padded - rank))
    y, t = kernel.run(x, dropped, weight, lora_a, lora_b, bias)
    return y, t[:, :rank].contiguous()


def _empty_outputs(
    x: Tensor, dropped: Tensor | None, weight: Tensor, lora_a: Tensor, *rest: object
) -> tuple[Tensor, Tensor]:
    leading = x.shape[:-1]
    return x.new_empty(*leading, weight.shape[0]), x.new_empty(math.prod(leading), lora_a.shape[0])


def _rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1])


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, dropped, weight, lora_a, lora_b, ctx.scale, _ = inputs
    ctx.has_dropout = dropped is not None
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.input_shape = x.shape
    # An activation that no gradient needs would only hold memory.
    source = x if dropped is None else dropped
    for_adapters = (
        (source, output[1]) if lora_a.requires_grad or lora_b.requires_grad else (None, None)
    )
    ctx.save_for_backward(
        x if weight.requires_grad else None, weight, lora_a, lora_b, *for_adapters
    )


def _is_batched(gradient: Tensor) -> bool:
    """As under vmap or `is_grads_batched`, for which the product has no rule."""
    return torch._C._are_functorch_transforms_active() or is_legacy_batchedtensor(gradient)


def _gradients(ctx: Any, dy: Tensor | None, _: object) -> tuple[Tensor | None, ...]:
    if dy is None:
        return (None,) * 7
    x, weight, lora_a, lora_b, source, t = ctx.saved_tensors
    for_x, for_dropped, for_weight, for_a, for_b = ctx.needs_input_grad[:5]
    for_bias = any(ctx.needs_input_grad[6:])  # The dispatcher may leave out a last None.
    dy = dy.contiguous()

    dx = u = None  # U = s dY B is the transposed operator's T.
    if for_x:
        # After dropout, the low-rank part belongs to D's gradient.
        up = torch.zeros_like(lora_a) if ctx.has_dropout else lora_a
        if _is_batched(dy):
            dx = dy @ weight + dy @ lora_b.to(dy.dtype) @ up.to(dy.dtype) * ctx.scale
        else:
            dx, u = product(dy, None, weight.t(), lora_b.t(), up.t(), ctx.scale, None)

    dy_rows = _rows(dy)
    if for_dropped or for_a or for_b:
        adapter_dy = dy_rows.to(lora_a.dtype)
    if for_a or for_b:
        adapter_x = _rows(source).to(lora_a.dtype)
    # A kernel's T is too coarse for wider adapters, and cannot be differentiated a second time.
    if lora_a.dtype != dy.dtype or torch.is_grad_enabled():
        u = None
        t = adapter_x @ lora_a.t() * ctx.scale if for_b else None
    if u is None and (for_a or for_dropped):
        u = adapter_dy @ lora_b * ctx.scale
    return (
        dx,
        (u @ lora_a).view(ctx.input_shape) if for_dropped else None,
        dy_rows.t() @ _rows(x) if for_weight else None,
        u.t() @ adapter_x if for_a and u is not None else None,
        adapter_dy.t() @ t if for_b else None,
        None,
        dy_rows.sum(0) if for_bias else None,
    )


class LoraProduct(torch.autograd.Function):
    """Takes the operator's inputs and then its outputs, to which it gives their gradients."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        _save(ctx, arguments[:-1], arguments[-1])
        return arguments[-1]

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
        return *_gradients(ctx, *gradients), None


torch.library.define(
    _NAME,
    "(Tensor x, Tensor? dropped, Tensor weight, Tensor lora_a, Tensor lora_b, float scale, "
    "Tensor? bias) -> (Tensor, Tensor)",
    # The weight's strides say which kernel serves it.
    tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_fixed_stride_order),
)
torch.library.impl(_NAME, "CompositeExplicitAutograd", _compute)
torch.library.register_fake(_NAME, _empty_outputs)
torch.library.register_autograd(_NAME, _gradients, setup_context=_save)
