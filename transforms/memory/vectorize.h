// Widens a kernel's accesses to as many as four elements, where layouts keep them side by side.
//
//   copy s <- X[kt, bn]   =>   copy s x4 <- X[kt, bn] x4;  assume n % 4 == 0
//
// Shared memory is aligned by construction. Global memory is only if sizes and chain bounds are, so
// other sizes keep to single elements there, which neighbouring lanes still take side by side.
//
// Bit-preserving, under the assumptions of divisibility that it adds.

#ifndef TRANSFORMS_MEMORY_VECTORIZE_H_
#define TRANSFORMS_MEMORY_VECTORIZE_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

enum class GlobalVectors {
  kNone,      // But in scratch that is aligned by construction.
  kStraight,  // Not in a copy that transposes, which can then still be asynchronous.
  kAll,
};

absl::StatusOr<ir::Program> Vectorize(ir::Program program, const std::string& step,
                                      GlobalVectors global);

struct VectorizeArgs {
  Default<GlobalVectors::kAll> global;
};
extern const PassOf<VectorizeArgs> kVectorizePass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_MEMORY_VECTORIZE_H_
