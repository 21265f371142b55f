"""Makes the kernels of a `layers-v1` cache again, from their traces.

Its libraries are never loaded, and its measurements count for nothing. It is left as it is.
"""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch

from lora_mcts import UserError
from lora_mcts.native import cache, store, toolchain
from lora_mcts.ops import kernels
from lora_mcts.ops.shape import Shape, split_scale
from lora_mcts.tuning import kernel_trial, search

_OLD_VERSION = 1

# In the head of an emitted file. Its further lines are indented as far.
_TRACE = re.compile(r"^//   trace:(.*\n(?:// {9}.*\n)*)", re.MULTILINE)


def remake(shape: Shape) -> None:
    """For each number of tokens that only the old cache has. What fails is left to a search."""
    for old in _old_entries(shape):
        record = store.read_record(old / kernels.RECORD, kernels.Tuned)
        if record is None or kernels.read(folder := kernels.entry_folder(shape, record.tokens)):
            continue
        try:
            flags, trace = search.layer_flags(shape, record.tokens), trace_in(old / "plan.cu")
            with cache.locked(folder):
                if not kernels.read(folder):
                    source = search.replay(flags, trace, shape.device, folder / "remade.cu")
                    kernel_trial.admit(source, shape, record.tokens, folder)
        except (UserError, OSError, torch.OutOfMemoryError) as error:
            warnings.warn(f"cannot make the kernel of {old} again: {error}", stacklevel=2)


def _old_entries(shape: Shape) -> Iterator[Path]:
    """Of any toolchain, which a trace does not depend on. Their names hold the whole scale."""
    start = shape._replace(scale=0, bias=False).name.removesuffix("0.0")
    pattern = f"{toolchain.gpu_label(shape.device)}-*/{start}*/*/{kernels.RECORD}"
    for record in sorted(store.root(_OLD_VERSION).glob(pattern)):
        name = record.parents[1].name
        found = re.fullmatch(r"(-?\d+(?:\.\d+)?(?:e[-+]\d+)?)(-bias)?", name.removeprefix(start))
        if not found or bool(found[2]) != shape.bias:
            continue
        if split_scale(float(found[1]), shape.dtype)[0] == shape.scale:
            yield record.parent


def trace_in(source: Path) -> str:
    found = _TRACE.search(source.read_text(errors="replace"))
    if not found:
        raise toolchain.TuningError(f"{source.name} holds no trace")
    return " ".join(found[1].replace("//", " ").split())
