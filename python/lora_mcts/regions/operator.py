"""The operator that stands for a region in Inductor's graph."""

import dataclasses

import torch
from torch import Tensor

from lora_mcts.native import host
from lora_mcts.ops.kernels import Tuned
from lora_mcts.ops.shape import uses_tf32
from lora_mcts.regions.region import Region, Sizes


@dataclasses.dataclass
class _Served:
    region: Region
    tuned: Tuned
    kernel: host.RegionKernel
    known: dict[Sizes, bool] = dataclasses.field(default_factory=dict)

    def serves(self, sizes: Sizes) -> bool:
        if sizes not in self.known:
            varying = sizes[self.region.varying]
            self.known[sizes] = (
                sizes == self.region.sizes_at(varying)
                and self.tuned.serves(varying)
                and self.kernel.unmet(sizes) is None
            )
        # A backward pass may meet another setting than it was compiled under.
        return self.known[sizes] and uses_tf32(self.region.dtype) == self.region.tf32


_served: dict[str, _Served] = {}


def serve(region: Region, tuned: Tuned, kernel: host.RegionKernel) -> str:
    """The operator's key for the region. Inductor caches it, so it is the same in every process."""
    key = f"{region.device}/{region.name}/{tuned.tokens}"
    _served[key] = _Served(region, tuned, kernel)
    return key


def _run(key: str, inputs: list[Tensor]) -> Tensor:
    served = _served[key]
    *lead, m, k = inputs[0].shape
    if served.serves((m, inputs[1].shape[-1], k, lead[0] if lead else 1)):
        return served.kernel.run(inputs)
    # A backward pass may run under an autocast that its graph knows nothing of.
    with torch.autocast(served.region.device.type, enabled=False):
        return served.region.by_pytorch(inputs)


def _fake(key: str, inputs: list[Tensor]) -> Tensor:
    *lead, m, _ = inputs[0].shape
    return inputs[0].new_empty(*lead, *_served[key].region.result.shape(m, inputs[1].shape[-1]))


# It enters graphs after autograd has been through them, and so needs no derivative.
_NAME = "lora_mcts::region"
torch.library.define(
    _NAME, "(str key, Tensor[] inputs) -> Tensor", tags=[torch.Tag.needs_fixed_stride_order]
)
torch.library.impl(_NAME, "default", _run)
torch.library.register_fake(_NAME, _fake)

run_region = torch.ops.lora_mcts.region.default
