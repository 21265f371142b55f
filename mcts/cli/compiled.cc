// Times torch.compile, which only Python can run.

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "ir/status.h"
#include "mcts/cli/commands.h"
#include "profiler/compile/process.h"
#include "profiler/compile/work_folder.h"

namespace lora::mcts {

absl::Status TimeTorchCompile(const std::filesystem::path& python, Flags& flags) {
  const auto refuse = [](absl::string_view cause) {
    return Refusal("cannot time torch.compile (", cause, "); give --compiled-speedup");
  };
  const std::vector<int64_t>& sizes = flags.QuotedSizes(flags.problem);
  for (const profiler::MathMode mode : flags.modes) {
    LORA_ASSIGN_OR_RETURN(const auto folder, profiler::WorkFolder::Create(flags.work_dir));
    const std::string d = absl::StrCat(sizes[sizes.size() / 2]);
    const auto timer = profiler::Process::Start(
        {{python, "-m", "lora_mcts.tools.compiled", ToString(mode), d}, folder->path()});
    if (!timer.ok()) return refuse(timer.status().message());
    const absl::StatusOr<profiler::Exit> exit = (*timer)->Wait(absl::Now() + absl::Minutes(3));
    const std::vector<std::string> lines =
        absl::StrSplit((*timer)->Output(), '\n', absl::SkipWhitespace());
    if (lines.empty()) return refuse(exit.status().message());
    double& speedup = flags.rules.compiled_speedups[mode];
    if (!exit.ok() || !exit->success || !absl::SimpleAtod(lines.back(), &speedup))
      return refuse(lines.back());
    std::cerr << "In " << ToString(mode) << " mode, torch.compile measures " << speedup
              << "x eager PyTorch\n";
  }
  return absl::OkStatus();
}

}  // namespace lora::mcts
