// Schedules of the LoRA problem for the profiler's tests.

#ifndef TEST_PROFILER_PROGRAMS_H_
#define TEST_PROFILER_PROGRAMS_H_

#include <string>

#include "absl/strings/substitute.h"
#include "ir/problem/problem.h"
#include "test/support/status.h"
#include "transforms/lowering/lower.h"
#include "transforms/registry.h"

namespace lora::test {

// The main GEMM as a small kernel, for sizes whose order is one chain.
inline constexpr char kSmallKernel[] =
    "tile_blocks(main, m=64, n=64); tile_warps(main, m=32, n=32); tile_threads(main, m=4, n=8);"
    "tile_reduction(main, k=16); stage_shared(main); stage_registers(main);";

// The main GEMM split by `arguments`, with every step a small kernel.
// `guard` is the pass that deals with flagged outputs.
inline std::string SplitPlan(const std::string& arguments, bool tf32 = false,
                             const std::string& guard = "predict") {
  std::string trace = "fuse(main); split_precision(main, " + arguments + ");" + guard + "(main);";
  if (guard == "repair") {
    trace +=
        "tile_blocks(main_repair, m=256, n=32); deal_columns(main_repair); "
        "tile_reduction(main_repair);";
  }
  for (const char* step : {"main_fast", "main"}) {
    trace += absl::Substitute("tile_blocks($0, m=32, n=32); tile_warps($0, m=32, n=32);", step);
  }
  trace += "tensor_cores(main_fast);";
  trace += tf32 ? "tensor_cores(main, rounding=away);" : "tile_threads(main, m=4, n=8);";
  for (const char* step : {"main_fast", "main"}) {
    trace +=
        absl::Substitute("tile_reduction($0, k=32); stage_shared($0); stage_registers($0);", step);
  }
  return trace;
}

inline ir::Target Sm86() { return Must(ir::FindTarget("sm_86")); }

inline ir::Program Lowered(const std::string& trace) {
  const ir::Program scheduled =
      Must(transforms::Apply(ir::LoraProblem().root, Must(transforms::ParseTrace(trace)), Sm86()));
  return Must(transforms::Lower(scheduled, Sm86()));
}

}  // namespace lora::test

#endif  // TEST_PROFILER_PROGRAMS_H_
