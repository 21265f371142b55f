"""LoRA layers on bitsandbytes' 4-bit weights, which are dequantised for each product."""

import functools
import math
from typing import Any

import bitsandbytes
import torch
from peft.tuners.lora import bnb
from torch import Tensor, nn

from lora_mcts.layers import swapped
from lora_mcts.layers.kind import Quantisation
from lora_mcts.ops import adapter_kernels, linear
from lora_mcts.ops.dispatch_state import is_traced
from lora_mcts.ops.shape import shrinks_t


class TunedLinear4bit(bnb.Linear4bit):
    """Whatever would keep a dequantised weight until backward takes PEFT's forward."""

    least_tokens: int

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if args or kwargs or not swapped.is_plain(x) or is_traced():
            return super().forward(x, *args, **kwargs)
        autocast = linear.autocast_dtype(x)
        found = operands(self, x.dtype, autocast)
        if isinstance(found, str):
            return super().forward(x)
        like, lora_a, lora_b, scale, bias, dropout = found
        drops = swapped.if_dropping(dropout)
        if not linear.may_fuse(x, self.least_tokens, drops):
            return super().forward(x)
        casts = autocast is None and self.cast_input_dtype_enabled
        remake = functools.partial(dequantised, self.base_layer.weight, like.dtype)
        given = (x, drops, remake(), lora_a, lora_b, float(scale), bias)
        y = linear.layer_output(*given, self.least_tokens, casts, remake)
        return y.to(torch.promote_types(x.dtype, y.dtype))


def operands(
    layer: Any, input_dtype: torch.dtype, autocast: torch.dtype | None
) -> swapped.Operands | str:
    """As for a plain layer, but the weight is a stand-in with no memory."""
    adapter = swapped.active_adapter(layer)
    if isinstance(adapter, str):
        return adapter
    lora_a, lora_b, scale, dropout = adapter
    base, dtype = layer.base_layer, autocast or input_dtype
    state = getattr(base.weight, "quant_state", None)
    if state is None or getattr(state, "packing_format_for_cpu", False):
        return "its 4-bit weight is sharded, or packed for a CPU"
    if type(base).forward is not bitsandbytes.nn.Linear4bit.forward:
        return f"its base is a {type(base).__name__}, with a forward of its own"
    computes_in = base.compute_dtype or input_dtype
    if computes_in != dtype or state.dtype not in (dtype, torch.float32):
        return (
            f"its adapters' input is {dtype}, while its base was quantised from {state.dtype} "
            f"and computes in {computes_in}"
        )
    adapters = autocast or lora_a.dtype
    if (
        isinstance(scale, Tensor)
        or shrinks_t(scale, adapters)
        or getattr(dropout, "inplace", False)
    ):
        return "its scaling or its dropout is not served on a 4-bit base"
    like = torch.empty((), dtype=dtype, device=base.weight.device).expand(state.shape)
    bias = None if base.bias is None else base.bias.to(dtype)
    fits = linear.dtypes_fit(dtype, like, lora_a, lora_b, bias)
    if not autocast and not (fits and (layer.cast_input_dtype_enabled or adapters == dtype)):
        return f"there are no kernels for {adapters} adapters on a {dtype} base"
    return like, lora_a, lora_b, scale, bias, dropout


def dequantised(weight: Any, dtype: torch.dtype) -> Tensor:
    """By one launch where a kernel serves. bitsandbytes takes three, each by way of Python."""
    state = weight.quant_state
    device = state.absmax.device
    nested = [state.state2.code, state.state2.absmax, state.offset] if state.nested else []
    statistics = [state.code, state.absmax, *nested]
    floats = [state.code, *nested] if nested else statistics  # A nested absmax is bytes.
    elements = math.prod(state.shape)
    part = _quantisation(state).part(dtype, elements)
    kernel = adapter_kernels.serving(part, device, (elements // 8, 8, 8))
    if kernel and all(each.dtype == torch.float32 and each.device == device for each in floats):
        return kernel.dequantise(weight, statistics, state.shape)
    dense: Tensor = bitsandbytes.functional.dequantize_4bit(weight.data.view(-1, 1), state)
    return dense.to(dtype)


def quantisation_of(base: Any) -> Quantisation:
    return _quantisation(base.weight.quant_state)


def _quantisation(state: Any) -> Quantisation:
    return Quantisation(state.quant_type, state.blocksize, state.nested, state.dtype)


def quantise(dense: nn.Linear, how: Quantisation, dtype: torch.dtype) -> nn.Module:
    with torch.device("meta"):
        base = bitsandbytes.nn.Linear4bit(
            dense.in_features, dense.out_features, compute_dtype=dtype
        )
    base.bias = dense.bias
    base.weight = bitsandbytes.nn.Params4bit(
        dense.weight.data.to("cpu", how.source_dtype),
        requires_grad=False,
        blocksize=how.block,
        compress_statistics=how.double,
        quant_type=how.name,
    ).to(dense.weight.device)  # This is what quantises.
    module: nn.Module = base
    return module
