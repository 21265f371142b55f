// Moves and traces, and their text: `tile_blocks(main, m=128, n=256); pipeline(main, stages=3)`.

#ifndef TRANSFORMS_MOVE_H_
#define TRANSFORMS_MOVE_H_

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace lora::transforms {

// One application of a pass to a step. An argument that is left out takes the pass's default.
struct Move {
  std::string pass;
  std::string step;
  std::vector<std::pair<std::string, std::string>> arguments;

  bool operator==(const Move&) const = default;
};

using Trace = std::vector<Move>;

// Far more than any plan needs. A trace does not nest, so this is its only limit.
inline constexpr size_t kMaxTraceBytes = size_t{64} << 10;

std::string ToString(const Move& move);
std::string ToString(const Trace& trace);

// Moves are separated by semicolons or white space. The error quotes the text it stopped at.
absl::StatusOr<Trace> ParseTrace(const std::string& text);

}  // namespace lora::transforms

#endif  // TRANSFORMS_MOVE_H_
