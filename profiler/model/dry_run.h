// Judges a program without a GPU, by interpreting a miniature of its case.

#ifndef PROFILER_MODEL_DRY_RUN_H_
#define PROFILER_MODEL_DRY_RUN_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/problem/problem.h"
#include "profiler/model/assumed_order.h"
#include "profiler/model/cost_model.h"
#include "profiler/result.h"

namespace lora::profiler {

struct DryRun {
  Result result;                  // Without timings.
  std::vector<MaskShares> masks;  // For each family.
};

// Runs `lowered` at `small`, which stands for the size `d`, on the problem's first `families`.
// Rounding errors grow in step with the depth of a sum, so the main GEMM is scaled up until they
// are as large as at `d`. A program that looks at its inputs to choose a path then chooses much as
// it would there.
absl::StatusOr<DryRun> RunDry(const ir::Problem& problem, const ir::Program& lowered,
                              const Miniature& small, int64_t d, size_t families, uint64_t seed);

}  // namespace lora::profiler

#endif  // PROFILER_MODEL_DRY_RUN_H_
