#include "profiler/model/estimating.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/time/clock.h"
#include "emitter/module.h"
#include "ir/status.h"
#include "profiler/compile/compiler.h"
#include "profiler/jobs.h"
#include "profiler/model/assumed_order.h"
#include "profiler/model/cost_model.h"
#include "profiler/model/dry_run.h"
#include "profiler/protocol.h"

namespace lora::profiler {
namespace {

Result Failure(Verdict verdict, int64_t d, absl::string_view cause) {
  return {verdict, absl::StrCat("d = ", d, ": ", cause.substr(0, cause.find('\n')))};
}

double TotalMs(const std::vector<KernelRecord>& steps) {
  double ms = 0;
  for (const KernelRecord& step : steps) ms += step.ms;
  return ms;
}

class EstimatingProfiler : public Profiler {
 public:
  EstimatingProfiler(ir::Problem problem, Platform platform, int jobs, uint64_t seed,
                     std::unique_ptr<WorkFolder> folder, std::unique_ptr<Compiler> compiler)
      : problem_(std::move(problem)),
        platform_(std::move(platform)),
        jobs_(jobs),
        seed_(seed),
        folder_(std::move(folder)),
        compiler_(std::move(compiler)),
        queue_(jobs) {}

  ~EstimatingProfiler() override { mailbox_.Abandon(); }

  const Platform& platform() const override { return platform_; }
  int Capacity() const override { return jobs_; }

  absl::StatusOr<std::vector<ir::Case>> Survey(const Workload& workload) override {
    std::vector<ir::Case> cases;
    for (const int64_t d : workload.d) {
      LORA_ASSIGN_OR_RETURN(cases.emplace_back(),
                            AssumedCase(problem_, d, workload.mode, platform_.target));
    }
    return cases;
  }

  void Submit(int64_t ticket, const ir::Program& lowered, const Workload& workload) override {
    queue_.Post([this, ticket, lowered, workload, wanted = mailbox_.Wanted()] {
      if (!wanted.stop_requested())
        mailbox_.Deliver(ticket, Try(lowered, workload, wanted), wanted);
    });
  }

  absl::StatusOr<std::optional<Finished>> Await(absl::Duration timeout) override {
    return mailbox_.Await(timeout);
  }

  void Abandon() override { mailbox_.Abandon(); }

  absl::StatusOr<std::vector<Result>> Compare(const std::vector<ir::Program>& finalists,
                                              const Workload& workload,
                                              absl::Duration timeout) override {
    std::vector<Result> results(finalists.size());
    LORA_RETURN_IF_ERROR(ForEachInParallel(
        finalists.size(), jobs_, absl::Now() + timeout, [&](size_t i, const std::stop_token& stop) {
          LORA_ASSIGN_OR_RETURN(results[i], Try(finalists[i], workload, stop));
          return absl::OkStatus();
        }));
    return results;
  }

 private:
  absl::StatusOr<Result> Try(const ir::Program& lowered, const Workload& workload,
                             const std::stop_token& stop) {
    LORA_ASSIGN_OR_RETURN(const std::vector<ir::Case> cases, Survey(workload));
    Result result = {.bit_identical = true};
    const size_t families = std::min(protocol::kTimedFamilies, problem_.families.size());
    std::map<std::vector<int64_t>, DryRun> by_kind;
    std::vector<const DryRun*> by_case;
    for (size_t i = 0; i < cases.size(); ++i) {
      if (stop.stop_requested()) return absl::CancelledError("abandoned");
      const int64_t d = workload.d[i];
      if (const absl::Status met = ir::CheckAssumptions(lowered, cases[i]); !met.ok()) {
        return Failure(Verdict::kRefused, d, met.message());
      }
      const absl::StatusOr<Miniature> small = Shrink(problem_, lowered, d, cases[i]);
      if (!small.ok()) return Failure(Verdict::kRefused, d, small.status().message());
      const auto [entry, is_new] = by_kind.try_emplace(KindOf(*small));
      DryRun& dry_run = entry->second;
      if (is_new) {
        LORA_ASSIGN_OR_RETURN(dry_run, RunDry(problem_, lowered, *small, d, families, seed_));
      }
      const Result& check = dry_run.result;
      if (check.verdict != Verdict::kPassed) return Failure(check.verdict, small->d, check.detail);
      result.bit_identical &= check.bit_identical;
      by_case.push_back(&dry_run);
    }

    LORA_ASSIGN_OR_RETURN(const Compiled compiled, Compile(lowered, stop));
    if (compiled.failure) return *compiled.failure;
    for (size_t i = 0; i < cases.size(); ++i) {
      LORA_ASSIGN_OR_RETURN(const auto reference,
                            Estimate(problem_.root, {}, cases[i], workload.mode, platform_.target));
      for (size_t f = 0; f < families; ++f) {
        const auto steps = Estimate(lowered, compiled.kernels, cases[i], workload.mode,
                                    platform_.target, by_case[i]->masks[f]);
        if (!steps.ok()) return Failure(Verdict::kRefused, workload.d[i], steps.status().message());
        result.timings.push_back({workload.d[i], problem_.families[f].name, TotalMs(*steps),
                                  TotalMs(reference), *steps});
      }
    }
    return result;
  }

  // Equal for miniatures of which one check is enough.
  static std::vector<int64_t> KindOf(const Miniature& small) {
    std::vector<int64_t> kind = {small.d};
    for (const auto& [name, order] : small.values.orders) kind.push_back(order.chains);
    return kind;
  }

  absl::StatusOr<Compiled> Compile(const ir::Program& lowered, const std::stop_token& stop) {
    const absl::StatusOr<std::string> text = emitter::EmitCandidate(lowered);
    if (text.ok()) return compiler_->Compile(*text, stop);
    return Compiled{Result{Verdict::kCompileError, std::string(text.status().message())}};
  }

  const ir::Problem problem_;
  const Platform platform_;
  const int jobs_;
  const uint64_t seed_;
  const std::unique_ptr<WorkFolder> folder_;
  const std::unique_ptr<Compiler> compiler_;
  Mailbox mailbox_;
  JobQueue queue_;  // Last, so that its threads end before what they use.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Profiler>> OpenEstimating(const ir::Problem& problem,
                                                         const ir::Target& target, int jobs,
                                                         uint64_t seed,
                                                         std::unique_ptr<WorkFolder> folder,
                                                         const std::string& reason) {
  LORA_ASSIGN_OR_RETURN(auto compiler,
                        Compiler::Create(*folder, {.arch = target.arch, .loadable = false}));
  Platform platform{.toolchain = compiler->version(),
                    .timer = "model",
                    .notice = absl::StrCat("Times are a model's estimates for ", target.Name(),
                                           ", not measurements: ", reason),
                    .target = target};
  return std::make_unique<EstimatingProfiler>(problem, std::move(platform), jobs, seed,
                                              std::move(folder), std::move(compiler));
}

}  // namespace lora::profiler
