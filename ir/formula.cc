#include "ir/formula.h"

#include <bit>

#include "ir/ops/operation.h"

namespace lora::ir {

float Evaluate(const Formula& formula, std::span<const float> inputs,
               std::span<const int64_t> integers) {
  uint32_t words[kMaxTerms];
  uint32_t* next = words;
  uint32_t word = 0;
  for (const Term& term : formula.terms) {
    if (term.kind == Term::Kind::kOperation) {
      const auto [a, b, c] = term.operands;
      word = term.operation->meaning(words[a], words[b], words[c]);
    } else if (term.kind == Term::Kind::kInput) {
      word = std::bit_cast<uint32_t>(inputs[term.leaf]);
    } else if (term.kind == Term::Kind::kConstant) {
      word = term.leaf;
    } else if (term.type == ScalarType::kFloat) {
      word = std::bit_cast<uint32_t>(static_cast<float>(integers[term.leaf]));
    } else {
      word = static_cast<uint32_t>(integers[term.leaf]);
    }
    *next++ = word;
  }
  return formula.result().type == ScalarType::kFloat ? std::bit_cast<float>(word)
                                                     : static_cast<float>(word);
}

bool ReadsCoordinates(const Formula& formula) { return AtCoordinates(formula, {}) != formula; }

Formula AtCoordinates(Formula formula, const std::array<Expr, 2>& at) {
  for (Expr& integer : formula.integers) {
    integer = Rewrite(integer, [&](const Expr& node) {
      for (size_t dim = 0; dim < at.size(); ++dim) {
        if (node == Expr::Symbol(kCoordinates[dim])) return at[dim];
      }
      return node;
    });
  }
  return formula;
}

}  // namespace lora::ir
