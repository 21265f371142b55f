"""The tuned kernels in the cache, and which of them serves a call."""

import dataclasses
import functools
import math
import warnings
from pathlib import Path

from lora_mcts import UserError
from lora_mcts.native import cache, host, store, toolchain
from lora_mcts.ops import adapter_kernels, parts
from lora_mcts.ops.parts import Part
from lora_mcts.ops.shape import DTYPE_NAMES, Shape, token_class

RECORD = "kernel.json"

# Tiles that suit few tokens are slow on many.
MOST_TIMES_THE_TOKENS = 4
MANY_TOKENS = 2048  # From here on, the largest tiles fill a GPU.


@dataclasses.dataclass(frozen=True)
class Tuned:
    """What a search gave. A kernel that is of no use is kept too, and so not sought again."""

    name: str
    library: str  # Relative to the entry's folder.
    tokens: int
    speedup: float  # Over PyTorch's own calls, at `tokens`.
    error_ratio: float  # Its error against float64, over that of PEFT's calls.
    least_tokens: int | None  # From where it is used; None if never.
    rejection: str  # Why never.
    trace: str = dataclasses.field(default="", repr=False)

    def serves(self, tokens: int) -> bool:
        least = self.least_tokens or math.inf
        return least <= tokens <= MOST_TIMES_THE_TOKENS * self.tokens


def masked_part(tuned: Tuned, shape: Shape) -> Part:
    """The same schedule, for the gradient of x after dropout."""
    return Part("main", shape.dtype, tuned.trace, shape.transposed, masked=True)


def entry_folder(shape: Shape, tokens: int) -> Path:
    return toolchain.platform_folder(shape.device) / shape.name / str(token_class(tokens))


def read(folder: Path) -> Tuned | None:
    tuned = store.read_record(folder / RECORD, Tuned)
    return tuned if tuned and cache.is_intact((folder / tuned.library).parent) else None


def publish(folder: Path, tuned: Tuned) -> None:
    store.write_record(folder / RECORD, tuned)
    forget()


def forget() -> None:
    """Makes later calls look in the cache folder again."""
    for lookup in (forward, backward, find, _entries):
        lookup.cache_clear()
    adapter_kernels.forget()


@functools.lru_cache(maxsize=1 << 16)
def forward(tokens: int, masked: bool, float32: bool, *fields: object) -> host.Forward | None:
    """All of a 16-bit layer's kernels for that direction. `float32` is of its adapters."""
    shape = Shape._make(fields)
    if not (masked or float32 or any(kernel for _, kernel in _entries(shape))):
        return None
    adapters = parts.Adapters(shape.dtype, shape.rank, masked, float32)
    wanted = adapters.forward(parts.suits_whole_rows(tokens, shape.in_features))
    if not (found := _serving(wanted, shape, tokens)):
        return None
    return host.join_forward(None if float32 else find(tokens, False, *fields), *found)


@functools.lru_cache(maxsize=1 << 16)
def backward(tokens: int, masked: bool, float32: bool, *fields: object) -> host.Backward | None:
    """Likewise, for the shape of the gradient for x."""
    shape = Shape._make(fields)
    adapters = parts.Adapters(shape.dtype, shape.rank, masked, float32)
    wanted = adapters.backward(parts.suits_whole_rows(tokens, shape.in_features))
    if not (found := _serving(wanted, shape, tokens)):
        return None
    return host.join_backward(None if float32 else find(tokens, masked, *fields), *found)


def _serving(
    wanted: list[Part | None], shape: Shape, tokens: int
) -> list[host.AdapterKernel | None] | None:
    """None unless each part has a kernel that serves both widths."""
    widths = (shape.in_features, shape.out_features)
    if not tokens or not all(widths) or not parts.serves(shape.dtype, *widths, shape.rank):
        return None
    for width in widths:
        sizes = (tokens, width, shape.rank)
        found = [adapter_kernels.serving(part, shape.device, sizes) for part in wanted]
        if any(part and not kernel for part, kernel in zip(wanted, found, strict=True)):
            return None
    return found


@functools.lru_cache(maxsize=1 << 16)
def find(tokens: int, masked: bool, *fields: object) -> host.Kernel | None:
    """The kernel tuned nearest to `tokens`. Takes a Shape's fields, which saves making one."""
    shape = Shape._make(fields)
    entries = _entries(shape)
    if not entries:
        return None
    tuned, kernel = min(entries, key=lambda entry: abs(math.log(entry[0].tokens / tokens)))
    timed = min(tokens, tuned.tokens) if tuned.tokens >= MANY_TOKENS else tokens
    if not kernel or not tuned.serves(timed):
        return None
    if masked:
        library = adapter_kernels.library_of(masked_part(tuned, shape), shape.device)
        kernel = host.load_kernel(library, shape, masked=True) if library else None
    return kernel if kernel and kernel.unmet(tokens) is None else None


@functools.cache
def _entries(shape: Shape) -> list[tuple[Tuned, host.Kernel | None]]:
    """A rejected kernel is not loaded, but keeps others from the numbers of tokens near its own."""
    if shape.dtype not in DTYPE_NAMES or not toolchain.gpu_of(shape.device):
        return []
    # Not at the top: a kernel's trial needs the operator, which needs this module.
    from lora_mcts.tuning import migration

    try:
        migration.remake(shape)
        # Those who never tuned need no toolchain.
        if not any(store.root().glob(f"*/{shape.name}")):
            return []
        folders = (toolchain.platform_folder(shape.device) / shape.name).glob("*")
        return [
            (tuned, None if tuned.rejection else host.load_kernel(folder / tuned.library, shape))
            for folder in folders
            if (tuned := read(folder))
        ]
    except (UserError, OSError, ImportError) as error:
        warnings.warn(f"{shape.name} takes PyTorch's own calls: {error}", stacklevel=2)
        return []
