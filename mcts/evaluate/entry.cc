#include "mcts/evaluate/entry.h"

#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "mcts/evaluate/reward.h"
#include "mcts/store/journal.h"

namespace lora::mcts {

JournalEntry OpenRun(const profiler::Platform& platform, const std::string& problem,
                     uint64_t seed) {
  const std::string time = absl::FormatTime("%Y%m%dT%H%M%E3SZ", absl::Now(), absl::UTCTimeZone());
  return {.run = absl::StrCat(time, "-", getpid()),
          .seed = seed,
          .gpu = platform.gpu,
          .arch = platform.target.Name(),
          .toolchain = platform.toolchain,
          .timer = platform.timer,
          .problem = problem,
          .revision = kRevision};
}

JournalEntry EntryFor(JournalEntry run, const Clock& clock, const Ranking& tree,
                      const Contender& contender) {
  run.elapsed_s = absl::ToDoubleSeconds(clock.Elapsed());
  run.tree = tree.Name();
  run.size_class = tree.size_class.name;
  run.mode = ToString(tree.size_class.mode);
  run.trace = contender.trace;
  run.hash = contender.hash;
  run.verdict = ToString(contender.result.verdict);
  run.detail = contender.result.detail;
  run.bit_identical = contender.result.bit_identical;
  run.reward = Reward(contender.result);
  run.timings = contender.result.timings;
  run.counters = contender.result.counters;
  return run;
}

}  // namespace lora::mcts
