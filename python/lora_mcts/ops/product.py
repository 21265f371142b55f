"""The operator that kernels compute, T = p D Aᵀ and Y = X Wᵀ + q T Bᵀ + bias, and its gradients.

D is x after dropout. It is given, or made from a seed where it is needed, or is x itself. p q is
the scale. D, A and B may be float32 beside a 16-bit x, and T is then float32 too.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lora_mcts.ops import dropout, gemms, gradients, kernels
from lora_mcts.ops.dispatch_state import is_batched, needs_dispatcher
from lora_mcts.ops.dropout import Mask
from lora_mcts.ops.gemms import rows
from lora_mcts.ops.shape import Shape, fields_of, split_scale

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
    mask: Mask | None = None,
    remake_weight: Callable[[], Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """Y and T. `copy` is of x, and is kept for backward in its place.

    With `remake_weight`, backward calls that and keeps no weight, unless it needs the dispatcher.
    """
    drawn = mask or (None, 0)
    inputs: tuple[Any, ...] = (x, dropped, weight, lora_a, lora_b, scale, bias, copy, *drawn)
    outputs: tuple[Tensor, Tensor]
    if needs_dispatcher(x, weight, lora_a, lora_b):
        outputs = torch.ops.lora_mcts.lora_product.default(*inputs)
    elif torch.is_grad_enabled():
        # Autograd's records are made after the launch, while the GPU is at work.
        with torch.no_grad():
            outputs = _compute(*inputs)
        outputs = LoraProduct.apply(*inputs, outputs, remake_weight)  # type: ignore[no-untyped-call]
    else:
        outputs = _compute(*inputs)
    return outputs


def native_output(
    x: Tensor,
    weight: Tensor,
    lora_a: Tensor,
    lora_b: Tensor,
    scale: float,
    bias: Tensor | None,
    copy: Tensor | None,
    mask: Mask | None,
    remake_weight: Callable[[], Tensor] | None,
    dtype: torch.dtype,
) -> Tensor | None:
    """Y with a node in C++, if that serves the call. It takes A and B to `dtype`."""
    if needs_dispatcher(x, weight, lora_a, lora_b):
        return None
    fields = fields_of(weight, lora_a.shape[0], bias)
    call = (x.numel() // x.size(-1), mask is not None, dtype != x.dtype)
    forward, backward = kernels.forward(*call, *fields), None
    if not forward:
        return None
    if torch.is_grad_enabled() and not torch.is_inference_mode_enabled():
        if weight.requires_grad or (bias is not None and bias.requires_grad):
            return None
        if x.requires_grad or lora_a.requires_grad or lora_b.requires_grad:
            backward = kernels.backward(*call, *Shape._make(fields).backward())
            if not backward:
                return None
    given = (x, weight, lora_a, lora_b, bias, copy, *split_scale(scale, dtype), mask)
    return forward.output(backward, *given, remake_weight)


def _compute(
    x: Tensor,
    dropped: Tensor | None,
    weight: Tensor,
    lora_a: Tensor,
    lora_b: Tensor,
    scale: float,
    bias: Tensor | None,
    copy: Tensor | None = None,
    seed: Tensor | None = None,
    threshold: int = 0,
) -> tuple[Tensor, Tensor]:
    inner, outer = split_scale(scale, lora_a.dtype)
    mask = dropout.mask_of(seed, threshold)
    lora_b = lora_b if outer == 1 else lora_b * outer
    if dropped is None and x.dtype.itemsize == 2:
        fields = fields_of(weight, lora_a.shape[0], bias)
        call = (math.prod(x.shape[:-1]), bool(mask), lora_a.dtype != x.dtype)
        if forward := kernels.forward(*call, *fields):
            y, t = forward.run(x, weight, lora_a, lora_b, bias, inner, mask)
            return y, t
    dropped = dropout.by_pytorch(x.to(lora_a.dtype), mask) if mask else dropped
    return gemms.layer(x, dropped, weight, lora_a, lora_b, bias, inner)


def _empty_outputs(
    x: Tensor, dropped: Tensor | None, weight: Tensor, lora_a: Tensor, *rest: object
) -> tuple[Tensor, Tensor]:
    leading = x.shape[:-1]
    t = lora_a.new_empty(math.prod(leading), lora_a.shape[0])
    return x.new_empty(*leading, weight.shape[0]), t


def _save(
    ctx: Any,
    inputs: tuple[Any, ...],
    output: tuple[Tensor, Tensor],
    remake_weight: Callable[[], Tensor] | None = None,
) -> None:
    x, dropped, weight, lora_a, lora_b, scale, _, copy, seed, ctx.threshold = inputs
    ctx.has_dropout, ctx.remake_weight = dropped is not None, remake_weight
    ctx.set_materialize_grads(False)
    ctx.input_shape, ctx.output_shape = x.shape, output[0].shape
    ctx.dtype, ctx.adapter_dtype = x.dtype, lora_a.dtype
    ctx.factors = split_scale(scale, lora_a.dtype)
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
        seed,
    )


def _gradients(ctx: Any, dy: Tensor | None, dt: Tensor | None) -> tuple[Tensor | None, ...]:
    """Only a second derivative gives T a gradient."""
    if dy is None:
        if dt is None:
            return (None,) * 10
        dy = dt.new_zeros(ctx.output_shape, dtype=ctx.dtype)
    x, weight, lora_a, lora_b, source, t, seed = ctx.saved_tensors
    for_x, _, for_weight, for_a, for_b = ctx.needs_input_grad[:5]
    if for_x and ctx.remake_weight:
        weight = ctx.remake_weight()
    for_bias = any(ctx.needs_input_grad[6:7])  # The dispatcher may leave out a last None.
    inner, outer = ctx.factors
    if lora_b is not None and outer != 1:
        lora_b = lora_b * outer
    dy, mask = dy.contiguous(), dropout.mask_of(seed, ctx.threshold)

    saved = gradients.Saved(weight, lora_a, lora_b, source, t)
    plain = dt is None and not is_batched(dy)  # No operator has a rule for a batch of gradients.
    if plain and ctx.dtype.itemsize == 2 and not (ctx.has_dropout or torch.is_grad_enabled()):
        saved = gradients.Saved(
            weight if for_x else None,
            lora_a,
            lora_b,
            source if for_a else None,
            t if for_b else None,
        )
        dx, da, db = gradients.by_kernels(dy, saved, inner, outer, mask)
        d_dropped = None
    else:
        dx, d_dropped, da, db = _by_autograds_calls(ctx, dy, dt, saved, mask, plain)
    d_weight = rows(dy).t() @ rows(x) if for_weight else None
    d_bias = rows(dy).sum(0) if for_bias else None
    return dx, d_dropped, d_weight, da, db, None, d_bias, None, None, None


def _by_autograds_calls(
    ctx: Any, dy: Tensor, dt: Tensor | None, saved: gradients.Saved, mask: Mask | None, plain: bool
) -> tuple[Tensor | None, ...]:
    """The gradients for x, D, A and B, in any dtype. They have derivatives of their own."""
    weight, lora_a, lora_b, source, t = saved
    for_x, for_dropped, _, for_a, for_b = ctx.needs_input_grad[:5]
    inner, outer = ctx.factors

    fused = for_x and plain and not mask and ctx.adapter_dtype == ctx.dtype
    for_u = for_x or for_dropped or for_a
    if for_a or for_b or (for_u and not fused):
        adapter_dy = rows(dy).to(ctx.adapter_dtype)

    dx = None
    if fused:
        # After dropout, the low-rank part belongs to D's gradient.
        up = torch.zeros_like(lora_a) if ctx.has_dropout else lora_a
        # U = s dY B is the transposed operator's T.
        dx, u = product(dy, None, weight.t(), lora_b.t(), up.t(), inner, None)
    elif for_u:
        u = _scaled_product(adapter_dy, lora_b, inner)
        if dt is not None:
            u = u + dt * inner
        if for_x:
            dx = dy @ weight
        if dx is not None and not ctx.has_dropout:
            dx = (dx + dropout.by_pytorch(u @ lora_a, mask).view(ctx.input_shape)).to(ctx.dtype)
    return (
        dx,
        (u @ lora_a).view(ctx.input_shape) if for_dropped else None,
        u.t() @ dropout.by_pytorch(rows(source).to(u.dtype), mask) if for_a else None,
        _scaled_product(adapter_dy.t(), t, outer) if for_b else None,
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
    "Tensor? bias, Tensor? copy=None, Tensor? seed=None, int threshold=0) -> (Tensor, Tensor)",
    # The weight's strides say which kernel serves it.
    tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_fixed_stride_order),
)
torch.library.impl(_NAME, "CompositeExplicitAutograd", _compute)
torch.library.register_fake(_NAME, _empty_outputs)
torch.library.register_autograd(_NAME, _gradients, setup_context=_save)
