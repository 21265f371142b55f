// Merges a low-rank term into the matrix beside it, where both multiply the same right operand.
//
//   P X + A (Q X)   =>   (P + A Q) X
//
// Approximating: the sums round differently, which the check rejects on inputs of unit scale.

#ifndef TRANSFORMS_GRAPH_MERGE_H_
#define TRANSFORMS_GRAPH_MERGE_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

// `step` is the one that adds the two GEMMs.
absl::StatusOr<ir::Program> Merge(ir::Program program, const std::string& step);

extern const PassOf<> kMergePass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_GRAPH_MERGE_H_
