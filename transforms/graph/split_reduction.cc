#include "transforms/graph/split_reduction.h"

#include <optional>
#include <utility>

#include "ir/status.h"
#include "transforms/support/edit.h"
#include "transforms/support/fast_path.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> SplitReduction(ir::Program program, const std::string& step,
                                           const SplitReductionArgs& with) {
  LORA_ASSIGN_OR_RETURN(ir::Step * found, FindOpenStep(program, step));
  const std::optional<int> axis = ReducedAxis(program, *found);
  if (!axis) return Refusal("`", step, "` is no reduction of a whole axis");
  const int cell = *with.cell;
  if (cell < 8 || ir::kWarpSize % cell != 0) return Refusal("a cell has 8, 16 or 32 elements");
  const std::string second = step + "_cells";
  LORA_RETURN_IF_ERROR(RequireNoStep(program, second));

  ir::Map& first = *found->body[0].As<ir::Map>();
  const ir::Coordinates shape = ShapeOf(first.out);
  // A line's cells lie side by side, as the second step reads them.
  const ir::Layout by_lines = CellLayout({shape[1 - *axis], shape[*axis]}, {1, cell});
  const ir::Buffer cells =
      DeclareScratch(program, second, axis == ir::kCols ? by_lines : by_lines.Transposed());
  ir::View result = std::exchange(first.out, Over(cells, shape));
  const ir::View each = EachCell(cells);
  result.ranges[*axis].extent = each.ranges[*axis].extent;
  const ir::Step rest{.name = second, .body = {ReductionOf(*first.reduce, result, each)}};
  program.steps.insert(program.steps.begin() + (found - program.steps.data()) + 1, rest);
  return program;
}

const PassOf<SplitReductionArgs> kSplitReductionPass(
    {.name = "split_reduction",
     .phase = Phase::kAlgebra,
     .summary = "fold cells of the axis first, so that a GEMM can fuse into that",
     .preserves_bits = false,
     .parameters = {Number("cell", &SplitReductionArgs::cell)}},
    [](const ir::Program& program, const Place& place, const SplitReductionArgs& with,
       const ir::Target&) { return SplitReduction(program, place.step, with); });

}  // namespace lora::transforms
