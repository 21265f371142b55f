"""The operator, its inputs and PyTorch's math modes."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from lora_mcts import UserError
from lora_mcts.tools.inputs import catalogue, hunt, structure

RANK = 16
ALL_SIZES = range(3584, 4608 + 1)
QUOTED_SIZES = (3584, 3601, 3840, 4000, 4096, 4352, 4607, 4608)
FAMILIES = ("unit", "scaled", "uniform")
HUNT = "hunt"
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


def is_family(name: str) -> bool:
    named = (*FAMILIES, HUNT, *structure.PATTERNS, *structure.STRESSES)
    return name in named or catalogue.is_pair(name)


def draw_inputs(size: int, family: str, seed: int, device: torch.device) -> Inputs:
    """The same arguments give the same inputs, so one case of a sweep can be repeated alone.

    With `@FACTOR` after the family's name, W and A are multiplied by it.
    """
    name, _, factor = family.partition("@")
    source = catalogue.Source.seeded(size, family, seed, device)
    if name == HUNT:
        inputs = Inputs(*hunt.draw(seed, RANK, source))
    elif catalogue.is_pair(name):
        A, B = (source.normal(size, RANK) / math.sqrt(width) for width in (RANK, size))
        inputs = Inputs(*catalogue.draw_pair(name, size, seed, device), A, B)
    else:
        inputs = _draw_reshaped(name, source)
    if factor:
        inputs.W.mul_(float(factor))
        inputs.A.mul_(float(factor))
    return inputs


def _draw_reshaped(name: str, source: catalogue.Source) -> Inputs:
    size, sample = source.size, source.uniform if name == "uniform" else source.normal
    inputs = Inputs(*(sample(size, width) for width in (size, size, RANK, RANK)))
    if name == "scaled" or name in structure.PATTERNS:
        inputs.W.div_(math.sqrt(size))
        inputs.A.div_(math.sqrt(RANK))
        inputs.B.div_(math.sqrt(size))
    if name not in FAMILIES:
        (structure.PATTERNS | structure.STRESSES)[name](structure.Draw(*inputs, source.generator))
    return inputs


def recipe_of(family: str, seed: int) -> str:
    """How the inputs are made, where the family's name does not say."""
    return str(hunt.recipe(seed)) if family.partition("@")[0] == HUNT else ""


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
    except Exception as error:  # Unpickling a damaged file may raise anything.
        raise UserError(f"{path} is not a tensor saved by torch.save, or is cut short") from error
    if not isinstance(matrix, torch.Tensor):
        raise UserError(f"{path} holds a {type(matrix).__name__}, not a tensor")
    if matrix.dtype != torch.float32 or matrix.dim() != 2 or matrix.numel() == 0:
        found = f"{matrix.dtype} of shape {tuple(matrix.shape)}"
        raise UserError(f"{path} holds {found}, not a float32 matrix")
    if matrix.layout != torch.strided or matrix.is_meta:
        raise UserError(f"{path} holds a sparse or meta tensor, not a dense matrix")
    return matrix.detach()


def current_mode() -> str:
    matmul = torch.backends.cuda.matmul
    # From PyTorch 2.9, reading allow_tf32 raises once fp32_precision has been set.
    if hasattr(matmul, "fp32_precision"):
        return "tf32" if matmul.fp32_precision == "tf32" else "fp32"
    return "tf32" if matmul.allow_tf32 else "fp32"


@contextlib.contextmanager
def math_mode(mode: str) -> Iterator[None]:
    before = current_mode()
    # Writing allow_tf32 sets both the old switch and the new, so that either can be read.
    torch.backends.cuda.matmul.allow_tf32 = mode == "tf32"
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before == "tf32"
