// A plan that keeps mcts_cli's contract on the CPU. layers_cli.py puts these before it:
// Element, kScale, kBias, kTransposed, kMostTokens and kError.

#include "emitter/runtime/core.h"

namespace {

using lora::runtime::Call;

bool prepared = false;

const char* Unmet(const Call& call) {
  if (call.sizes[3] % 8 != 0) return "r % 8 == 0";
  if (call.sizes[0] > kMostTokens) return "fewer tokens";
  prepared = true;
  return nullptr;
}

// Of a matrix that nn.Linear would keep as [rows, cols].
double At(const Element* matrix, int64_t row, int64_t col, int64_t rows, int64_t cols) {
  return float(matrix[kTransposed ? col * rows + row : row * cols + col]);
}

cudaError_t Run(const Call& call) {
  if (!prepared) return cudaErrorInvalidValue;
  Element* buffers[8];
  for (int i = 0; i < 7 + kBias; ++i) {
    if (reinterpret_cast<uintptr_t>(call.buffers[i]) % 16 != 0) return cudaErrorMisalignedAddress;
    buffers[i] = reinterpret_cast<Element*>(call.buffers[i]);
  }
  const int64_t m = call.sizes[0], n = call.sizes[1], k = call.sizes[2], r = call.sizes[3];
  const Element *x = buffers[0], *d = buffers[1], *w = buffers[2], *a = buffers[3], *b = buffers[4];
  Element *y = buffers[5 + kBias], *t = buffers[6 + kBias];
  float* low_rank = call.host->Allocate(r);
  for (int64_t token = 0; token < m; ++token) {
    for (int64_t j = 0; j < r; ++j) {
      double sum = 0;
      for (int64_t i = 0; i < k; ++i) sum += float(d[token * k + i]) * At(a, j, i, r, k);
      t[token * r + j] = Element(float(kScale * sum));
      low_rank[j] = float(t[token * r + j]);
    }
    for (int64_t out = 0; out < n; ++out) {
      double sum = kBias ? float(buffers[5][out]) : 0;
      for (int64_t i = 0; i < k; ++i) sum += float(x[token * k + i]) * At(w, out, i, n, k);
      for (int64_t j = 0; j < r; ++j) sum += low_rank[j] * At(b, out, j, n, r);
      y[token * n + out] = Element(float(sum * (1 + kError)));
    }
  }
  call.host->Release(low_rank);
  return cudaSuccess;
}

const lora::runtime::Plan kPlan = {Unmet, Run};

}  // namespace

extern "C" const lora::runtime::Plan* lora_plan() { return &kPlan; }
