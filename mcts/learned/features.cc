#include "mcts/learned/features.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "ir/launch.h"
#include "ir/ops/operation.h"
#include "ir/scalar.h"
#include "ir/walk.h"

namespace lora::mcts {
namespace {

using Numbers = std::map<std::string, double>;

// Zero at `usual`, and 1 at four times that.
double LogScale(double value, double usual) {
  return std::clamp(std::log2(value / usual) / 2, -2.0, 2.0);
}

double ValueAt(const ir::Expr& expr, const ir::Case& values) {
  return static_cast<double>(ir::Evaluate(expr, values).value_or(1));
}

// The work on each element outside the GEMM.
struct Epilogue {
  double instructions = 1;
  double matrices = 0;  // Inputs with an element for each result.
  bool reduces = false;
};

Epilogue EpilogueOf(const ir::Program& program, const ir::Block& body) {
  // About as many as fast_math leaves.
  static const std::map<std::string_view, double> kInstructions = {
      {"/", 2},    {"erf", 25},  {"exp", 2},   {"expm1", 8},
      {"log", 25}, {"log1p", 8}, {"sqrt", 25}, {"tanh", 15}};
  Epilogue found;
  ir::ForEach<ir::Map>(body, [&](const ir::Map& map) {
    if (ir::IsCopy(map)) return;
    found.reduces |= map.reduce.has_value();
    for (const ir::Term& term : map.formula.terms) {
      if (term.operation == nullptr) continue;
      const auto costly = kInstructions.find(term.operation->name);
      found.instructions += costly == kInstructions.end() ? 1 : costly->second;
    }
    for (const ir::View& view : map.in) {
      const auto input = std::ranges::find(program.inputs, view.buffer, &ir::Buffer::name);
      found.matrices += input != program.inputs.end() &&
                        input->layout.dims[ir::kRows][0].stride != 0 &&
                        input->layout.dims[ir::kCols][0].stride != 0;
    }
  });
  return found;
}

const ir::Matmul& MainGemmOf(const ir::Program& root) {
  const auto has_one = [](const ir::Step& step) { return ir::FindFirst<ir::Matmul>(step.body); };
  return *has_one(*std::ranges::find_if(root.steps, has_one));
}

Numbers OfProblem(const ir::Problem& problem, const transforms::SpaceOptions& options) {
  const ir::Program& root = problem.root;
  const ir::Case& values = options.cases.front();
  const Numbers sizes = SizesOf(problem, values);
  const double m = sizes.at("m");
  const double n = sizes.at("n");
  const double k = sizes.at("k");
  ir::Block all;
  for (const ir::Step& step : root.steps) all.insert(all.end(), step.body.begin(), step.body.end());
  const Epilogue epilogue = EpilogueOf(root, all);
  const auto lies_along = [&](const ir::View& view, int dim) {
    return ir::LayoutOf(*ir::FindGlobal(root, view.buffer), view).ContiguousDim() == dim;
  };
  const double results = m * n * ValueAt(root.Items(), values);
  return {{"one", 1},
          {"m", LogScale(m, 2048)},
          {"n", LogScale(n, 2048)},
          {"k", LogScale(k, 1024)},
          {"results for each SM", LogScale(results / options.target.sms, 1 << 16)},
          {"a by columns", lies_along(MainGemmOf(root).a, ir::kRows)},
          {"b by rows", lies_along(MainGemmOf(root).b, ir::kCols)},
          {"has matrices", epilogue.matrices > 0},
          {"reduces", epilogue.reduces},
          {"epilogue for each term", LogScale(epilogue.instructions / k, 1.0 / 64)}};
}

Numbers OfKernel(const ir::Program& program, const ir::Step& kernel,
                 const transforms::SpaceOptions& options) {
  const ir::Case& values = options.cases.front();
  double blocks = ValueAt(program.Items(), values);
  for (const ir::Expr& extent : ir::Grid(kernel)) blocks *= ValueAt(extent, values);
  const double waves = blocks / options.target.sms;
  double shared = 0;
  for (const ir::Buffer& buffer : kernel.buffers) {
    if (buffer.space == ir::Space::kShared) shared += static_cast<double>(ir::SharedBytes(buffer));
  }
  Numbers numbers = {
      {"waves", LogScale(waves, 4)},
      {"one wave", waves <= 1},
      {"idle SMs", 1 - waves / std::ceil(waves)},
      {"shared memory", shared / static_cast<double>(options.target.shared_bytes_per_block)},
      {"warps", kernel.warps / 8.0},
      {"own instructions", LogScale(EpilogueOf(program, kernel.body).instructions, 8)}};
  if (const auto* gemm = ir::FindFirst<ir::Matmul>(kernel.body)) {
    const ir::OrderSite& site = program.orders[0];
    const auto used = [&](const ir::Expr& size, int dim) {
      const double tiles = ValueAt(size, values) / ValueAt(gemm->out.ranges[dim].extent, values);
      return tiles / std::ceil(tiles);
    };
    numbers["padding"] = 1 - used(site.rows, ir::kRows) * used(site.cols, ir::kCols);
  }
  return numbers;
}

// `step` is null where the move has removed it.
const char* JobOf(const ir::Program& root, const transforms::Pass& pass, const ir::Step* step) {
  if (step == nullptr || pass.phase == transforms::Phase::kAlgebra) return "graph";
  if (ir::FindFirst<ir::Matmul>(step->body) != nullptr) return "gemm";
  return EpilogueOf(root, step->body).reduces ? "reduction" : "map";
}

}  // namespace

std::string PrecisionOf(const ir::Case& values) {
  const int arithmetic = values.orders.begin()->second.arithmetic;
  if (arithmetic == ir::k16Bit) return "16-bit";
  return ir::OnTensorCores(arithmetic) ? "tf32" : "fp32";
}

Numbers SizesOf(const ir::Problem& problem, const ir::Case& values) {
  const ir::OrderSite& site = problem.root.orders[0];
  return {{"m", ValueAt(site.rows, values)},
          {"n", ValueAt(site.cols, values)},
          {"k", ValueAt(site.depth, values)}};
}

Features FeaturesOf(const ir::Problem& problem, const transforms::SpaceOptions& options,
                    const transforms::Choice& choice) {
  const transforms::Move& move = choice.label.move;
  const ir::Program& program = choice.next.program;
  const ir::Step* step = ir::FindStep(program, move.place.step);

  const std::string name =
      absl::StrCat(PrecisionOf(options.cases.front()), " ", JobOf(problem.root, *move.pass, step),
                   ": ", choice.label.declines ? "no " : "", move.pass->name);
  Features features{{name}, OfProblem(problem, options)};
  for (const transforms::Parameter& parameter : move.pass->parameters) {
    if (choice.label.declines) break;
    const int code = parameter.given(move.arguments).value_or(parameter.fallback);
    features.words.push_back(absl::StrCat(name, " ", parameter.name, "=", parameter.Spell(code)));
  }
  if (step != nullptr && step->executor == ir::Executor::kKernel) {
    features.numbers.merge(OfKernel(program, *step, options));
  }
  return features;
}

}  // namespace lora::mcts
