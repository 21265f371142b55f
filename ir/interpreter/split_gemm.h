// Runs the statements of a Split for one output at a time.

#ifndef IR_INTERPRETER_SPLIT_GEMM_H_
#define IR_INTERPRETER_SPLIT_GEMM_H_

#include <array>
#include <cstdint>
#include <vector>

#include "ir/numerics/arithmetic.h"
#include "ir/program.h"

namespace lora::ir::interpreter {

class SplitGemm {
 public:
  // The operands' words are whole steps. `split` is verified, and must outlive this.
  SplitGemm(const Split& split, TensorCores cores, const std::vector<float>& a,
            const std::vector<float>& b);

  // From those words of the operands on.
  void RunInterval(int64_t a_word, int64_t b_word, float& sum, float& sumsq);

 private:
  const Split& split_;
  const TensorCores cores_;
  std::array<std::vector<std::vector<float>>, 2> parts_;  // Each operand's, term by term.
  // The statements, with positions for names.
  std::vector<std::array<int, 3>> mmas_;
  std::vector<std::vector<int>> promotion_;  // The inputs, and then the output.
  std::vector<float> sums_;
  std::vector<float> inputs_;
};

}  // namespace lora::ir::interpreter

#endif  // IR_INTERPRETER_SPLIT_GEMM_H_
