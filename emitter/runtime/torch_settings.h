// Reads PyTorch's settings of cuBLAS. Every call does, so nothing here may be slow.

#ifndef EMITTER_RUNTIME_TORCH_SETTINGS_H_
#define EMITTER_RUNTIME_TORCH_SETTINGS_H_

#include <ATen/Context.h>

#include <cstddef>
#include <cstdlib>
#include <string_view>

#include "emitter/runtime/settings.h"

// Declared here, since an emitted file may include no header of POSIX.
extern "C" char** environ;  // NOLINT(readability-redundant-declaration)

namespace lora::runtime {

// Functions of `at::cuda`, by their symbols, each null where PyTorch lacks it. Its headers would
// not tell: 2.3 declares TunableOp's functions and does not export them.
namespace torch_cuda {

// From 2.4.
[[gnu::weak]] const void* TuningContext() __asm__("_ZN2at4cuda7tunable16getTuningContextEv");
[[gnu::weak]] bool IsTunableOpEnabled(const void* context) __asm__(
    "_ZNK2at4cuda7tunable13TuningContext18IsTunableOpEnabledEv");

// The setter is newer than 2.11. Without it only the environment sets the sizes, and the getters
// may parse that with a regular expression each time.
[[gnu::weak]] void SetWorkspaceSize(size_t bytes) __asm__("_ZN2at4cuda22setChosenWorkspaceSizeEm");
[[gnu::weak]] size_t WorkspaceSize() __asm__("_ZN2at4cuda22getChosenWorkspaceSizeEv");
[[gnu::weak]] size_t LtWorkspaceSize() __asm__("_ZN2at4cuda26getCUDABlasLtWorkspaceSizeEv");

}  // namespace torch_cuda

inline bool TunableOpEnabled() {
  if (torch_cuda::TuningContext != nullptr && torch_cuda::IsTunableOpEnabled != nullptr) {
    return torch_cuda::IsTunableOpEnabled(torch_cuda::TuningContext());
  }
  const char* value = std::getenv("PYTORCH_TUNABLEOP_ENABLED");
  return value != nullptr && std::string_view(value) == "1";
}

inline Settings CurrentSettings() {
  Settings current = ReadSettings(at::globalContext(), environ);
  if (at::NoTF32Guard::should_disable_tf32()) current.precision = 0;
  if (torch_cuda::SetWorkspaceSize != nullptr && torch_cuda::WorkspaceSize != nullptr &&
      torch_cuda::LtWorkspaceSize != nullptr) {
    current.workspaces = {torch_cuda::WorkspaceSize(), torch_cuda::LtWorkspaceSize()};
  }
  return current;
}

}  // namespace lora::runtime

#endif  // EMITTER_RUNTIME_TORCH_SETTINGS_H_
