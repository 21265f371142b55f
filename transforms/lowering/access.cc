#include "transforms/lowering/access.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "ir/launch.h"
#include "ir/ops/instruction.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"

namespace lora::transforms {

using ir::Expr;

Address AddressAt(const ir::Buffer& buffer, const ir::View& view, ir::Coordinates at) {
  Expr inside = 1;
  for (int dim : {ir::kRows, ir::kCols}) {
    const ir::Range& range = view.ranges[dim];
    // Within one address the tile's origin stands for all, unless a limit cuts it.
    if (!range.limit && SharesAddress(buffer, view, dim)) at[dim] = 0;
    at[dim] = range.At(at[dim]);
    if (range.limit) inside = ir::And(inside, ir::Less(at[dim], *range.limit));
  }
  const Expr offset = view.stage * ir::StageStride(buffer) + ir::LayoutOf(buffer, view).Locate(at);
  return {{view.buffer, offset}, inside};
}

Address AddressIn(const ir::Program& program, const ir::Step& kernel, const ir::View& view,
                  const ir::Coordinates& at) {
  return AddressAt(*ir::FindBuffer(program, kernel, view.buffer), view, at);
}

ir::Operand Unswizzled(const ir::Step& kernel, const ir::View& view, const ir::Coordinates& at) {
  ir::Buffer tile = *FindLocal(kernel, view.buffer);
  tile.layout.swizzle.reset();
  return AddressAt(tile, view, at).operand;
}

ir::Operand Slot(const ir::Step& kernel, const ir::View& view, ir::Coordinates at) {
  for (int dim : {ir::kRows, ir::kCols}) at[dim] = view.ranges[dim].At(at[dim]);
  return {view.buffer, ir::LayoutOf(*FindLocal(kernel, view.buffer), view).Locate(at)};
}

ir::Stmt LoadOrZero(const ir::Operand& to, const Address& from, int width, ir::ElementType type) {
  const Expr element = width == 1 ? 0 : Expr::Symbol("e");
  const ir::Block zero = {ir::AssignOf({to.buffer, to.index + element}, 0)};
  return ir::If{from.inside,
                {ir::Call{ir::MoveName("load", width, type), {to, from.operand}}},
                width == 1 ? zero : Unrolled(element, width, zero)};
}

ir::Call CallWith(const std::string& instruction, const std::vector<Expr>& integers) {
  ir::Call call{instruction};
  for (const Expr& integer : integers) call.operands.push_back({"", integer});
  return call;
}

ir::Call Exchange(const ir::Operand& to, const ir::Operand& from, int distance) {
  return {absl::StrCat("shfl.bfly.", distance), {to, from}};
}

void ReserveRegisters(ir::Step& kernel, const std::string& name, int64_t slots,
                      ir::ElementType type) {
  if (FindLocal(kernel, name) == nullptr) {
    kernel.buffers.push_back({name, ir::Space::kRegister, ir::Layout::RowMajor(1, 1), type});
  }
  ir::Layout& layout = FindLocal(kernel, name)->layout;
  layout = ir::Layout::RowMajor(1, std::max(slots, *layout.Span().constant()));
}

ir::Block Unrolled(const Expr& variable, int64_t extent, ir::Block body) {
  return {ir::For{variable.name(), extent, ir::LoopKind::kUnrolled, 1, std::move(body)}};
}

}  // namespace lora::transforms
