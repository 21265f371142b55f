"""Makes, checks and keeps the kernels of parts.py."""

import functools
import warnings
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import Tensor

from lora_mcts import UserError
from lora_mcts.native import cache, host, toolchain
from lora_mcts.ops import dropout, parts
from lora_mcts.ops.parts import Part
from lora_mcts.ops.shape import DTYPE_NAMES, Shape
from lora_mcts.tuning import search


def prepare(wanted: Iterable[Part], device: torch.device) -> None:
    """Makes those that the cache lacks."""
    with ThreadPoolExecutor() as pool:
        list(pool.map(functools.partial(_provide, device=device), dict.fromkeys(wanted)))


def forget() -> None:
    serving.cache_clear()
    library_of.cache_clear()


@functools.lru_cache(maxsize=1 << 16)
def serving(
    part: Part | None, device: torch.device, sizes: tuple[int, int, int]
) -> host.AdapterKernel | None:
    """The part's kernel, if it serves these tokens, features and rank."""
    if not part or not all(sizes) or sizes[2] > parts.GREATEST_RANK:
        return None
    library = library_of(part, device)
    kernel = host.load_adapter_kernel(library, device, part) if library else None
    return kernel if kernel and kernel.unmet(*sizes) is None else None


@functools.cache
def library_of(part: Part, device: torch.device) -> Path | None:
    if not toolchain.gpu_of(device):
        return None
    try:
        # Those who never tuned on such a GPU need no toolchain.
        if not toolchain.every_platform_folder(device):
            return None
        return _provide(part, device)
    except (UserError, OSError, ImportError) as error:
        warnings.warn(f"the adapters take PyTorch's own calls: {error}", stacklevel=2)
        return None


def _provide(part: Part, device: torch.device) -> Path:
    name = f"adapter-{part.name}-{DTYPE_NAMES[part.dtype]}-{cache.digest((part.flags, part.trace))}"
    entry = toolchain.platform_folder(device) / name

    def build_and_check(folder: Path) -> None:
        # The source stays in the entry, since an error names it.
        library = build(part, device, entry)
        with cache.writing(entry):
            library.rename(folder / "plan.so")
        is_right = _dequantises_exactly if part.name.startswith("dequantise") else _is_accurate
        if not is_right(part, folder / "plan.so", device):
            raise toolchain.TuningError(f"the adapters' kernel for `{part.name}` fails its check")

    def load(folder: Path) -> Path:
        host.load_adapter_kernel(folder / "plan.so", device, part)  # A failure has to show here.
        return folder / "plan.so"

    return cache.provide(entry, build_and_check, load)


def build(part: Part, device: torch.device, folder: Path) -> Path:
    source = search.replay(part.flags, part.trace, device, folder / "plan.cu")
    return toolchain.compile_plan(source, device)


def _load_for(
    part: Part, library: Path, device: torch.device, sizes: tuple[int, int, int]
) -> host.AdapterKernel:
    kernel = host.load_adapter_kernel(library, device, part)
    if unmet := kernel.unmet(*sizes):
        raise toolchain.TuningError(f"the adapters' kernel needs {unmet}")
    return kernel


def _is_accurate(part: Part, library: Path, device: torch.device) -> bool:
    """On ragged tiles, against float64."""
    tokens, features, rank, scale = 203, 1096, 24, -0.75
    generator = torch.Generator().manual_seed(0)

    def draw(*sizes: int) -> Tensor:
        drawn = torch.randn(sizes, generator=generator, dtype=torch.float32, device="cpu")
        return drawn.to(device, torch.float32 if part.float32 else part.dtype)

    mask = dropout.Mask(torch.tensor(-7, dtype=torch.int32, device=device), 1 << 14)

    def masked(matrix: Tensor) -> Tensor:
        return dropout.by_pytorch(matrix.double(), mask) if part.masked else matrix.double()

    x, t, a = draw(tokens, features).to(part.dtype), draw(tokens, rank), draw(rank, features)
    factor, given = (scale * mask.growth, mask) if part.masked else (scale, None)
    kernel = _load_for(part, library, device, (tokens, features, rank))
    if part.name == "project":
        found, exact = kernel.project(x, a, factor, given), scale * masked(x) @ a.double().t()
    elif part.name == "gradient":
        found = kernel.gradient(x, t, factor, given)
        exact = scale * t.double().t() @ masked(x)
        found = found.t() if part.transposed else found
    elif part.name == "dropout":
        found, exact = kernel.dropout(x, mask), masked(x)
    elif part.name == "up":
        found, exact = kernel.up(x, t, a, given), x.double() + masked(t.double() @ a.double())
    else:
        shape = Shape(device, part.dtype, False, features, features, rank, False, part.transposed)
        main, weight = host.load_kernel(library, shape, masked=True), draw(features, features) / 8
        found = main.run_main(x, weight, t, a.t(), None, mask)
        exact = x.double() @ weight.double().t() + masked(t.double() @ a.double())
    bound = 2.0**-20 if found.dtype == torch.float32 else torch.finfo(part.dtype).eps / 2
    return bool((found - exact).norm() <= bound * exact.norm())


def _dequantises_exactly(part: Part, library: Path, device: torch.device) -> bool:
    """On a ragged tile and a ragged nested block."""
    shape, blocks = (36, 1088), 612
    generator = torch.Generator().manual_seed(0)

    def floats(*sizes: int) -> Tensor:
        return torch.randn(sizes, generator=generator, dtype=torch.float32, device="cpu")

    def octets(count: int) -> Tensor:
        return torch.randint(256, (count,), generator=generator, dtype=torch.uint8, device="cpu")

    packed, code, absmax = octets(32 * blocks), floats(16), floats(blocks)
    statistics = [code, absmax]
    if part.name == "dequantise-twice":
        codes, nested_code, nested, offset = octets(blocks), floats(256), floats(3), floats()
        statistics = [code, codes, nested_code, nested, offset]
        absmax = nested_code[codes.long()] * nested.repeat_interleave(256)[:blocks] + offset
    levels = code[torch.stack([packed >> 4, packed & 15], dim=1).long()]
    exact = (levels.view(blocks, 64) * absmax[:, None]).view(shape).to(part.dtype)
    kernel = _load_for(part, library, device, (8 * blocks, 8, 8))
    found = kernel.dequantise(packed.to(device), [each.to(device) for each in statistics], shape)
    return torch.equal(found.cpu(), exact)
