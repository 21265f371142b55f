// mcts_cli. Results go to standard output; progress and errors go to standard error.

#include <atomic>
#include <chrono>
#include <csignal>

#include "absl/strings/str_replace.h"
#include "ir/problem/file.h"
#include "ir/status.h"
#include "mcts/cli/commands.h"
#include "mcts/learned/examples.h"
#include "mcts/store/work_dir_lock.h"
#include "mcts/study/study.h"
#include "mcts/tuner/file_kind.h"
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

constexpr int kStudySeeds = 5;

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

bool IsLimited(const Flags& flags) { return flags.given.contains("budget") || flags.trials; }

bool AsksForSearch(const Flags& flags) { return IsLimited(flags) || !flags.prefix.empty(); }

absl::StatusOr<std::unique_ptr<profiler::Profiler>> OpenProfiler(const Flags& flags) {
  const profiler::Options options{flags.work_dir, BesideSelf(kWorker), flags.target, flags.jobs,
                                  flags.search.seed};
  LORA_ASSIGN_OR_RETURN(auto opened, team ? profiler::OpenSpreading(*team, flags.problem, options)
                                          : profiler::Open(flags.problem, options));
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

// Fills in what a search needs and the flags leave open.
absl::Status Complete(Flags& flags, const profiler::Platform& platform) {
  const bool is_brief = flags.dump_tree && !IsLimited(flags);
  if (!IsLimited(flags)) flags.budget = is_brief ? kBriefBudget : kDefaultBudget;
  if (is_brief) flags.trials = kBriefTrials;
  if (!is_brief && !flags.out)
    flags.out = FileKindOf(flags.problem).prefix + flags.problem.root.name + ".cu";
  flags.first_mode = FirstMode();
  flags.chat = ChatFromEnvironment(flags.work_dir);
  flags.interrupted = [] { return interrupted.load(); };
  if (flags.rules.reward != RewardKind::kMilestone || !flags.rules.compiled_speedups.empty())
    return {};
  if (!platform.gpu.empty()) return TimeTorchCompile(BesideSelf("lora_python"), flags);
  std::cerr << "With no GPU, torch.compile is taken as 1x eager PyTorch\n";
  return {};
}

absl::Status Search(Flags flags, const Clock& clock) {
  // Before the profiler, whose worker would disturb the other run's timings.
  LORA_ASSIGN_OR_RETURN(const auto lock, LockForSearch(flags.work_dir));
  CatchInterrupts();
  LORA_ASSIGN_OR_RETURN(const auto opened, OpenProfiler(flags));
  LORA_RETURN_IF_ERROR(Complete(flags, opened->platform()));
  auto outcome = Tune(flags.problem, flags, *opened, clock, std::cerr);
  const bool began = !absl::IsInvalidArgument(outcome.status());
  if (!outcome.ok() && began) ReportSearch(flags.problem, flags.work_dir, {}, std::cerr, std::cerr);
  LORA_ASSIGN_OR_RETURN(const TuningReport report, std::move(outcome));
  std::ostream& closing = flags.dump_tree || flags.dump_ir ? std::cerr : std::cout;
  closing << Summary(report) << std::flush;
  ReportSearch(flags.problem, flags.work_dir, report.run, closing, std::cerr);
  if (flags.dump_tree && report.CountTrials() == 0) {
    return Refusal("no trial finished, so there is no tree to show");
  }
  if (!flags.dump_ir) return absl::OkStatus();
  std::vector<GivenTrace> winners;
  for (const emitter::ModulePlan& plan : report.plans) {
    LORA_ASSIGN_OR_RETURN(winners.emplace_back().moves, transforms::ParseTraceText(plan.trace));
  }
  return PrintIr(flags, winners, opened->platform().target);
}

absl::Status PrintTrees(const Flags& flags, const Clock& clock) {
  Entries entries;
  if (!AsksForSearch(flags)) {
    LORA_ASSIGN_OR_RETURN(entries, ReadLastRun(flags.work_dir));
  }
  if (entries.empty()) {
    LORA_RETURN_IF_ERROR(Search(flags, clock));
    LORA_ASSIGN_OR_RETURN(entries, ReadLastRun(flags.work_dir));
  }
  if (entries.empty()) return Refusal("the journal in ", flags.work_dir.string(), " is empty");
  std::cout << DumpTrees(entries, *flags.dump_tree);
  return absl::OkStatus();
}

// With no trace, that is --dump-ir of the root.
absl::Status Apply(const Flags& flags) {
  LORA_ASSIGN_OR_RETURN(ir::Target target,
                        flags.target ? *flags.target : ir::FindTarget(kDefaultArch));
  if (flags.traces.empty()) return PrintIr(flags, {GivenTrace()}, target);
  std::unique_ptr<profiler::Profiler> opened;
  if (flags.measure) {
    LORA_ASSIGN_OR_RETURN(opened, OpenProfiler(flags));
    target = opened->platform().target;
  }
  if (flags.dump_ir) LORA_RETURN_IF_ERROR(PrintIr(flags, flags.traces, target));
  if (flags.measure) return MeasureTraces(flags, *opened);
  return flags.dump_ir && !flags.out ? absl::OkStatus() : ApplyTraces(flags, target);
}

absl::Status Run(const Flags& flags, const Clock& clock) {
  const ir::Problem& problem = flags.problem;
  if (flags.check_flags) return absl::OkStatus();
  if (flags.help || flags.list_passes) {
    std::cout << (flags.help ? kHelp : transforms::DescribePasses());
    return absl::OkStatus();
  }
  if (!flags.replay.empty())
    return PrintReplay(flags.replay, flags, flags.seeds.value_or(1), std::cout);
  if (!flags.examples.empty()) return PrintExamples(problem, flags.examples, std::cout);
  if (flags.report) return ReportLastRun(problem, flags.work_dir, std::cout);
  if (flags.serve || flags.study) {
    LORA_ASSIGN_OR_RETURN(const auto lock, LockForSearch(flags.work_dir));
    LORA_ASSIGN_OR_RETURN(const auto opened, OpenProfiler(flags));
    if (flags.serve) return Serve(flags, *opened, clock);
    return PrintStudy(problem, flags, flags.seeds.value_or(kStudySeeds), *opened, clock, std::cout);
  }
  if (!flags.traces.empty()) return Apply(flags);
  if (flags.dump_tree) return PrintTrees(flags, clock);
  if (!flags.dump_ir || AsksForSearch(flags)) return Search(flags, clock);
  if (flags.dump_ir == IrStage::kLowered) return Apply(flags);
  std::cout << ir::ToString(problem);
  return absl::OkStatus();
}

int Fail(const absl::Status& status, int code) {
  std::cerr << "mcts_cli: " << absl::StrReplaceAll(status.message(), {{"\n", " "}}) << "\n";
  return code;
}

int Main(const std::vector<std::string>& arguments) {
  using std::chrono::steady_clock;  // It ignores changes of the date.
  const Clock clock = [start = steady_clock::now()] {
    return absl::FromChrono(steady_clock::now() - start);
  };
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
