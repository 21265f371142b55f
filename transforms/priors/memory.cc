// The priors of the passes in transforms/memory/.

#include <algorithm>
#include <array>
#include <vector>

#include "ir/numerics/words.h"
#include "ir/split.h"
#include "ir/walk.h"
#include "transforms/memory/load_matrices.h"
#include "transforms/memory/pack_operands.h"
#include "transforms/memory/pad.h"
#include "transforms/memory/stage_registers.h"
#include "transforms/memory/stage_result.h"
#include "transforms/memory/stage_shared.h"
#include "transforms/memory/swizzle.h"
#include "transforms/memory/vectorize.h"
#include "transforms/priors/estimates.h"
#include "transforms/priors/prior.h"
#include "transforms/support/edit.h"
#include "transforms/support/gemm.h"
#include "transforms/support/tiles.h"

namespace lora::transforms {
namespace {

Offer<PackOperandsArgs> OfferPackOperands(const ir::Program& program, const Place& place,
                                          const Context& context) {
  if (Depth(program, place, context) <= ir::kPackedLine) return {};
  // Behind a repair the exact step seldom runs, and every launch costs the fast path a little.
  if (std::ranges::any_of(program.steps, IsRepair)) return {};
  const ir::Matmul& gemm = *FindGemm(program, place);
  const ir::Arithmetic arithmetic = CommonArithmetic(gemm.order, context);
  if (arithmetic == ir::k16Bit) return {};
  const ir::Arithmetic rounding = NeedsRounding(arithmetic) ? arithmetic : ir::kFma;
  const bool aligned = HoldsAlways(ir::Equal(OrderField(gemm.order, "alignment") % 4, 0), context);
  // The copies take a fiftieth of the time of FMAs, which gain little, and a tenth of a tensor
  // core's.
  if (arithmetic == ir::kFma)
    return {.skip = 1, .choices = {{aligned ? 0.1 : 0.3, {.a_along = ir::kRows}}}};
  if (context.target.specific && arithmetic != ir::kUnknownArithmetic) {
    // `wgmma` takes TF32 operands only along k, and cannot round them.
    const PackOperandsArgs both{.a_along = ir::kCols, .rounding = rounding, .b_along = ir::kRows};
    if (!CanDoWithoutPacking(program, place, context)) return {.choices = {{1, both}}};
    PackOperandsArgs only_b = both;
    only_b.a_along = kUnpacked;
    return {.skip = 1, .choices = {{0.3, only_b}, {0.05, both}}};
  }
  return {.skip = 1,
          .choices = {{aligned ? 1.5 : 4,
                       {.a_along = aligned ? ir::kCols : ir::kRows, .rounding = rounding}}}};
}

Offer<StageSharedArgs> OfferStageShared(const ir::Program& program, const Place& place,
                                        const Context& context) {
  // A thread's FMAs want its rows of a as one vector. A tensor core's lanes take single elements.
  const ir::Matmul& gemm = *FindGemm(program, place);
  const auto stored_by_rows = [&](const ir::View& operand) {
    const ir::Buffer* buffer = ir::FindGlobal(program, operand.buffer);
    return buffer != nullptr && ir::LayoutOf(*buffer, operand).ContiguousDim() == ir::kRows;
  };
  const double a_by_rows = stored_by_rows(gemm.a) ? 50 : gemm.instruction == "fma" ? 6 : 0.03;
  const int b_along = stored_by_rows(gemm.b) ? ir::kRows : ir::kCols;
  if (WantsWarpGroups(program, place, context)) {
    if (!place.gemm.empty()) return {.choices = {{1, {.in_first_tiles = true}}}};
    if (stored_by_rows(gemm.a))
      return {.choices = {{1, {.a_along = ir::kRows, .b_along = b_along}}}};
    return {.choices = {{1, {.b_along = b_along}}}};
  }
  const double unstaged = IsDeep(program, place, context) ? 0.01 : 0.2;
  return {.skip = unstaged,
          .choices = {{1, {.a_along = ir::kCols, .b_along = b_along}},
                      {a_by_rows, {.a_along = ir::kRows, .b_along = b_along}}}};
}

// A `wgmma` that has its operands takes a through registers only for the sake of fuse_pack.
Offer<StageRegistersArgs> OfferSplittingInKernel(const ir::Program& program, const Place& place,
                                                 const Context& context) {
  if (!IsLoneSplit(program, place, context)) return {};
  const ir::Step& kernel = *ir::FindStep(program, place.step);
  std::vector<ir::View> fetched;  // a, and then b.
  ir::ForEach<ir::Map>(kernel.body, [&](const ir::Map& map) {
    if (IsIn(ir::Space::kShared, program, kernel, map.out)) fetched.push_back(map.in[0]);
  });
  if (fetched.size() != 2 || !CanSplitInKernel(program, fetched[0], context)) return {};
  const ir::OrderSite& site =
      *std::ranges::find(program.orders, FindGemm(program, place)->order, &ir::OrderSite::name);
  const auto extent = [&](const ir::View& view, int dim) {
    return ir::LayoutOf(*ir::FindGlobal(program, view.buffer), view).Extent(dim);
  };
  const bool transposed = extent(fetched[0], ir::kRows) != site.rows;
  const ir::Expr cols = extent(fetched[1], ir::kCols);
  return {.skip = transposed ? 0 : PackingWeight(cols, context), .choices = {{1, {}}}};
}

Offer<StageRegistersArgs> OfferStageRegisters(const ir::Program& program, const Place& place,
                                              const Context& context) {
  const ir::Matmul& gemm = *FindGemm(program, place);
  if (IsFed(program, *ir::FindStep(program, place.step), gemm))
    return OfferSplittingInKernel(program, place, context);
  const ir::Buffer& a = *ir::FindBuffer(program, *ir::FindStep(program, place.step), gemm.a.buffer);
  const bool vectors_along_k =
      gemm.instruction == "fma" && ir::LayoutOf(a, gemm.a).ContiguousDim() == ir::kCols;
  if (!vectors_along_k) return {.choices = {{1, {}}}};
  return {.choices = {{0.1, {}}, {0.5, {.k = 2}}, {1, {.k = 4}}}};
}

Offer<StageResultArgs> OfferStageResult(const ir::Program& program, const Place& place,
                                        const Context& context) {
  using enum ResultCopies;
  const ir::Matmul* gemm = FindGemm(program, place);
  if (gemm == nullptr || ir::FindStep(program, place.step)->executor != ir::Executor::kKernel ||
      !IsDeep(program, place, context) || IsSkinny(program, place, context) ||
      !UsesTensorCores(program, place, context)) {
    return {};
  }
  const ir::Step& kernel = *ir::FindStep(program, place.step);
  const ir::View result = LastStore(program, kernel).out;
  if (result.buffer.empty()) return {};
  // By itself, a warp stores only half a sector of each of its 16-bit rows at a time.
  const bool halves = ir::Is16Bit(TypeOf(program, kernel, result));
  if (!IsForWarpGroups(*gemm)) return {.skip = 1, .choices = {{halves ? 2 : 0.2, {}}}};
  if (halves)
    return {.skip = 0.1,
            .choices = {{1, {.copies = kTmaLate}}, {0.1, {.copies = kTma}}, {0.2, {}}}};
  // The producers' ring, which is never idle, leaves room for a slice and no more.
  constexpr int kRoom = 128 * 64;
  if (TileExtent(result, ir::kRows) * TileExtent(result, ir::kCols) > kRoom) return {};
  return {.skip = 0.7, .choices = {{1, {.copies = kTma}}, {0.8, {}}}};
}

// Atomic updates of the same few cache lines bound it. A warp makes one if its lanes take single
// columns, and four if they take vectors.
bool ScansLongColumns(const ir::Program& program, const ir::Step& kernel, const Context& context) {
  const auto* scan = ir::FindFirst<ir::Map>(kernel.body);
  if (scan == nullptr || !scan->reduce || scan->in.empty()) return false;
  const auto layout = [&](const ir::View& view) {
    return ir::LayoutOf(*ir::FindBuffer(program, kernel, view.buffer), view);
  };
  return layout(scan->out).IsBroadcast(ir::kRows) &&
         HoldsAlways(ir::LessEqual(65536, layout(scan->in[0]).Extent(ir::kRows)), context);
}

Offer<VectorizeArgs> OfferVectorize(const ir::Program& program, const Place& place,
                                    const Context& context) {
  using enum GlobalVectors;
  if (ScansLongColumns(program, *ir::FindStep(program, place.step), context))
    return {.skip = 4, .choices = {{1, {.global = kStraight}}}};
  // TMA, which alone feeds warp groups, takes nothing but vectors.
  const ir::Matmul* gemm = FindGemm(program, place);
  const bool needed = gemm && IsForWarpGroups(*gemm);
  Offer<VectorizeArgs> offer{.skip = needed ? 0 : 0.001,
                             .choices = {{0.03, {.global = kNone}}, {1, {.global = kStraight}}}};
  if (Vectorize(program, place.step, kAll) != Vectorize(program, place.step, kStraight)) {
    offer.choices.push_back({1, {.global = kAll}});
  }
  return offer;
}

Offer<> OfferLoadMatrices(const ir::Program& program, const Place& place, const Context& context) {
  if (Depth(program, place, context) <= 16) return {};
  return {.skip = 0.15, .choices = {{1, {}}}};
}

// Offers 0, 4 and 8 for each of `a` and `b`, weighted by the bank conflicts that they leave.
template <typename Args>
Offer<Args> OfferAgainstConflicts(const ir::Program& program, const Place& place, double weight,
                                  absl::StatusOr<ir::Program> (*pass)(const ir::Program&,
                                                                      const Place&, int a, int b)) {
  Offer<Args> offer{.skip = BankWeight(program, place)};
  std::array<std::array<double, 3>, 3> weights{{{offer.skip}}};
  for (int a = 0; a < 3; ++a) {
    for (int b = a == 0 ? 1 : 0; b < 3; ++b) {
      const absl::StatusOr<ir::Program> changed = pass(program, place, 4 * a, 4 * b);
      if (!changed.ok()) continue;
      weights[a][b] = BankWeight(*changed, place);
      // A change that a smaller one equals would only spend trials.
      const bool gains = (a == 0 || weights[a][b] > std::max(weights[0][b], weights[a - 1][b])) &&
                         (b == 0 || weights[a][b] > std::max(weights[a][0], weights[a][b - 1]));
      if (gains) offer.choices.push_back({weight * weights[a][b], {.a = 4 * a, .b = 4 * b}});
    }
  }
  return offer;
}

Offer<SwizzleArgs> OfferSwizzle(const ir::Program& program, const Place& place, const Context&) {
  auto offer = OfferAgainstConflicts<SwizzleArgs>(program, place, 0.6, Swizzle);
  offer.skip = 1;  // Padding comes next, and can remove the same conflicts.
  return offer;
}

Offer<PadArgs> OfferPad(const ir::Program& program, const Place& place, const Context&) {
  return OfferAgainstConflicts<PadArgs>(program, place, 1, Pad);
}

}  // namespace

std::vector<Prior> MemoryPriors() {
  return {{kPackOperandsPass, OfferPackOperands},
          {kStageSharedPass, OfferStageShared},
          {kStageRegistersPass, OfferStageRegisters},
          {kStageResultPass, OfferStageResult},
          {kVectorizePass, OfferVectorize},
          {kLoadMatricesPass, OfferLoadMatrices},

          {kSwizzlePass, OfferSwizzle},
          {kPadPass, OfferPad}};
}

}  // namespace lora::transforms
