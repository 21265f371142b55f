#include "transforms/graph/make_contiguous.h"

#include <algorithm>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> MakeContiguous(ir::Program program, const std::string& step) {
  LORA_ASSIGN_OR_RETURN(ir::Step * found, FindAnyStep(program, step));
  auto* gemm = found->body[0].As<ir::Matmul>();
  if (found->executor != ir::Executor::kLibrary || gemm == nullptr)
    return Refusal("`", step, "` is not a GEMM of the library's");
  if (std::ranges::any_of(program.steps, &ir::Step::beside))
    return Refusal("must come before overlap");
  const auto is_copied = [&](const ir::View& view) {
    return view.transposed && ContiguousDim(program, *found, view) != ir::kCols;
  };
  ir::View& operand = is_copied(gemm->a) ? gemm->a : gemm->b;
  if (!is_copied(operand)) return Refusal("the library copies no operand of `", step, "`");
  if (ir::Is16Bit(TypeOf(program, *found, operand))) return Refusal("the operands are not fp32");

  const auto [rows, cols] = operand.ranges;
  const ir::View copy = ir::WholeView(DeclareScratch(
      program, operand.buffer + "_transposed", ir::Layout::RowMajor(rows.extent, cols.extent)));
  const ir::Step copying{.name = operand.buffer + "_transpose", .body = {Copy(copy, operand)}};
  LORA_RETURN_IF_ERROR(RequireNoStep(program, copying.name));
  operand = copy;

  // It goes as early as it can, which leaves `overlap` the most steps to run the GEMM beside.
  auto position = program.steps.begin() + (found - program.steps.data());
  while (position != program.steps.begin() && ir::AreIndependent(program, copying, position[-1]))
    --position;
  program.steps.insert(position, copying);
  return program;
}

const PassOf<> kMakeContiguousPass(
    {.name = "make_contiguous",
     .phase = Phase::kAlgebra,
     .summary = "copy a library GEMM's transposed operand by a kernel, which starts sooner"},
    [](const ir::Program& program, const Place& place, NoArgs, const ir::Target&) {
      return MakeContiguous(program, place.step);
    });

}  // namespace lora::transforms
