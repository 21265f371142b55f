#include "transforms/precision/repair.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "ir/split.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/precision/forecast.h"
#include "transforms/precision/split_forms.h"
#include "transforms/support/edit.h"
#include "transforms/support/fast_path.h"

namespace lora::transforms {

namespace {

// Each word holds a term of two successive TF32 steps.
ir::Split Unpacking() {
  const auto half = [](const char* name, unsigned index) {
    return AssignOf({name}, ir::Apply("from_f16x2", {ir::Operand{kInterleaved}, index}));
  };
  return {.factor = ir::Factor::kTf32,
          .planes = {kInterleaved},
          .on_load = {half("first", 0), half("second", 1)},
          .mmas = {{ir::kSum, "first", "first"}, {ir::kSum, "second", "second"}}};
}

// Has the repair's first GEMM read the fast path's operands, and scale its sums back as that does.
void ReadPackedWords(ir::Program& program, ir::Step& fast, ir::Step& repair,
                     const ir::View& flagged) {
  const auto is_gemm = [](const ir::Stmt& stmt) { return stmt.As<ir::Matmul>() != nullptr; };
  const auto own = std::ranges::find_if(repair.body, is_gemm);
  const auto first = std::ranges::find_if(fast.body, is_gemm);
  ir::Matmul gemm = *first->As<ir::Matmul>();
  const ir::Stmt& unscale = *std::find_if(first, fast.body.end(), [&](const ir::Stmt& stmt) {
    return stmt.As<ir::Map>() != nullptr && stmt.As<ir::Map>()->out == gemm.out;
  });
  ir::Buffer sums = *FindLocal(fast, gemm.out.buffer);
  const ir::View result = own->As<ir::Matmul>()->out;
  if (result != gemm.out) repair.buffers.push_back(std::move(sums));

  gemm.split = Unpacking();
  gemm.accumulate = true;
  ir::Block block = {Zero(gemm.out), gemm, unscale};
  if (result != gemm.out) block.push_back(Copy(result, gemm.out));
  Position{&repair.body, static_cast<size_t>(own - repair.body.begin())}.Replace(block);
  Assume(program, ir::Equal(OrderField(gemm.order, "seams"), 0));

  const ir::Map report = *fast.body.back().As<ir::Map>();
  const ir::Scalar reported = Substitute(report.formula, {report.in.begin(), report.in.end()});
  fast.body.insert(fast.body.end() - 1, AbsMax(flagged, Equal(reported, kBitsLost)));
}

}  // namespace

absl::StatusOr<ir::Program> Repair(ir::Program program, const std::string& step, int slots,
                                   bool packed) {
  constexpr int kMmaColumns = 8;
  LORA_RETURN_IF_ERROR(FindOpenStep(program, step).status());
  LORA_ASSIGN_OR_RETURN(const FastPath path, FindFastPath(program, step));
  const std::vector<std::string> orders = Gemms(*path.exact);
  const bool by_fma = AssumedArithmetic(program, orders[0]) == ir::kFma;
  const int most = by_fma ? 64 : 128;
  if (slots < 16 || slots > most || !std::has_single_bit<unsigned>(slots))
    return Refusal("slots is a power of two from 16 to ", most);
  if (packed && !IsInterleaved(*ir::FindFirst<ir::Matmul>(path.fast->body)->split))
    return Refusal("only the words of f16_drift can serve a repair");
  if (by_fma) {
    for (const std::string& order : orders) AssumeArithmetic(program, order, ir::kFma);
  }
  const int panel = by_fma ? 1 : kMmaColumns;

  ForecastRepair(program, *ir::FindFirst<ir::Mask>(path.fast->body), slots / panel);
  const ir::View flagged = path.report->out;
  const ir::Buffer marked = DeclareCleared(program, path, step + "_marked",
                                           ir::FindGlobal(program, flagged.buffer)->layout);
  path.report->out.buffer = marked.name;

  ir::Step repair = *path.exact;
  repair.name += "_repair";
  repair.body[0] = ir::Mask{path.report->out};
  repair.body.insert(repair.body.begin() + 1, ir::Compact{ResultOf(repair), slots, flagged, panel});
  if (packed) ReadPackedWords(program, *path.fast, repair, flagged);
  program.steps.insert(program.steps.begin() + (path.exact - program.steps.data()), repair);
  return program;
}

const PassOf<RepairArgs> kRepairPass(
    {.name = "repair",
     .phase = Phase::kAlgebra,
     .summary = "recompute single outputs of split_precision, up to slots rows in a cell's panel",
     .serves = Serves::kDenseSteps,
     .preserves_bits = false,
     .parameters = {Number("slots", &RepairArgs::slots),
                    Word("operands", &RepairArgs::packed, {{"given", false}, {"packed", true}})}},
    [](const ir::Program& program, const Place& place, const RepairArgs& with, const ir::Target&) {
      return Repair(program, place.step, *with.slots, *with.packed);
    });

}  // namespace lora::transforms
