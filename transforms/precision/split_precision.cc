#include "transforms/precision/split_precision.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>
#include <vector>

#include "ir/ops/instruction.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/precision/forecast.h"
#include "transforms/precision/range_guard.h"
#include "transforms/precision/survey.h"
#include "transforms/support/edit.h"
#include "transforms/support/fast_path.h"
#include "transforms/support/simplify.h"

namespace lora::transforms {
namespace {

using ir::Expr;
using ir::kCols;
using ir::kRows;
using ir::View;

constexpr int kLine = ir::kPackedLine;
constexpr int kRun = 8;  // The words of k in one `mma.sync`.
constexpr std::array kRoundings = {"even", "away", "truncate"};

// The rows of the instruction table that make up a form.
struct Form {
  std::string name;
  std::vector<std::string> packs;  // One for each plane. Planes take turns, eight words each.
  std::string unscale;             // Empty if the operands are not scaled.
  int terms_per_word = 1;          // Of one plane.

  // A line is shared out evenly, even if that leaves a plane empty.
  int Planes() const { return static_cast<int>(std::bit_ceil(packs.size())); }
};

Form FormOf(const SplitPrecisionArgs& options) {
  switch (*options.form) {
    case SplitForm::kF16x3:
      return {"f16x3", {"pack.f16x3.high", "pack.f16x3.low"}, "unscale.f16", 2};
    case SplitForm::kI8x6:
      return {"i8x6", {"pack.i8x6.0", "pack.i8x6.1", "pack.i8x6.2"}, "unscale.i8", 4};
    case SplitForm::kTf32x3:
      return {"tf32x3", {"copy"}, ""};
    default:
      return {"f16",
              {absl::StrCat("pack.f16.", kRoundings[*options.rounding - ir::kTf32Even])},
              "unscale.f16",
              2};
  }
}

// Whether an error in the first product reaches an output unchanged.
bool AddsUpToOutput(const ir::Program& program, const ir::Step& step) {
  const View& result = ResultOf(step);
  const auto only_adds = [](const ir::Stmt& stmt) {
    return stmt.As<ir::Matmul>() != nullptr || stmt.As<ir::Map>()->function == "add";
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

// The operands are numbered by the dimension that they share with the product: a is 0, b is 1.
class Splitter {
 public:
  Splitter(ir::Program& program, const ir::Step& step, const SplitPrecisionArgs& options,
           const ir::Instruction& row)
      : program_(program),
        step_(step),
        options_(options),
        form_(FormOf(options)),
        product_(*step.body[0].As<ir::Matmul>()),
        operands_{product_.a, product_.b},
        shape_(ShapeOf(product_.out)),
        depth_(product_.a.ranges[kCols].extent),
        words_(ir::PackedBound(row, depth_)),
        padded_cols_(ir::CeilDiv(shape_[kCols], kLine) * kLine) {
    line_max_ = {Scratch("row_max", ir::Layout::Strided({shape_[kRows], 1}, same_)),
                 Scratch("col_max", ir::Layout::Strided(same_, {shape_[kCols], 1}))};
    packed_ = {Scratch("a_parts", ir::Layout::RowMajor(shape_[kRows], words_)),
               Scratch("b_parts", *options.b_along == kCols
                                      ? ir::Layout::RowMajor(words_, padded_cols_)
                                      : ir::Layout::RowMajor(padded_cols_, words_).Transposed())};
  }

  std::vector<ir::Step> Steps(const std::string& instruction) {
    const ir::Step fast = Fast(instruction);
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
  std::vector<ir::Step> Guarded(const ir::Step& unjudged) {
    const Survey survey(program_, Named(""), product_, line_max_);
    const ir::Buffer hopeful = Scratch("hopeful", FlagLayout());
    doubt_ = Scratch(
        "doubt", {{{{{kCell, 0}, {Cells(kRows), Cells(kCols)}}, {{kCell, 0}, {Cells(kCols), 1}}}}});
    ir::Step fast = Judged(unjudged, survey);
    fast.body.insert(fast.body.begin(), ir::Mask{Over(hopeful, shape_)});

    const auto& [strip_max, strip_norm, strip_inflation] = survey.strip_tops();
    std::vector<ir::Step> steps = {Clear(
        {line_max_[0], line_max_[1], strip_max, strip_norm, strip_inflation, hopeful, doubt_})};
    for (const std::vector<ir::Step>& more :
         {survey.Steps(),
          {Pack(kRows), Pack(kCols)},
          Forecast(program_, step_, survey, *FindMap(fast, "error"), *FindMap(fast, "judge"),
                   hopeful, doubt_),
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
  Expr Cells(int dim) const { return ir::CeilDiv(shape_[dim], kCell); }

  ir::Step Clear(const std::vector<ir::Buffer>& buffers) const {
    ir::Step clear{Named("clear"), ir::Executor::kLibrary};
    for (const ir::Buffer& buffer : buffers) {
      clear.body.push_back(ir::Map{"zero", ir::WholeView(buffer)});
    }
    return clear;
  }

  ir::Step Scan(int operand) const {
    const View& source = operands_[operand];
    return {.name = Named(operand == kRows ? "scan_a" : "scan_b"),
            .body = {AlongRows(
                program_, Reduce("copy", Over(line_max_[operand], ShapeOf(source)), {source}))}};
  }

  ir::Step Pack(int operand) const {
    const int along_k = 1 - operand;
    ir::Coordinates shape;
    shape[operand] = packed_[operand].layout.Extent(operand);
    shape[along_k] = Simplify(words_ / form_.Planes());
    const ir::Range lines = {0, shape[operand], shape_[operand]};
    std::vector<View> sources(form_.terms_per_word, operands_[operand]);
    for (int term = 0; term < form_.terms_per_word; ++term) {
      sources[term].ranges[operand] = lines;
      sources[term].ranges[along_k] = {term, shape[along_k], depth_, form_.terms_per_word};
    }
    if (!form_.unscale.empty())
      sources.emplace_back(Over(line_max_[operand], shape)).ranges[operand] = lines;

    ir::Step pack{.name = Named(operand == kRows ? "split_a" : "split_b")};
    for (int plane = 0; plane < std::ssize(form_.packs); ++plane) {
      View words = Over(packed_[operand], shape);
      if (form_.Planes() > 1)
        words.ranges[along_k] = {plane * kRun, shape[along_k], words_, form_.Planes() * kRun, kRun};
      pack.body.push_back(AlongRows(program_, {form_.packs[plane], words, sources}));
    }
    return pack;
  }

  ir::Step Fast(const std::string& instruction) const {
    ir::Step fast{.name = Named("fast"), .buffers = step_.buffers};
    const auto in_registers = [&](const char* suffix) {
      return Declare(program_, fast,
                     {product_.order + suffix, ir::Space::kRegister,
                      ir::Layout::RowMajor(shape_[kRows], shape_[kCols])});
    };
    const bool alone = step_.body.size() == 1;
    const View sum = alone ? in_registers("_acc") : product_.out;
    const View energy = in_registers("_energy");
    View b = Over(packed_[kCols], {words_, shape_[kCols]});
    b.ranges[kCols].limit = padded_cols_;  // Which vectors never straddle.

    const bool unordered = *options_.fallback == Fallback::kLibrary;
    fast.body = {ir::Map{"zero", energy}};
    if (unordered) fast.body.push_back(ir::Map{"zero", sum});
    fast.body.push_back(ir::Matmul{.out = sum,
                                   .a = ir::WholeView(packed_[kRows]),
                                   .b = b,
                                   .order = product_.order,
                                   .accumulate = unordered,
                                   .instruction = instruction,
                                   .energy = energy,
                                   .packed = true});
    std::vector<View> scaled = {sum};
    // Nothing reads the energy otherwise, and the compiler drops it.
    if (*options_.fallback != Fallback::kNone) {
      fast.body.push_back(ir::Map{.function = "rms",
                                  .out = energy,
                                  .in = {energy},
                                  .scalars = {*options_.interval, depth_}});
      scaled.push_back(energy);
    }
    for (const View& each : scaled) {
      if (!form_.unscale.empty())
        fast.body.push_back(ir::Map{form_.unscale, each, {each, LineMax(kRows), LineMax(kCols)}});
    }
    Append(fast.body, {step_.body.begin() + 1, step_.body.end()});
    if (alone) fast.body.push_back(Copy(product_.out, sum));
    return fast;
  }

  // The result stays in the registers of the sum until it has been judged.
  ir::Step Judged(ir::Step fast, const Survey& survey) const {
    const View sum = ir::FindFirst<ir::Matmul>(fast.body)->out;
    const View energy = *ir::FindFirst<ir::Matmul>(fast.body)->energy;
    const View output = std::exchange(fast.body.back().As<ir::Map>()->out, sum);
    if (step_.body.size() == 1) fast.body.pop_back();
    const View rows = survey.Profiles(kRows, {0, shape_[kRows]}, shape_[kCols]);
    const View cols = Transposed(survey.Profiles(kCols, {0, shape_[kCols]}, shape_[kRows]));
    const int truncates = *options_.form == SplitForm::kF16 ? 1 : 0;
    const int digits = *options_.form == SplitForm::kI8x6 ? 1 : 0;
    Append(fast.body,
           {ir::Map{.function = "error",
                    .out = energy,
                    .in = {energy, LineMax(kRows), LineMax(kCols), rows, cols},
                    .scalars = {depth_, OrderField(product_.order, "chains"), truncates, digits}},
            ir::Map{.function = "judge",
                    .out = sum,
                    .in = {sum, energy},
                    .scalars = {*options_.rtol, *options_.atol}},
            Copy(output, sum), Reduce("is.nan", Over(doubt_, shape_), {sum})});
    return fast;
  }

  ir::Step Exact() {
    ir::Step exact = step_;
    exact.body.insert(exact.body.begin(), ir::Mask{Over(doubt_, shape_)});
    if (*options_.fallback == Fallback::kKernel) return exact;

    // The library keeps in memory what the step kept in registers.
    exact.executor = ir::Executor::kLibrary;
    exact.body[0] = ir::Mask{ir::WholeView(doubt_)};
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
  const ir::Matmul product_;
  const std::array<View, 2> operands_;
  const ir::Coordinates shape_;
  const Expr depth_;
  const Expr words_;  // Of a packed row of a.
  const Expr padded_cols_;
  const ir::Mode same_{1, 0};
  std::array<ir::Buffer, 2> line_max_;
  std::array<ir::Buffer, 2> packed_;
  ir::Buffer doubt_;
};

}  // namespace

absl::StatusOr<ir::Program> SplitPrecision(ir::Program program, const std::string& step,
                                           const SplitPrecisionArgs& options,
                                           const ir::Target& target) {
  LORA_ASSIGN_OR_RETURN(const ir::Step* found, FindOpenStep(program, step));
  const auto* product = found->body[0].As<ir::Matmul>();
  if (product == nullptr) return Refusal("`", step, "` does not start with a product");
  if (product->packed) return Refusal("the operands are already packed");
  if (ir::IsNarrow(TypeOf(program, *found, product->a)))
    return Refusal("the operands are not fp32");
  if (product->scale != 1) return Refusal("only the library can scale a product");
  if (*options.fallback != Fallback::kNone && !AddsUpToOutput(program, *found)) {
    return Refusal("the tolerance is for outputs, and `", step,
                   "` does not add its product to one");
  }
  if (*options.fallback != Fallback::kNone && IsReadLater(program, *found)) {
    return Refusal("a later step reads the result of `", step, "`, and could magnify its error");
  }
  const std::string form = FormOf(options).name;
  const std::string sums = absl::StrCat(form, ".k", *options.interval);
  const auto rows = ir::Instructions();
  const auto row =
      std::find_if(rows.begin(), rows.end(), [&](auto& each) { return each.sums == sums; });
  if (row == rows.end()) return Refusal(form, " has no interval of ", *options.interval);
  if (!target.Has(*row)) return Refusal(target.Name(), " has no tensor cores for ", sums);

  const ir::Arithmetic arithmetic = *options.form == SplitForm::kF16 ? *options.rounding : ir::kFma;
  AssumeArithmetic(program, product->order,
                   *options.fallback == Fallback::kLibrary ? ir::kUnknownArithmetic : arithmetic);
  const ir::Step whole = *found;
  const size_t index = found - program.steps.data();
  Splitter splitter(program, whole, options, *row);
  const std::vector<ir::Step> steps = splitter.Steps(row->name);
  program.steps.insert(program.steps.erase(program.steps.begin() + index), steps.begin(),
                       steps.end());
  if (*options.fallback != Fallback::kNone) return program;
  return GuardRange(program, index + steps.size() - 1, whole, splitter.line_max(), options, target);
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
                {"f16", SplitForm::kF16}}),
          Word("rounding", &SplitPrecisionArgs::rounding,
               {{"even", ir::kTf32Even}, {"away", ir::kTf32Away}, {"truncate", ir::kTf32Truncate}}),
          Number("interval", &SplitPrecisionArgs::interval),
          Number("rtol", &SplitPrecisionArgs::rtol, kBillion),
          Number("atol", &SplitPrecisionArgs::atol, kBillion),
          Word("b", &SplitPrecisionArgs::b_along, {{"k", ir::kRows}, {"n", ir::kCols}}),
          Word("fallback", &SplitPrecisionArgs::fallback,
               {{"kernel", Fallback::kKernel},
                {"library", Fallback::kLibrary},
                {"none", Fallback::kNone}})}},
    [](const ir::Program& program, const Place& place, const SplitPrecisionArgs& with,
       const ir::Target& target) { return SplitPrecision(program, place.step, with, target); });

}  // namespace lora::transforms
