"""Builds host.cc, once for each toolchain, and loads plans into it."""

import functools
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils import cpp_extension

from lora_mcts import UserError
from lora_mcts.native import cache, installation, modules, store, toolchain
from lora_mcts.ops.dropout import Mask
from lora_mcts.ops.parts import Part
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
_BUILDING = threading.Lock()


class Kernel(Protocol):
    """plans.h describes these."""

    def unmet(self, tokens: int, /) -> str | None: ...

    def run_whole(self, *arguments: Tensor | None) -> tuple[Tensor, Tensor]: ...

    def run_main(
        self,
        x: Tensor,
        weight: Tensor,
        t: Tensor,
        lora_b: Tensor,
        bias: Tensor | None,
        mask: Mask | None,
        /,
    ) -> Tensor: ...


class AdapterKernel(Protocol):
    """Likewise. A plan computes one of these."""

    def unmet(self, tokens: int, features: int, rank: int, /) -> str | None: ...

    def project(self, x: Tensor, lora_a: Tensor, scale: float, mask: Mask | None, /) -> Tensor: ...

    def gradient(self, x: Tensor, t: Tensor, scale: float, mask: Mask | None, /) -> Tensor: ...

    def dropout(self, x: Tensor, mask: Mask, /) -> Tensor: ...

    def up(self, base: Tensor, t: Tensor, up: Tensor, mask: Mask | None, /) -> Tensor: ...

    def dequantise(
        self, packed: Tensor, statistics: Sequence[Tensor], shape: Sequence[int], /
    ) -> Tensor: ...


class RegionKernel(Protocol):
    """Likewise."""

    def unmet(self, sizes: tuple[int, int, int, int], /) -> str | None: ...

    def run(self, inputs: Sequence[Tensor], /) -> Tensor: ...


class Forward(Protocol):
    """layer.h and layer_node.h describe these."""

    def run(self, *arguments: object) -> tuple[Tensor, Tensor]: ...

    def output(self, *arguments: object) -> Tensor: ...


class Backward(Protocol):
    """Likewise."""

    def run(self, *arguments: object) -> list[Tensor | None]: ...


def join_forward(main: Kernel | None, *others: AdapterKernel | None) -> Forward:
    forward: Forward = module().Forward(main, *others)
    return forward


def join_backward(main: Kernel | None, *others: AdapterKernel | None) -> Backward:
    backward: Backward = module().Backward(main, *others)
    return backward


def load_kernel(library: Path, shape: Shape, masked: bool = False) -> Kernel:
    like = torch.empty(0, dtype=shape.dtype, device=shape.device)
    sizes = (shape.in_features, shape.out_features, shape.rank)
    form = (shape.transposed, shape.bias, masked)
    kernel: Kernel = _load(module().Kernel, library, like, *sizes, *form)
    return kernel


def load_adapter_kernel(library: Path, device: torch.device, part: Part) -> AdapterKernel:
    like = torch.empty(0, dtype=part.dtype, device=device)
    form = (part.transposed, part.masked, part.float32)
    kernel: AdapterKernel = _load(module().AdapterKernel, library, like, *form)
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


def module() -> ModuleType:
    with _BUILDING:
        return _module()


@functools.cache
def _module() -> ModuleType:
    sources = [_SOURCE, *sorted(_SOURCE.parent.glob("*.h"))]
    sources += [installation.source_root() / name for name in _HEADERS]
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
