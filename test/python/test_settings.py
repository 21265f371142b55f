"""The emitted file's view of PyTorch's real settings. It needs no GPU.

The runtime names some of PyTorch's functions by their symbols, so no compiler would notice a typo.
"""

import contextlib
import ctypes
import subprocess
from pathlib import Path

import pytest
import torch
from torch.utils import cpp_extension

from blas_settings import SETTINGS, changed

SOURCE = """
#ifndef __CUDA_ARCH__
#include <map>
#include "emitter/runtime/torch_settings.h"

extern "C" int number_of_settings() {
  static std::map<lora::runtime::Settings, int> numbers;
  return numbers.try_emplace(lora::runtime::CurrentSettings(), numbers.size()).first->second;
}

extern "C" int tunableop_enabled() { return lora::runtime::TunableOpEnabled(); }
#endif
"""

pytestmark = pytest.mark.skipif(
    not (torch.version.cuda and cpp_extension.CUDA_HOME), reason="needs nvcc and PyTorch for CUDA"
)


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    """Built by nvcc, as load() does it, since its front end rewrites the host's code too."""
    source = tmp_path_factory.mktemp("settings") / "settings.cu"
    source.write_text(SOURCE)
    library = source.with_suffix(".so")
    nvcc = Path(cpp_extension.CUDA_HOME, "bin", "nvcc")
    command = [nvcc, "-std=c++17", "-O3", "-shared", "-Xcompiler=-fPIC", "-o", library, source]
    command += [f"-D_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}"]
    command += [f"-I{path}" for path in (Path(__file__).parents[2], *cpp_extension.include_paths())]
    command += [f"-L{path}" for path in cpp_extension.library_paths()]
    # A linker may drop torch_cuda from an emitted file, which then sees it through torch_python.
    command += ["-Xlinker=--no-as-needed", "-lc10", "-ltorch_cpu", "-ltorch_python"]
    subprocess.run(command, check=True)
    return ctypes.CDLL(str(library))


@pytest.mark.parametrize("name", SETTINGS)
def test_each_setting_makes_a_key_of_its_own(runtime, name):
    numbers = [runtime.number_of_settings()]
    with contextlib.ExitStack() as stack:
        for setting in SETTINGS[name]():
            stack.enter_context(setting)
            numbers.append(runtime.number_of_settings())
    assert len(set(numbers)) == len(numbers)
    assert runtime.number_of_settings() == numbers[0]


def test_the_math_mode_makes_a_key_of_its_own(runtime):
    numbers = []
    for allowed in (False, True, False):
        torch.backends.cuda.matmul.allow_tf32 = allowed
        numbers.append(runtime.number_of_settings())
    assert numbers[0] == numbers[2] != numbers[1]


def test_tunableop_is_seen(runtime):
    tunable = pytest.importorskip("torch.cuda.tunable")
    assert not runtime.tunableop_enabled()
    with changed(tunable, "is_enabled", "enable", True):
        assert runtime.tunableop_enabled()
