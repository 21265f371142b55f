// The files of --apply and --subspace, as people type them, or paste them from an emitted file.

#ifndef MCTS_STORE_LISTING_H_
#define MCTS_STORE_LISTING_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "transforms/trace_text.h"

namespace lora::mcts {

inline constexpr size_t kMaxListingBytes = size_t{4} << 20;
inline constexpr size_t kMaxListed = 4096;

// A line without its comment, joined with the lines that continue it.
struct Listed {
  std::string place;  // "FILE:LINE".
  std::string text;
  bool labelled = false;  // It stood after `trace:`, as in the head of an emitted file.
};

// `name` is the file's, for places and errors. docs/cli.md has the rules.
absl::StatusOr<std::vector<Listed>> ParseListing(const std::string& text, const std::string& name);

struct GivenTrace {
  transforms::TraceText moves;
  std::string place;  // "FILE:LINE"; empty for one from the command line.

  // `status`, with the place in front of its message.
  absl::Status Locate(const absl::Status& status) const;
};

// `value` is `@FILE`, one trace, or the head of an emitted file.
absl::StatusOr<std::vector<GivenTrace>> ReadGivenTraces(const std::string& value);

}  // namespace lora::mcts

#endif  // MCTS_STORE_LISTING_H_
