// The priors of the passes in transforms/graph/.

#include <algorithm>
#include <vector>

#include "ir/walk.h"
#include "transforms/graph/accumulate.h"
#include "transforms/graph/fuse.h"
#include "transforms/graph/library.h"
#include "transforms/graph/make_contiguous.h"
#include "transforms/graph/merge.h"
#include "transforms/graph/move_sum.h"
#include "transforms/graph/skip_tiles.h"
#include "transforms/graph/split_reduction.h"
#include "transforms/graph/transpose.h"
#include "transforms/priors/estimates.h"
#include "transforms/priors/prior.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

Offer<> OfferMerge(const ir::Program&, const Place&, const Context& context) {
  if (context.tolerance.rtol == 0 && context.tolerance.atol == 0) return {};
  return {.skip = 1, .choices = {{0.03, {}}}};
}

Offer<> OfferMoveSum(const ir::Program&, const Place&, const Context& context) {
  if (!context.tolerance.by_norm) return {};
  return {.skip = 0.02, .choices = {{1, {}}}};
}

// It pays only if a GEMM then fuses into it.
Offer<SplitReductionArgs> OfferSplitReduction(const ir::Program& program, const Place& place,
                                              const Context& context) {
  if (context.tolerance.atol == 0 && !context.tolerance.by_norm) return {};
  const absl::StatusOr<ir::Program> split = SplitReduction(program, place.step);
  if (!split.ok()) return {};
  const auto gemm = std::ranges::find_if(split->steps, [&](const ir::Step& step) {
    const absl::StatusOr<ir::Program> fused = Fuse(*split, step.name);
    return !Gemms(step).empty() && fused.ok() && ir::FindStep(*fused, place.step) == nullptr;
  });
  if (gemm == split->steps.end()) return {};
  SplitReductionArgs with;
  // The warps of mma.sync take turns every eight columns.
  if (PrefersMmaSync(*split, {gemm->name}, context) &&
      ReducedAxis(program, *ir::FindStep(program, place.step)) == ir::kCols)
    with.cell = 8;
  return {.skip = 0.2, .choices = {{1, with}}};
}

Offer<> OfferLibrary(const ir::Program& program, const Place& place, const Context& context) {
  // Any other map would take a call for each of its operations.
  if (!SuitsLibrary(*ir::FindStep(program, place.step))) return {};
  const ir::Matmul* gemm = FindGemm(program, place);
  const ir::Arithmetic arithmetic =
      gemm == nullptr ? ir::kFma : CommonArithmetic(gemm->order, context);
  const bool can_follow = arithmetic != ir::kUnknownArithmetic && arithmetic != ir::kBlockedFma;
  // A shallow step left to the library costs a trip through memory that fusing would save.
  return {.skip = can_follow ? 1.0 : 0.0,
          .choices = {{IsDeep(program, place, context) ? 0.25 : 0.02, {}}}};
}

// The operations of a GEMM's epilogue that branch, and so have its few warps take one element at a
// time. With fast_math, a 16-bit result has only one kind that was measured to cost much.
int BranchesAfterGemm(const ir::Program& program, const ir::Step& step) {
  const auto* map = step.body.back().As<ir::Map>();
  if (map == nullptr || Gemms(step).empty()) return 0;
  const bool is_exact = !ir::Is16Bit(TypeOf(program, step, map->out));
  return static_cast<int>(std::ranges::count_if(map->formula.terms, [&](const ir::Term& term) {
    return term.Applies("sqrt") ||
           (is_exact && (term.Applies("/") || term.Applies("log1p") || term.Applies("tanh")));
  }));
}

// A kernel's first GEMM lays out every accumulator, and tensor cores cannot use FMA's layout.
Offer<> OfferFuse(const ir::Program& program, const Place& place, const Context& context) {
  const absl::StatusOr<ir::Program> fused = Fuse(program, place.step);
  if (!fused.ok()) return {};
  int branches = 0;
  for (const ir::Step& step : fused->steps) {
    branches += BranchesAfterGemm(*fused, step);
    const std::vector<std::string> orders = Gemms(step);
    const auto by_fma = [&](const std::string& order) {
      return CommonArithmetic(order, context) == ir::kFma;
    };
    if (!orders.empty() && by_fma(orders[0]) &&
        !std::all_of(orders.begin(), orders.end(), by_fma)) {
      return {};
    }
  }
  // Two of them cost more than a trip through memory.
  return {.skip = branches == 0 ? 0.03 : 0.6 * branches, .choices = {{1, {}}}};
}

// GEMMs of 16 bits can share one instruction, and nobody asks for their reference's bits.
Offer<> OfferAccumulate(const ir::Program& program, const Place& place, const Context& context) {
  const ir::Matmul* gemm = FindGemm(program, place);
  if (gemm == nullptr || CommonArithmetic(gemm->order, context) != ir::k16Bit) return {};
  return {.skip = 0.03, .choices = {{1, {}}}};
}

Offer<> OfferTranspose(const ir::Program& program, const Place& place, const Context& context) {
  if (CanDoWithoutPacking(program, place, context)) return {.choices = {{1, {}}}};
  if (!IsLoneSplit(program, place, context)) return {};
  // Only a can be split in the kernel, and the larger operand gains more by that.
  const ir::Matmul& gemm = *FindGemm(program, place);
  const auto [rows, cols] = gemm.out.ranges;
  if (!HoldsAlways(ir::Less(rows.extent, cols.extent), context) ||
      !CanSplitInKernel(program, Transposed(gemm.b), context)) {
    return {};
  }
  return {.skip = PackingWeight(rows.extent, context), .choices = {{1, {}}}};
}

// The cell is a GEMM's greatest tile, and a split one's are smaller.
Offer<SkipTilesArgs> OfferSkipTiles(const ir::Program& program, const Place& place,
                                    const Context&) {
  const ir::Matmul* gemm = FindGemm(program, place);
  if (gemm == nullptr) return {};
  return {.skip = 0.1, .choices = {{1, {.cell = gemm->split ? 128 : 256}}}};
}

// It saves the host about 14 us, which counts where the GPU waits for that GEMM.
Offer<> OfferMakeContiguous(const ir::Program&, const Place&, const Context& context) {
  if (context.tolerance.by_norm) return {};  // A layer's calls follow each other closely.
  return {.skip = 0.3, .choices = {{1, {}}}};
}

}  // namespace

std::vector<Prior> GraphPriors() {
  return {{kMergePass, OfferMerge},
          {kMoveSumPass, OfferMoveSum},
          {kSplitReductionPass, OfferSplitReduction},
          {kLibraryPass, OfferLibrary},
          {kFusePass, OfferFuse},
          {kAccumulatePass, OfferAccumulate},
          {kTransposePass, OfferTranspose},
          {kSkipTilesPass, OfferSkipTiles},
          {kMakeContiguousPass, OfferMakeContiguous}};
}

}  // namespace lora::transforms
