#include "transforms/graph/move_sum.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "ir/ops/operation.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/default_schedule.h"
#include "transforms/graph/fuse.h"
#include "transforms/graph/split_reduction.h"
#include "transforms/move.h"
#include "transforms/support/edit.h"
#include "transforms/support/fast_path.h"

namespace lora::transforms {
namespace {

using ir::kCols;
using ir::kRows;
using ir::Scalar;
using ir::View;

// linear + offset, of which only the first reads the GEMM's result. An absent one is zero.
struct Affine {
  std::optional<Scalar> linear;
  std::optional<Scalar> offset;

  template <typename Function>
  Affine Each(const Function& function) const {
    return {linear ? std::optional(function(*linear)) : std::nullopt,
            offset ? std::optional(function(*offset)) : std::nullopt};
  }
  Affine operator-() const {
    return Each([](const Scalar& x) { return ir::Apply("-", {x}); });
  }
  Affine operator+(const Affine& other) const {
    const auto add = [](const std::optional<Scalar>& a, const std::optional<Scalar>& b) {
      return a && b ? *a + *b : a ? a : b;
    };
    return {add(linear, other.linear), add(offset, other.offset)};
  }
};

// At least one of the operands has a linear part.
std::optional<Affine> ApplyToAffine(std::string_view operation, const std::vector<Affine>& x) {
  if (operation == "+") return x[0] + x[1];
  if (operation == "-") return x.size() == 1 ? -x[0] : x[0] + -x[1];
  if (operation == "*" && !x[0].linear) return ApplyToAffine("*", {x[1], x[0]});
  if ((operation != "*" && operation != "/") || x[1].linear) return std::nullopt;
  return x[0].Each([&](const Scalar& part) { return ir::Apply(operation, {part, *x[1].offset}); });
}

std::optional<Affine> AsAffine(const ir::Map& map, const View& product) {
  std::vector<Affine> values;
  for (const ir::Term& term : map.formula.terms) {
    std::vector<Affine> operands;
    for (size_t i = 0; term.operation != nullptr && i < term.operation->operands.size(); ++i)
      operands.push_back(values[term.operands[i]]);
    if (term.kind == ir::Term::Kind::kInput && map.in[term.leaf] == product) {
      values.push_back({.linear = product});
    } else if (std::ranges::none_of(operands, [](auto& x) { return x.linear.has_value(); })) {
      values.push_back({.offset = TermOf(map, values.size())});
    } else if (const std::optional<Affine> value = ApplyToAffine(term.operation->name, operands)) {
      values.push_back(*value);
    } else {
      return std::nullopt;
    }
  }
  return values.back();
}

// The open step that is a plain GEMM, and whose result `sum` reads.
const ir::Step* GemmBefore(const ir::Program& program, const ir::Map& sum) {
  const auto found = std::ranges::find_if(program.steps, [&](const ir::Step& step) {
    const auto* gemm = step.body.size() == 1 ? step.body[0].As<ir::Matmul>() : nullptr;
    return gemm != nullptr && step.executor == ir::Executor::kOpen && !gemm->packed &&
           gemm->scale == 1 && std::ranges::count(sum.in, gemm->out) > 0;
  });
  return found == program.steps.end() ? nullptr : &*found;
}

// The steps that give the sums of a GEMM's rows without it, and judge them.
class MovedSums {
 public:
  // `of_b` is the linear part of the summand, on b's elements.
  MovedSums(ir::Program& program, std::string prefix, const ir::Matmul& gemm, const Scalar& of_b,
            const std::optional<Scalar>& offset)
      : program_(program), prefix_(std::move(prefix)), rows_(gemm.out.ranges[kRows].extent) {
    View summed = Over(SumRows("_operand", ShapeOf(gemm.b), of_b), ShapeOf(gemm.a));
    summed.transposed = true;
    const Scalar term = Named("term", gemm.a * summed);
    product_ = SumRows("_product", ShapeOf(gemm.a), term);
    const Scalar lost_bits = Abs(summed) < 0x1p-100f && NotEqual(summed, 0);
    const ir::Buffer squares =
        SumRows("_squares", ShapeOf(gemm.a), Select(lost_bits, INFINITY, term * term));
    if (offset) offsets_ = SumRows("_offsets", ShapeOf(gemm.out), *offset);
    Judge(squares);
  }

  const std::vector<ir::Step>& steps() const { return steps_; }
  const ir::Buffer& doubtful() const { return doubtful_; }

  // Each row's, all along it.
  Scalar Sums(const ir::Coordinates& shape, bool transposed = false) const {
    const auto view = [&](const ir::Buffer& sums) {
      View all = Over(sums, shape);
      all.transposed = transposed;
      return all;
    };
    return offsets_ ? view(product_) + view(*offsets_) : view(product_);
  }

 private:
  ir::Buffer SumRows(const char* name, const ir::Coordinates& shape, const Scalar& summand) {
    ir::Buffer sums =
        DeclareScratch(program_, prefix_ + name, ir::Layout::Strided({shape[kRows], 1}, {1, 0}));
    steps_.push_back({.name = prefix_ + name,
                      .body = {ReductionOf(ir::Combiner::kAdd, Over(sums, shape), summand)}});
    return sums;
  }

  // The GEMM's errors would cancel in a long sum, and those of its few large parts here do not. So
  // the results must not all lie far below those parts.
  void Judge(const ir::Buffer& squares) {
    ir::Step clear{prefix_ + "_clear", ir::Executor::kLibrary};
    const auto cleared = [&](const char* name) {
      ir::Buffer flag = DeclareScratch(program_, prefix_ + name, FlagLayout());
      clear.body.push_back(Zero(ir::WholeView(flag)));
      return flag;
    };
    const ir::Coordinates column = {rows_, 1};
    ir::Step tops{.name = prefix_ + "_tops", .fixed = true};
    const auto top = [&](const char* name, const Scalar& value) {
      const ir::Buffer greatest = cleared(name);
      tops.body.push_back(AbsMax(Over(greatest, column), value));
      return ir::WholeView(greatest);
    };
    const View result = top("_top_result", Sums(column));
    const View product = top("_top_product", Over(product_, column));
    const View norm = top("_top_norm", Sqrt(Over(squares, column)));
    const Scalar sound = ir::Apply("isfinite", {result}) && norm > 0x1p-60f &&
                         2 * result >= product && 8 * result >= norm;
    doubtful_ = cleared("_doubtful");
    steps_.insert(steps_.begin(), clear);
    steps_.push_back(tops);
    steps_.push_back({.name = prefix_ + "_check",
                      .body = {AbsMax(ir::WholeView(doubtful_), !sound)},
                      .fixed = true});
  }

  ir::Program& program_;
  const std::string prefix_;
  const ir::Expr rows_;
  std::vector<ir::Step> steps_;
  ir::Buffer product_;
  std::optional<ir::Buffer> offsets_;
  ir::Buffer doubtful_;
};

// `linear`, of b's elements in place of the product's.
absl::StatusOr<Scalar> OfOperand(const ir::Program& program, const Scalar& linear,
                                 const View& product, const View& b) {
  const ir::Map map = MapOf(product, linear);
  std::vector<Scalar> inputs;
  for (View view : map.in) {
    const bool is_product = view == product;
    if (!is_product && !LayoutOf(*ir::FindGlobal(program, view.buffer), view).IsBroadcast(kRows))
      return Refusal("the factor `", view.buffer, "` differs from one sum to the next");
    view.ranges[kRows].extent = b.ranges[kRows].extent;
    inputs.emplace_back(is_product ? b : view);
  }
  return Substitute(map.formula, inputs);
}

}  // namespace

absl::StatusOr<ir::Program> MoveSum(ir::Program program, const std::string& step,
                                    const ir::Target& target) {
  LORA_ASSIGN_OR_RETURN(const ir::Step* found, FindOpenStep(program, step));
  const std::optional<int> axis = ReducedAxis(program, *found);
  if (!axis || found->body[0].As<ir::Map>()->reduce != ir::Combiner::kAdd)
    return Refusal("`", step, "` is no sum of rows or of columns");
  ir::Map sum = *found->body[0].As<ir::Map>();
  const ir::Step* producer = GemmBefore(program, sum);
  if (producer == nullptr) return Refusal("`", step, "` does not read a plain GEMM's result");
  const std::string gemm_step = producer->name;
  ir::Matmul gemm = *producer->body[0].As<ir::Matmul>();
  // From here on, it sums rows.
  if (axis == kRows) {
    sum = TransposedMap(sum);
    gemm = {.out = Transposed(gemm.out), .a = Transposed(gemm.b), .b = Transposed(gemm.a)};
  }
  const std::optional<Affine> summand = AsAffine(sum, gemm.out);
  if (!summand || !summand->linear || ReadsCoordinates(sum.formula))
    return Refusal("the summand is not affine in `", gemm.out.buffer, "`, or reads coordinates");
  LORA_ASSIGN_OR_RETURN(const Scalar of_b, OfOperand(program, *summand->linear, gemm.out, gemm.b));
  for (const char* suffix :
       {"_clear", "_operand", "_product", "_squares", "_offsets", "_tops", "_check"}) {
    LORA_RETURN_IF_ERROR(RequireNoStep(program, step + suffix));
  }

  LORA_ASSIGN_OR_RETURN(program, SplitReduction(std::move(program), step));
  LORA_ASSIGN_OR_RETURN(program, Fuse(std::move(program), gemm_step));

  const MovedSums moved(program, step, gemm, of_b, summand->offset);
  const auto exact = std::ranges::find(program.steps, gemm_step, &ir::Step::name);
  MaskWhole(*exact, moved.doubtful());
  exact->fixed = true;
  ir::Map& last = *exact[1].body[0].As<ir::Map>();
  const ir::Coordinates cells = ShapeOf(last.out);
  const Scalar is_first = Equal(Float(ir::CoordinateSymbols()[*axis]), 0);
  last = ReductionOf(ir::Combiner::kAdd, last.out,
                     Select(NotEqual(Over(moved.doubtful(), cells), 0), last.in[0],
                            Select(is_first, moved.Sums(cells, axis == kRows), 0)));
  const Trace schedule = DefaultMoves(program, *exact);
  program.steps.insert(exact, moved.steps().begin(), moved.steps().end());

  LORA_ASSIGN_OR_RETURN(ir::Program scheduled, Apply(program, schedule, target));
  // Those that the moves add are for the reference's bits, which this pass does not promise.
  scheduled.assumptions = std::move(program.assumptions);
  return scheduled;
}

const PassOf<> kMoveSumPass({.name = "move_sum",
                             .phase = Phase::kAlgebra,
                             .summary = "sum an operand in place of the GEMM's result",
                             .preserves_bits = false},
                            [](const ir::Program& program, const Place& place, NoArgs,
                               const ir::Target& target) {
                              return MoveSum(program, place.step, target);
                            });

}  // namespace lora::transforms
