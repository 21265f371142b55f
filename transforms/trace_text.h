// The syntax of a trace: `tile_blocks(main, m=128, n=256); pipeline(main, stages=3)`. It knows no
// pass; transforms/registry.h gives it a meaning.

#ifndef TRANSFORMS_TRACE_TEXT_H_
#define TRANSFORMS_TRACE_TEXT_H_

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace lora::transforms {

struct MoveText {
  std::string pass;
  std::string step;
  std::vector<std::pair<std::string, std::string>> arguments;

  bool operator==(const MoveText&) const = default;
};

using TraceText = std::vector<MoveText>;

// Far more than any plan needs. A trace does not nest, so this is its only limit.
inline constexpr size_t kMaxTraceBytes = size_t{64} << 10;

std::string ToString(const MoveText& move);
std::string ToString(const TraceText& trace);

// Moves are separated by semicolons or white space. The error quotes the text it stopped at.
absl::StatusOr<TraceText> ParseTraceText(const std::string& text);

}  // namespace lora::transforms

#endif  // TRANSFORMS_TRACE_TEXT_H_
