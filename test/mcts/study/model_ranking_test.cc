// The cost model against the programs of test/data/, which were timed on an H100.

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <string>
#include <vector>

#include "mcts/store/journal.h"
#include "profiler/model/assumed_order.h"
#include "profiler/model/cost_model.h"
#include "test/mcts/support.h"
#include "test/support/programs.h"
#include "transforms/lowering/lower.h"
#include "transforms/move.h"
#include "transforms/registry.h"

namespace lora::mcts {
namespace {

Entries ReadMeasured(const std::string& name) {
  const test::TemporaryFolder folder;
  const std::string path = folder.path() / "journal.jsonl";
  const std::string unpack =
      "xz -dc '" LORA_SOURCE_DIR "/test/data/" + name + ".jsonl.xz' >'" + path + "'";
  EXPECT_EQ(std::system(unpack.c_str()), 0);  // NOLINT(bugprone-command-processor)
  return test::Must(ReadJournal(path));
}

// With the registers and spills that the GPU reported.
double EstimatedMs(const JournalEntry& entry, profiler::MathMode mode) {
  using test::Must;
  const ir::Problem problem = ir::LoraProblem();
  const ir::Target target = Must(ir::FindTarget("sm_90"));
  const ir::Program lowered = Must(transforms::Lower(
      Must(transforms::Apply(problem.root, Must(transforms::ParseTrace(entry.trace)), target)),
      target));
  profiler::Timing timing = entry.timings[0];
  for (profiler::KernelRecord& kernel : timing.kernels) {
    // As ptxas names it.
    const std::string name = kernel.name.substr(kernel.name.rfind(':') + 1);
    kernel.name = std::to_string(name.size()) + name + "E";
  }
  const ir::Case values = Must(profiler::AssumedCase(problem, timing.d, mode, target));
  double ms = 0;
  for (const profiler::KernelRecord& step :
       Must(profiler::Estimate(lowered, timing.kernels, values, mode, target)))
    ms += step.ms;
  return ms;
}

// Spearman's.
double RankCorrelation(const std::vector<double>& x, const std::vector<double>& y) {
  const auto rank = [](const std::vector<double>& values, size_t i) {
    return static_cast<double>(
        std::ranges::count_if(values, [&](double other) { return other < values[i]; }));
  };
  double squares = 0;
  for (size_t i = 0; i < x.size(); ++i) squares += std::pow(rank(x, i) - rank(y, i), 2);
  const auto n = static_cast<double>(x.size());
  return 1 - 6 * squares / (n * (n * n - 1));
}

double CorrelationOn(const std::string& study, profiler::MathMode mode) {
  constexpr size_t kStride = 11;
  const Entries entries = ReadMeasured(study);
  std::vector<double> estimated;
  std::vector<double> measured;
  for (size_t i = 0; i < entries.size(); i += kStride) {
    if (entries[i].timings.empty()) continue;
    estimated.push_back(EstimatedMs(entries[i], mode));
    measured.push_back(entries[i].timings[0].ms);
  }
  EXPECT_GT(measured.size(), 100);
  return RankCorrelation(estimated, measured);
}

TEST(ModelRanking, FollowsTheMeasuredOneOnTensorCores) {
  EXPECT_GT(CorrelationOn("tf32", profiler::MathMode::kTf32), 0.65);
}

TEST(ModelRanking, FollowsTheMeasuredOneOnFmas) {
  EXPECT_GT(CorrelationOn("subspace", profiler::MathMode::kFp32), 0.4);
}

}  // namespace
}  // namespace lora::mcts
