#include "transforms/precision/forecast.h"

#include <array>

#include "ir/walk.h"
#include "transforms/support/edit.h"
#include "transforms/support/elementwise_step.h"
#include "transforms/support/fast_path.h"

namespace lora::transforms {
namespace {

using ir::Expr;
using ir::kCols;
using ir::kRows;
using ir::LoopKind;
using ir::Scalar;
using ir::View;

constexpr char kSlots[] = "slots";

// The share of flagged outputs, in 5120ths, up to which few cells overflow: 60% of the slots.
// Beyond an eighth of the outputs, a repair gains little on the exact step.
Expr BearableRate(const Expr& slots) { return Min(slots * 12 + 10, 640); }

// Names the slots of the repair, which are none until ForecastRepair sets them.
Expr DeclareSlots(ElementwiseStep& step) {
  step.Add(ir::Let{kSlots, 0});
  return Expr::Symbol(kSlots);
}

// The running sums of a usual output, and those of one in twenty, in deviations of the result.
constexpr float kUsualSums = 0.5f;
constexpr float kHighSums = 1.25f;

Scalar LikelyRms(const Scalar& row, const Scalar& col, const Expr& depth,
                 const Scalar& deviations) {
  return row * col *
         Select(LeastInflation(row, col) < kNotNoise, deviations / ApproxSqrt(Float(depth)), 0.6f);
}

// The chance that an output is flagged, in 5120ths, if it lies evenly about `rest`. The one true
// `sum` at hand is too noisy a guide to count in full, but shows where all outputs cancel. There,
// even the few with the error `high` would overflow a repair.
Scalar FlagRate(const ErrorModel& model, const Scalar& error, const Scalar& high,
                const Scalar& norms, const Scalar& sum, const Scalar& rest) {
  const Scalar passes = Named("passes", error <= model.atol);
  const Scalar window = Named("window", (Select(passes, high, error) - model.atol) / model.rtol);
  const Scalar reach = Named("reach", 1.25f * norms / ApproxSqrt(Float(model.depth)));
  const Scalar chance = Named(
      "chance", Select(passes, 0, Min((window - Abs(rest) + reach) / (2 * reach), window / reach)));
  const Scalar seen = Named("seen", Select(Abs(sum + rest) < window, 0.5f, 0));
  return 5120 * Select(chance < 1, Max(chance, seen), 1);
}

ir::Range Repeated(const Expr& coordinate, const Expr& extent) {
  return {.origin = coordinate, .extent = extent, .step = 0};
}

// What the step's other GEMMs add to the sampled outputs.
View Rest(ElementwiseStep& rate, const ir::Step& exact, const Survey& survey) {
  View rest = rate.Let("rest", 0);
  for (auto stmt = exact.body.begin() + 1; stmt != exact.body.end(); ++stmt) {
    const auto* gemm = stmt->As<ir::Matmul>();
    if (gemm == nullptr) continue;
    std::array factors = {gemm->a, Transposed(gemm->b)};
    rate.For({"term", gemm->a.ranges[kCols].extent, LoopKind::kSerial, 16}, [&](const Expr& term) {
      for (const int operand : {kRows, kCols}) {
        factors[operand].ranges = {survey.Sampled(operand), Repeated(term, rate.shape()[kCols])};
      }
      rate.Set(rest, Fma(factors[0], factors[1], rest));
    });
  }
  return rest;
}

// Each strip is taken to be as bad as its worst columns, since one column can make a cell overflow.
ir::Step Rate(const ir::Program& program, const ir::Step& exact, const Survey& survey,
              const ErrorModel& model, const ir::Buffer& row_max, const ir::Buffer& rates) {
  const View out = ir::WholeView(rates);
  const Expr samples = out.ranges[kRows].extent;
  const Expr count = out.ranges[kCols].extent;
  const ir::Range rows = survey.Sampled(kRows);
  const ir::Range strips{.extent = count, .step = kCell};
  const auto top = [&](int which) {
    return View{survey.strip_tops()[which].name, {{{0, samples}, strips}}};
  };

  ElementwiseStep rate(program, exact.name + "_rate", {samples, count});
  const Expr slots = DeclareSlots(rate);
  const View row = rate.Let("row_profile", survey.Profiles(kRows, rows, count));
  const View strip = rate.Let("strip_profile", Profile(top(1), top(2)));
  const Scalar term = View{row_max.name, {rows, {0, count}}} * top(0);
  const auto error_at = [&](const char* name, const Scalar& deviations) {
    const View rms = rate.Let("rms", LikelyRms(row, strip, model.depth, deviations));
    return rate.Let(name, model.Error(rms, term, row, strip));
  };
  // Without a repair, the greatest running sums of a cell decide.
  const View error = error_at("error", Select(Equal(Float(slots), 0), kHighSums, kUsualSums));
  const View high = error_at("high_error", kHighSums);
  const View rest = Rest(rate, exact, survey);
  // Rows that are not noise resemble each other, so in some column their sums vanish together.
  const View sum =
      rate.Let("sum", Select(InflationOf(row) < kNotNoise, survey.SampleSums(count), 0));
  const View value = rate.Let("rate", FlagRate(model, error, high, row * strip, sum, rest));
  const View terms = survey.Profiles(Survey::kSamples, {0, samples}, count);
  rate.Set(out, Audited(value, terms, row, survey.Profiles(kCols, survey.Sampled(kCols), count)));
  return rate.Finish();
}

ir::Step Count(const ir::Program& program, const std::string& name, const ir::Buffer& rates,
               const ir::Buffer& overflow) {
  const auto [samples, strips] = ShapeOf(ir::WholeView(rates));
  ElementwiseStep count(program, name, {1, strips});
  const Expr slots = DeclareSlots(count);
  const View total = count.Let("total", 0);
  count.For({"sample", samples, LoopKind::kSerial, 32}, [&, strips = strips](const Expr& sample) {
    count.Set(total, total + View{rates.name, {{{sample, 1}, {0, strips}}}});
  });
  count.Set(ir::WholeView(overflow), total > Float(samples * BearableRate(slots)));
  return count.Finish();
}

ir::Step Decide(const ir::Program& program, const std::string& name, const ir::Buffer& overflow,
                const ir::Buffer& enabled, const ir::Buffer& flagged) {
  const View cells = EachCell(flagged);
  ElementwiseStep predict(program, name, ShapeOf(cells));
  const Expr strips = predict.shape()[kCols];
  const View total = predict.Let("total", 0);
  predict.For({"strip", strips, LoopKind::kSerial, 16}, [&](const Expr& strip) {
    const View flag{overflow.name, {Repeated(0, predict.shape()[kRows]), Repeated(strip, strips)}};
    predict.Set(total, total + flag);
  });
  const View skipped = predict.Let("skipped", total > Float(strips / 2));
  predict.Add(AbsMax(Over(enabled, predict.shape()), Equal(skipped, 0)));
  predict.Set(cells, skipped);
  return predict.Finish();
}

}  // namespace

std::vector<ir::Step> Forecast(ir::Program& program, const ir::Step& exact, const Survey& survey,
                               const ErrorModel& model, const ir::Buffer& row_max,
                               const ir::Buffer& enabled, const ir::Buffer& flagged) {
  const Expr strips = EachCell(flagged).ranges[kCols].extent;
  const ir::Buffer rates = DeclareScratch(program, exact.name + "_rates",
                                          ir::Layout::RowMajor(survey.samples(), strips));
  const ir::Buffer overflow =
      DeclareScratch(program, exact.name + "_overflow", ir::Layout::RowMajor(1, strips));
  return {Rate(program, exact, survey, model, row_max, rates),
          Count(program, exact.name + "_count", rates, overflow),
          Decide(program, exact.name + "_predict", overflow, enabled, flagged)};
}

void ForecastRepair(ir::Program& program, const ir::Mask& enabled, int slots) {
  for (ir::Step* step : Upstream(program, enabled.view.buffer)) {
    ir::ForEach<ir::Let>(step->body, [&](ir::Let& let) {
      if (let.variable == kSlots) let.value = slots;
    });
  }
}

}  // namespace lora::transforms
