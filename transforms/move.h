// Moves and traces, and their text: `tile_blocks(main, m=128, n=256); pipeline(main, stages=3)`.

#ifndef TRANSFORMS_MOVE_H_
#define TRANSFORMS_MOVE_H_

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

std::string ToString(const Move& move);
std::string ToString(const Trace& trace);

// Moves are separated by semicolons or white space. The error quotes the text it stopped at.
absl::StatusOr<Trace> ParseTrace(const std::string& text);

}  // namespace lora::transforms

#endif  // TRANSFORMS_MOVE_H_
