#include "ir/ops/instruction.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ir/ops/sections.h"

namespace lora::ir {

const Instruction& MmaSync(Factor factor) {
  return *std::ranges::find_if(Instructions(), [&](const Instruction& op) {
    return op.factor == factor && op.threads == kWarpSize;
  });
}

const Instruction* FindWgmma(Factor factor, int64_t n, int b_along, std::optional<int> a_along) {
  const auto along = [](const OperandSpec& operand) {
    return operand.kind == OperandKind::kTile ? operand.fragment->ContiguousDim() : std::nullopt;
  };
  for (const Instruction& op : Instructions()) {
    if (IsWgmma(op) && op.factor == factor && 2 * op.operands[0].count == n &&
        along(op.operands[1]) == a_along && along(op.operands.end()[-3]) == b_along) {
      return &op;
    }
  }
  return nullptr;
}

Layout FragmentOf(const Instruction& op, int operand, ElementType type) {
  if (op.factor == Factor::kF32) return {};
  // Whatever they hold, words lie as TF32 elements do.
  const Factor factor = Is16Bit(type) ? op.factor : Factor::kTf32;
  if (!IsWgmma(op) || op.operands[operand].kind == OperandKind::kRegister)
    return *MmaSync(factor).operands[operand].fragment;
  const Instruction& alike = Is16Bit(type) ? op : *FindWgmma(factor, 2 * op.operands[0].count);
  return *(operand == 1 ? alike.operands[1] : alike.operands.end()[-3]).fragment;
}

std::string VectorName(const char* verb, int width, ElementType type) {
  return absl::StrCat(verb, ".b", 8 * width * BytesOf(type));
}

std::string MoveName(const char* verb, int width, ElementType type) {
  return width == 1 ? verb : VectorName(verb, width, type);
}

std::span<const Instruction> Instructions() {
  static const std::vector<Instruction> table = [] {
    std::vector<Instruction> all;
    for (auto* section :
         {sections::TensorCore, sections::WarpGroup, sections::Memory, sections::Signals}) {
      for (Instruction& op : section()) all.push_back(std::move(op));
    }
    return all;
  }();
  return table;
}

const Instruction* FindInstruction(const std::string& name) {
  for (const Instruction& op : Instructions()) {
    if (op.name == name) return &op;
  }
  return nullptr;
}

}  // namespace lora::ir
