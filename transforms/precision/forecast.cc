#include "transforms/precision/forecast.h"

#include <algorithm>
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
using ir::View;

// The rate of doubt, in 5120ths, up to which few cells are crowded: 60% of the slots. Beyond 32
// slots, a repair is slower than the exact step before it is crowded.
int BearableRate(int slots) { return 10 + 12 * std::min(slots, 32); }

ir::Range Repeated(const Expr& coordinate, const Expr& extent) {
  return {.origin = coordinate, .extent = extent, .step = 0};
}

// What the step's other products add to the sampled outputs.
View Rest(ElementwiseStep& rate, const ir::Step& exact, const Survey& survey) {
  View rest = rate.Let("rest", "zero");
  for (auto stmt = exact.body.begin() + 1; stmt != exact.body.end(); ++stmt) {
    const auto* product = stmt->As<ir::Matmul>();
    if (product == nullptr) continue;
    std::array factors = {product->a, Transposed(product->b)};
    rate.For({"term", product->a.ranges[kCols].extent, LoopKind::kSerial, 16}, [&](const Expr&
                                                                                       term) {
      for (const int operand : {kRows, kCols}) {
        factors[operand].ranges = {survey.Sampled(operand), Repeated(term, rate.shape()[kCols])};
      }
      rate.Map("add.product", rest, {rest, factors[0], factors[1]});
    });
  }
  return rest;
}

// Each strip is taken to be as bad as its worst columns, since one column can crowd a cell.
ir::Step Rate(const ir::Program& program, const ir::Step& exact, const Survey& survey,
              const ir::Map& error, const ir::Map& judge, const ir::Buffer& rates) {
  const View out = ir::WholeView(rates);
  const Expr samples = out.ranges[kRows].extent;
  const Expr count = out.ranges[kCols].extent;
  const ir::Range rows = survey.Sampled(kRows);
  const ir::Range strips{.extent = count, .step = kCell};
  const auto top = [&](int which) {
    return View{survey.strip_tops()[which].name, {{{0, samples}, strips}}};
  };
  const Expr& depth = error.scalars[0];

  ElementwiseStep rate(program, exact.name + "_rate", {samples, count});
  const View row = rate.Let("row_profile", "copy", {survey.Profiles(kRows, rows, count)});
  const View strip = rate.Let("strip_profile", "profile", {top(1), top(2)});
  const View value = rate.Let("rate", "likely.rms", {row, strip}, {depth, /*slots=*/0});
  const View row_max{error.in[1].buffer, {rows, {0, count}}};
  rate.Map("error", value, {value, row_max, top(0), row, strip}, error.scalars);
  const View rest = Rest(rate, exact, survey);
  rate.Map("doubt.rate", value, {value, row, strip, survey.SampleSums(count), rest},
           {depth, judge.scalars[0], judge.scalars[1]});
  rate.Map("audit", value,
           {value, survey.Profiles(Survey::kSamples, {0, samples}, count), row,
            survey.Profiles(kCols, survey.Sampled(kCols), count)});
  rate.Map("copy", out, {value});
  return rate.Finish();
}

ir::Step Count(const ir::Program& program, const std::string& name, const ir::Buffer& rates,
               const ir::Buffer& crowded) {
  const auto [samples, strips] = ShapeOf(ir::WholeView(rates));
  ElementwiseStep count(program, name, {1, strips});
  const View total = count.Let("total", "zero");
  count.For({"sample", samples, LoopKind::kSerial, 32}, [&, strips = strips](const Expr& sample) {
    count.Map("add", total, {total, {rates.name, {{{sample, 1}, {0, strips}}}}});
  });
  count.Map("exceeds", ir::WholeView(crowded), {total}, {samples * BearableRate(0)});
  return count.Finish();
}

ir::Step Decide(const ir::Program& program, const std::string& name, const ir::Buffer& crowded,
                const ir::Buffer& hopeful, const ir::Buffer& doubt) {
  const View cells = EachCell(doubt);
  ElementwiseStep predict(program, name, ShapeOf(cells));
  const Expr strips = predict.shape()[kCols];
  const View total = predict.Let("total", "zero");
  predict.For({"strip", strips, LoopKind::kSerial, 16}, [&](const Expr& strip) {
    const View flag{crowded.name, {Repeated(0, predict.shape()[kRows]), Repeated(strip, strips)}};
    predict.Map("add", total, {total, flag});
  });
  const View hopeless = predict.Let("hopeless", "exceeds", {total}, {strips / 2});
  predict.Add(Reduce("is.zero", Over(hopeful, predict.shape()), {hopeless}));
  predict.Map("copy", cells, {hopeless});
  return predict.Finish();
}

}  // namespace

std::vector<ir::Step> Forecast(ir::Program& program, const ir::Step& exact, const Survey& survey,
                               const ir::Map& error, const ir::Map& judge,
                               const ir::Buffer& hopeful, const ir::Buffer& doubt) {
  const Expr strips = EachCell(doubt).ranges[kCols].extent;
  const ir::Buffer rates = DeclareScratch(program, exact.name + "_rates",
                                          ir::Layout::RowMajor(survey.samples(), strips));
  const ir::Buffer crowded =
      DeclareScratch(program, exact.name + "_crowded", ir::Layout::RowMajor(1, strips));
  return {Rate(program, exact, survey, error, judge, rates),
          Count(program, exact.name + "_count", rates, crowded),
          Decide(program, exact.name + "_predict", crowded, hopeful, doubt)};
}

void ForecastRepair(ir::Program& program, const std::string& exact, int slots) {
  ir::Step& rate = **FindAnyStep(program, exact + "_rate");
  ir::Step& count = **FindAnyStep(program, exact + "_count");
  FindMap(rate, "likely.rms")->scalars.back() = slots;
  FindMap(count, "exceeds")->scalars = {ResultOf(rate).ranges[kRows].extent * BearableRate(slots)};
}

}  // namespace lora::transforms
