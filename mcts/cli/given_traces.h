// The traces that an --apply gives.

#ifndef MCTS_CLI_GIVEN_TRACES_H_
#define MCTS_CLI_GIVEN_TRACES_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "transforms/trace_text.h"

namespace lora::mcts {

struct GivenTrace {
  transforms::TraceText moves;
  std::string place;  // "FILE:LINE"; empty for one from the command line.

  // `status`, with the place in front of its message.
  absl::Status Locate(const absl::Status& status) const;
};

// `value` is `@FILE`, one trace, or the head of an emitted file.
absl::StatusOr<std::vector<GivenTrace>> ReadGivenTraces(const std::string& value);

}  // namespace lora::mcts

#endif  // MCTS_CLI_GIVEN_TRACES_H_
