"""The kernels for float32 adapters on a 16-bit base.

They only stream x or y, so one schedule serves every shape, and they are made without a search.
"""

import functools
import warnings
from pathlib import Path

import torch

from lora_mcts import UserError
from lora_mcts.native import cache, host, toolchain
from lora_mcts.ops.shape import DTYPE_NAMES
from lora_mcts.tuning import search

TRACES = {
    "down": (
        "tile_blocks(slice, m=4, n=64); tile_warps(slice, m=1, n=64); "
        "tile_blocks(down, m=32, n=64); tile_warps(down, m=16, n=16); tensor_cores(down); "
        "tile_reduction(down, k=128); stage_shared(down, b=k); stage_registers(down); "
        "promote(down); vectorize(down); load_matrices(down); swizzle(down, a=4, b=4); "
        "pipeline(down, stages=4); unroll(down); "
        "tile_blocks(join, m=16, n=16); tile_warps(join, m=2, n=16)"
    ),
    "up": (
        "tile_blocks(up, m=64, n=128); tile_warps(up, m=8, n=128); tile_threads(up, m=8, n=4); "
        "tile_reduction(up, k=16); stage_shared(up, a=m); stage_registers(up); "
        "vectorize(up, global=straight); pad(up, a=4); unroll(up)"
    ),
}

# fp16 slices cannot hold a float32 A, and tensor cores take only one type at a time.
_PRODUCTS = {torch.bfloat16: ("down", "up"), torch.float16: ("up",)}

_GREATEST_RANK = 128  # Beyond it the GEMMs are no longer skinny, and cuBLAS has the better tiles.


def prepare(device: torch.device, dtype: torch.dtype) -> None:
    """Makes those that the cache lacks."""
    for product in _PRODUCTS[dtype]:
        _provide(product, device, dtype)
    forget()


def forget() -> None:
    find.cache_clear()
    _loaded.cache_clear()


@functools.lru_cache(maxsize=1 << 16)
def find(
    product: str, device: torch.device, dtype: torch.dtype, tokens: int, features: int, rank: int
) -> host.AdapterKernel | None:
    if product not in _PRODUCTS.get(dtype, ()) or rank > _GREATEST_RANK:
        return None
    kernel = _loaded(product, device, dtype) if tokens * features * rank else None
    return kernel if kernel and kernel.unmet(tokens, features, rank) is None else None


@functools.cache
def _loaded(product: str, device: torch.device, dtype: torch.dtype) -> host.AdapterKernel | None:
    if not toolchain.gpu_of(device):
        return None
    try:
        # Those who never tuned on such a GPU need no toolchain.
        if not toolchain.every_platform_folder(device):
            return None
        return _provide(product, device, dtype)
    except (UserError, OSError, ImportError) as error:
        warnings.warn(f"float32 adapters take PyTorch's own calls: {error}", stacklevel=2)
        return None


def _provide(product: str, device: torch.device, dtype: torch.dtype) -> host.AdapterKernel:
    name = f"adapter-{product}-{DTYPE_NAMES[dtype]}-{cache.digest(TRACES[product])}"
    entry = toolchain.platform_folder(device) / name

    def load(folder: Path) -> host.AdapterKernel:
        return host.load_adapter_kernel(folder / "plan.so", device, dtype)

    def build_and_check(folder: Path) -> host.AdapterKernel:
        # The source stays in the entry, since an error names it.
        library = build(product, device, dtype, entry)
        with cache.writing(entry):
            library.rename(folder / "plan.so")
        kernel = load(folder)
        _check(kernel, product, device, dtype)
        return kernel

    return cache.provide(entry, build_and_check, load)


def build(product: str, device: torch.device, dtype: torch.dtype, folder: Path) -> Path:
    """The library of a plan, which takes its sizes from each call."""
    flags = ["--adapter", product, "--dtype", DTYPE_NAMES[dtype]]
    flags += ["--in-features", "4096", "--out-features", "4096"]
    source = search.replay(flags, TRACES[product], device, folder / "plan.cu")
    return toolchain.compile_plan(source, device)


def _check(
    kernel: host.AdapterKernel, product: str, device: torch.device, dtype: torch.dtype
) -> None:
    """On ragged tiles, against float64."""
    tokens, features, rank = 203, 1096, 24
    if unmet := kernel.unmet(tokens, features, rank):
        raise toolchain.TuningError(f"the adapters' kernel needs {unmet}")
    generator = torch.Generator().manual_seed(0)

    def draw(*sizes: int) -> torch.Tensor:
        return torch.randn(sizes, generator=generator, dtype=torch.float32, device="cpu").to(device)

    lines, t, matrix = draw(tokens, features).to(dtype), draw(tokens, rank), draw(rank, features)
    if product == "down":
        found, exact = kernel.down(lines, matrix), lines.double() @ matrix.double().t()
        bound = 2.0**-20
    else:
        found, exact = kernel.up(lines, t, matrix), lines.double() + t.double() @ matrix.double()
        bound = torch.finfo(dtype).eps / 4
    if not (found - exact).norm() <= bound * exact.norm():
        raise toolchain.TuningError(f"the adapters' kernel for `{product}` fails its check")
