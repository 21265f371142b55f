"""Draws a PyTorch function, and takes its region as the backend would."""

import random
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch._inductor.lowering  # Some decompositions read it without importing it.
from torch import Tensor
from torch._inductor.decomposition import select_decomp_table
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

from lora_mcts.regions.finder import find_sites
from lora_mcts.regions.region import Region

_MOST_STAGES = 5
_DTYPES = (torch.float32, torch.float32, torch.bfloat16, torch.float16)

_UNARY: tuple[Callable[[Tensor], Tensor], ...] = (
    *(torch.relu, torch.tanh, torch.sigmoid, torch.abs, torch.square, torch.exp, torch.sqrt),
    *(functional.gelu, functional.silu, functional.mish, functional.elu, functional.softplus),
    *(functional.hardtanh, functional.hardswish, functional.leaky_relu),
)
_BINARY: tuple[Callable[[Tensor, Any], Tensor], ...] = (
    *(torch.add, torch.sub, torch.mul),
    *(torch.clamp_min, torch.clamp_max),
)
_REDUCTIONS = (torch.sum, torch.mean, torch.amax, torch.amin)


def regions_of(function: Callable[..., Any], *inputs: Any) -> list[Region]:
    """The longest of each matmul. The inputs are fake tensors."""
    graph = make_fx(function, select_decomp_table())(*inputs).graph
    graph.eliminate_dead_code()
    return [site.matches[0].region for site in find_sites(graph, move_sums=True) if site.matches]


def regions(seed: int) -> Iterator[Region]:
    draw = random.Random(str(seed))  # A number would lose its sign.
    while True:
        yield compose(draw)


def text_of(region: Region) -> str:
    return f"// {region}\n{region.problem()}"


def compose(draw: random.Random) -> Region:
    dtype = draw.choice(_DTYPES)
    items = (draw.choice((4, 12, 32)),) if draw.random() < 0.15 else ()
    m, n, k = (_size(draw) for _ in range(3))

    def operand(rows: int, cols: int, by_columns: bool = False) -> Tensor:
        if by_columns:
            return operand(cols, rows).mT
        return torch.empty(*items, rows, cols, dtype=dtype)

    def stage() -> Callable[[Tensor], Tensor]:
        if draw.random() < 0.5:
            return draw.choice(_UNARY)
        operation, constant = draw.choice(_BINARY), round(draw.uniform(-2, 2), 2)
        shape = draw.choice([(m, n), (m, 1), None] + [(1, n)] * (not items))
        other = operand(*shape) if shape else constant
        return lambda y: operation(y, other)

    with FakeTensorMode():
        a, b = operand(m, k, draw.random() < 0.2), operand(k, n, draw.random() < 0.6)
        bias = torch.empty(n, dtype=dtype) if not items and draw.random() < 0.5 else None
        stages = [stage() for _ in range(draw.randint(0, _MOST_STAGES))]
        # Regions have these only in fp32, and outside a batch.
        if dtype == torch.float32 and not items and draw.random() < 0.4:
            reduction, dim = draw.choice(_REDUCTIONS), draw.randrange(2)
            stages.append(lambda y: reduction(y, dim))

        def function(a: Tensor, b: Tensor) -> Tensor:
            y = a @ b if bias is None else torch.addmm(bias, a, b)
            for each in stages:
                y = each(y)
            return y

        (region,) = regions_of(function, a, b)
    return region


def _size(draw: random.Random) -> int:
    """From 128 to 16,384, evenly in the logarithm. Some are no multiple of any tile."""
    multiple = draw.choice((8, 64, 128, 128))
    return round(2 ** draw.uniform(7, 14) / multiple) * multiple
