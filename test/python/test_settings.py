"""The emitted file's view of PyTorch's real settings. It needs no GPU.

The runtime names some of PyTorch's functions by their symbols, so no compiler would notice a typo.
"""

import contextlib

import pytest
import torch

from blas_settings import SETTINGS, changed
from runtime_library import build, needs_nvcc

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

pytestmark = needs_nvcc


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    source = tmp_path_factory.mktemp("settings") / "settings.cu"
    source.write_text(SOURCE)
    return build(source)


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
