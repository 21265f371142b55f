// The parts of a program that split_precision has made, for the passes that build on them.

#ifndef TRANSFORMS_SUPPORT_FAST_PATH_H_
#define TRANSFORMS_SUPPORT_FAST_PATH_H_

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/scalar.h"

namespace lora::transforms {

// What a fast path reports in place of 1, if it has marked an output whose row or column lost bits
// in packing. Only a form whose words can serve a repair does so.
inline constexpr float kBitsLost = 2;

struct FastPath {
  ir::Step* clear;  // Zeroes the cells' flags.
  ir::Step* fast;
  ir::Step* exact;  // Runs under those cells, and is still open or the library's.
  ir::Map* report;  // Ends `fast`: sets the cells of the outputs that it has marked.
  // They write the operands of `fast`, one right after the other. None are open if the scans do.
  std::vector<ir::Step*> packs;
};

// Refused unless `exact` runs under a mask that a fast path sets, and no step of it is a kernel
// yet.
absl::StatusOr<FastPath> FindFastPath(ir::Program& program, const std::string& exact);

// Declares a scratch buffer that starts each call as zeros.
ir::Buffer DeclareCleared(ir::Program& program, const FastPath& path, const std::string& wanted,
                          ir::Layout layout);

// The first `shape` of a buffer, which may be broadcast to cover that.
inline ir::View Over(const ir::Buffer& buffer, const ir::Coordinates& shape) {
  return {buffer.name, {{{0, shape[ir::kRows]}, {0, shape[ir::kCols]}}}};
}

inline ir::Coordinates ShapeOf(const ir::View& view) {
  return {view.ranges[ir::kRows].extent, view.ranges[ir::kCols].extent};
}

// The layout of one element for each cell of a matrix of that shape.
ir::Layout CellLayout(const ir::Coordinates& shape, std::array<int, 2> cell);

// One element for each cell of a buffer of such a layout.
ir::View EachCell(const ir::Buffer& cells);

// The layout of one element, which covers any shape.
inline ir::Layout FlagLayout() { return ir::Layout::Strided({1, 0}, {1, 0}); }

// Has the open step run only if `flag`, a buffer of that layout, is set.
void MaskWhole(ir::Step& step, const ir::Buffer& flag);

// Raises each element of `out` to the greatest magnitude of the values that share its address.
inline ir::Map AbsMax(ir::View out, const ir::Scalar& value) {
  return ReductionOf(ir::Combiner::kAbsMax, std::move(out), value);
}

}  // namespace lora::transforms

#endif  // TRANSFORMS_SUPPORT_FAST_PATH_H_
