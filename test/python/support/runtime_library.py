"""Builds a source that includes the emitted file's runtime, against the installed PyTorch."""

import ctypes
import subprocess
from pathlib import Path

import pytest
import torch
from torch.utils import cpp_extension

needs_nvcc = pytest.mark.skipif(
    not (torch.version.cuda and cpp_extension.CUDA_HOME), reason="needs nvcc and PyTorch for CUDA"
)


def build(source):
    """By nvcc, as load() does it, since its front end rewrites the host's code too."""
    library = source.with_suffix(".so")
    nvcc = Path(cpp_extension.CUDA_HOME, "bin", "nvcc")
    command = [nvcc, "-std=c++17", "-O3", "-shared", "-Xcompiler=-fPIC", "-o", library, source]
    command += [f"-D_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}"]
    command += [f"-I{path}" for path in (Path(__file__).parents[3], *cpp_extension.include_paths())]
    command += [f"-L{path}" for path in cpp_extension.library_paths()]
    # A linker may drop torch_cuda from an emitted file, which then sees it through torch_python.
    command += ["-Xlinker=--no-as-needed", "-lc10", "-ltorch_cpu", "-ltorch_python"]
    subprocess.run(command, check=True)
    return ctypes.CDLL(str(library))
