// Whole CUDA files: a candidate for the profiler, and the PyTorch extension that ships.

#ifndef EMITTER_MODULE_H_
#define EMITTER_MODULE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/problem/problem.h"
#include "ir/program.h"

namespace lora::emitter {

// One plan, free of PyTorch. It exports `extern "C" const lora::runtime::Plan* lora_plan()`.
absl::StatusOr<std::string> EmitCandidate(const ir::Program& lowered);

struct ModulePlan {
  std::string name;  // An identifier, such as "fp32_aligned_chains".
  std::string mode;  // The math mode that it was found for: "fp32" or "tf32".
  ir::Program lowered;
  std::string trace;
  std::vector<std::string> notes;  // What was measured, a line each, for the file's head.
};

struct Module {
  std::vector<std::string> notes;  // Where the file comes from: GPU, toolchain, seed.
  std::vector<ModulePlan> plans;
  bool prefer_generated = false;  // The library computes the main GEMM only as a last resort.
};

// The extension, with `forward` and `plan`. A problem that does not follow the reference has
// nothing to probe or choose: its file is one plan, exported as a candidate is.
absl::StatusOr<std::string> EmitModule(const ir::Problem& problem, const Module& module);

// The file that makes the root program's library calls and nothing else.
absl::StatusOr<std::string> EmitBaseline(const ir::Problem& problem);

}  // namespace lora::emitter

#endif  // EMITTER_MODULE_H_
