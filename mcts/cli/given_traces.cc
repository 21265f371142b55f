#include "mcts/cli/given_traces.h"

#include <algorithm>
#include <utility>

#include "ir/status.h"
#include "mcts/store/files.h"
#include "mcts/store/listing.h"

namespace lora::mcts {
namespace {

constexpr char kNoMoves[] = "no moves";  // How a head gives the root program.

absl::StatusOr<std::vector<GivenTrace>> TracesOf(const std::vector<Listed>& entries) {
  std::vector<GivenTrace> traces;
  for (const Listed& entry : entries) {
    GivenTrace trace{.place = entry.place};
    if (entry.text != kNoMoves) {
      absl::StatusOr<transforms::TraceText> moves = transforms::ParseTraceText(entry.text);
      if (!moves.ok()) return trace.Locate(moves.status());
      if (moves->empty()) return trace.Locate(Invalid("the trace has no move"));
      trace.moves = *std::move(moves);
    }
    // A head gives a plan's trace again for its twin with wide offsets.
    if (entry.labelled && std::ranges::count(traces, trace.moves, &GivenTrace::moves) > 0) continue;
    traces.push_back(std::move(trace));
  }
  return traces;
}

}  // namespace

absl::Status GivenTrace::Locate(const absl::Status& status) const {
  if (status.ok() || place.empty()) return status;
  return {status.code(), absl::StrCat(place, ": ", status.message())};
}

absl::StatusOr<std::vector<GivenTrace>> ReadGivenTraces(const std::string& value) {
  if (value.starts_with('@')) {
    const std::string path = value.substr(1);
    LORA_ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxListingBytes));
    LORA_ASSIGN_OR_RETURN(const std::vector<Listed> entries, ParseListing(text, path));
    if (entries.empty()) return Invalid(path, " holds no trace");
    return TracesOf(entries);
  }
  LORA_ASSIGN_OR_RETURN(const std::vector<Listed> entries, ParseListing(value, "the argument"));
  if (std::ranges::any_of(entries, &Listed::labelled)) return TracesOf(entries);
  std::string text;
  for (const Listed& entry : entries) absl::StrAppend(&text, entry.text, "\n");
  if (entries.empty() && value.find_first_of("#/") != std::string::npos) {
    return Invalid("the argument is only a comment");
  }
  LORA_ASSIGN_OR_RETURN(transforms::TraceText moves, transforms::ParseTraceText(text));
  return std::vector<GivenTrace>{{std::move(moves)}};
}

}  // namespace lora::mcts
