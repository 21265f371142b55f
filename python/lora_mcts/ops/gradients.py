"""The first derivatives of a 16-bit layer, as one operator that has none of its own."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lora_mcts.native import host
from lora_mcts.ops import dropout, gemms, kernels
from lora_mcts.ops.dispatch_state import needs_dispatcher
from lora_mcts.ops.gemms import rows
from lora_mcts.ops.shape import fields_of

_NAME = "lora_mcts::lora_gradients"


class Saved(NamedTuple):
    """From forward. Each is None if no gradient needs it."""

    weight: Any
    lora_a: Any
    lora_b: Any  # With its part of the scale.
    x: Any
    t: Any


def by_kernels(
    dy: Tensor, saved: Saved, inner: float, outer: float, mask: dropout.Mask | None
) -> list[Tensor | None]:
    """For x if `weight` is given, for A if `x` is, and for B if `t` is, those two in float32."""
    inputs: tuple[Any, ...] = (dy, *saved, inner, outer, *(mask or (None, 0)))
    tensors = (each for each in (dy, *saved) if each is not None)
    compute = torch.ops.lora_mcts.lora_gradients.default if needs_dispatcher(*tensors) else _compute
    found = iter(compute(*inputs))
    return [None if each is None else next(found) for each in (saved.weight, saved.x, saved.t)]


def _compute(dy: Tensor, *inputs: Any) -> list[Tensor]:
    saved, (inner, outer), mask = Saved(*inputs[:5]), inputs[5:7], dropout.mask_of(*inputs[7:])
    backward = _kernels_for(dy, saved, mask is not None)
    if backward:
        found = backward.run(dy, *saved, inner, outer, mask)
    else:
        found = _by_pytorch(dy, saved, inner, outer, mask)
    return [each for each in found if each is not None]


def _kernels_for(dy: Tensor, saved: Saved, masked: bool) -> host.Backward | None:
    if saved.weight is not None:
        weight = saved.weight.t()
    elif saved.x is not None:
        weight = dy.new_empty(()).expand(saved.x.shape[-1], dy.shape[-1])  # For its shape.
    else:
        return None
    fields = fields_of(weight, saved.lora_b.shape[1], None)
    float32 = saved.lora_b.dtype != dy.dtype
    return kernels.backward(math.prod(dy.shape[:-1]), masked, float32, *fields)


def _by_pytorch(
    dy: Tensor, saved: Saved, inner: float, outer: float, mask: dropout.Mask | None
) -> list[Tensor | None]:
    weight, lora_a, lora_b, x, t = saved
    dx = None
    if weight is not None or x is not None:
        u = gemms.scaled(rows(dy), lora_b, inner)
    if weight is not None and mask:
        dx = gemms.base(dy, weight.t(), None)
        rows(dx).add_(dropout.by_pytorch(gemms.scaled(u, lora_a, 1), mask))
    elif weight is not None:
        dx = gemms.main(dy, weight.t(), u, lora_a.t(), None)
    dropped = None if x is None else dropout.by_pytorch(rows(x).to(u.dtype), mask)
    return [
        dx,
        None if dropped is None else gemms.scaled(u.t(), dropped, 1).float(),
        None if t is None else gemms.scaled(rows(dy).t(), t, outer).float(),
    ]


def _empty_outputs(dy: Tensor, *inputs: Any) -> list[Tensor]:
    weight, _, lora_b, x, t = inputs[:5]
    dx = [] if weight is None else [dy.new_empty(*dy.shape[:-1], weight.shape[1])]
    shapes = [] if x is None else [(lora_b.shape[1], x.shape[-1])]
    shapes += [] if t is None else [(dy.shape[-1], t.shape[1])]
    return [*dx, *(dy.new_empty(shape, dtype=torch.float32) for shape in shapes)]


torch.library.define(
    _NAME,
    "(Tensor dy, Tensor? weight, Tensor? lora_a, Tensor? lora_b, Tensor? x, Tensor? t, "
    "float inner, float outer, Tensor? seed, int threshold) -> Tensor[]",
    tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_fixed_stride_order),
)
torch.library.impl(_NAME, "CompositeExplicitAutograd", _compute)
torch.library.register_fake(_NAME, _empty_outputs)
