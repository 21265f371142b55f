#include "transforms/split_precision.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "ir/instruction.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"
#include "transforms/support/estimates.h"

namespace lora::transforms {
namespace {

using ir::Expr;
using ir::kCols;
using ir::kRows;
using ir::View;

constexpr int kCell = 256;  // Every block's tile divides it.
constexpr int kLine = 32;   // Packed rows are whole cache lines, whatever the sizes.
constexpr int kRun = 8;     // The words of k in one `mma.sync`.
constexpr int kBillion = 1'000'000'000;
constexpr int kUsualTolerance = 100'000;
constexpr std::array kRoundings = {"even", "away", "truncate"};

// The rows of the instruction table that make up a form.
struct Form {
  std::string name;
  std::vector<std::string> packs;  // One for each plane. Planes take turns, eight words each.
  std::string unscale;             // Empty if the operands are not scaled.
  int terms_per_word = 1;          // Of one plane.

  int Planes() const { return static_cast<int>(packs.size()); }
};

Form FormOf(const SplitOptions& options) {
  switch (options.form) {
    case SplitForm::kF16x3:
      return {"f16x3", {"pack.f16x3.high", "pack.f16x3.low"}, "unscale.f16", 2};
    case SplitForm::kI8x6:
      return {"i8x6", {"pack.i8x6"}, "unscale.i8"};
    case SplitForm::kTf32x3:
      return {"tf32x3", {"copy"}, ""};
    default:
      return {"f16",
              {absl::StrCat("pack.f16.", kRoundings[options.rounding - ir::kTf32Even])},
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

ir::Map Reduce(const char* function, View out, std::vector<View> in,
               std::vector<Expr> scalars = {}) {
  return {.function = function,
          .out = std::move(out),
          .in = std::move(in),
          .reduce = true,
          .scalars = std::move(scalars)};
}

// The operands are numbered by the dimension that they share with the product: a is 0, b is 1.
class Splitter {
 public:
  Splitter(ir::Program& program, const ir::Step& step, const SplitOptions& options)
      : program_(program),
        step_(step),
        options_(options),
        form_(FormOf(options)),
        product_(*step.body[0].As<ir::Matmul>()),
        operands_{product_.a, product_.b},
        shape_{product_.out.ranges[kRows].extent, product_.out.ranges[kCols].extent},
        depth_(product_.a.ranges[kCols].extent),
        lines_(ir::CeilDiv(depth_, kLine / form_.Planes() * form_.terms_per_word)),
        words_(lines_ * kLine),
        padded_cols_(ir::CeilDiv(shape_[kCols], kLine) * kLine) {
    const ir::Mode same{1, 0};
    line_max_ = {Scratch("row_max", ir::Layout::Strided({shape_[kRows], 1}, same)),
                 Scratch("col_max", ir::Layout::Strided(same, {shape_[kCols], 1}))};
    top_ = {Scratch("a_max", ir::Layout::Strided(same, same)),
            Scratch("b_max", ir::Layout::Strided(same, same))};
    hopeful_ = Scratch("hopeful", ir::Layout::Strided(same, same));
    doubt_ = Scratch(
        "doubt", {{{{{kCell, 0}, {Cells(kRows), Cells(kCols)}}, {{kCell, 0}, {Cells(kCols), 1}}}}});
    packed_ = {Scratch("a_packed", ir::Layout::RowMajor(shape_[kRows], words_)),
               Scratch("b_packed", ir::Layout::RowMajor(words_, padded_cols_))};
  }

  std::vector<ir::Step> Steps(const std::string& instruction) const {
    ir::Step exact = step_;
    exact.body.insert(exact.body.begin(), ir::Mask{Over(doubt_, shape_)});
    return {Clear(),     Scan(kRows), Scan(kCols),       Top(), Predict(),
            Pack(kRows), Pack(kCols), Fast(instruction), exact};
  }

 private:
  ir::Buffer Scratch(const char* name, ir::Layout layout) {
    return program_.scratch.emplace_back(
        ir::Buffer{.name = FreeName(program_, step_, Named(name)), .layout = std::move(layout)});
  }

  std::string Named(const std::string& name) const { return step_.name + "_" + name; }
  Expr Cells(int dim) const { return ir::CeilDiv(shape_[dim], kCell); }

  static View Over(const ir::Buffer& buffer, const ir::Coordinates& shape) {
    return {buffer.name, {{{0, shape[kRows]}, {0, shape[kCols]}}}};
  }

  // k, spread and drift: a sum of k terms is off by spread * sqrt(k) + drift roundings. Rounding to
  // nearest wanders, while a reference that truncates drifts.
  std::vector<Expr> ErrorModel(const std::vector<Expr>& tolerances) const {
    const bool truncates = options_.form == SplitForm::kF16;
    std::vector<Expr> scalars = {depth_, truncates ? 1 : 4, truncates ? depth_ / 24 : 0};
    scalars.insert(scalars.end(), tolerances.begin(), tolerances.end());
    return scalars;
  }

  ir::Step Clear() const {
    ir::Step clear{Named("clear"), ir::Executor::kLibrary};
    for (const ir::Buffer& buffer : {line_max_[0], line_max_[1], top_[0], top_[1], hopeful_}) {
      clear.body.push_back(ir::Map{"zero", ir::WholeView(buffer)});
    }
    return clear;
  }

  ir::Step Scan(int operand) const {
    const View& source = operands_[operand];
    const View greatest =
        Over(line_max_[operand], {source.ranges[kRows].extent, source.ranges[kCols].extent});
    return {.name = Named(operand == kRows ? "scan_a" : "scan_b"),
            .body = {Reduce("copy", greatest, {source})}};
  }

  // One launch serves both operands, over a row that is long enough for either.
  ir::Step Top() const {
    const ir::Coordinates row = {1, shape_[kRows] + shape_[kCols]};
    ir::Step top{Named("top")};
    for (int operand : {kRows, kCols}) {
      View lines = Over(line_max_[operand], row);
      lines.transposed = operand == kRows;
      lines.ranges[kRows].limit = 1;
      lines.ranges[kCols].limit = shape_[operand];
      top.body.push_back(Reduce("copy", Over(top_[operand], row), {lines}));
    }
    return top;
  }

  ir::Step Predict() const {
    const ir::Coordinates cells = {Cells(kRows), Cells(kCols)};
    const std::vector<View> tops = {Over(top_[0], cells), Over(top_[1], cells)};
    View each_cell = Over(doubt_, cells);
    for (ir::Range& range : each_cell.ranges) range.step = kCell;
    const std::vector<Expr> model = ErrorModel({options_.atol});
    return {
        .name = Named("predict"),
        .body = {Reduce("hopeful", Over(hopeful_, cells), tops, model),
                 ir::Map{.function = "hopeless", .out = each_cell, .in = tops, .scalars = model}}};
  }

  ir::Step Pack(int operand) const {
    const int along_k = 1 - operand;
    ir::Coordinates shape;
    shape[operand] = packed_[operand].layout.Extent(operand);
    shape[along_k] = lines_ * (kLine / form_.Planes());
    const ir::Range lines = {0, shape[operand], shape_[operand]};
    std::vector<View> sources(form_.terms_per_word, operands_[operand]);
    for (int term = 0; term < form_.terms_per_word; ++term) {
      sources[term].ranges[operand] = lines;
      sources[term].ranges[along_k] = {term, shape[along_k], depth_, form_.terms_per_word};
    }
    if (!form_.unscale.empty())
      sources.emplace_back(Over(line_max_[operand], shape)).ranges[operand] = lines;

    ir::Step pack{.name = Named(operand == kRows ? "pack_a" : "pack_b"),
                  .body = {ir::Mask{Over(hopeful_, shape)}}};
    for (int plane = 0; plane < form_.Planes(); ++plane) {
      View words = Over(packed_[operand], shape);
      if (form_.Planes() > 1)
        words.ranges[along_k] = {plane * kRun, shape[along_k], words_, form_.Planes() * kRun, kRun};
      pack.body.push_back(ir::Map{form_.packs[plane], words, sources});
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
    const View peak = in_registers("_peak");
    const View row_max = Over(line_max_[kRows], shape_);
    const View col_max = Over(line_max_[kCols], shape_);
    View b = Over(packed_[kCols], {words_, shape_[kCols]});
    b.ranges[kCols].limit = padded_cols_;  // Which vectors never straddle.

    fast.body = {
        ir::Mask{Over(hopeful_, shape_)}, ir::Map{"zero", sum}, ir::Map{"zero", peak},
        ir::Matmul{sum, ir::WholeView(packed_[kRows]), b, product_.order, true, instruction, peak}};
    for (const View& scaled : {sum, peak}) {
      if (!form_.unscale.empty())
        fast.body.push_back(ir::Map{form_.unscale, scaled, {scaled, row_max, col_max}});
    }
    // The result stays in the registers of the sum until it has been judged.
    Append(fast.body, {step_.body.begin() + 1, step_.body.end()});
    const View output =
        alone ? product_.out : std::exchange(fast.body.back().As<ir::Map>()->out, sum);
    Append(fast.body,
           {Copy(output, sum), Reduce("doubt", Over(doubt_, shape_), {sum, peak, row_max, col_max},
                                      ErrorModel({options_.rtol, options_.atol}))});
    return fast;
  }

  ir::Program& program_;
  const ir::Step step_;
  const SplitOptions options_;
  const Form form_;
  const ir::Matmul product_;
  const std::array<View, 2> operands_;
  const ir::Coordinates shape_;
  const Expr depth_;
  const Expr lines_;  // Of a packed row of a.
  const Expr words_;
  const Expr padded_cols_;
  std::array<ir::Buffer, 2> line_max_;
  std::array<ir::Buffer, 2> top_;
  std::array<ir::Buffer, 2> packed_;
  ir::Buffer hopeful_;
  ir::Buffer doubt_;
};

Offer OfferForms(const ir::Program& program, const Place& place, const Context& context) {
  if (context.tolerance.atol == 0 || Depth(program, place, context) <= kLine) return {};
  Offer offer{.skip_weight = 1};
  const auto add = [&](double weight, SplitForm form, Arguments arguments) {
    arguments["form"] = static_cast<int>(form);
    for (const auto& [name, value] :
         {std::pair{"rtol", context.tolerance.rtol}, {"atol", context.tolerance.atol}}) {
      const auto billionths = static_cast<int>(std::min(value, 1.0) * kBillion + 1e-6);
      if (billionths != kUsualTolerance) arguments[name] = billionths;
    }
    offer.options.push_back({weight, std::move(arguments)});
  };
  // GeForce cards run fp16 products with fp32 sums at half rate, and int8 ones at full.
  const int arch = context.target.arch;
  const bool geforce = arch == 86 || arch == 89 || arch == 120;
  add(0.25, SplitForm::kF16x3, {{"interval", 16}});
  add(0.8, SplitForm::kF16x3, {});
  add(geforce ? 1.5 : 0.05, SplitForm::kI8x6, {});
  add(0.03, SplitForm::kTf32x3, {{"interval", 16}});
  for (int rounding = 0; rounding < std::ssize(kRoundings); ++rounding)
    add(1, SplitForm::kF16, {{"rounding", rounding}});
  return offer;
}

}  // namespace

absl::StatusOr<ir::Program> SplitPrecision(ir::Program program, const std::string& step,
                                           const SplitOptions& options, const ir::Target& target) {
  LORA_ASSIGN_OR_RETURN(const ir::Step* found, FindOpenStep(program, step));
  const auto* product = found->body[0].As<ir::Matmul>();
  if (product == nullptr) return Refusal("`", step, "` does not start with a product");
  if (IsPacked(*product)) return Refusal("the operands are already packed");
  if (!AddsUpToOutput(program, *found)) {
    return Refusal("the tolerance is for outputs, and `", step,
                   "` does not add its product to one");
  }
  const std::string form = FormOf(options).name;
  const ir::Instruction* row =
      ir::FindInstruction(absl::StrCat("mma.", form, ".k", options.interval));
  if (row == nullptr) return Refusal(form, " has no interval of ", options.interval);
  if (target.arch < row->least_arch)
    return Refusal(target.Name(), " has no tensor cores for ", form);

  AssumeArithmetic(program, product->order,
                   options.form == SplitForm::kF16 ? options.rounding : ir::kFma);
  const std::vector<ir::Step> steps = Splitter(program, *found, options).Steps(row->name);
  const auto position = program.steps.begin() + (found - program.steps.data());
  program.steps.insert(program.steps.erase(position), steps.begin(), steps.end());
  return program;
}

Pass SplitPrecisionPass() {
  const std::string usual = absl::StrCat(kUsualTolerance);
  return {.name = "split_precision",
          .phase = Phase::kAlgebra,
          .summary =
              "multiply narrower parts on tensor cores where that passes; tolerances in billionths",
          .preserves_bits = false,
          .parameters = {{"form", "f16x3", {"f16x3", "i8x6", "tf32x3", "f16"}},
                         {"rounding", "even", {kRoundings.begin(), kRoundings.end()}},
                         {"interval", "32"},
                         {"rtol", usual, {}, kBillion},
                         {"atol", usual, {}, kBillion}},
          .offer = OfferForms,
          .apply = [](const ir::Program& program, const Place& place, const Arguments& with,
                      const ir::Target& target) {
            const SplitOptions options{
                static_cast<SplitForm>(with.at("form")),
                static_cast<ir::Arithmetic>(ir::kTf32Even + with.at("rounding")),
                with.at("interval"), with.at("rtol"), with.at("atol")};
            return SplitPrecision(program, place.step, options, target);
          }};
}

}  // namespace lora::transforms
