// mcts_cli. Results go to standard output; progress and errors go to standard error.

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/strings/str_replace.h"
#include "ir/problem/file.h"
#include "ir/status.h"
#include "mcts/advice/chat.h"
#include "mcts/cli/apply.h"
#include "mcts/cli/compiled.h"
#include "mcts/cli/flags.h"
#include "mcts/cli/help.h"
#include "mcts/cli/replay.h"
#include "mcts/cli/serve.h"
#include "mcts/cli/study.h"
#include "mcts/learned/examples.h"
#include "mcts/report/report.h"
#include "mcts/store/journal.h"
#include "mcts/store/work_dir_lock.h"
#include "mcts/tuner/file_kind.h"
#include "mcts/tuner/summary.h"
#include "mcts/tuner/tuning_run.h"
#include "profiler/mpi/launch.h"
#include "profiler/mpi/serving.h"
#include "profiler/mpi/spreading.h"
#include "profiler/open.h"
#include "transforms/registry.h"

namespace lora::mcts {
namespace {

constexpr char kWorker[] = "lora_worker";
constexpr char kDefaultArch[] = "sm_86";
constexpr absl::Duration kDefaultBudget = absl::Minutes(20);

// The search that --dump-tree makes when there is none to show.
constexpr absl::Duration kBriefBudget = absl::Seconds(60);
constexpr int kBriefTrials = 12;

constexpr int kFailed = 1;
constexpr int kBadFlags = 2;

std::atomic<bool> interrupted = false;
profiler::Team* team = nullptr;  // The other ranks, under mpirun.

void CatchInterrupts() {
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { interrupted = true; });
}

std::filesystem::path BesideSelf(const char* name) {
  std::error_code ignored;  // Whoever needs the file says so if it is not there.
  return std::filesystem::read_symlink("/proc/self/exe", ignored).replace_filename(name);
}

bool IsLimited(const Flags& flags) { return flags.budget || flags.trials; }

bool AsksForSearch(const Flags& flags) { return IsLimited(flags) || !flags.prefix.empty(); }

absl::StatusOr<ir::Target> TargetOf(const Flags& flags) {
  return flags.target ? *flags.target : ir::FindTarget(kDefaultArch);
}

absl::StatusOr<std::unique_ptr<profiler::Profiler>> OpenProfiler(const ir::Problem& problem,
                                                                 const Flags& flags) {
  const profiler::Options options{.work_dir = flags.work_dir,
                                  .worker = BesideSelf(kWorker),
                                  .target = flags.target,
                                  .jobs = flags.jobs,
                                  .seed = flags.search.seed};
  LORA_ASSIGN_OR_RETURN(auto opened, team ? profiler::OpenSpreading(*team, problem, options)
                                          : profiler::Open(problem, options));
  const profiler::Platform& platform = opened->platform();
  if (!platform.notice.empty()) std::cerr << platform.notice << "\n";
  std::cerr << DescribePlatform(platform) << "\n";
  return opened;
}

// NVIDIA's containers set the first variable, and the second overrules it.
profiler::MathMode FirstMode() {
  const auto is = [](const char* name, std::string_view value) {
    const char* found = std::getenv(name);
    return found != nullptr && found == value;
  };
  const bool tf32 = is("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "1") && !is("NVIDIA_TF32_OVERRIDE", "0");
  return tf32 ? profiler::MathMode::kTf32 : profiler::MathMode::kFp32;
}

TuningOptions OptionsOf(const ir::Problem& problem, const Flags& flags) {
  const char* prefix = FileKindOf(problem).prefix;
  TuningOptions options{.out = flags.out.value_or(prefix + problem.root.name + ".cu"),
                        .work_dir = flags.work_dir,
                        .budget = flags.budget.value_or(absl::InfiniteDuration()),
                        .trials = flags.trials,
                        .search = flags.search,
                        .priors = flags.priors,
                        .rules = {flags.reward, flags.counters},
                        .prefix = flags.prefix,
                        .subspace = flags.subspace,
                        .warm_start = flags.warm_start,
                        .cold_start = flags.cold_start,
                        .sizes = flags.sizes,
                        .modes = flags.Modes(),
                        .first_mode = FirstMode(),
                        .no_library = flags.no_library,
                        .chat = ChatFromEnvironment(flags.work_dir),
                        .interrupted = [] { return interrupted.load(); }};
  if (IsLimited(flags)) return options;
  options.budget = kDefaultBudget;
  if (flags.dump_tree) {
    options.budget = kBriefBudget;
    options.trials = kBriefTrials;
    options.out = flags.out;
  }
  return options;
}

absl::Status SetMilestones(const ir::Problem& problem, const Flags& flags,
                           const profiler::Platform& platform, TrialRules& rules) {
  const std::vector<int64_t>& sizes = flags.sizes.empty() ? problem.quoted_d : flags.sizes;
  for (const profiler::MathMode mode : flags.Modes()) {
    double& speedup = rules.compiled_speedups[mode] = flags.compiled_speedup.value_or(1);
    const bool times = !flags.compiled_speedup && !platform.gpu.empty();
    if (times) {
      LORA_ASSIGN_OR_RETURN(speedup,
                            TimeTorchCompile(mode, sizes[sizes.size() / 2], flags.work_dir));
    }
    std::cerr << "In " << ToString(mode) << " mode, torch.compile "
              << (times ? "measures " : "is taken as ") << speedup << "x eager PyTorch\n";
  }
  return absl::OkStatus();
}

absl::Status PrintIr(const ir::Problem& problem, const std::vector<GivenTrace>& traces,
                     const ir::Target& target, IrStage stage) {
  for (const GivenTrace& trace : traces) {
    const absl::StatusOr<std::string> text = DumpIr(problem, trace.moves, target, stage);
    if (!text.ok()) return trace.Locate(text.status());
    std::cout << (&trace == &traces[0] ? "" : "\n") << *text;
  }
  return absl::OkStatus();
}

absl::Status Search(const ir::Problem& problem, const Flags& flags, const Clock& clock) {
  // Before the profiler, whose worker would disturb the other run's timings.
  LORA_ASSIGN_OR_RETURN(const auto lock, LockForSearch(flags.work_dir));
  CatchInterrupts();
  LORA_ASSIGN_OR_RETURN(const auto opened, OpenProfiler(problem, flags));
  TuningOptions options = OptionsOf(problem, flags);
  if (flags.reward == RewardKind::kMilestone) {
    LORA_RETURN_IF_ERROR(SetMilestones(problem, flags, opened->platform(), options.rules));
  }
  auto outcome = Tune(problem, options, *opened, clock, std::cerr);
  const bool began = !absl::IsInvalidArgument(outcome.status());
  if (!outcome.ok() && began) ReportSearch(problem, flags.work_dir, {}, std::cerr, std::cerr);
  LORA_ASSIGN_OR_RETURN(const TuningReport report, std::move(outcome));
  std::ostream& closing = flags.dump_tree || flags.dump_ir ? std::cerr : std::cout;
  closing << Summary(report) << std::flush;
  ReportSearch(problem, flags.work_dir, report.run, closing, std::cerr);
  if (flags.dump_tree && CountTrials(report.trees) == 0) {
    return Refusal("no trial finished, so there is no tree to show");
  }
  if (!flags.dump_ir) return absl::OkStatus();
  std::vector<GivenTrace> winners;
  for (const emitter::ModulePlan& plan : report.plans) {
    LORA_ASSIGN_OR_RETURN(winners.emplace_back().moves, transforms::ParseTraceText(plan.trace));
  }
  return PrintIr(problem, winners, opened->platform().target, *flags.dump_ir);
}

absl::Status PrintTrees(const ir::Problem& problem, const Flags& flags, const Clock& clock) {
  Entries entries;
  if (!AsksForSearch(flags)) {
    LORA_ASSIGN_OR_RETURN(entries, ReadLastRun(flags.work_dir));
  }
  if (entries.empty()) {
    LORA_RETURN_IF_ERROR(Search(problem, flags, clock));
    LORA_ASSIGN_OR_RETURN(entries, ReadLastRun(flags.work_dir));
  }
  if (entries.empty()) return Refusal("the journal in ", flags.work_dir.string(), " is empty");
  std::cout << DumpTrees(entries, *flags.dump_tree);
  return absl::OkStatus();
}

absl::Status Apply(const ir::Problem& problem, const Flags& flags) {
  std::unique_ptr<profiler::Profiler> opened;
  LORA_ASSIGN_OR_RETURN(ir::Target target, TargetOf(flags));
  if (flags.measure) {
    LORA_ASSIGN_OR_RETURN(opened, OpenProfiler(problem, flags));
    target = opened->platform().target;
  }
  if (flags.dump_ir) {
    LORA_RETURN_IF_ERROR(PrintIr(problem, flags.traces, target, *flags.dump_ir));
  }
  if (flags.measure) return MeasureTraces(problem, flags, *opened, std::cout, std::cerr);
  if (flags.dump_ir && !flags.out) return absl::OkStatus();
  return ApplyTraces(problem, flags, target, std::cout, std::cerr);
}

absl::Status ServeOrStudy(const ir::Problem& problem, const Flags& flags, const Clock& clock) {
  LORA_ASSIGN_OR_RETURN(const auto lock, LockForSearch(flags.work_dir));
  LORA_ASSIGN_OR_RETURN(const auto opened, OpenProfiler(problem, flags));
  if (flags.study) return PrintStudy(problem, flags, *opened, clock, std::cout);
  return Serve(problem, flags, *opened, clock, std::cin, std::cout);
}

absl::Status Run(const Flags& flags, const Clock& clock) {
  if (flags.check_flags) return absl::OkStatus();
  if (flags.help || flags.list_passes) {
    std::cout << (flags.help ? Help() : transforms::DescribePasses());
    return absl::OkStatus();
  }
  if (!flags.replay.empty()) return PrintReplay(flags, std::cout);
  const ir::Problem problem = flags.Problem();
  if (!flags.examples.empty()) return PrintExamples(problem, flags.examples, std::cout);
  if (flags.report) return ReportLastRun(problem, flags.work_dir, std::cout);
  if (flags.serve || flags.study) return ServeOrStudy(problem, flags, clock);
  if (!flags.traces.empty()) return Apply(problem, flags);
  if (flags.dump_tree) return PrintTrees(problem, flags, clock);
  if (!flags.dump_ir || AsksForSearch(flags)) return Search(problem, flags, clock);
  if (flags.dump_ir == IrStage::kScheduled) {
    std::cout << ir::ToString(problem);
    return absl::OkStatus();
  }
  LORA_ASSIGN_OR_RETURN(const ir::Target target, TargetOf(flags));
  return PrintIr(problem, {GivenTrace()}, target, *flags.dump_ir);
}

int Fail(const absl::Status& status, int code) {
  std::cerr << "mcts_cli: " << absl::StrReplaceAll(status.message(), {{"\n", " "}}) << "\n";
  return code;
}

int Main(const std::vector<std::string>& arguments) {
  const SteadyClock clock;
  std::signal(SIGXFSZ, SIG_IGN);  // Past `ulimit -f`, a write then fails as on a full disk.
  const auto link = profiler::JoinRanks(BesideSelf("lora_mpi.so"));
  if (!link.ok()) return Fail(link.status(), kFailed);
  if (*link && (*link)->rank() > 0) {
    CatchInterrupts();
    profiler::ServeRankZero(**link, BesideSelf(kWorker), interrupted);
    return 0;
  }
  std::optional<profiler::Team> others;
  if (*link) team = &others.emplace(**link, std::cerr);

  const absl::StatusOr<Flags> flags = ParseFlags(arguments);
  if (!flags.ok()) return Fail(flags.status(), kBadFlags);
  absl::Status status = Run(*flags, clock);
  if (!std::cout.flush()) status.Update(absl::UnavailableError("cannot write to standard output"));
  return status.ok() ? 0 : Fail(status, kFailed);
}

}  // namespace
}  // namespace lora::mcts

int main(int argc, char** argv) { return lora::mcts::Main({argv + 1, argv + argc}); }
