#include "transforms/precision/split_precision.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <optional>
#include <utility>
#include <vector>

#include "ir/ops/instruction.h"
#include "ir/split.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/move.h"
#include "transforms/precision/error_model.h"
#include "transforms/precision/forecast.h"
#include "transforms/precision/packing.h"
#include "transforms/precision/range_guard.h"
#include "transforms/precision/survey.h"
#include "transforms/support/edit.h"
#include "transforms/support/fast_path.h"
#include "transforms/support/simplify.h"
#include "transforms/tiling/tile_blocks.h"
#include "transforms/tiling/tile_warps.h"

namespace lora::transforms {
namespace {

using ir::Expr;
using ir::kCols;
using ir::kRows;
using ir::Scalar;
using ir::View;

constexpr int kLine = ir::kPackedLine;

// Whether an error in the first GEMM reaches an output unchanged.
bool AddsUpToOutput(const ir::Program& program, const ir::Step& step) {
  const View& result = ResultOf(step);
  const auto only_adds = [](const ir::Stmt& stmt) {
    const auto* map = stmt.As<ir::Map>();
    if (map == nullptr) return stmt.As<ir::Matmul>() != nullptr;
    // A tree of sums over distinct inputs has one sum fewer than inputs, and no other term.
    const auto sums = std::ranges::count_if(map->formula.terms,
                                            [](const ir::Term& term) { return term.Applies("+"); });
    return !map->reduce && sums > 0 && sums + 1 == std::ssize(map->in) &&
           2 * sums + 1 == std::ssize(map->formula.terms);
  };
  return std::all_of(step.body.begin(), step.body.end(), only_adds) &&
         std::any_of(program.outputs.begin(), program.outputs.end(),
                     [&](const ir::Buffer& output) { return output.name == result.buffer; });
}

bool IsReadLater(const ir::Program& program, const ir::Step& step) {
  bool read = false;
  for (const ir::Step* later = &step; later++ != &program.steps.back();) {
    ir::ForEachView(later->body,
                    [&](const View& view) { read |= view.buffer == ResultOf(step).buffer; });
  }
  return read;
}

// The operands are numbered by the dimension that they share with the GEMM: a is 0, b is 1.
class Splitter {
 public:
  Splitter(ir::Program& program, const ir::Step& step, const SplitPrecisionArgs& options, Form form)
      : program_(program),
        step_(step),
        options_(options),
        form_(std::move(form)),
        gemm_(*step.body[0].As<ir::Matmul>()),
        operands_{gemm_.a, gemm_.b},
        shape_(ShapeOf(gemm_.out)),
        depth_(gemm_.a.ranges[kCols].extent),
        words_(ir::PackedBound(form_.split, depth_)),
        padded_cols_(*options.guessed ? shape_[kCols] : ir::CeilDiv(shape_[kCols], kLine) * kLine) {
    line_max_ = {Scratch("row_max", ir::Layout::Strided({shape_[kRows], 1}, same_)),
                 Scratch("col_max", ir::Layout::Strided(same_, {shape_[kCols], 1}))};
    bounds_ = line_max_;
    if (*options.guessed) {
      bounds_ = {Scratch("row_bound", line_max_[kRows].layout),
                 Scratch("col_bound", line_max_[kCols].layout)};
    }
    packed_ = {Scratch("a_parts", ir::Layout::RowMajor(shape_[kRows], words_)),
               Scratch("b_parts", *options.b_along == kCols
                                      ? ir::Layout::RowMajor(words_, padded_cols_)
                                      : ir::Layout::RowMajor(padded_cols_, words_).Transposed())};
  }

  std::vector<ir::Step> Steps() {
    const ir::Step fast = Fast();
    if (*options_.fallback == Fallback::kNone) {
      return {Clear({line_max_[0], line_max_[1]}),
              Scan(kRows),
              Scan(kCols),
              Pack(kRows),
              Pack(kCols),
              fast};
    }
    return Guarded(fast);
  }

  const std::array<ir::Buffer, 2>& line_max() const { return line_max_; }

 private:
  std::vector<ir::Step> Guarded(const ir::Step& unchecked) {
    const bool drifts = form_.summation == Summation::kDrifting;
    std::vector cleared = {line_max_[0], line_max_[1]};
    std::vector packs = {Pack(kRows), Pack(kCols)};
    std::optional<EarlyPack> early;
    if (*options_.guessed) {
      early = {form_, operands_, packed_, bounds_, Scratch("missed", FlagLayout())};
      cleared.insert(cleared.end(), {bounds_[0], bounds_[1], early->missed});
      for (ir::Step& pack : packs) {
        MaskWhole(pack, early->missed);
        pack.fixed = true;
      }
    }
    const Survey survey(program_, Named(""), gemm_, line_max_,
                        drifts ? std::optional(*options_.rounding) : std::nullopt, early);
    const ir::Buffer enabled = Scratch("enabled", FlagLayout());
    flagged_ = Scratch("flagged", CellLayout(shape_, {kCell, kCell}));
    const auto fraction = [](int billionths) { return static_cast<float>(1e-9 * billionths); };
    const ErrorModel model{.depth = depth_,
                           .shifted = Shifted(),
                           .ordered = *options_.fallback != Fallback::kLibrary,
                           .summation = form_.summation,
                           .digits = form_.split.factor == ir::Factor::kS8,
                           .rtol = fraction(*options_.rtol),
                           .atol = fraction(*options_.atol)};
    ir::Step fast = WithToleranceCheck(unchecked, survey, model);
    fast.body.insert(fast.body.begin(), ir::Mask{Over(enabled, shape_)});

    cleared.insert(cleared.end(), {enabled, flagged_});
    std::ranges::copy(survey.Cleared(), std::back_inserter(cleared));
    std::vector<ir::Step> steps = {Clear(cleared)};
    for (const std::vector<ir::Step>& more :
         {survey.Steps(),
          packs,
          Forecast(program_, step_, survey, model, line_max_[kRows], enabled, flagged_),
          {fast, Exact()}}) {
      steps.insert(steps.end(), more.begin(), more.end());
    }
    return steps;
  }

  ir::Buffer Scratch(const std::string& name, ir::Layout layout) {
    return DeclareScratch(program_, Named(name), std::move(layout));
  }

  std::string Named(const std::string& name) const { return step_.name + "_" + name; }
  View LineMax(int operand) const { return Over(line_max_[operand], shape_); }

  // The plan's chains start at whole lines, which have at most so many terms.
  Expr Shifted() const {
    constexpr int kLineTerms = 64;
    return ir::And(ir::Less(1, OrderField(gemm_.order, "chains")),
                   ir::Less(0, OrderField(gemm_.order, "alignment") % kLineTerms));
  }

  ir::Step Clear(const std::vector<ir::Buffer>& buffers) const {
    ir::Step clear{Named("clear"), ir::Executor::kLibrary};
    for (const ir::Buffer& buffer : buffers) {
      clear.body.push_back(Zero(ir::WholeView(buffer)));
    }
    return clear;
  }

  ir::Step Scan(int operand) const {
    const View& source = operands_[operand];
    return {
        .name = Named(operand == kRows ? "scan_a" : "scan_b"),
        .body = {AlongRows(program_, AbsMax(Over(line_max_[operand], ShapeOf(source)), source))}};
  }

  ir::Step Pack(int operand) const {
    const int along_k = 1 - operand;
    const int step = StepWords(form_.split);
    const int per_word = PerWord(form_.split.factor);
    ir::Coordinates shape;
    shape[operand] = packed_[operand].layout.Extent(operand);
    shape[along_k] = Simplify(words_ / (step / ir::kMmaWords));
    const ir::Range lines = {0, shape[operand], shape_[operand]};
    // The terms of a word are neighbours, unless a repair or a scan needs them otherwise.
    int apart = *options_.guessed ? kParts : 1;
    if (IsInterleaved(form_.split)) apart = ir::kMmaWords;
    std::vector<Scalar> terms;
    for (int term = 0; term < per_word; ++term) {
      View source = operands_[operand];
      source.ranges[operand] = lines;
      source.ranges[along_k] = {term * apart, shape[along_k], depth_, per_word * apart, apart};
      terms.emplace_back(source);
    }
    View greatest = Over(bounds_[operand], shape);
    greatest.ranges[operand] = lines;

    ir::Step pack{.name = Named(operand == kRows ? "split_a" : "split_b")};
    for (int plane = 0; plane < std::ssize(form_.split.planes); ++plane) {
      View words = Over(packed_[operand], shape);
      if (step > ir::kMmaWords) {
        words.ranges[along_k] = {plane * ir::kMmaWords, shape[along_k], words_, step,
                                 ir::kMmaWords};
      }
      pack.body.push_back(AlongRows(program_, MapOf(words, form_.pack(terms, plane, greatest))));
    }
    return pack;
  }

  ir::Step Fast() const {
    ir::Step fast{.name = Named("fast"), .buffers = step_.buffers};
    const auto in_registers = [&](const char* suffix) {
      return Declare(program_, fast,
                     {gemm_.order + suffix, ir::Space::kRegister,
                      ir::Layout::RowMajor(shape_[kRows], shape_[kCols])});
    };
    const bool alone = step_.body.size() == 1;
    const View sum = alone ? in_registers("_acc") : gemm_.out;
    const View sumsq = in_registers("_sumsq");
    ir::Split split = form_.split;
    split.sumsq = sumsq;
    View b = Over(packed_[kCols], {words_, shape_[kCols]});
    b.ranges[kCols].limit = padded_cols_;  // Which vectors never straddle.

    const bool unordered = *options_.fallback == Fallback::kLibrary;
    fast.body = {Zero(sumsq)};
    if (unordered) fast.body.push_back(Zero(sum));
    fast.body.push_back(ir::Matmul{.out = sum,
                                   .a = ir::WholeView(packed_[kRows]),
                                   .b = b,
                                   .order = gemm_.order,
                                   .accumulate = unordered,
                                   .split = split,
                                   .packed = true});
    std::vector<View> scaled = {sum};
    // Nothing reads the sums of squares otherwise, and the compiler drops them.
    if (*options_.fallback != Fallback::kNone) {
      // The root mean square of the running sums, which were squared once in every interval.
      fast.body.push_back(
          MapOf(sumsq, ApproxSqrt(sumsq * ApproxDiv(*options_.interval, Float(depth_)))));
      scaled.push_back(sumsq);
    }
    for (const View& each : scaled) {
      if (form_.unscale != nullptr)
        fast.body.push_back(MapOf(
            each, form_.unscale(each, Over(bounds_[kRows], shape_), Over(bounds_[kCols], shape_))));
    }
    Append(fast.body, {step_.body.begin() + 1, step_.body.end()});
    if (alone) fast.body.push_back(Copy(gemm_.out, sum));
    return fast;
  }

  // The result stays in the registers of the sum until it has been checked.
  ir::Step WithToleranceCheck(ir::Step fast, const Survey& survey, const ErrorModel& model) const {
    const View sum = ir::FindFirst<ir::Matmul>(fast.body)->out;
    // Its registers hold the sum of squares, then its root mean, and then the error.
    const View error = *ir::FindFirst<ir::Matmul>(fast.body)->split->sumsq;
    const View output = std::exchange(fast.body.back().As<ir::Map>()->out, sum);
    if (step_.body.size() == 1) fast.body.pop_back();
    const auto line = [&](int operand) -> Line {
      const ir::Range all = {0, shape_[operand]};
      const auto turned = [&](const View& view) {
        return operand == kRows ? view : Transposed(view);
      };
      return {LineMax(operand), turned(survey.Profiles(operand, all, shape_[1 - operand])),
              turned(survey.Tails(operand, all, shape_[1 - operand]))};
    };
    Scalar report = IsNan(sum);
    if (IsInterleaved(form_.split)) {
      const Scalar fits = FitsHalves(LineMax(kRows), Over(survey.inverses()[kRows], shape_)) &&
                          FitsHalves(LineMax(kCols), Over(survey.inverses()[kCols], shape_));
      report = Select(report, Select(fits, 1, kBitsLost), 0);
    }
    Append(fast.body, {MapOf(error, model.Error(error, line(kRows), line(kCols))),
                       MapOf(sum, model.Checked(sum, error)), Copy(output, sum),
                       AbsMax(Over(flagged_, shape_), report)});
    return fast;
  }

  ir::Step Exact() {
    ir::Step exact = step_;
    exact.body.insert(exact.body.begin(), ir::Mask{Over(flagged_, shape_)});
    if (*options_.fallback == Fallback::kKernel) return exact;

    // The library keeps in memory what the step kept in registers.
    exact.executor = ir::Executor::kLibrary;
    exact.body[0] = ir::Mask{ir::WholeView(flagged_)};
    for (const ir::Buffer& buffer : std::exchange(exact.buffers, {})) {
      const ir::Buffer spilled = Scratch("whole", buffer.layout);
      ir::ForEachView(exact.body, [&](View& view) {
        if (view.buffer == buffer.name) view.buffer = spilled.name;
      });
    }
    return exact;
  }

  ir::Program& program_;
  const ir::Step step_;
  const SplitPrecisionArgs options_;
  const Form form_;
  const ir::Matmul gemm_;
  const std::array<View, 2> operands_;
  const ir::Coordinates shape_;
  const Expr depth_;
  const Expr words_;  // Of a packed row of a.
  const Expr padded_cols_;
  const ir::Mode same_{1, 0};
  std::array<ir::Buffer, 2> line_max_;
  std::array<ir::Buffer, 2> bounds_;  // On the same magnitudes. Lines are scaled by these.
  std::array<ir::Buffer, 2> packed_;
  ir::Buffer flagged_;
};

// No search would time these steps, which seldom run. Few blocks take the least time to skip.
Trace ScheduleOfRepacking(const std::vector<ir::Step>& steps) {
  Trace trace;
  for (const ir::Step& step : steps) {
    if (!step.fixed) continue;
    trace.insert(trace.end(), {kTileBlocksPass({step.name}, {.m = 32, .n = 128}),
                               kTileWarpsPass({step.name}, {.m = 16, .n = 32})});
  }
  return trace;
}

}  // namespace

absl::StatusOr<ir::Program> SplitPrecision(ir::Program program, const std::string& step,
                                           const SplitPrecisionArgs& options,
                                           const ir::Target& target) {
  LORA_ASSIGN_OR_RETURN(const ir::Step* found, FindOpenStep(program, step));
  const auto* gemm = found->body[0].As<ir::Matmul>();
  if (gemm == nullptr) return Refusal("`", step, "` does not start with a GEMM");
  if (gemm->packed) return Refusal("the operands are already packed");
  if (ir::Is16Bit(TypeOf(program, *found, gemm->a))) return Refusal("the operands are not fp32");
  if (gemm->scale != 1) return Refusal("only the library can scale a GEMM");
  if (*options.fallback != Fallback::kNone && !AddsUpToOutput(program, *found)) {
    return Refusal("the tolerance is for outputs, and `", step, "` does not add its GEMM to one");
  }
  if (*options.fallback != Fallback::kNone && IsReadLater(program, *found)) {
    return Refusal("a later step reads the result of `", step, "`, and could magnify its error");
  }
  LORA_ASSIGN_OR_RETURN(Form form, FormOf(*options.form, *options.interval, *options.rounding));
  if (const ir::Instruction& mma = ir::MmaSync(form.split.factor); !target.Has(mma)) {
    return Refusal(target.Name(), " has no ", mma.name);
  }

  if (*options.guessed && (*options.form != SplitForm::kF16x3 || *options.interval != 2 * kParts ||
                           *options.b_along != kRows || *options.fallback == Fallback::kNone)) {
    return Refusal("only f16x3 with interval=64, b=k and a fallback can guess its scales");
  }
  if (form.summation == Summation::kDrifting && *options.fallback != Fallback::kKernel)
    return Refusal("only a reference whose order is known has a drift to follow");

  const ir::Arithmetic arithmetic =
      form.summation == Summation::kRounded ? ir::kFma : *options.rounding;
  AssumeArithmetic(program, gemm->order,
                   *options.fallback == Fallback::kLibrary ? ir::kUnknownArithmetic : arithmetic);
  // The plan's chains start a little away from the reference's, and so would drift differently.
  if (form.summation == Summation::kDrifting)
    Assume(program, ir::Equal(OrderField(gemm->order, "chains"), 1));
  const ir::Step whole = *found;
  const size_t index = found - program.steps.data();
  Splitter splitter(program, whole, options, std::move(form));
  const std::vector<ir::Step> steps = splitter.Steps();
  program.steps.insert(program.steps.erase(program.steps.begin() + index), steps.begin(),
                       steps.end());
  if (*options.guessed) return Apply(program, ScheduleOfRepacking(steps), target);
  if (*options.fallback != Fallback::kNone) return program;
  return GuardRange(program, index, index + steps.size() - 1, whole, splitter.line_max(), options,
                    target);
}

const PassOf<SplitPrecisionArgs> kSplitPrecisionPass(
    {.name = "split_precision",
     .phase = Phase::kAlgebra,
     .summary =
         "multiply narrower parts on tensor cores where that passes; tolerances in billionths",
     .preserves_bits = false,
     .parameters =
         {Word("form", &SplitPrecisionArgs::form,
               {{"f16x3", SplitForm::kF16x3},
                {"i8x6", SplitForm::kI8x6},
                {"tf32x3", SplitForm::kTf32x3},
                {"f16", SplitForm::kF16},
                {"bf16x6", SplitForm::kBf16x6},
                {"f16_drift", SplitForm::kF16Drift}}),
          Word("rounding", &SplitPrecisionArgs::rounding,
               {{"even", ir::kTf32Even}, {"away", ir::kTf32Away}, {"truncate", ir::kTf32Truncate}}),
          Number("interval", &SplitPrecisionArgs::interval),
          Number("rtol", &SplitPrecisionArgs::rtol, kBillion),
          Number("atol", &SplitPrecisionArgs::atol, kBillion),
          Word("b", &SplitPrecisionArgs::b_along, {{"k", ir::kRows}, {"n", ir::kCols}}),
          Word("fallback", &SplitPrecisionArgs::fallback,
               {{"kernel", Fallback::kKernel},
                {"library", Fallback::kLibrary},
                {"none", Fallback::kNone}}),
          Word("scales", &SplitPrecisionArgs::guessed, {{"scanned", false}, {"guessed", true}})}},
    [](const ir::Program& program, const Place& place, const SplitPrecisionArgs& with,
       const ir::Target& target) { return SplitPrecision(program, place.step, with, target); });

}  // namespace lora::transforms
