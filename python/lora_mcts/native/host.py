"""Builds host.cc, once for each toolchain, and loads plans into it."""

import functools
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils import cpp_extension

from lora_mcts import UserError
from lora_mcts.native import cache, installation, modules, store, toolchain
from lora_mcts.ops.shape import Shape

_SOURCE = Path(__file__).with_name("host.cc")
_HEADERS = (
    "ir/order.h",
    "ir/library/table.h",
    "emitter/runtime/core.h",
    "emitter/runtime/torch_arguments.h",
    "emitter/runtime/torch_host.h",
    "emitter/runtime/torch_library.h",
)


class Kernel(Protocol):
    """host.cc describes these."""

    def unmet(self, tokens: int, /) -> str | None: ...

    def run(
        self,
        x: Tensor,
        dropped: Tensor | None,
        weight: Tensor,
        lora_a: Tensor,
        lora_b: Tensor,
        bias: Tensor | None,
        /,
    ) -> tuple[Tensor, Tensor]: ...


class AdapterKernel(Protocol):
    """Likewise. A plan computes either `down` or `up`."""

    def unmet(self, tokens: int, features: int, rank: int, /) -> str | None: ...

    def down(self, x: Tensor, lora_a: Tensor, /) -> Tensor: ...

    def up(self, base: Tensor, t: Tensor, up: Tensor, /) -> Tensor: ...


class RegionKernel(Protocol):
    """Likewise."""

    def unmet(self, sizes: tuple[int, int, int, int], /) -> str | None: ...

    def run(self, inputs: Sequence[Tensor], /) -> Tensor: ...


def load_kernel(library: Path, shape: Shape) -> Kernel:
    like = torch.empty(0, dtype=shape.dtype, device=shape.device)
    sizes = (shape.in_features, shape.out_features, shape.rank)
    kernel: Kernel = _load(module().Kernel, library, like, *sizes, shape.transposed, shape.bias)
    return kernel


def load_adapter_kernel(library: Path, device: torch.device, dtype: torch.dtype) -> AdapterKernel:
    like = torch.empty(0, dtype=dtype, device=device)
    kernel: AdapterKernel = _load(module().AdapterKernel, library, like)
    return kernel


def load_region_kernel(
    library: Path,
    device: torch.device,
    dtype: torch.dtype,
    batched: bool,
    by_columns: tuple[bool, bool],
    spans: Sequence[tuple[bool, bool]],
) -> RegionKernel:
    like = torch.empty(0, dtype=dtype, device=device)
    kernel: RegionKernel = _load(module().RegionKernel, library, like, batched, by_columns, spans)
    return kernel


def _load(kind: Any, library: Path, *arguments: object) -> Any:
    try:
        return kind(str(library), *arguments)
    except RuntimeError as error:
        raise toolchain.TuningError(f"cannot load a kernel: {error}") from error


@functools.cache
def module() -> ModuleType:
    sources = (_SOURCE, *(installation.source_root() / name for name in _HEADERS))
    texts = [source.read_bytes() for source in sources]
    key = cache.digest((toolchain.fingerprint(), sys.implementation.cache_tag, texts))
    return modules.provide(store.root() / f"host-{key}", _build)


def _build(folder: Path) -> ModuleType:
    cuda = modules.cuda_home()
    libraries = cuda / "lib64" if (cuda / "lib64").is_dir() else cuda / "lib"
    try:
        built: ModuleType = cpp_extension.load(
            name="lora_mcts_host",
            sources=[str(_SOURCE)],
            extra_cflags=["-O2"],
            extra_include_paths=[str(installation.source_root()), str(cuda / "include")],
            # By hand, since with_cuda wants a GPU to compile for.
            extra_ldflags=[
                f"-L{libraries}",
                f"-Wl,-rpath,{libraries}",
                *("-lcudart", "-lc10_cuda", "-ldl"),
            ],
            build_directory=str(folder),
        )
    except (RuntimeError, ImportError, OSError) as error:
        raise UserError(f"cannot build {_SOURCE}: {error}") from error
    return built
