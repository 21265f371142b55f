// A fixture for whole tuning runs over the real passes, on a simulated GPU.

#ifndef TEST_MCTS_TUNER_FAKE_RUN_H_
#define TEST_MCTS_TUNER_FAKE_RUN_H_

#include <deque>
#include <functional>
#include <map>
#include <sstream>

#include "emitter/module.h"
#include "mcts/cli/flags.h"
#include "mcts/store/files.h"
#include "mcts/tuner/tuning_run.h"
#include "test/mcts/support.h"
#include "test/support/status.h"

namespace lora::mcts {

using profiler::MathMode;
using profiler::Result;
using profiler::Verdict;
using test::Must;

inline const ir::Problem& Lora() {
  static const ir::Problem problem = ir::LoraProblem();
  return problem;
}

// Orders of the kinds that an H100's library takes.
inline ir::Case CaseAt(MathMode mode, int d) {
  const ir::Arithmetic arithmetic = mode == MathMode::kFp32 ? ir::kFma : ir::kTf32Even;
  ir::Case values = Must(ir::OneChainCase(Lora().root, Lora().SizesAt(d), arithmetic));
  values.orders["down"] = {};
  ir::Order& main = values.orders["main"];
  if (mode == MathMode::kFp32 && d < 4050 && d != 3584) {
    main = {.arithmetic = arithmetic};
    main.AddChain(0, 1204);
    main.AddChain(1204, d);
  } else if (mode == MathMode::kTf32 && d % 4 != 0) {
    main = {.arithmetic = arithmetic};
    main.AddChain(d % 32, d);
    if (d < 4200) main = {};
  }
  return values;
}

inline Result ResultOf(const std::map<int64_t, double>& speedups) {
  Result result;
  for (const auto& [d, speedup] : speedups) result.timings.push_back({d, "unit", 1 / speedup, 1});
  return result;
}

// Each trial takes a second. A program's speed is arbitrary, but always the same.
struct FakeProfiler final : profiler::Profiler {
  const profiler::Platform& platform() const override { return where; }
  int Capacity() const override { return 3; }

  absl::StatusOr<std::vector<ir::Case>> Survey(const profiler::Workload& workload) override {
    std::vector<ir::Case> cases;
    cases.reserve(workload.d.size());
    for (const int64_t d : workload.d) cases.push_back(CaseAt(workload.mode, d));
    return cases;
  }

  void Submit(int64_t ticket, const ir::Program& lowered,
              const profiler::Workload& workload) override {
    Result result = Measure(lowered, workload);
    if (ticket == last_finished) {
      second_results.push_back({ticket, spoil_second(std::move(result))});
      return;
    }
    speed += gain;
    thresholds.push_back(workload.counters_from);
    if (workload.counters_from > 0 && !failure) result.detail = denial;
    queue.push_back({ticket, std::move(result)});
    ++submitted[workload.mode];
  }

  absl::StatusOr<std::optional<profiler::Finished>> Await(absl::Duration timeout) override {
    if (!second_results.empty()) {
      last_finished = -1;
      return std::exchange(second_results, {}).front();
    }
    if (timeout == absl::ZeroDuration()) return std::nullopt;
    if (results_left-- == 0) return absl::UnavailableError("the GPU fell off the bus");
    clock.now += absl::Seconds(1);
    profiler::Finished finished = queue.front();
    queue.pop_front();
    last_finished = finished.ticket;
    return finished;
  }

  void Abandon() override {
    queue.clear();
    second_results.clear();
    last_finished = -1;
  }

  absl::StatusOr<std::vector<Result>> Compare(const std::vector<ir::Program>& finalists,
                                              const profiler::Workload& workload,
                                              absl::Duration timeout) override {
    EXPECT_TRUE(queue.empty());
    clock.now += std::min(timeout, compare_time);
    if (timeout < compare_time) return absl::DeadlineExceededError("too slow");
    std::vector<Result> results;
    results.reserve(finalists.size());
    for (const ir::Program& finalist : finalists) results.push_back(Measure(finalist, workload));
    if (reject_favourites) {
      results[0].verdict = Verdict::kWrong;
      rejected.push_back(finalists[0]);
    }
    return results;
  }

  Result Measure(const ir::Program& lowered, const profiler::Workload& workload) const {
    if (failure) return *failure;
    const std::string hash = HashOf(Must(emitter::EmitCandidate(lowered)));
    std::map<int64_t, double> speedups;
    for (const int64_t d : workload.d) {
      EXPECT_THAT(ir::CheckAssumptions(lowered, CaseAt(workload.mode, d)), test::IsOk());
      speedups[d] = speed + std::stoi(hash.substr(8, 3), nullptr, 16) / 50'000.0;
    }
    return ResultOf(speedups);
  }

  profiler::Platform where{"Fake GPU", "fake nvcc", "cupti", "", Must(ir::FindTarget("sm_90"))};
  test::FakeClock clock;
  double speed = 1.2;
  double gain = 0;  // Of each candidate over the last.
  int results_left = -1;
  std::optional<Result> failure;  // Of every candidate.
  absl::Duration compare_time = absl::Milliseconds(100);
  bool reject_favourites = false;
  std::deque<profiler::Finished> queue;
  int64_t last_finished = -1;
  std::vector<profiler::Finished> second_results;  // Of a record, which come at once.
  std::function<Result(Result)> spoil_second = std::identity();
  std::string denial;  // Of counters.
  std::vector<double> thresholds;
  std::map<MathMode, int> submitted;
  std::vector<ir::Program> rejected;
};

class TuningRunTest : public testing::Test {
 protected:
  absl::StatusOr<TuningReport> Search() {
    return Tune(problem_, options_, profiler_, profiler_.clock, log_);
  }
  std::string Output() const { return Must(ReadFile(*options_.out)); }

  ir::Problem problem_ = Must(ParseFlags({"--accuracy", "exact"})).problem;
  test::TemporaryFolder folder_;
  TuningOptions options_{.out = folder_ / "out.cu", .work_dir = folder_ / "work"};
  FakeProfiler profiler_;
  std::ostringstream log_;
};

}  // namespace lora::mcts

#endif  // TEST_MCTS_TUNER_FAKE_RUN_H_
