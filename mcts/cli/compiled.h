// The bar for the highest milestone.

#ifndef MCTS_CLI_COMPILED_H_
#define MCTS_CLI_COMPILED_H_

#include <cstdint>
#include <filesystem>

#include "absl/status/statusor.h"
#include "profiler/profiler.h"

namespace lora::mcts {

// torch.compile's speedup over the reference. Only Python can run it.
absl::StatusOr<double> TimeTorchCompile(profiler::MathMode mode, int64_t d,
                                        const std::filesystem::path& work_dir);

}  // namespace lora::mcts

#endif  // MCTS_CLI_COMPILED_H_
