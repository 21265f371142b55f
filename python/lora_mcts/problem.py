"""The operator, its inputs and PyTorch's math modes."""

import contextlib
import math
import pickle
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from lora_mcts import UserError, structure

RANK = 16
ALL_SIZES = range(3584, 4608 + 1)
QUOTED_SIZES = (3584, 3601, 3840, 4000, 4096, 4352, 4607, 4608)
FAMILIES = ("unit", "scaled", "uniform")
MODES = ("fp32", "tf32")


class Inputs(NamedTuple):
    W: torch.Tensor
    X: torch.Tensor
    A: torch.Tensor
    B: torch.Tensor


def reference(W: torch.Tensor, X: torch.Tensor, A: torch.Tensor, B: torch.Tensor) -> torch.Tensor:
    return W @ X + A @ (B.transpose(0, 1).contiguous() @ X)


def flops(size: int) -> int:
    return 2 * size**3 + 4 * RANK * size**2


def draw_inputs(size: int, family: str, seed: int, device: torch.device) -> Inputs:
    """The same arguments give the same inputs, so one case of a sweep can be repeated alone.

    `family` is one of FAMILIES or a pattern. With `@FACTOR` after it, W and A are multiplied by it.
    """
    name, _, factor = family.partition("@")
    generator = torch.Generator(device).manual_seed(zlib.crc32(f"{size} {family} {seed}".encode()))
    sample = torch.rand if name == "uniform" else torch.randn
    widths = (size, size, RANK, RANK)
    inputs = Inputs(*(sample(size, width, generator=generator, device=device) for width in widths))
    if name not in ("unit", "uniform"):
        inputs.W.div_(math.sqrt(size))
        inputs.A.div_(math.sqrt(RANK))
        inputs.B.div_(math.sqrt(size))
    if name not in FAMILIES:
        structure.PATTERNS[name](structure.Draw(*inputs, generator))
    if factor:
        inputs.W.mul_(float(factor))
        inputs.A.mul_(float(factor))
    return inputs


def read_inputs(folder: Path) -> Inputs:
    """W.pt, X.pt, A.pt and B.pt from `folder`, on the CPU."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder")
    inputs = Inputs(*(_read_matrix(folder / f"{name}.pt") for name in Inputs._fields))
    (rows, depth), rank = inputs.W.shape, inputs.A.shape[1]
    fitting = {"X": (depth, inputs.X.shape[1]), "A": (rows, rank), "B": (depth, rank)}
    for name, shape in fitting.items():
        found = tuple(getattr(inputs, name).shape)
        if found != shape:
            raise UserError(f"{folder / name}.pt has shape {found}, and the others need {shape}")
    return inputs


def _read_matrix(path: Path) -> torch.Tensor:
    if not path.is_file():
        raise UserError(f"{path} is missing")
    try:
        matrix = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, EOFError, LookupError, RuntimeError, pickle.UnpicklingError) as error:
        raise UserError(f"{path} is not a tensor saved by torch.save") from error
    if not isinstance(matrix, torch.Tensor):
        raise UserError(f"{path} holds a {type(matrix).__name__}, not a tensor")
    if matrix.dtype != torch.float32 or matrix.dim() != 2 or matrix.numel() == 0:
        found = f"{matrix.dtype} of shape {tuple(matrix.shape)}"
        raise UserError(f"{path} holds {found}, not a float32 matrix")
    return matrix.detach()


def current_mode() -> str:
    return "tf32" if torch.backends.cuda.matmul.allow_tf32 else "fp32"


@contextlib.contextmanager
def math_mode(mode: str) -> Iterator[None]:
    before = torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = mode == "tf32"
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before
