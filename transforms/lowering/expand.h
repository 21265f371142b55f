// Turns a block's tile operations into what each thread does of them, as their layouts say.

#ifndef TRANSFORMS_LOWERING_EXPAND_H_
#define TRANSFORMS_LOWERING_EXPAND_H_

#include "absl/status/statusor.h"
#include "ir/program.h"

namespace lora::transforms {

absl::StatusOr<ir::Step> Expand(const ir::Program& program, ir::Step kernel);

}  // namespace lora::transforms

#endif  // TRANSFORMS_LOWERING_EXPAND_H_
