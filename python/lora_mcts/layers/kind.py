"""All that a LoRA layer's speed and accuracy depend on. Layers of one kind are judged once."""

import dataclasses
from typing import NamedTuple

import torch

from lora_mcts.ops import linear, parts
from lora_mcts.ops.parts import Part
from lora_mcts.ops.shape import (
    DTYPE_NAMES,
    Shape,
    padded_rank,
    shrinks_t,
    uses_tf32,
)


class Quantisation(NamedTuple):
    name: str  # nf4 or fp4.
    block: int
    double: bool
    source_dtype: torch.dtype

    def part(self, dtype: torch.dtype, elements: int) -> Part | None:
        """What dequantises a weight. It reads the absmax of four blocks at a time."""
        served = self.block == 64 and dtype.itemsize == 2 and elements % 256 == 0
        return parts.dequantise(dtype, self.double) if served else None


@dataclasses.dataclass(frozen=True)
class Kind:
    device: torch.device
    in_features: int
    out_features: int
    tokens: int
    rank: int
    scale: float
    input_dtype: torch.dtype
    base_dtype: torch.dtype
    adapter_dtype: torch.dtype
    autocast: torch.dtype | None = None
    bias: bool = False
    dropout: float = 0.0
    conv1d: bool = False
    trains: bool = True
    casts_input: bool = True
    tensor_scale: bool = False  # As for hotswapping. It goes into B, and so `scale` is 1.
    quantisation: Quantisation | None = None

    @property
    def dtype(self) -> torch.dtype:
        """That of its products and its output."""
        return self.autocast or self.base_dtype

    @property
    def mixed(self) -> bool:
        """Whether its adapters compute in float32 beside a 16-bit base."""
        return not self.autocast and self.adapter_dtype != self.dtype

    @property
    def threshold(self) -> int | None:
        """That of its mask, if kernels make one."""
        if not self.mixed and shrinks_t(self.scale, self.dtype):
            return None
        sizes = (self.out_features, self.in_features, self.rank)
        return linear.kernels_threshold(self.dropout, self.dtype, *sizes)

    def fixed_parts(self) -> list[Part]:
        """Those that it is sure to run, beside its shapes' kernels."""
        elements = self.in_features * self.out_features
        for_base = self.quantisation.part(self.dtype, elements) if self.quantisation else None
        return [*self._adapters_parts(), *filter(None, [for_base])]

    def _adapters_parts(self) -> list[Part]:
        sizes = (self.in_features, self.out_features, self.rank)
        if not (self.mixed or self.shapes()) or not parts.serves(self.dtype, *sizes):
            return []
        masked = self.threshold is not None
        adapters = parts.Adapters(self.dtype, padded_rank(self.rank), masked, self.mixed)
        # Without backward or a mask, a GPU that lacks their tensor cores can do without them.
        wanted = adapters.forward(whole_rows=self.trains) + adapters.backward() * self.trains
        return list(filter(None, wanted))

    def shapes(self) -> list[Shape]:
        """Of its forward kernel and, if it trains, of its backward one. Some kinds have none."""
        if self.mixed or shrinks_t(self.scale, self.dtype):
            return []
        sizes = (self.in_features, self.out_features, padded_rank(self.rank))
        tf32 = uses_tf32(self.dtype)
        forward = Shape(self.device, self.dtype, tf32, *sizes, self.bias, self.conv1d)
        return [forward, forward.backward()] if self.trains else [forward]

    def __str__(self) -> str:
        precision = "tf32" if uses_tf32(self.dtype) else DTYPE_NAMES[self.dtype]
        if self.autocast:
            precision += " autocast"
        elif self.mixed:
            precision += f"+{DTYPE_NAMES[self.adapter_dtype]}"
        if self.quantisation:
            precision += f" on {self.quantisation.name}"
        return f"{self.in_features}→{self.out_features} r{self.rank} {precision}"
