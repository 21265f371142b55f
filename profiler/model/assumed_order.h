// The orders that a library is taken to follow on a GPU that is not there to ask.

#ifndef PROFILER_MODEL_ASSUMED_ORDER_H_
#define PROFILER_MODEL_ASSUMED_ORDER_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "ir/case.h"
#include "ir/problem/problem.h"
#include "ir/target.h"
#include "profiler/profiler.h"

namespace lora::profiler {

// A mix of the kinds that cuBLAS has shown, so that a search covers them. The emitted file does not
// rely on it: it probes where it runs.
absl::StatusOr<ir::Case> AssumedCase(const ir::Problem& problem, int64_t d, MathMode mode,
                                     const ir::Target& target);

struct Miniature {
  int64_t d = 0;
  ir::Case values;
};

// A case small enough for the interpreter that stands for `full`, the case at `d`. It has the same
// kinds of order and the same remainder by 4, meets the assumptions of `program`, and is as ragged
// as they allow. Large fixed sizes shrink too.
absl::StatusOr<Miniature> Shrink(const ir::Problem& problem, const ir::Program& program, int64_t d,
                                 const ir::Case& full);

}  // namespace lora::profiler

#endif  // PROFILER_MODEL_ASSUMED_ORDER_H_
