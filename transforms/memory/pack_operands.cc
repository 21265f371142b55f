#include "transforms/memory/pack_operands.h"

#include <algorithm>
#include <array>
#include <vector>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"
#include "transforms/support/fast_path.h"

namespace lora::transforms {
namespace {

constexpr int kLine = 32;

// Points `operand` at a new scratch buffer, and returns the step that fills it.
ir::Step Pack(ir::Program& program, const ir::Step& step, const char* name, ir::View& operand,
              int along, ir::Arithmetic rounding) {
  const ir::Expr extent = operand.ranges[along].extent;
  const ir::Expr padded = ir::CeilDiv(extent, kLine) * kLine;
  const ir::Layout lines = ir::Layout::RowMajor(operand.ranges[1 - along].extent, padded);
  const ir::Buffer packed = DeclareScratch(program, absl::StrCat(step.name, "_", name, "_packed"),
                                           along == ir::kCols ? lines : lines.Transposed());

  ir::View source = operand;
  source.ranges[along] = {0, padded, extent};
  operand = ir::WholeView(packed);
  operand.ranges[along] = {0, extent, padded};  // The padding is zeros, which vectors may read.
  const ir::Map copy = MapOf(ir::WholeView(packed), Rounded(source, rounding));
  return {.name = absl::StrCat(step.name, "_pack_", name), .body = {AlongRows(program, copy)}};
}

// A whole operand is needed as soon as one cell is, so one more step gathers the cells in a flag.
void MaskByAnyFlag(ir::Program& program, const FastPath& path, std::vector<ir::Step>& packs) {
  const std::string name = path.exact->name + "_any";
  const ir::View cells =
      EachCell(*ir::FindGlobal(program, path.exact->body[0].As<ir::Mask>()->view.buffer));
  const ir::Buffer any = DeclareCleared(program, path, name + "_flagged", FlagLayout());
  for (ir::Step& pack : packs) MaskWhole(pack, any);
  packs.insert(packs.begin(), {.name = name, .body = {AbsMax(Over(any, ShapeOf(cells)), cells)}});
}

}  // namespace

absl::StatusOr<ir::Program> PackOperands(ir::Program program, const std::string& step, int a_along,
                                         int b_along, ir::Arithmetic rounding) {
  LORA_ASSIGN_OR_RETURN(ir::Step * found, FindOpenStep(program, step));
  const bool masked = found->body[0].As<ir::Mask>() != nullptr;
  const auto is_guard = [](const ir::Stmt& stmt) {
    return stmt.As<ir::Mask>() || stmt.As<ir::Compact>();
  };
  auto* gemm = std::ranges::find_if_not(found->body, is_guard)->As<ir::Matmul>();
  if (gemm == nullptr) return Refusal("`", step, "` does not start with a GEMM");
  if (gemm->packed) return Refusal("the operands are already packed");
  if (ir::Is16Bit(TypeOf(program, *found, gemm->a))) return Refusal("the operands are not fp32");
  std::optional<FastPath> path;
  if (masked) {
    LORA_ASSIGN_OR_RETURN(path, FindFastPath(program, step));
  }
  if (rounding != ir::kFma) AssumeArithmetic(program, gemm->order, rounding);

  std::vector<ir::Step> packs;
  if (a_along != kUnpacked) packs.push_back(Pack(program, *found, "a", gemm->a, a_along, rounding));
  packs.push_back(Pack(program, *found, "b", gemm->b, b_along, rounding));
  gemm->packed = true;
  if (path) MaskByAnyFlag(program, *path, packs);
  program.steps.insert(program.steps.begin() + (found - program.steps.data()), packs.begin(),
                       packs.end());
  return program;
}

const PassOf<PackOperandsArgs> kPackOperandsPass(
    {.name = "pack_operands",
     .phase = Phase::kAlgebra,
     .summary =
         "copy b, or both operands, to padded scratch, along m, n or k, rounded to TF32 or not",
     .parameters = {Word("a", &PackOperandsArgs::a_along,
                         {{"m", ir::kRows}, {"k", ir::kCols}, {"none", kUnpacked}}),
                    Word("rounding", &PackOperandsArgs::rounding,
                         {{"none", ir::kFma}, {"even", ir::kTf32Even}, {"away", ir::kTf32Away}}),
                    Word("b", &PackOperandsArgs::b_along, {{"k", ir::kRows}, {"n", ir::kCols}})}},
    [](const ir::Program& program, const Place& place, const PackOperandsArgs& with,
       const ir::Target&) {
      return PackOperands(program, place.step, *with.a_along, *with.b_along, *with.rounding);
    });

}  // namespace lora::transforms
