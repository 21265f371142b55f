// The two GEMMs of float32 adapters on a 16-bit base, as problems. The base's own GEMM stays
// the library's, so that the layer rounds where PEFT's does and nowhere else.

#ifndef IR_PROBLEM_ADAPTER_H_
#define IR_PROBLEM_ADAPTER_H_

#include "ir/problem/layer.h"

namespace lora::ir {

enum class AdapterGemm {
  // T = D Aᵀ, for a bf16 D [m, k] and A [r, k]. Three bf16 slices hold A exactly. The steps are
  // `slice`, `down` and `join`.
  kDown,
  // Y = S + T B, for the base's result S [m, n] and B [r, n]. The one step is `up`.
  kUp,
};

// A, B and T are fp32, and the rest have the layer's type. The sizes are a layer's. No library
// call states these problems, so they have no reference and cannot be searched.
Problem AdapterProblem(const Layer& layer, AdapterGemm gemm);

}  // namespace lora::ir

#endif  // IR_PROBLEM_ADAPTER_H_
