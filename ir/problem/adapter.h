// The parts of a LoRA layer that the Python package runs, as problems. With X [m, k], A [r, k] and
// B [n, r], or each of the last two transposed, they make up its output and all its gradients.

#ifndef IR_PROBLEM_ADAPTER_H_
#define IR_PROBLEM_ADAPTER_H_

#include "ir/problem/layer.h"

namespace lora::ir {

enum class AdapterPart {
  // Y = X Wᵀ + T Bᵀ + bias: the layer, given T [m, r], and with its steps. Dropout masks T Bᵀ, as
  // the gradient for x needs.
  kMain,

  // These three take X in 16 bits, and dropout masks it in the step `mask`. The first two leave its
  // factor to `scale`, and have the steps `skinny` and `scaled`.
  kProject,   // T = scale X Aᵀ.
  kGradient,  // G = scale Tᵀ X, which lies as A does, and is fp32.
  kDropout,   // D = dropout(X).

  // Y = S + T B, for fp32 T and B [r, n] on a 16-bit base. Its result S [m, n] stays the library's,
  // so that the layer rounds where PEFT's does and nowhere else. Dropout masks T B. The one step is
  // `up`.
  kUp,

  // A 4-bit W of 8 m elements in 16 bits, without and with double quantisation: see
  // ir/problem/dequantise.h.
  kDequantise,
  kDequantiseTwice,
};

struct AdapterOptions {
  bool dropout = false;
  bool float32 = false;  // Of A and T, for kProject and kGradient.
};

// The sizes are a layer's. Dropout adds the size `threshold` and, as the last input, a `seed`: see
// ir/problem/dropout.h. The size `scale`, which comes after those, holds the bits of a float.
//
// Only kMain without dropout has a reference. The others cannot be searched.
Problem AdapterProblem(const Layer& layer, AdapterPart part, AdapterOptions options = {});

}  // namespace lora::ir

#endif  // IR_PROBLEM_ADAPTER_H_
