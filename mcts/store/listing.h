// The files of --apply and --subspace, as people type them, or paste them from an emitted file.

#ifndef MCTS_STORE_LISTING_H_
#define MCTS_STORE_LISTING_H_

#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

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

}  // namespace lora::mcts

#endif  // MCTS_STORE_LISTING_H_
