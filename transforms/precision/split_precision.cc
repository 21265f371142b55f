#include "transforms/precision/split_precision.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <utility>
#include <vector>

#include "ir/ops/instruction.h"
#include "ir/ops/operation.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/precision/error_model.h"
#include "transforms/precision/forecast.h"
#include "transforms/precision/packing.h"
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
using ir::Scalar;
using ir::View;

constexpr int kLine = ir::kPackedLine;
constexpr int kRun = 8;  // The words of k in one `mma.sync`.

struct Form {
  std::string name;
  int parts = 1;           // Each has a plane. Planes take turns, eight words each.
  int terms_per_word = 1;  // Of one plane.
  // A word of one part, from its neighbours along k and their line's greatest magnitude.
  std::function<Scalar(const std::vector<Scalar>& terms, int part, const Scalar& greatest)> pack;
  Scalar (*unscale)(const Scalar& sum, const Scalar& row_max, const Scalar& col_max) = nullptr;

  // A line is shared out evenly, even if that leaves a plane empty.
  int Planes() const { return static_cast<int>(std::bit_ceil<unsigned>(parts)); }
};

// The high part is rounded to TF32, and the low part is what that leaves.
Form Halves(const char* name, int parts, ir::Arithmetic rounding) {
  const auto pack = [rounding](const std::vector<Scalar>& terms, int part, const Scalar& greatest) {
    const auto of = [&](const Scalar& x) {
      return part == 0 ? Rounded(x, rounding) : x - Rounded(x, rounding);
    };
    return PackHalves(of(terms[0]), of(terms[1]), greatest);
  };
  return {name, parts, 2, pack, UnscaleHalves};
}

Form FormOf(const SplitPrecisionArgs& options) {
  switch (*options.form) {
    case SplitForm::kF16x3:
      return Halves("f16x3", 2, ir::kTf32Away);
    case SplitForm::kI8x6:
      return {"i8x6", 3, 4, PackDigits, UnscaleDigits};
    case SplitForm::kTf32x3:
      return {"tf32x3", 1, 1, [](const auto& terms, int, const auto&) { return terms[0]; }};
    default:
      return Halves("f16", 1, *options.rounding);
  }
}

// Whether an error in the first product reaches an output unchanged.
bool AddsUpToOutput(const ir::Program& program, const ir::Step& step) {
  const View& result = ResultOf(step);
  const auto only_adds = [](const ir::Stmt& stmt) {
    const auto* map = stmt.As<ir::Map>();
    if (map == nullptr) return stmt.As<ir::Matmul>() != nullptr;
    // A tree of sums over distinct inputs has one sum fewer than inputs, and no other term.
    const auto sums = std::ranges::count_if(map->formula.terms, [](const ir::Term& term) {
      return term.operation != nullptr && term.operation->name == "+";
    });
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
    const auto fraction = [](int billionths) { return static_cast<float>(1e-9 * billionths); };
    const ErrorModel model{.depth = depth_,
                           .chains = OrderField(product_.order, "chains"),
                           .truncates = *options_.form == SplitForm::kF16,
                           .digits = *options_.form == SplitForm::kI8x6,
                           .rtol = fraction(*options_.rtol),
                           .atol = fraction(*options_.atol)};
    ir::Step fast = Judged(unjudged, survey, model);
    fast.body.insert(fast.body.begin(), ir::Mask{Over(hopeful, shape_)});

    const auto& [strip_max, strip_norm, strip_inflation] = survey.strip_tops();
    std::vector<ir::Step> steps = {Clear(
        {line_max_[0], line_max_[1], strip_max, strip_norm, strip_inflation, hopeful, doubt_})};
    for (const std::vector<ir::Step>& more :
         {survey.Steps(),
          {Pack(kRows), Pack(kCols)},
          Forecast(program_, step_, survey, model, line_max_[kRows], hopeful, doubt_),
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
    ir::Coordinates shape;
    shape[operand] = packed_[operand].layout.Extent(operand);
    shape[along_k] = Simplify(words_ / form_.Planes());
    const ir::Range lines = {0, shape[operand], shape_[operand]};
    std::vector<Scalar> terms;
    for (int term = 0; term < form_.terms_per_word; ++term) {
      View source = operands_[operand];
      source.ranges[operand] = lines;
      source.ranges[along_k] = {term, shape[along_k], depth_, form_.terms_per_word};
      terms.emplace_back(source);
    }
    View greatest = Over(line_max_[operand], shape);
    greatest.ranges[operand] = lines;

    ir::Step pack{.name = Named(operand == kRows ? "split_a" : "split_b")};
    for (int plane = 0; plane < form_.parts; ++plane) {
      View words = Over(packed_[operand], shape);
      if (form_.Planes() > 1)
        words.ranges[along_k] = {plane * kRun, shape[along_k], words_, form_.Planes() * kRun, kRun};
      pack.body.push_back(AlongRows(program_, MapOf(words, form_.pack(terms, plane, greatest))));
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
    fast.body = {Zero(energy)};
    if (unordered) fast.body.push_back(Zero(sum));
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
      // The root mean square of the running sums, which were squared once in every interval.
      fast.body.push_back(
          MapOf(energy, ApproxSqrt(energy * ApproxDiv(*options_.interval, Float(depth_)))));
      scaled.push_back(energy);
    }
    for (const View& each : scaled) {
      if (form_.unscale != nullptr)
        fast.body.push_back(MapOf(each, form_.unscale(each, LineMax(kRows), LineMax(kCols))));
    }
    Append(fast.body, {step_.body.begin() + 1, step_.body.end()});
    if (alone) fast.body.push_back(Copy(product_.out, sum));
    return fast;
  }

  // The result stays in the registers of the sum until it has been judged.
  ir::Step Judged(ir::Step fast, const Survey& survey, const ErrorModel& model) const {
    const View sum = ir::FindFirst<ir::Matmul>(fast.body)->out;
    const View energy = *ir::FindFirst<ir::Matmul>(fast.body)->energy;
    const View output = std::exchange(fast.body.back().As<ir::Map>()->out, sum);
    if (step_.body.size() == 1) fast.body.pop_back();
    const View rows = survey.Profiles(kRows, {0, shape_[kRows]}, shape_[kCols]);
    const View cols = Transposed(survey.Profiles(kCols, {0, shape_[kCols]}, shape_[kRows]));
    Append(fast.body,
           {MapOf(energy, model.Error(energy, LineMax(kRows) * LineMax(kCols), rows, cols)),
            MapOf(sum, model.Checked(sum, energy)), Copy(output, sum),
            AbsMax(Over(doubt_, shape_), IsNan(sum))});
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
  const auto is_library_call = [](const ir::Stmt& stmt) {
    return !stmt.As<ir::Map>() || IsSum(*stmt.As<ir::Map>());
  };
  if (*options.fallback == Fallback::kLibrary &&
      !std::ranges::all_of(found->body, is_library_call)) {
    return Refusal("the library adds only two matrices at a time");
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
