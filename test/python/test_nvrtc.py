"""A file finds its own text, and the NVRTC of the installed PyTorch. It needs no GPU."""

import ctypes
from pathlib import Path

import torch

from runtime_library import build, needs_nvcc

HEADER = Path(__file__).parents[2] / "emitter/runtime/torch_nvrtc.h"
EXPORTS = """
[[maybe_unused]] static const bool kUsesNvrtc = lora::runtime::UseNvrtc({1, 2});
extern "C" const char* own_text() { return lora_own_text; }
extern "C" int nvrtc_major() {
  int major = 0, minor = 0;
  reinterpret_cast<int (*)(int*, int*)>(lora::runtime::FindInNvrtc("nvrtcVersion"))(&major, &minor);
  return major;
}
"""


@needs_nvcc
def test_a_built_file_needs_neither_its_source_nor_a_path_to_nvrtc(tmp_path):
    source = tmp_path / "mes données" / "file.cu"
    source.parent.mkdir()
    text = f"#ifndef __CUDA_ARCH__\n{HEADER.read_text()}{EXPORTS}#endif\n".encode()
    source.write_bytes(text)
    library = build(source)
    source.unlink()
    library.own_text.restype = ctypes.c_char_p
    assert library.own_text() == text
    assert library.nvrtc_major() == int(torch.version.cuda.partition(".")[0])
