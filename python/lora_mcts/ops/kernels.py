"""The tuned kernels in the cache, and which of them serves a call."""

import dataclasses
import functools
import math
import warnings
from pathlib import Path

from lora_mcts import UserError
from lora_mcts.native import cache, host, store, toolchain
from lora_mcts.ops import adapter_kernels
from lora_mcts.ops.shape import DTYPE_NAMES, Shape, token_class

RECORD = "kernel.json"

# Tiles that suit few tokens are slow on many, and no kernel was timed above its own number.
MOST_TIMES_THE_TOKENS = 4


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

    def serves(self, tokens: int) -> bool:
        least = self.least_tokens or math.inf
        return least <= tokens <= MOST_TIMES_THE_TOKENS * self.tokens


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
    find.cache_clear()
    _entries.cache_clear()
    adapter_kernels.forget()


@functools.lru_cache(maxsize=1 << 16)
def find(tokens: int, *fields: object) -> host.Kernel | None:
    """The kernel tuned nearest to `tokens`. Takes a Shape's fields, which saves making one."""
    entries = _entries(Shape._make(fields))
    if not entries:
        return None
    tuned, kernel = min(entries, key=lambda entry: abs(math.log(entry[0].tokens / tokens)))
    return kernel if kernel and tuned.serves(tokens) and kernel.unmet(tokens) is None else None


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
