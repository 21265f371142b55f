// Gives a plain build its kernels for sm_90a, through the NVRTC that PyTorch comes with.

#ifndef EMITTER_RUNTIME_TORCH_NVRTC_H_
#define EMITTER_RUNTIME_TORCH_NVRTC_H_

#include <ATen/DynamicLibrary.h>

#include <string>

#include "emitter/runtime/nvrtc.h"

// The file in which this text stands, ended by a zero.
asm(".pushsection .rodata; lora_own_text: .incbin \"" __FILE__ "\"; .byte 0; .popsection");
extern "C" __attribute__((visibility("hidden"))) const char lora_own_text[];

namespace lora::runtime {
namespace {

void* FindInNvrtc(const char* name) {
  static const std::string file = "libnvrtc.so." + std::to_string(CUDART_VERSION / 1000);
  static at::DynamicLibrary library(file.c_str(), /*alt_name=*/nullptr, /*leak_handle=*/true);
  return library.sym(name);
}

bool UseNvrtc(Lines support) {
  static RunTimeCompiler compiler(lora_own_text, support, FindInNvrtc);
  compile_for_sm90a = [](KernelSource& source, int shared_bytes) {
    return compiler.Unmet(source, shared_bytes);
  };
  return true;
}

}  // namespace
}  // namespace lora::runtime

#endif  // EMITTER_RUNTIME_TORCH_NVRTC_H_
