"""Builds a .cu file with the grader's own load() call, once for each content and toolchain."""

import os
import sys
from pathlib import Path
from types import ModuleType

import torch
from torch.utils import cpp_extension

from lora_mcts import UserError
from lora_mcts.native import installation, modules
from lora_mcts.native.cache import UnwritableError, digest

_BUILD_VARIABLES = ("CC", "CXX", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")


def load_extension(path: str | Path, cache: Path | None = None) -> ModuleType:
    """The module that `path` defines, from `cache` if it has been built before."""
    path = Path(path)
    if path.suffix != ".cu":
        raise UserError(f"{path} is not a .cu file")
    try:
        source = path.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error

    def build(folder: Path) -> ModuleType:
        # A search may replace the file meanwhile: build the bytes that the key was made from.
        snapshot = folder / path.name
        try:
            snapshot.write_bytes(source)
            module: ModuleType = cpp_extension.load(
                name="optimized_lora_ext",
                sources=[str(snapshot)],
                extra_cuda_cflags=["-O3"],
                with_cuda=True,
                build_directory=str(folder),
            )
        except (RuntimeError, ImportError, OSError) as error:
            raise UserError(f"load() failed on {path}: {error}") from error
        return module

    try:
        return modules.provide((cache or installation.extension_cache()) / _key(source), build)
    except UnwritableError as error:
        print(f"the module is not cached: {error.__cause__}", file=sys.stderr)
        return modules.build_afresh(build)


def _architectures() -> str:
    """What load() will compile for."""
    listed = os.environ.get("TORCH_CUDA_ARCH_LIST", "")
    if listed not in ("", "native"):
        return listed
    if not torch.cuda.is_available():
        raise UserError("there is no GPU to compile for: set TORCH_CUDA_ARCH_LIST, to 8.6 say")
    devices = range(torch.cuda.device_count())
    return str(sorted({torch.cuda.get_device_capability(device) for device in devices}))


def _key(source: bytes) -> str:
    toolchain = (
        sys.implementation.cache_tag,
        torch.__version__,
        torch.version.cuda,
        modules.nvcc_version(),
        _architectures(),
        [os.environ.get(name) for name in _BUILD_VARIABLES],
    )
    return digest((toolchain, digest(source)))
