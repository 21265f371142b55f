#include "transforms/predict.h"

#include <algorithm>
#include <array>
#include <vector>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"
#include "transforms/support/fast_path.h"

namespace lora::transforms {
namespace {

using ir::kCols;
using ir::kRows;
using ir::View;

// One launch serves both operands, over a row that is long enough for either.
ir::Step Top(const FastPath& path, const std::array<ir::Buffer, 2>& tops) {
  const ir::Coordinates shape = ShapeOf(path.error->out);
  const ir::Coordinates row = {1, shape[kRows] + shape[kCols]};
  ir::Step top{path.exact->name + "_top"};
  for (int operand : {kRows, kCols}) {
    const View lines{.buffer = path.error->in[1 + operand].buffer,
                     .ranges = {{{0, 1, 1}, {0, row[kCols], shape[operand]}}},
                     .transposed = operand == kRows};
    top.body.push_back(Reduce("copy", Over(tops[operand], row), {lines}));
  }
  return top;
}

ir::Step Prediction(const FastPath& path, const std::array<ir::Buffer, 2>& tops,
                    const ir::Buffer& hopeful, const ir::Buffer& doubt) {
  const View each_cell = EachCell(doubt);
  const ir::Coordinates cells = ShapeOf(each_cell);
  const std::vector<View> in = {Over(tops[0], cells), Over(tops[1], cells)};
  std::vector<ir::Expr> model = path.error->scalars;
  model.push_back(path.judge->scalars.back());
  return {.name = path.exact->name + "_predict",
          .body = {Reduce("hopeful", Over(hopeful, cells), in, model),
                   ir::Map{.function = "hopeless", .out = each_cell, .in = in, .scalars = model}}};
}

}  // namespace

absl::StatusOr<ir::Program> Predict(ir::Program program, const std::string& step) {
  LORA_ASSIGN_OR_RETURN(const FastPath path, FindFastPath(program, step));
  if (path.fast->body[0].As<ir::Mask>()) return Refusal("the fast path is already predicted");
  if (ir::FindFirst<ir::Compact>(path.exact->body)) return Refusal("a repair needs no prediction");

  const auto flag = [&](const char* name) {
    return DeclareCleared(program, path, step + "_" + name, FlagLayout());
  };
  const std::array tops = {flag("a_max"), flag("b_max")};
  const ir::Buffer hopeful = flag("hopeful");
  const std::array added = {
      Top(path, tops),
      Prediction(path, tops, hopeful, *ir::FindGlobal(program, path.report->out.buffer))};

  const ir::Matmul product = *ir::FindFirst<ir::Matmul>(path.fast->body);
  const auto serves_fast_path = [&](const ir::Step& each) {
    const std::string& result = ResultOf(each).buffer;
    return &each == path.fast || result == product.a.buffer || result == product.b.buffer;
  };
  for (ir::Step& each : program.steps) {
    if (!serves_fast_path(each)) continue;
    each.body.insert(each.body.begin(), ir::Mask{Over(hopeful, ShapeOf(ResultOf(each)))});
  }
  program.steps.insert(std::find_if(program.steps.begin(), program.steps.end(), serves_fast_path),
                       added.begin(), added.end());
  return program;
}

Pass PredictPass() {
  return {
      .name = "predict",
      .phase = Phase::kAlgebra,
      .summary = "skip the fast path of split_precision where the operands are too large for it",
      .preserves_bits = false,
      // Without it, or a repair, large operands would pay for both paths.
      .offer =
          [](auto&&...) {
            return Offer{0, {{1, {}}}};
          },
      .apply = [](const ir::Program& program, const Place& place,
                  auto&&...) { return Predict(program, place.step); }};
}

}  // namespace lora::transforms
