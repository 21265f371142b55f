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

Scalar LikelyRms(const Scalar& row, const Scalar& col, const Expr& depth, float deviations) {
  return row * col *
         Select(LeastInflation(row, col) < kNotNoise, deviations / ApproxSqrt(Float(depth)), 0.6f);
}

// The magnitudes below which an output with that error is flagged. Where all outputs cancel, even
// the few with the error `high` would overflow a repair.
Scalar Window(const ErrorModel& model, const Scalar& error, const Scalar& high) {
  return (Select(error <= model.atol, high, error) - model.atol) / model.rtol;
}

// The chance that an output is flagged, in 5120ths, if it lies evenly about `rest`.
Scalar FlagRate(const ErrorModel& model, const Scalar& error, const Scalar& window,
                const Scalar& norms, const Scalar& rest) {
  const Scalar reach = Named("reach", 1.25f * norms / ApproxSqrt(Float(model.depth)));
  const Scalar chance =
      Named("chance", Select(error <= model.atol, 0,
                             Min((window - Abs(rest) + reach) / (2 * reach), window / reach)));
  return 5120 * Select(chance < 1, Max(chance, 0), 1);
}

// What a sampled output that lies in its window counts. So few are too noisy a guide to count in
// full, but they show where outputs cancel.
constexpr float kSeenRate = 5120 * 0.65f;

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
              const ErrorModel& model, const ir::Buffer& row_max, const ir::Buffer& rates,
              const ir::Buffer& seen) {
  const View out = ir::WholeView(rates);
  const Expr samples = out.ranges[kRows].extent;
  const Expr count = out.ranges[kCols].extent;
  const ir::Range rows = survey.Sampled(kRows);
  const ir::Range strips{.extent = count, .step = kCell};
  const Survey::StripTops& tops = survey.strip_tops();
  const auto top = [&](const ir::Buffer& buffer) {
    return View{buffer.name, {{{0, samples}, strips}}};
  };

  ElementwiseStep rate(program, exact.name + "_rate", {samples, count});
  const Expr slots = DeclareSlots(rate);
  const View row = rate.Let("row_profile", survey.Profiles(kRows, rows, count));
  const View strip = rate.Let("strip_profile", Profile(top(tops.norm), top(tops.inflation)));
  const Line of_row{rate.Let("row_max", View{row_max.name, {rows, {0, count}}}), row,
                    rate.Let("row_tails", survey.Tails(kRows, rows, count))};
  // The sampled column tells whether the strip is dense.
  const Scalar drift = InflationOf(survey.Tails(kCols, survey.Sampled(kCols), count));
  const Line of_strip{rate.Let("strip_max", top(tops.greatest)), strip,
                      rate.Let("strip_tails", Profile(top(tops.four_norm), drift))};
  const auto error_at = [&](const char* name, float deviations) {
    const View rms = rate.Let("rms", LikelyRms(row, strip, model.depth, deviations));
    return rate.Let(name, model.Error(rms, of_row, of_strip));
  };
  const View usual = error_at("error", kUsualSums);
  const View high = error_at("high_error", kHighSums);
  // Without a repair, the greatest running sums of a cell decide.
  rate.Set(usual, Select(Equal(Float(slots), 0), high, usual));
  const View rest = Rest(rate, exact, survey);
  const View sampled = rate.Let("y", survey.SampleSums(count) + rest);
  // Rows that are not noise resemble each other, so in some column their sums vanish together.
  rate.Set(sampled,
           Select(InflationOf(row) < kNotNoise, Abs(sampled), Min(Abs(sampled), Abs(rest))));
  const View window = rate.Let("window", Window(model, usual, high));
  rate.Set(ir::WholeView(seen), Select(sampled < window, kSeenRate, 0));
  const View value = rate.Let("rate", FlagRate(model, usual, window, row * strip, rest));
  // Lines that lose bits may leave a cell to the exact step for any one flagged output.
  if (!survey.inverses().empty())
    rate.Set(value, Select(survey.SampleFits(count), value, 64 * value));
  const View terms = survey.Profiles(Survey::kSamples, {0, samples}, count);
  rate.Set(out, Audited(value, terms, row, survey.Profiles(kCols, survey.Sampled(kCols), count)));
  return rate.Finish();
}

ir::Step Count(const ir::Program& program, const std::string& name, const ir::Buffer& rates,
               const ir::Buffer& seen, const ir::Buffer& overflow) {
  const auto [samples, strips] = ShapeOf(ir::WholeView(rates));
  ElementwiseStep count(program, name, {1, strips});
  const Expr slots = DeclareSlots(count);
  const View expected = count.Let("expected", 0);
  const View observed = count.Let("observed", 0);
  count.For({"sample", samples, LoopKind::kSerial, 32}, [&, strips = strips](const Expr& sample) {
    count.Set(expected, expected + View{rates.name, {{{sample, 1}, {0, strips}}}});
    count.Set(observed, observed + View{seen.name, {{{sample, 1}, {0, strips}}}});
  });
  count.Set(ir::WholeView(overflow),
            Max(expected, observed) > Float(samples * BearableRate(slots)));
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
  const ir::Buffer seen = DeclareScratch(program, exact.name + "_seen", rates.layout);
  const ir::Buffer overflow =
      DeclareScratch(program, exact.name + "_overflow", ir::Layout::RowMajor(1, strips));
  return {Rate(program, exact, survey, model, row_max, rates, seen),
          Count(program, exact.name + "_count", rates, seen, overflow),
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
