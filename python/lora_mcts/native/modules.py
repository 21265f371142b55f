"""Builds PyTorch extensions, and imports them from the cache."""

import importlib.util
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from torch.utils import cpp_extension

from lora_mcts import UserError
from lora_mcts.native import cache

# Calls cpp_extension.load with this build folder.
Build = Callable[[Path], ModuleType]


def cuda_home() -> Path:
    return Path(cpp_extension.CUDA_HOME or os.environ.get("CUDA_HOME", ""))


def nvcc_version() -> str:
    nvcc = cuda_home() / "bin" / "nvcc"
    try:
        return subprocess.check_output([nvcc, "--version"], text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise UserError(f"cannot run {nvcc}: set CUDA_HOME to the CUDA toolkit") from error


def provide(entry: Path, build: Build) -> ModuleType:
    return cache.provide(entry, lambda folder: build_afresh(build, keep_in=folder), _import)


def build_afresh(build: Build, keep_in: Path | None = None) -> ModuleType:
    # load() waits for ever on a lock that a killed build left, so no two builds share a folder.
    with tempfile.TemporaryDirectory(prefix="lora-extension-") as scratch:
        module = build(Path(scratch))
        if keep_in:
            with cache.writing(keep_in):
                shutil.copy(Path(scratch) / f"{module.__name__}.so", keep_in)
    return module


def _import(build: Path) -> ModuleType:
    (library,) = build.iterdir()
    # pybind11 hands back the module that it first made for a name, so the digest is in the name.
    spec = importlib.util.spec_from_file_location(f"{build.name}.{library.stem}", library)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
