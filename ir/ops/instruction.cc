#include "ir/ops/instruction.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ir/ops/rows.h"

namespace lora::ir {

int64_t InstructionDepth(const Instruction& row) {
  return *row.operands[1].fragment.value_or(Layout{}).Extent(kCols).constant();
}

int64_t PackedLine(const Instruction& row) {
  return std::max<int64_t>(kPackedLine, InstructionDepth(row));
}

Expr PackedBound(const Instruction& row, const Expr& term) {
  return CeilDiv(term, PackedLine(row) * row.terms_per_word) * PackedLine(row);
}

std::string MoveName(const char* verb, int width, ElementType type) {
  return absl::StrCat(verb, ".", width, IsNarrow(type) && width > 1 ? ".narrow" : "");
}

std::span<const Instruction> Instructions() {
  static const std::vector<Instruction> table = [] {
    std::vector<Instruction> all;
    for (auto* section :
         {rows::TensorCore, rows::WarpGroup, rows::Memory, rows::Signals, rows::Narrow}) {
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
