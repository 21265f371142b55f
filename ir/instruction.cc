#include "ir/instruction.h"

#include <utility>

#include "ir/rows/rows.h"

namespace lora::ir {

Expr PackedBound(const Instruction& row, const Expr& term) {
  return CeilDiv(term, kPackedLine * row.terms_per_word) * kPackedLine;
}

std::span<const Instruction> Instructions() {
  static const std::vector<Instruction> table = [] {
    std::vector<Instruction> all;
    for (auto* section :
         {rows::Scalar, rows::TensorCore, rows::Memory, rows::Packing, rows::Estimate}) {
      for (Instruction& row : section()) all.push_back(std::move(row));
    }
    return all;
  }();
  return table;
}

const Instruction* FindInstruction(const std::string& name) {
  for (const Instruction& row : Instructions()) {
    if (row.name == name) return &row;
  }
  return nullptr;
}

}  // namespace lora::ir
