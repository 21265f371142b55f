#include "ir/launch.h"

#include <algorithm>

#include "ir/ops/instruction.h"
#include "ir/ops/operation.h"
#include "ir/walk.h"

namespace lora::ir {

std::vector<Expr> Grid(const Step& kernel) {
  std::vector<Expr> grid;
  ForEach<For>(kernel.body, [&](const For& loop) {
    if (loop.kind == LoopKind::kBlocks) grid.insert(grid.begin(), loop.extent);
  });
  return grid;
}

int64_t StageStride(const Buffer& buffer) {
  // One sweep of the banks, so that every stage meets them alike.
  const int64_t line = PerLine(buffer.type);
  return (buffer.layout.Span().constant().value_or(0) + line - 1) / line * line;
}

int64_t SharedBytes(const Buffer& buffer) {
  return StageStride(buffer) * buffer.stages * BytesOf(buffer.type);
}

int64_t SharedBytes(const Step& kernel) {
  int64_t end = 0;
  for (const Buffer& buffer : kernel.buffers) {
    if (buffer.byte_offset) end = std::max(end, *buffer.byte_offset + SharedBytes(buffer));
  }
  return end;
}

int LeastArch(const Step& kernel) {
  int arch = 0;
  ForEach<Call>(kernel.body, [&](const Call& call) {
    if (const Instruction* op = FindInstruction(call.instruction)) {
      arch = std::max(arch, op->least_arch);
    }
  });
  ForEach<Assign>(kernel.body, [&](const Assign& assign) {
    for (const Term& term : assign.formula.terms) {
      if (term.operation != nullptr) arch = std::max(arch, term.operation->least_arch);
    }
  });
  return arch;
}

bool IsArchSpecific(const Step& kernel) {
  bool specific = false;
  ForEach<Call>(kernel.body, [&](const Call& call) {
    const Instruction* op = FindInstruction(call.instruction);
    specific |= op != nullptr && op->specific;
  });
  return specific;
}

}  // namespace lora::ir
