// Which thread handles which element of a tile. Layouts here are those of register tiles.

#ifndef TRANSFORMS_SUPPORT_DISTRIBUTION_H_
#define TRANSFORMS_SUPPORT_DISTRIBUTION_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/layout.h"
#include "ir/ops/instruction.h"
#include "ir/program.h"

namespace lora::transforms {

inline int64_t ExtentOf(const ir::Mode& mode) { return *mode.extent.constant(); }

// `layout` without its modes of extent 1.
ir::Layout Tidy(ir::Layout layout);

// The first `extent` coordinates along `dim`. Refused unless every thread has a share in them.
absl::StatusOr<ir::Layout> Truncate(ir::Layout layout, int dim, int64_t extent);

// The layout of the part of a register buffer that `view` shows.
absl::StatusOr<ir::Layout> LayoutOfPart(const ir::Buffer& buffer, const ir::View& view);

// The modes that are left once the first ones have made up `extent`.
std::vector<ir::Mode> Beyond(const std::vector<ir::Mode>& modes, int64_t extent);

// `atom` repeated by the modes `outer`. Their slots are numbered afresh, `first_dim`'s first.
ir::Layout Repeat(ir::Layout atom, const std::array<std::vector<ir::Mode>, 2>& outer,
                  int first_dim);

// Whether a thread holds the same coordinates in both.
bool SameThreads(const ir::Layout& a, const ir::Layout& b);

// How many coordinates along `dim` one thread holds.
int64_t SlotCount(const ir::Layout& layout, int dim);
// The `index`th of them, counted from the thread's first.
ir::Expr SlotCoordinate(const ir::Layout& layout, int dim, const ir::Expr& index);
// The coordinate that `slot` holds, counted from the thread's first.
ir::Expr CoordinateOfSlot(const ir::Layout& layout, int dim, const ir::Expr& slot);
// The first coordinate that a thread holds.
ir::Expr ThreadCoordinate(const ir::Layout& layout, int dim, const ir::Expr& warp,
                          const ir::Expr& lane);

// Who does which element of `map`: the holders of its register operands or, if it has none, threads
// side by side along its source.
absl::StatusOr<ir::Layout> Distribute(const ir::Program& program, const ir::Step& kernel,
                                      const ir::Map& map);

// The dimension along which the first global buffer that the step reads is contiguous.
int SourceDim(const ir::Program& program, const ir::Step& step);

// A warp's `m` x `n` elements, with its lanes side by side along `along`, and each with a vector if
// it has elements enough.
absl::StatusOr<ir::Layout> LanesAlong(int along, int m, int n);

// The output, then the inputs.
std::vector<ir::View> ViewsOf(const ir::Map& map);

}  // namespace lora::transforms

#endif  // TRANSFORMS_SUPPORT_DISTRIBUTION_H_
