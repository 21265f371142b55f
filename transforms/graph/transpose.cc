#include "transforms/graph/transpose.h"

#include <utility>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> Transpose(ir::Program program, const std::string& step) {
  LORA_ASSIGN_OR_RETURN(ir::Step * found, FindOpenStep(program, step));
  const auto* first = ir::FindFirst<ir::Matmul>(found->body);
  const bool split = first != nullptr && first->split && !found->body[0].As<ir::Mask>();
  if (!split && !found->body[0].As<ir::Matmul>())
    return Refusal("`", step, "` does not start with a GEMM");
  if (!split && first->packed) return Refusal("the operands are already packed or transposed");

  // Registers themselves turn, since passes lay them out as their GEMM sees them.
  for (ir::Buffer& buffer : found->buffers)
    buffer.layout =
        ir::Layout::RowMajor(buffer.layout.Extent(ir::kCols), buffer.layout.Extent(ir::kRows));
  ir::ForEachView(found->body, [&](ir::View& view) {
    view = Transposed(view);
    if (FindLocal(*found, view.buffer) != nullptr) view.transposed = false;
  });
  ir::ForEach<ir::Map>(found->body,
                       [](ir::Map& map) { map.formula = WithCoordinatesSwapped(map.formula); });
  ir::ForEach<ir::Matmul>(found->body, [](ir::Matmul& gemm) {
    std::swap(gemm.a, gemm.b);
    if (gemm.split) {
      for (ir::Split::Mma& mma : gemm.split->mmas) std::swap(mma.a, mma.b);
    }
    gemm.packed = true;  // The library would sum the transposed GEMM in another order.
  });
  return program;
}

const PassOf<> kTransposePass(
    {.name = "transpose",
     .phase = Phase::kAlgebra,
     .summary = "compute the result's transpose, so that a and b change places"},
    [](const ir::Program& program, const Place& place, NoArgs, const ir::Target&) {
      return Transpose(program, place.step);
    });

}  // namespace lora::transforms
