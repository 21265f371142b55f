// Keeps a fixed number of blocks, each of which takes tile after tile. Its producers then copy the
// next tile's operands during this one's epilogue.
//
//   for block in blocks { ... }
//     =>  for first < 132 in blocks { for wave { let block = first + wave * 132; ... } }
//
// Bit-preserving.

#ifndef TRANSFORMS_PIPELINING_PERSIST_H_
#define TRANSFORMS_PIPELINING_PERSIST_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> Persist(ir::Program program, const std::string& step, int blocks);

struct PersistArgs {
  Default<132> blocks;
};
extern const PassOf<PersistArgs> kPersistPass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_PIPELINING_PERSIST_H_
