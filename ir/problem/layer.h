// The LoRA layer of a fine-tuned model, as a problem.

#ifndef IR_PROBLEM_LAYER_H_
#define IR_PROBLEM_LAYER_H_

#include <cstdint>
#include <string>

#include "ir/element.h"
#include "ir/problem/problem.h"

namespace lora::ir {

// T = scale · D Aᵀ, and Y = X Wᵀ + T Bᵀ + bias. D is X after dropout. The gradients of A and B need
// T, so it is an output too.
struct Layer {
  int64_t in_features = 1;
  int64_t out_features = 1;
  int64_t least_tokens = 4096;  // Where plans are timed. They serve any number.
  int64_t greatest_tokens = 4096;
  int64_t rank = 16;
  float scale = 1;
  bool bias = false;
  // W, A and B are stored as [in, out], [in, rank] and [rank, out], as the gradient of X meets
  // them.
  bool transposed = false;
  ElementType type = ElementType::kF32;
};

// Its sizes are m (tokens, and d), n (outputs), k (inputs) and r. The steps are `main`, `down`,
// `up`, `sum`, and `biased` if there is a bias. The sizes must be within a problem file's limits.
Problem LayerProblem(const Layer& layer);

// "fp32", "bf16" or "fp16".
std::string DtypeName(ElementType type);

}  // namespace lora::ir

#endif  // IR_PROBLEM_LAYER_H_
