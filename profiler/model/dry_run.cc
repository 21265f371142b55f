#include "profiler/model/dry_run.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <set>
#include <string>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "ir/interpreter/interpret.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "profiler/request.h"

namespace lora::profiler {
namespace {

// The buffer that the main GEMM takes as its right operand.
std::string RightOperand(const ir::Problem& problem) {
  std::string name;
  for (const ir::Step& step : problem.root.steps) {
    ir::ForEach<ir::Matmul>(step.body, [&](const ir::Matmul& matmul) {
      if (matmul.order == problem.main_order) name = matmul.b.buffer;
    });
  }
  return name;
}

// `factor` scales the main GEMM.
ir::Tensors DrawInputs(const ir::Problem& problem, const std::vector<protocol::Matrix>& shapes,
                       const protocol::Family& family, double factor, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::normal_distribution<float> normal;
  std::uniform_real_distribution<float> uniform;
  ir::Tensors inputs;
  for (size_t i = 0; i < shapes.size(); ++i) {
    const protocol::Matrix& input = shapes[i];
    const protocol::Draw& draw = family.draws[i];
    const double scale = draw.scale * (input.name == RightOperand(problem) ? factor : 1);
    std::generate_n(std::back_inserter(inputs[input.name]), input.rows * input.cols,
                    [&] { return scale * (draw.uniform ? uniform(random) : normal(random)); });
  }
  return inputs;
}

Result JudgeNorm(const std::vector<float>& actual, const std::vector<float>& expected,
                 double bound) {
  double error_squares = 0;
  double squares = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error_squares += std::pow(actual[i] - expected[i], 2);
    squares += std::pow(expected[i], 2);
  }
  if (error_squares <= bound * bound * squares) return {.bit_identical = actual == expected};
  return {Verdict::kWrong,
          absl::StrFormat("the relative error is %.2g", std::sqrt(error_squares / squares))};
}

// Among the millions of outputs at full size some are near zero, where rtol is no help. So every
// error is held to atol, unless the program repairs such outputs. Where that passes
// anything, the norm still shows a wrong term.
Result Judge(const ir::Problem& problem, const std::vector<float>& actual,
             const std::vector<float>& expected, bool repairs) {
  const double rtol = repairs ? problem.rtol : 0;
  int64_t failing = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double error = actual[i] - expected[i];
    failing += std::abs(error) <= problem.atol + rtol * std::abs(expected[i]) ? 0 : 1;
  }
  if (failing > 0) {
    return {Verdict::kWrong,
            absl::StrFormat("%d of %d elements would fail at full size", failing, expected.size())};
  }
  return JudgeNorm(actual, expected, std::max(problem.rtol, problem.atol));
}

// A ratio of errors at full size does not show in a miniature, but a wrong term does.
double FewRoundings(const ir::Order& order, ir::ElementType type) {
  if (type == ir::ElementType::kBf16) return 0x1p-7;
  return order.arithmetic == ir::kFma ? 0x1p-19 : 0x1p-10;
}

bool Repairs(const ir::Program& program) {
  return absl::c_any_of(program.steps, [](const ir::Step& step) {
    return absl::c_any_of(step.buffers,
                          [](const auto& buffer) { return buffer.layout.IsListed(); });
  });
}

// `masks` names the program's masks, and receives their shares.
absl::StatusOr<Result> Run(const ir::Problem& problem, const ir::Program& lowered,
                           const ir::Case& values, const ir::Tensors& inputs, MaskShares& masks) {
  LORA_ASSIGN_OR_RETURN(const ir::Tensors reference, ir::Interpret(problem.root, values, inputs));
  const absl::StatusOr<ir::Tensors> tensors = ir::InterpretKeepingScratch(lowered, values, inputs);
  if (!tensors.ok()) return Result{Verdict::kFault, std::string(tensors.status().message())};
  for (auto& [name, share] : masks) {
    const std::vector<float>& mask = inputs.contains(name) ? inputs.at(name) : tensors->at(name);
    share = 1 - static_cast<double>(std::count(mask.begin(), mask.end(), 0.0f)) / mask.size();
  }
  bool bit_identical = true;
  for (const ir::Buffer& output : problem.root.outputs) {
    const std::vector<float>& actual = tensors->at(output.name);
    const std::vector<float>& expected = reference.at(output.name);
    Result result =
        problem.FollowsReference()
            ? Judge(problem, actual, expected, Repairs(lowered))
            : JudgeNorm(actual, expected,
                        FewRoundings(values.orders.at(problem.main_order), output.type));
    if (result.verdict != Verdict::kPassed) return result;
    bit_identical &= result.bit_identical;
  }
  return Result{.bit_identical = bit_identical};
}

}  // namespace

absl::StatusOr<DryRun> RunDry(const ir::Problem& problem, const ir::Program& lowered,
                              const Miniature& small, int64_t d, size_t families, uint64_t seed) {
  LORA_ASSIGN_OR_RETURN(const auto full, Instantiate(problem, problem.SizesAt(d)));
  LORA_ASSIGN_OR_RETURN(const auto shrunk, Instantiate(problem, small.values.sizes));
  const size_t main =
      absl::c_find_if(problem.root.orders,
                      [&](const ir::OrderSite& site) { return site.name == problem.main_order; }) -
      problem.root.orders.begin();
  const double ratio = static_cast<double>(full.sites[main].depth) / shrunk.sites[main].depth;
  const auto run = [&](size_t family, double factor, MaskShares& shares, int draw = 0) {
    // Only a tolerance makes the errors' size at `d` matter.
    const bool as_at_d = problem.FollowsReference();
    const ir::Tensors inputs =
        DrawInputs(problem, shrunk.inputs, (as_at_d ? full : shrunk).families[family],
                   as_at_d ? factor : 1, seed + draw);
    return Run(problem, lowered, small.values, inputs, shares);
  };
  MaskShares masks;
  for (const ir::Step& step : lowered.steps) {
    for (const std::string& name : MasksOf(lowered, step)) masks[name] = 1;
  }

  DryRun dry_run{{.bit_identical = true}, std::vector(families, masks)};
  // With no mask to choose another path, the hardest family speaks for all.
  for (size_t family = 0; family < (masks.empty() ? 1 : families); ++family) {
    // The easier families are there to show their paths. For the same errors, a miniature's widest
    // allowance is about twice that at `d`, since some of its terms do not shrink with the depth.
    const double factor = family == 0 ? ratio : std::max(1.0, ratio / 2);
    // Lines this short often fail the test for noise, and so take the exact path by chance.
    const int draws = family == 0 ? 1 : 3;
    for (int draw = 0; draw < draws; ++draw) {
      LORA_ASSIGN_OR_RETURN(const Result result, run(family, factor, dry_run.masks[family], draw));
      if (result.verdict != Verdict::kPassed) return DryRun{result};
      dry_run.result.bit_identical &= result.bit_identical;
      if (!result.bit_identical) break;
    }
  }
  if (masks.empty() || !dry_run.result.bit_identical) return dry_run;

  // No approximate path has shown in the output yet. On inputs this small, any is good enough.
  constexpr double kTiny = 0x1p-20;
  for (size_t family = 0; family < families; ++family) {
    LORA_ASSIGN_OR_RETURN(const Result result, run(family, kTiny, masks));
    if (result.verdict != Verdict::kPassed) return DryRun{result};
    dry_run.result.bit_identical &= result.bit_identical;
  }
  return dry_run;
}

}  // namespace lora::profiler
