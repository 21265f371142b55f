// A plan for `mcts_cli --adapter`, on the CPU. layers_cli.py puts these before it: Element, kError
// and kDown.

#include "emitter/runtime/core.h"

namespace {

using lora::runtime::Call;

const char* Unmet(const Call& call) { return call.sizes[1] % 4 == 0 ? nullptr : "n % 4 == 0"; }

cudaError_t Run(const Call& call) {
  const int64_t m = call.sizes[0], n = call.sizes[1], k = call.sizes[2], r = call.sizes[3];
  const Element* lines = reinterpret_cast<Element*>(call.buffers[0]);
  for (int64_t token = 0; token < m; ++token) {
    for (int64_t j = 0; kDown && j < r; ++j) {
      double sum = 0;
      for (int64_t i = 0; i < k; ++i) {
        sum += double(float(lines[token * k + i])) * call.buffers[1][j * k + i];
      }
      call.buffers[2][token * r + j] = sum * (1 + kError);
    }
    for (int64_t out = 0; !kDown && out < n; ++out) {
      float sum = 0;
      for (int64_t j = 0; j < r; ++j) {
        sum += call.buffers[1][token * r + j] * call.buffers[2][j * n + out];
      }
      reinterpret_cast<Element*>(call.buffers[3])[token * n + out] =
          Element(float(lines[token * n + out]) + float(sum * (1 + kError)));
    }
  }
  return cudaSuccess;
}

const lora::runtime::Plan kPlan = {Unmet, Run};

}  // namespace

extern "C" const lora::runtime::Plan* lora_plan() { return &kPlan; }
