// --apply: from given traces to a file, and perhaps to measurements, with no search.

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "ir/status.h"
#include "ir/text/print.h"
#include "mcts/cli/commands.h"
#include "mcts/store/publisher.h"
#include "profiler/bottleneck.h"
#include "transforms/lowering/lower.h"
#include "transforms/registry.h"

namespace lora::mcts {
namespace {

using profiler::MathMode;

// One trace in one mode.
struct Measurement {
  size_t trace = 0;
  profiler::Workload workload;
  profiler::Result result;
};

absl::StatusOr<ir::Program> Build(const Flags& flags, const GivenTrace& trace,
                                  const ir::Target& target, IrStage stage = IrStage::kLowered) {
  const absl::StatusOr<transforms::Trace> moves = Resolve(trace.moves);
  if (!moves.ok()) return trace.Locate(moves.status());
  absl::StatusOr<ir::Program> program = transforms::Apply(flags.problem.root, *moves, target);
  if (program.ok() && stage == IrStage::kLowered) program = transforms::Lower(*program, target);
  return program.ok() ? program : trace.Locate(program.status());
}

// A trace's own guard stands, unless the flags ask for more. The record says what then holds, so
// that a search does not keep the file in place of a more accurate one.
absl::StatusOr<Merit> MeritOfTraces(const profiler::Platform& platform, const Flags& flags) {
  const ir::Problem& problem = flags.problem;
  transforms::Tolerance held = ToleranceOf(problem);
  for (const GivenTrace& trace : flags.traces) {
    // One that does not resolve is refused where it is built.
    held = LoosenedFor(Resolve(trace.moves).value_or(transforms::Trace()), held);
    if (((flags.exact || flags.rtol) && held.rtol > problem.rtol) ||
        ((flags.exact || flags.atol) && held.atol > problem.atol)) {
      return trace.Locate(Refusal("its split_precision sees only to rtol ", held.rtol, " and atol ",
                                  held.atol, ", and the flags ask for more"));
    }
  }
  Merit merit = MeritOn(platform, problem, flags.no_library);
  merit.rtol = held.rtol;
  merit.atol = held.atol;
  return merit;
}

// A plan is for tf32 mode if it assumes any arithmetic but fused multiply-adds.
absl::StatusOr<MathMode> ModeOf(const ir::Problem& problem, ir::Program program) {
  std::erase_if(program.assumptions, [](const ir::Expr& assumption) {
    return !absl::StrContains(ToString(assumption), ".arithmetic") ||
           assumption.rhs() == ir::kBlockedFma;
  });
  LORA_ASSIGN_OR_RETURN(const ir::Case fp32,
                        problem.FreeCase(problem.SizesAt(problem.least_d), /*tf32=*/false));
  return ir::CheckAssumptions(program, fp32).ok() ? MathMode::kFp32 : MathMode::kTf32;
}

emitter::ModulePlan PlanOf(const Flags& flags, size_t trace, MathMode mode, ir::Program lowered) {
  return {.name = absl::StrCat(ToString(mode), "_trace_", trace + 1),
          .mode = ToString(mode),
          .lowered = std::move(lowered),
          .trace = ToString(flags.traces[trace].moves)};
}

absl::Status Deliver(const Flags& flags, const std::string& platform,
                     std::vector<emitter::ModulePlan> plans, const Merit& merit) {
  const std::vector<std::string> notes = {platform, "Made by mcts_cli --apply, with no search."};
  LORA_ASSIGN_OR_RETURN(const auto text,
                        EmitWithRecord(flags.problem, notes, std::move(plans), merit));
  if (!flags.out) {
    std::cout << text;
    return absl::OkStatus();
  }
  LORA_ASSIGN_OR_RETURN(std::string baseline, emitter::EmitBaseline(flags.problem));
  Publisher publisher(flags.out, flags.work_dir, std::move(baseline), std::cerr);
  LORA_RETURN_IF_ERROR(publisher.Overwrite(text));
  std::cerr << publisher.outcome() << "\n";
  return absl::OkStatus();
}

std::string CounterTable(const std::vector<profiler::Counters>& kernels) {
  if (kernels.empty()) return "";
  std::string text = absl::StrFormat(
      "  %-31s %7s %6s %5s %5s %6s %5s %5s %9s %9s  %s\n", "counters of the first row, in %", "ms",
      "tensor", "FMA", "issue", "shared", "L2", "DRAM", "conflicts", "occupancy", "bottleneck");
  for (const profiler::Counters& c : kernels) {
    absl::StrAppendFormat(
        &text, "%11s%-22.22s %7.3f %6.1f %5.1f %5.1f %6.1f %5.1f %5.1f %9.1f %9.1f  %s\n", "",
        c.kernel, c.ms, 100 * c.tensor, 100 * c.fma, 100 * c.issue, 100 * c.shared, 100 * c.l2,
        100 * c.dram, 100 * c.bank_conflicts, 100 * c.occupancy, ToString(profiler::Diagnose(c)));
  }
  return text;
}

// A row for each timing, and under it one for each kernel of that call.
std::string TimingTable(MathMode mode, const profiler::Result& result) {
  std::string text = absl::StrCat("  ", ToString(mode), ": ", ToString(result.verdict));
  if (!result.detail.empty()) absl::StrAppend(&text, ": ", result.detail);
  if (Reward(result) > 0) {
    absl::StrAppendFormat(&text, ", %.3fx%s", Reward(result),
                          result.bit_identical ? ", bit-identical" : "");
  }
  if (result.timings.empty()) return text + "\n";
  absl::StrAppendFormat(&text, "\n  %6s %-24s %7s %9s %7s %6s %7s %9s %7s %6s\n", "d",
                        "family, and its kernels", "ms", "reference", "speedup", "blocks",
                        "threads", "registers", "shared", "spills");
  for (const profiler::Timing& timing : result.timings) {
    absl::StrAppendFormat(&text, "  %6d %-24s %7.3f %9.3f %7.3f\n", timing.d, timing.family,
                          timing.ms, timing.reference_ms, timing.reference_ms / timing.ms);
    for (const profiler::KernelRecord& kernel : timing.kernels) {
      absl::StrAppendFormat(&text, "%11s%-22.22s %7.3f %24d %7d %9d %7d %6d\n", "", kernel.name,
                            kernel.ms, kernel.blocks, kernel.threads, kernel.registers,
                            kernel.shared_bytes, kernel.local_bytes);
    }
  }
  return text + CounterTable(result.counters);
}

// Each program that was built, in each mode, at the sizes that its assumptions allow.
absl::StatusOr<std::vector<Measurement>> Measure(
    const std::vector<absl::StatusOr<ir::Program>>& programs, const Flags& flags,
    profiler::Profiler& profiler) {
  const std::vector<int64_t>& sizes = flags.QuotedSizes(flags.problem);
  std::vector<Measurement> all;
  for (const MathMode mode : flags.modes) {
    LORA_ASSIGN_OR_RETURN(const std::vector<ir::Case> cases, profiler.Survey({mode, sizes}));
    for (size_t trace = 0; trace < programs.size(); ++trace) {
      std::vector<int64_t> served;
      for (size_t i = 0; i < sizes.size() && programs[trace].ok(); ++i) {
        if (ir::CheckAssumptions(*programs[trace], cases[i]).ok()) served.push_back(sizes[i]);
      }
      if (!served.empty()) all.push_back({trace, {mode, served, flags.rules.CountersFrom(0)}});
    }
  }
  for (int64_t started = 0, done = 0; done < std::ssize(all);) {
    for (; started < std::ssize(all) && started - done < profiler.Capacity(); ++started) {
      profiler.Submit(started, *programs[all[started].trace], all[started].workload);
    }
    LORA_ASSIGN_OR_RETURN(auto finished, profiler.Await(absl::Seconds(10)));
    if (!finished) continue;
    auto& [trace, workload, result] = all[finished->ticket];
    result = std::move(finished->result);
    std::cerr << absl::StrFormat("[%d/%d] trace %d, %s: %s, %.3fx\n", ++done, all.size(), trace + 1,
                                 ToString(workload.mode), ToString(result.verdict), Reward(result));
  }
  return all;
}

}  // namespace

absl::Status PrintIr(const Flags& flags, const std::vector<GivenTrace>& traces,
                     const ir::Target& target) {
  for (const GivenTrace& trace : traces) {
    LORA_ASSIGN_OR_RETURN(const ir::Program program, Build(flags, trace, target, *flags.dump_ir));
    std::cout << (&trace == &traces[0] ? "" : "\n") << ir::ToString(program);
  }
  return absl::OkStatus();
}

absl::Status ApplyTraces(const Flags& flags, const ir::Target& target) {
  std::vector<emitter::ModulePlan> plans;
  for (size_t trace = 0; trace < flags.traces.size(); ++trace) {
    LORA_ASSIGN_OR_RETURN(ir::Program lowered, Build(flags, flags.traces[trace], target));
    LORA_ASSIGN_OR_RETURN(const MathMode mode, ModeOf(flags.problem, lowered));
    plans.push_back(PlanOf(flags, trace, flags.mode.value_or(mode), std::move(lowered)));
  }
  LORA_ASSIGN_OR_RETURN(const Merit merit, MeritOfTraces({.target = target}, flags));
  return Deliver(flags, "NOT MEASURED. Scheduled for " + target.Name() + ".", plans, merit);
}

absl::Status MeasureTraces(const Flags& flags, profiler::Profiler& profiler) {
  const profiler::Platform& platform = profiler.platform();
  LORA_ASSIGN_OR_RETURN(Merit merit, MeritOfTraces(platform, flags));
  std::vector<absl::StatusOr<ir::Program>> programs;
  programs.reserve(flags.traces.size());
  for (const auto& trace : flags.traces) programs.push_back(Build(flags, trace, platform.target));
  LORA_ASSIGN_OR_RETURN(const auto measurements, Measure(programs, flags, profiler));

  std::vector<emitter::ModulePlan> plans;
  int failures = 0;
  for (size_t trace = 0; trace < programs.size(); ++trace) {
    std::string tables;
    bool failed = false;
    for (const auto& [measured, workload, result] : measurements) {
      if (measured != trace) continue;
      tables += TimingTable(workload.mode, result);
      failed |= Reward(result) == 0;
      if (Reward(result) == 0) continue;
      plans.push_back(PlanOf(flags, trace, workload.mode, *programs[trace]));
      plans.back().notes = DescribeTimings(result, !platform.gpu.empty());
      for (const int64_t d : workload.d) {
        double& best = merit.speedups[SpeedupKey(workload.mode, d)];
        best = std::max(best, Speedup(result, d).value_or(Reward(result)));
      }
    }
    failures += failed || tables.empty() ? 1 : 0;
    if (tables.empty()) tables = "  not run: its assumptions exclude every size\n";
    if (!programs[trace].ok())
      tables = absl::StrCat("  refused: ", programs[trace].status().message(), "\n");
    std::cout << "Trace " << trace + 1 << ": " << ToString(flags.traces[trace].moves) << "\n"
              << tables;
  }
  if (flags.out && !plans.empty()) {
    LORA_RETURN_IF_ERROR(Deliver(flags, DescribePlatform(platform), plans, merit));
  }
  return Require(failures == 0, failures, " of ", programs.size(), " traces did not pass");
}

}  // namespace lora::mcts
