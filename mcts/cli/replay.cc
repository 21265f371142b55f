#include "mcts/cli/replay.h"

#include <iostream>
#include <nlohmann/json.hpp>
#include <vector>

#include "ir/status.h"
#include "mcts/evaluate/warm_start.h"
#include "mcts/store/journal.h"
#include "mcts/study/replay.h"

namespace lora::mcts {

absl::Status PrintReplay(const Flags& flags, std::ostream& out) {
  LORA_ASSIGN_OR_RETURN(Entries entries, ReadJournal(flags.replay));
  std::erase_if(entries, [](const JournalEntry& entry) { return entry.is_final; });
  if (entries.empty()) return Invalid(flags.replay.string(), " holds no trial");
  const JournalEntry last = entries.back();
  std::erase_if(entries, [&](const JournalEntry& entry) { return entry.run != last.run; });
  const absl::StatusOr<Recording> recording = Recording::Of(entries);
  if (!recording.ok()) return Refusal(flags.replay.string(), ": ", recording.status().message());

  LORA_ASSIGN_OR_RETURN(const Entries earlier, ReadTrials(flags.warm_start, std::cerr));
  const ValueModel model = ModelFor(earlier, last.tree, last.size_class, last.mode);
  const Scoring scoring{.kind = flags.reward,
                        .use_counters = flags.counters != CounterUse::kNone,
                        .compiled_speedup = flags.compiled_speedup.value_or(1)};
  nlohmann::json curves = nlohmann::json::array();
  SearchOptions options = flags.search;
  for (int i = 0; i < flags.seeds.value_or(1); ++i, ++options.seed) {
    curves.push_back(recording->Replay(options, scoring, model,
                                       flags.trials.value_or(recording->results().size())));
  }
  const nlohmann::json result = {{"version", 1},
                                 {"gpu", last.gpu},
                                 {"tree", last.tree},
                                 {"programs", recording->results().size()},
                                 {"best", BestSpeedup(recording->results())},
                                 {"curves", curves}};
  out << result.dump() << "\n";
  return absl::OkStatus();
}

}  // namespace lora::mcts
