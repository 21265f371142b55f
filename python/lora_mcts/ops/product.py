"""The operator that kernels compute, T = p D Aᵀ and Y = X Wᵀ + q T Bᵀ + bias, and its gradients.

D is x after dropout, or None for x itself. p q is the scale. D, A and B may be float32 beside a
16-bit x, and T is then float32 too.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from lora_mcts.ops import kernels, mixed
from lora_mcts.ops.dispatch_state import is_batched, is_traced
from lora_mcts.ops.shape import padded_rank, split_scale, uses_tf32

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
    copy: Tensor | None = None,
    remake_weight: Callable[[], Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """Y and T. `copy` is x in the adapters' dtype, and is kept for backward in its place.

    With `remake_weight`, backward calls that and keeps no weight, unless `is_traced()`.

    The dispatcher's trips through Python would delay the launch, so it is left out where nothing
    traces or intercepts the call.
    """
    inputs = (x, dropped, weight, lora_a, lora_b, scale, bias, copy)
    outputs: tuple[Tensor, Tensor]
    if (
        is_traced()
        or type(x) not in ORDINARY_TENSORS
        or type(weight) not in ORDINARY_TENSORS
        or type(lora_a) not in ORDINARY_TENSORS
        or type(lora_b) not in ORDINARY_TENSORS
    ):
        outputs = torch.ops.lora_mcts.lora_product.default(*inputs)
    elif torch.is_grad_enabled():
        # Autograd's records are made after the launch, while the GPU is at work.
        with torch.no_grad():
            outputs = _compute(*inputs)
        outputs = LoraProduct.apply(*inputs, outputs, remake_weight)  # type: ignore[no-untyped-call]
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
    inner, outer = split_scale(scale, x.dtype)
    y, t = _empty_outputs(x, dropped, weight, lora_a)
    y_rows = _base_product(y, x, weight, bias)
    t.addmm_(_rows(x if dropped is None else dropped), lora_a.t(), beta=0, alpha=inner)
    y_rows.addmm_(t, lora_b.t(), alpha=outer)
    return y, t


def _base_product(y: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """In place, which autocast leaves alone, and so that Y is no view, which callers may modify."""
    y_rows = y.view(math.prod(y.shape[:-1]), len(weight))
    if bias is None:
        return torch.mm(_rows(x), weight.t(), out=y_rows)
    return torch.addmm(bias, _rows(x), weight.t(), out=y_rows)


def _compute(
    x: Tensor,
    dropped: Tensor | None,
    weight: Tensor,
    lora_a: Tensor,
    lora_b: Tensor,
    scale: float,
    bias: Tensor | None,
    copy: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    dtype = x.dtype
    if lora_a.dtype != dtype:
        base = x.new_empty(*x.shape[:-1], len(weight))
        _base_product(base, x, weight, bias)
        source = next(each for each in (dropped, copy, x) if each is not None)
        t = mixed.down(_rows(source), lora_a)
        return mixed.add_up(base, t, lora_b, scale), t

    inner, outer = split_scale(scale, dtype)
    out_features, in_features = weight.shape
    rank = lora_a.shape[0]
    padded = padded_rank(rank)
    elements = x.numel()
    kernel = elements and kernels.find(
        elements // in_features,
        x.device,
        dtype,
        uses_tf32(dtype),
        in_features,
        out_features,
        padded,
        inner,
        bias is not None,
        not weight.is_contiguous() and weight.stride(0) == 1,
    )
    if not kernel:
        return by_pytorch(x, dropped, weight, lora_a, lora_b, scale, bias)
    if outer != 1:
        lora_b = lora_b * outer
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
    t = lora_a.new_empty(math.prod(leading), lora_a.shape[0])
    return x.new_empty(*leading, weight.shape[0]), t


def _rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1])


def _save(
    ctx: Any,
    inputs: tuple[Any, ...],
    output: tuple[Tensor, Tensor],
    remake_weight: Callable[[], Tensor] | None = None,
) -> None:
    x, dropped, weight, lora_a, lora_b, scale, _, copy = inputs
    ctx.has_dropout, ctx.remake_weight = dropped is not None, remake_weight
    ctx.set_materialize_grads(False)
    ctx.input_shape, ctx.output_shape = x.shape, output[0].shape
    ctx.dtype, ctx.adapter_dtype = x.dtype, lora_a.dtype
    ctx.factors = split_scale(scale, x.dtype) if x.dtype == lora_a.dtype else (1.0, scale)
    # Only what PEFT keeps: the rest may be changed before backward, or come from inference mode.
    source = next(each for each in (dropped, copy, x) if each is not None)
    for_input = x.requires_grad or source.requires_grad
    ctx.save_for_backward(
        x if weight.requires_grad else None,
        weight if x.requires_grad and not remake_weight else None,
        lora_a if for_input else None,
        lora_b if for_input or lora_a.requires_grad else None,
        source if lora_a.requires_grad else None,
        output[1] if lora_b.requires_grad else None,
    )


def _gradients(ctx: Any, dy: Tensor | None, dt: Tensor | None) -> tuple[Tensor | None, ...]:
    """Only a second derivative gives T a gradient."""
    if dy is None:
        if dt is None:
            return (None,) * 8
        dy = dt.new_zeros(ctx.output_shape, dtype=ctx.dtype)
    x, weight, lora_a, lora_b, source, t = ctx.saved_tensors
    for_x, for_dropped, for_weight, for_a, for_b = ctx.needs_input_grad[:5]
    if for_x and ctx.remake_weight:
        weight = ctx.remake_weight()
    for_bias = any(ctx.needs_input_grad[6:7])  # The dispatcher may leave out a last None.
    inner, outer = ctx.factors
    is_mixed = ctx.adapter_dtype != ctx.dtype
    dy = dy.contiguous()
    dy_rows = _rows(dy)

    # The product has no rule for a batch of gradients.
    fused = for_x and dt is None and not is_batched(dy) and not (is_mixed and ctx.has_dropout)
    for_u = for_x or for_dropped or for_a
    if for_a or for_b or (for_u and not fused):
        adapter_dy = dy_rows.to(ctx.adapter_dtype)
    if for_u and outer != 1:
        lora_b = lora_b * outer

    dx = None
    if fused:
        # After dropout, the low-rank part belongs to D's gradient.
        up = torch.zeros_like(lora_a) if ctx.has_dropout else lora_a
        copy = adapter_dy if is_mixed and for_a else None
        # U = s dY B is the transposed operator's T.
        dx, u = product(dy, None, weight.t(), lora_b.t(), up.t(), inner, None, copy)
    elif for_u:
        u = _scaled_product(adapter_dy, lora_b, inner)
        if dt is not None:
            u = u + dt * inner
        if for_x:
            dx = dy @ weight
        if dx is not None and not ctx.has_dropout:
            dx = (dx + (u @ lora_a).view(ctx.input_shape)).to(ctx.dtype)
    return (
        dx,
        (u @ lora_a).view(ctx.input_shape) if for_dropped else None,
        dy_rows.t() @ _rows(x) if for_weight else None,
        u.t() @ _rows(source).to(u.dtype) if for_a else None,
        _scaled_product(adapter_dy.t(), t, outer) if for_b else None,
        None,
        dy_rows.sum(0) if for_bias else None,
        None,
    )


def _scaled_product(left: Tensor, right: Tensor, factor: float) -> Tensor:
    """Scales where no range is lost: a 16-bit product's sums, or a wider one's terms."""
    if factor == 1:
        return left @ right
    if left.dtype.itemsize == 2:
        return torch.addmm(left.new_zeros(()), left, right, beta=0, alpha=factor)
    return left @ (right * factor)


class LoraProduct(torch.autograd.Function):
    """Takes the operator's inputs, its outputs and `remake_weight`, and gives them gradients."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        _save(ctx, arguments[:-2], *arguments[-2:])
        return arguments[-2]

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
        return *_gradients(ctx, *gradients), None, None


torch.library.define(
    _NAME,
    "(Tensor x, Tensor? dropped, Tensor weight, Tensor lora_a, Tensor lora_b, float scale, "
    "Tensor? bias, Tensor? copy=None) -> (Tensor, Tensor)",
    # The weight's strides say which kernel serves it.
    tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_fixed_stride_order),
)
torch.library.impl(_NAME, "CompositeExplicitAutograd", _compute)
torch.library.register_fake(_NAME, _empty_outputs)
torch.library.register_autograd(_NAME, _gradients, setup_context=_save)
