"""Admits a new kernel to the cache, after a trial against PyTorch's calls on generated inputs."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from lora_mcts.native import cache, host, toolchain
from lora_mcts.ops import kernels, product
from lora_mcts.ops.shape import Shape
from lora_mcts.tuning import measure


class Trial(NamedTuple):
    speedup: float
    error_ratio: float
    rejection: str


def admit(source: Path, shape: Shape, tokens: int, folder: Path) -> kernels.Tuned:
    """Compiles and tries a plan, and makes it the entry of the locked `folder`."""
    library = cache.add(toolchain.compile_plan(source, shape.device), folder)
    kernel = host.load_kernel(library, shape)
    return publish(shape.name, library, tokens, lambda count: try_kernel(kernel, shape, count))


def publish(name: str, library: Path, tokens: int, try_at: Callable[[int], Trial]) -> kernels.Tuned:
    """Records how a build of a locked entry fares at `tokens`, and at how few it still wins."""
    folder = library.parents[1]
    trial = try_at(tokens)

    def wins(fewer: int) -> bool:
        return not try_at(fewer).rejection

    tuned = kernels.Tuned(
        name=name,
        library=str(library.relative_to(folder)),
        tokens=tokens,
        least_tokens=None if trial.rejection else measure.least_tokens(tokens, wins),
        **trial._asdict(),
    )
    kernels.publish(folder, tuned)
    return tuned


def try_kernel(kernel: host.Kernel, shape: Shape, tokens: int) -> Trial:
    if unmet := kernel.unmet(tokens):
        return Trial(0.0, math.inf, f"the kernel needs {unmet}")
    with measure.undisturbed(shape.device):
        sizes = (shape.in_features, shape.out_features, shape.rank)
        drawn = measure.draw_weights(*sizes, shape.scale, shape.device)
        matrices = [matrix.to(shape.dtype) for matrix in drawn]
        if shape.transposed:
            matrices = [matrix.t().contiguous().t() for matrix in matrices]
        weight, lora_a, lora_b = matrices
        x, dropped = (_draw(shape, tokens, shape.in_features) for _ in range(2))
        dy = _draw(shape, tokens, shape.out_features)
        bias = _draw(shape, shape.out_features) if shape.bias else None

        # T matters through the gradient that is made from it.
        def as_peft(dtype: torch.dtype) -> tuple[Tensor, Tensor]:
            down = functional.linear(dropped.to(dtype), lora_a.to(dtype))
            wide_bias = None if bias is None else bias.to(dtype)
            y = functional.linear(x.to(dtype), weight.to(dtype), wide_bias)
            y += functional.linear(down, lora_b.to(dtype)) * shape.scale
            return y, (dy.to(dtype) * shape.scale).t() @ down

        y, t = kernel.run(x, dropped, weight, lora_a, lora_b, bias)
        results = ((y, dy.t() @ t), as_peft(shape.dtype), as_peft(torch.float64))
        ratio = max(map(measure.error_ratio, *results))
        theirs, ours = measure.race(
            [
                lambda: product.by_pytorch(x, None, weight, lora_a, lora_b, shape.scale, bias),
                lambda: kernel.run(x, None, weight, lora_a, lora_b, bias),
            ],
            shape.device,
        )
    rejection = ""
    if ratio > measure.MAX_ERROR_RATIO:
        rejection = f"the kernel has {ratio:.3g} times PEFT's error"
    elif ours >= theirs:
        rejection = f"the kernel has {theirs / ours:.2f} of the speed of PyTorch's calls"
    return Trial(theirs / ours, ratio, rejection)


def _draw(shape: Shape, *sizes: int) -> Tensor:
    return torch.randn(sizes, device=shape.device, dtype=shape.dtype)
