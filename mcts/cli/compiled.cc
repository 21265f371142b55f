#include "mcts/cli/compiled.h"

#include <string>
#include <system_error>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "ir/status.h"
#include "profiler/compile/process.h"
#include "profiler/compile/work_folder.h"

namespace lora::mcts {
namespace {

// Starts the Python whose PyTorch the worker links, with lora_mcts on its path. Whatever builds the
// worker writes it.
std::filesystem::path PythonScript() {
  std::error_code ignored;  // Starting it then fails, and says so.
  return std::filesystem::read_symlink("/proc/self/exe", ignored).replace_filename("lora_python");
}

}  // namespace

absl::StatusOr<double> TimeTorchCompile(profiler::MathMode mode, int64_t d,
                                        const std::filesystem::path& work_dir) {
  LORA_ASSIGN_OR_RETURN(const auto folder, profiler::WorkFolder::Create(work_dir));
  LORA_ASSIGN_OR_RETURN(const std::filesystem::path home, folder->Subfolder("python"));
  const profiler::Command command{.arguments = {PythonScript(), "-m", "lora_mcts.tools.compiled",
                                                ToString(mode), absl::StrCat(d)},
                                  .folder = home};
  std::string complaint;
  if (const auto python = profiler::Process::Start(command); python.ok()) {
    const absl::StatusOr<profiler::Exit> exit = (*python)->Wait(absl::Now() + absl::Minutes(3));
    const std::vector<std::string> lines =
        absl::StrSplit((*python)->Output(), '\n', absl::SkipWhitespace());
    complaint = lines.empty() ? std::string(exit.status().message()) : lines.back();
    double speedup = 0;
    if (exit.ok() && exit->success && absl::SimpleAtod(complaint, &speedup)) return speedup;
  } else {
    complaint = std::string(python.status().message());
  }
  return Refusal("cannot time torch.compile (", complaint, "); give --compiled-speedup");
}

}  // namespace lora::mcts
