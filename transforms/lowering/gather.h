// Expands the GEMMs of a compacted kernel, which load their operands as they go: of a, only the
// listed rows.

#ifndef TRANSFORMS_LOWERING_GATHER_H_
#define TRANSFORMS_LOWERING_GATHER_H_

#include "ir/program.h"

namespace lora::transforms {

ir::Block ExpandListedMatmul(const ir::Program& program, ir::Step& kernel,
                             const ir::Matmul& matmul);

}  // namespace lora::transforms

#endif  // TRANSFORMS_LOWERING_GATHER_H_
