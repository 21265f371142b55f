// Decides when a plan holds its scratch memory: from the first step that touches it to the last.

#ifndef EMITTER_SCRATCH_H_
#define EMITTER_SCRATCH_H_

#include <vector>

#include "ir/program.h"

namespace lora::emitter {

// One request to the host. It points into the program.
struct Allocation {
  // Several if they are small and one step zeroes them all, which then takes a single fill.
  std::vector<const ir::Buffer*> buffers;
  const ir::Step* zeroed_by = nullptr;  // That step, which does nothing else.
  const ir::Step* first = nullptr;      // It is made before this step, and any fork there,
  const ir::Step* last = nullptr;       // and released after this one, and its join.
  bool under_mask = false;              // Only if the mask of its one step is set.

  ir::Expr Elements() const;  // Counted in words.
};

// Leaves out the buffers that no step touches.
std::vector<Allocation> PlanScratch(const ir::Program& lowered);

// How far the next buffer of an allocation starts from `buffer`.
ir::Expr PaddedSpan(const ir::Buffer& buffer);

// The buffer that decides whether a library step runs; null if it always does.
const ir::Buffer* LibraryMask(const ir::Program& lowered, const ir::Step& step);

}  // namespace lora::emitter

#endif  // EMITTER_SCRATCH_H_
