// The lists of a compacted kernel. Each panel has one, of the rows that are marked in it. A panel
// of one column is a thread's, and a wider one a warp's.

#ifndef TRANSFORMS_LOWERING_LISTED_H_
#define TRANSFORMS_LOWERING_LISTED_H_

#include "ir/program.h"

namespace lora::transforms {

// A listed row, counted from the top of the block's tile, after `ListedRow`.
inline constexpr char kListedRow[] = "listed_row";

// Makes the lists, and runs `rest` unless one of the block's is too long.
ir::Block ExpandCompact(const ir::Program& program, ir::Step& kernel, const ir::Compact& compact,
                        const ir::Block& rest);

// Threads trade single columns. This is the warp at whose place in the sums' layout a thread's
// columns stand, and the column itself where it has just one.
ir::Expr ColumnWarp(const ir::Step& kernel);
ir::Expr DealtColumn();

// Names the thread's `index`th row. After the end of the list, that is row 0.
ir::Let ListedRow(const ir::Expr& index);

// Whether the list reaches as far as `position`.
ir::Expr IsInList(const ir::Expr& position);

// Runs `body` if the list has an `index`th row for the thread, which holds its part of `sums`.
ir::Block AtListedRow(const ir::Layout& sums, const ir::Expr& index, const ir::Block& body);

}  // namespace lora::transforms

#endif  // TRANSFORMS_LOWERING_LISTED_H_
