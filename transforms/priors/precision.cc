// The priors of the passes in transforms/precision/.

#include <algorithm>
#include <vector>

#include "ir/split.h"
#include "ir/walk.h"
#include "transforms/precision/fast_math.h"
#include "transforms/precision/fuse_pack.h"
#include "transforms/precision/predict.h"
#include "transforms/precision/repair.h"
#include "transforms/precision/split_precision.h"
#include "transforms/priors/estimates.h"
#include "transforms/priors/prior.h"
#include "transforms/support/edit.h"
#include "transforms/support/gemm.h"

namespace lora::transforms {
namespace {

using Forms = std::vector<Offer<SplitPrecisionArgs>::Weighted>;

Forms FormsFor(const ir::Target& target) {
  using enum SplitForm;
  if (target.specific) {
    // Each promotion holds up a `wgmma`, whose operands both lie along k.
    Forms forms = {{1, {.form = kF16x3, .interval = 64, .b_along = ir::kRows}},
                   {0.01, {.form = kI8x6, .b_along = ir::kRows}}};
    for (const ir::Arithmetic rounding : kTf32Roundings) {
      forms.push_back(
          {1, {.form = kF16, .rounding = rounding, .interval = 64, .b_along = ir::kRows}});
    }
    return forms;
  }
  const double digits = target.IsGeForce() ? 1.5 : 0.05;
  Forms forms = {{0.25, {.form = kF16x3, .interval = 16}},
                 {0.8, {.form = kF16x3}},
                 // Packing b along k takes a transposition, and lets ldmatrix load it.
                 {0.6, {.form = kF16x3, .b_along = ir::kRows}},
                 {digits, {.form = kI8x6}},
                 {digits, {.form = kI8x6, .b_along = ir::kRows}},
                 {0.03, {.form = kTf32x3, .interval = 16}}};
  for (const ir::Arithmetic rounding : kTf32Roundings) {
    forms.push_back({1, {.form = kF16, .rounding = rounding}});
    forms.push_back({0.7, {.form = kF16, .rounding = rounding, .b_along = ir::kRows}});
    // Its repair is bound by L2, and pays only beside slow tensor cores.
    if (!target.IsGeForce()) continue;
    forms.push_back({4, {.form = kF16Drift, .rounding = rounding}});
    forms.push_back({2, {.form = kF16Drift, .rounding = rounding, .b_along = ir::kRows}});
    forms.push_back({2, {.form = kF16Drift, .rounding = rounding, .interval = 64}});
  }
  return forms;
}

// The usual tolerance is left out of the move.
void SetTolerance(decltype(SplitPrecisionArgs::rtol)& argument, double tolerance) {
  const int billionths = Billionths(tolerance);
  if (billionths != *argument) argument = billionths;
}

Offer<SplitPrecisionArgs> OfferSplitPrecision(const ir::Program& program, const Place& place,
                                              const Context& context) {
  const bool by_norm = context.tolerance.by_norm;
  const int64_t depth = Depth(program, place, context);
  if ((context.tolerance.atol == 0 && !by_norm) || depth < ir::kPackedLine + (by_norm ? 0 : 1))
    return {};
  const std::vector<std::string> orders = Gemms(*ir::FindStep(program, place.step));
  const bool unknown =
      HoldsAlways(ir::Equal(OrderField(orders[0], "arithmetic"), ir::kUnknownArithmetic), context);
  // The other GEMMs have to be fused first.
  if (by_norm && (unknown || (orders.size() < 2 && program.orders.size() > 1))) return {};
  Forms forms = FormsFor(context.target);
  if (by_norm && context.target.specific) {
    // Shorter sums are truncated less, which a short k or a library that splits k may call for.
    const bool shallow = PrefersMmaSync(program, place, context);
    forms.push_back({shallow ? 2 : 0.1, {.form = SplitForm::kF16x3, .b_along = ir::kRows}});
    if (shallow) forms.push_back({4, {.form = SplitForm::kF16x3}});
  }
  Offer<SplitPrecisionArgs> offer{.skip = 1};
  for (auto [weight, with] : forms) {
    if (by_norm) {
      if (*with.form == SplitForm::kI8x6)
        continue;  // Its guard would flag any data but the most even.
      with.fallback = Fallback::kNone;
    } else {
      if (context.target.specific && *with.form == SplitForm::kF16x3) with.guessed = true;
      SetTolerance(with.rtol, context.tolerance.rtol);
      SetTolerance(with.atol, context.tolerance.atol);
    }
    if (unknown) {
      with.fallback = Fallback::kLibrary;
      // Only the check can tell which form is right, but the other GEMMs give a hint.
      const ir::Arithmetic arithmetic = *with.form == SplitForm::kF16 ? *with.rounding : ir::kFma;
      if (arithmetic != CommonArithmetic(orders.back(), context)) weight /= 10;
    }
    offer.choices.push_back({weight, with});
  }
  return offer;
}

// It is never slower, but a formula that cancels may show its error.
Offer<> OfferFastMath(const ir::Program&, const Place&, const Context& context) {
  if (!context.tolerance.by_norm) return {};
  return {.skip = 0.05, .choices = {{1, {}}}};
}

Offer<> OfferFusePack(const ir::Program& program, const Place& place, const Context& context) {
  if (!IsLoneSplit(program, place, context) || !IsForWarpGroups(*FindGemm(program, place)))
    return {};
  return {.choices = {{1, {}}}};
}

// The search may time no operands that skip the fast path, and so cannot see what this saves.
Offer<> OfferPredict(const ir::Program&, const Place&, const Context&) {
  return {.choices = {{1, {}}}};
}

// A repair is bound by shared memory. Beside the FMAs of a GeForce card, it leaves little to gain.
// One for tensor cores pays only behind the form that flags the fewest outputs.
Offer<RepairArgs> OfferRepair(const ir::Program& program, const Place& place,
                              const Context& context) {
  const ir::Matmul* gemm = FindGemm(program, place);
  if (gemm == nullptr) return {};
  if (AssumedArithmetic(program, gemm->order) == ir::kFma)
    return {.skip = context.target.IsGeForce() ? 2 : 0.1, .choices = {{1, {}}}};
  const bool drifts = std::ranges::any_of(program.steps, [](const ir::Step& step) {
    const auto* fast = ir::FindFirst<ir::Matmul>(step.body);
    return fast != nullptr && fast->split && IsInterleaved(*fast->split);
  });
  if (!drifts) return {};
  return {.choices = {{1, {.slots = 64, .packed = IsSeamless(gemm->order, context)}}}};
}

}  // namespace

// `promote` has none: it buys accuracy with time, and the search is paid only for time.
std::vector<Prior> PrecisionPriors() {
  return {{kFastMathPass, OfferFastMath},
          {kSplitPrecisionPass, OfferSplitPrecision},
          {kFusePackPass, OfferFusePack},
          {kPredictPass, OfferPredict},
          {kRepairPass, OfferRepair}};
}

}  // namespace lora::transforms
