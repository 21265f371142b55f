#include "ir/ops/instruction.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ir/ops/rows.h"

namespace lora::ir {

const Instruction& MmaSync(Factor factor) {
  return *std::ranges::find_if(Instructions(), [&](const Instruction& row) {
    return row.factor == factor && row.threads == kWarpSize;
  });
}

const Instruction* FindWgmma(Factor factor, int64_t n, int b_along) {
  for (const Instruction& row : Instructions()) {
    if (IsWgmma(row) && row.factor == factor && 2 * row.operands[0].count == n &&
        row.operands[3].fragment->ContiguousDim() == b_along) {
      return &row;
    }
  }
  return nullptr;
}

Layout FragmentOf(const Instruction& row, int operand, ElementType type) {
  if (row.factor == Factor::kF32) return {};
  // Whatever they hold, words lie as TF32 elements do.
  const Factor factor = IsNarrow(type) ? row.factor : Factor::kTf32;
  if (!IsWgmma(row)) return *MmaSync(factor).operands[operand].fragment;
  const Instruction& alike = IsNarrow(type) ? row : *FindWgmma(factor, 2 * row.operands[0].count);
  return *alike.operands[2 * operand - 1].fragment;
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
