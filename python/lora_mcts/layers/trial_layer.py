"""A real PEFT layer of a given kind with generated weights, and ways to time and check it."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import peft
import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from lora_mcts.layers.kind import Kind
from lora_mcts.tuning import measure


def peft_layer(kind: Kind) -> Any:
    sizes = (kind.in_features, kind.out_features)
    weight, lora_a, lora_b = measure.draw_weights(*sizes, kind.rank, kind.scale, kind.device)
    base: Any
    with kind.device:
        if kind.conv1d:
            base = Conv1D(kind.out_features, kind.in_features)
            weight = weight.t().contiguous()
        else:
            base = nn.Linear(*sizes, bias=kind.bias)
    base.weight.data = weight
    config = peft.LoraConfig(
        r=kind.rank, target_modules=["0"], lora_dropout=kind.dropout, fan_in_fan_out=kind.conv1d
    )
    holder: Any = nn.Sequential(base.to(kind.base_dtype))
    if kind.quantisation:
        from lora_mcts.layers import quantised

        holder[0] = quantised.quantise(base, kind.quantisation, kind.base_dtype)
        holder.is_loaded_in_4bit = True  # Or PEFT would take it for a plain Linear.
    peft.inject_adapter_in_model(config, holder)
    layer = holder[0]
    scale = torch.tensor(kind.scale, device=kind.device) if kind.tensor_scale else kind.scale
    layer.scaling["default"] = scale
    layer.cast_input_dtype_enabled = kind.casts_input
    layer.lora_A["default"].weight.data = lora_a.to(kind.adapter_dtype)
    layer.lora_B["default"].weight.data = lora_b.to(kind.adapter_dtype)
    return layer


def draw_inputs(kind: Kind) -> tuple[Tensor, Tensor]:
    """x, and the gradient of the output."""
    draw = functools.partial(torch.randn, 1, kind.tokens, device=kind.device)
    x = draw(kind.in_features, dtype=kind.input_dtype)
    return x.requires_grad_(), draw(kind.out_features, dtype=kind.dtype)


def forward_ms(layers: Sequence[nn.Module], kind: Kind, rounds: int = 15) -> list[float]:
    """As in inference."""
    x, _ = draw_inputs(kind)
    with torch.no_grad(), _autocast(kind):
        calls = [functools.partial(layer.eval(), x) for layer in layers]
        return measure.race(calls, kind.device, rounds)


def step_ms(layers: Sequence[nn.Module], kind: Kind, rounds: int = 15) -> list[float]:
    """Forward and backward, as in training."""
    x, dy = draw_inputs(kind)
    return measure.race(
        [_step(layer.train(), kind, x, dy) for layer in layers], kind.device, rounds
    )


def error_ratios(ours: nn.Module, theirs: nn.Module, kind: Kind) -> dict[str, float]:
    """Our errors against float64 over theirs, for the output and the gradients. No dropout."""
    x, dy = draw_inputs(kind)
    exact = _in_float64(theirs, kind).eval()
    results = (
        _step(ours.eval(), kind, x, dy)(),
        _step(theirs.eval(), kind, x, dy)(),
        _step(exact, kind, x.double(), dy.double())(),
    )
    names = ("y", "dx", "dA", "dB")
    return dict(zip(names, map(measure.error_ratio, *results), strict=True))


def _in_float64(layer: Any, kind: Kind) -> Any:
    if not kind.quantisation:
        return copy.deepcopy(layer).double()
    from lora_mcts.layers import quantised

    dense = peft_layer(dataclasses.replace(kind, quantisation=None)).double()
    weight = quantised.dequantised(layer.base_layer.weight, torch.float64)
    dense.load_state_dict(dict(layer.named_parameters()) | {"base_layer.weight": weight})
    return dense


def _step(layer: nn.Module, kind: Kind, x: Tensor, dy: Tensor) -> Callable[[], tuple[Tensor, ...]]:
    leaves = [x, *(each for each in layer.parameters() if each.requires_grad)]
    autocast = _autocast(kind)

    def step() -> tuple[Tensor, ...]:
        with autocast:
            y = layer(x)
        return (y.detach(), *torch.autograd.grad(y, leaves, dy))

    return step


def _autocast(kind: Kind) -> contextlib.AbstractContextManager[object]:
    if kind.autocast is None:
        return contextlib.nullcontext()
    # In training no cast outlasts a step.
    return torch.autocast(kind.device.type, kind.autocast, cache_enabled=False)
