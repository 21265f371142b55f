"""Builds a .cu file with the grader's own load() call, once for each content and toolchain."""

import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType

import torch
from torch.utils import cpp_extension

from lora_mcts import UserError
from lora_mcts.native import installation

_CACHE_VERSION = 1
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

    entry = (cache or installation.extension_cache()) / _cache_key(source)
    for library in entry.glob("*.so"):
        try:
            return import_library(library)
        except ImportError as error:
            print(f"rebuilding, since the cached module is unusable: {error}", file=sys.stderr)
            shutil.rmtree(entry, ignore_errors=True)

    # load() waits for ever on a lock that a killed build left, so no two builds share a folder.
    with tempfile.TemporaryDirectory(prefix="lora-extension-") as folder:
        # A search may replace the file meanwhile: build the bytes that the key was made from.
        snapshot = Path(folder) / path.name
        snapshot.write_bytes(source)
        try:
            module: ModuleType = cpp_extension.load(
                name="optimized_lora_ext",
                sources=[str(snapshot)],
                extra_cuda_cflags=["-O3"],
                with_cuda=True,
                build_directory=folder,
            )
        except (RuntimeError, ImportError) as error:
            raise UserError(f"load() failed on {path}: {error}") from error
        _publish(Path(folder) / f"{module.__name__}.so", entry)
    return module


def _architectures() -> str:
    """What load() will compile for."""
    listed = os.environ.get("TORCH_CUDA_ARCH_LIST", "")
    if listed not in ("", "native"):
        return listed
    if not torch.cuda.is_available():
        raise UserError("there is no GPU to compile for: set TORCH_CUDA_ARCH_LIST, to 8.6 say")
    devices = range(torch.cuda.device_count())
    return str(sorted({torch.cuda.get_device_capability(device) for device in devices}))


def cuda_home() -> Path:
    return Path(cpp_extension.CUDA_HOME or os.environ.get("CUDA_HOME", ""))


def nvcc_version() -> str:
    nvcc = cuda_home() / "bin" / "nvcc"
    try:
        return subprocess.check_output([nvcc, "--version"], text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise UserError(f"cannot run {nvcc}: set CUDA_HOME to the CUDA toolkit") from error


def _cache_key(source: bytes) -> str:
    toolchain = (
        sys.implementation.cache_tag,
        torch.__version__,
        torch.version.cuda,
        nvcc_version(),
        _architectures(),
        [os.environ.get(name) for name in _BUILD_VARIABLES],
    )
    digest = hashlib.sha256(repr(toolchain).encode() + source).hexdigest()
    return f"v{_CACHE_VERSION}-{digest[:32]}"


def import_library(library: Path) -> ModuleType:
    # pybind11 hands back the module that it first made for a name, so the key is part of the name.
    spec = importlib.util.spec_from_file_location(f"{library.parent.name}.{library.stem}", library)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _publish(library: Path, entry: Path) -> None:
    """Makes `library` appear in `entry` whole or not at all."""
    partial = entry / f".{os.getpid()}.partial"
    try:
        entry.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, partial)
        partial.replace(entry / library.name)
    except OSError as error:
        print(f"the module was not cached: {error}", file=sys.stderr)
