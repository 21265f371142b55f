"""Builds the GPU worker of an installed package, once for each PyTorch and toolchain.

The worker links the user's LibTorch, which is unknown when a wheel is built.
"""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import torch

from lora_mcts import UserError
from lora_mcts.native import cache

_QUOTED_LINES = 15


def cli_with_worker(native: Path, workers: Path) -> Path:
    """A copy in `workers` of the mcts_cli in `native`, with a worker beside it, where it looks."""
    entry = workers / _cache_key(native)
    try:
        return cache.provide(entry, lambda folder: _build(native, entry, folder), _cli_in)
    except (OSError, ImportError) as error:
        raise UserError(f"cannot build the GPU worker in {workers}: {error}") from error


def _cli_in(build: Path) -> Path:
    for name in ("mcts_cli", "lora_worker", "lora_python"):
        if not os.access(build / name, os.X_OK):
            raise ImportError(f"{build / name} may not be run")
    return build / "mcts_cli"


def _say(message: str) -> None:
    print(f"lora-mcts: {message}", file=sys.stderr, flush=True)


def _nvcc() -> str:
    """Looks first where mcts_cli does, so that the worker and its candidates share a toolkit."""
    home = os.environ.get("CUDA_HOME")
    for place in (home and f"{home}/bin/nvcc", "nvcc", "/usr/local/cuda/bin/nvcc"):
        if place and (found := shutil.which(place)):
            return os.path.realpath(found)
    raise UserError("no CUDA toolkit (nvcc): install CUDA 12.4 or newer, and set CUDA_HOME to it")


def _compiler_version() -> str:
    compiler = os.environ.get("CXX") or "c++"
    return _version(shlex.split(compiler), "install g++, or set CXX to GCC 11 or newer")


def _version(program: list[str], cure: str) -> str:
    try:
        return subprocess.check_output([*program, "--version"], text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise UserError(f"cannot run {shlex.join(program)}: {cure}") from error


def _build_tool(name: str) -> str:
    """pip puts it among this Python's scripts, which need not be on PATH."""
    found = shutil.which(name, path=sysconfig.get_path("scripts")) or shutil.which(name)
    if not found:
        raise UserError(f"building the GPU worker needs {name}: 'pip install {name}'")
    return found


def _cache_key(native: Path) -> str:
    # An entry names its Python and its PyTorch by their paths.
    setup = (
        sys.executable,
        torch.__file__,
        torch.__version__,
        torch.version.git_version,
        _nvcc(),
        _version([_nvcc()], "set CUDA_HOME to the CUDA toolkit"),
        _compiler_version(),
        [os.environ.get(name) for name in ("CXXFLAGS", "LDFLAGS")],
    )
    return cache.digest((setup, cache.digest_of_files(native)))


def _build(native: Path, entry: Path, programs: Path) -> None:
    _say(f"building the GPU worker for PyTorch {torch.__version__}, once, in {entry}")
    start = time.monotonic()
    build = programs.with_name("cmake")
    _compile(native / "source", build, entry / "build.log")
    (build / "lora_worker").rename(programs / "lora_worker")
    shutil.copytree(native / "bin", programs, dirs_exist_ok=True)
    python = programs / "lora_python"
    python.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    python.chmod(0o755)
    _say(f"built the GPU worker in {time.monotonic() - start:.0f} s")


def _compile(source: Path, build: Path, log: Path) -> None:
    cmake = _build_tool("cmake")
    options = [
        "-GNinja",
        f"-DCMAKE_MAKE_PROGRAM={_build_tool('ninja')}",
        f"-DCUDAToolkit_NVCC_EXECUTABLE={_nvcc()}",
        f"-DLORA_PYTHON={sys.executable}",
    ]
    steps = ([cmake, f"-S{source}", f"-B{build}", *options], [cmake, "--build", str(build)])
    with log.open("w") as output:
        built = all(
            subprocess.call(step, stdin=subprocess.DEVNULL, stdout=output, stderr=output) == 0
            for step in steps
        )
    if not built:
        lines = log.read_text(errors="replace").splitlines()
        first = next((i for i, line in enumerate(lines) if _is_error(line)), -_QUOTED_LINES)
        excerpt = "\n".join(lines[first:][:_QUOTED_LINES])
        raise UserError(f"the GPU worker did not build; the whole log is {log}\n{excerpt}")


def _is_error(line: str) -> bool:
    return "error: " in line or line.startswith("CMake Error")
