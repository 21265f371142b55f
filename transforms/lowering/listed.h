// Expands the operations of a compacted kernel, in which a thread has one column of the block's
// tile and a list of the rows that are marked in it.

#ifndef TRANSFORMS_LOWERING_LISTED_H_
#define TRANSFORMS_LOWERING_LISTED_H_

#include "ir/program.h"

namespace lora::transforms {

// A listed row, counted from the top of the block's tile, within `AtListedRow`.
inline constexpr char kListedRow[] = "listed_row";

// Makes each thread's list, and runs `rest` unless one of the block's is too long.
ir::Block ExpandCompact(const ir::Program& program, ir::Step& kernel, const ir::Compact& compact,
                        const ir::Block& rest);

// Runs `body` if the list reaches as far as `slot`.
ir::Block AtListedRow(const ir::Expr& slot, const ir::Block& body);

ir::Block ExpandListedMatmul(const ir::Program& program, ir::Step& kernel,
                             const ir::Matmul& matmul);

}  // namespace lora::transforms

#endif  // TRANSFORMS_LOWERING_LISTED_H_
