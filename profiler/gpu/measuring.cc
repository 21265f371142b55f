#include "profiler/gpu/measuring.h"

#include <algorithm>
#include <mutex>
#include <random>
#include <utility>

#include "absl/time/clock.h"
#include "emitter/module.h"
#include "ir/status.h"
#include "profiler/compile/compiler.h"
#include "profiler/jobs.h"
#include "profiler/request.h"

namespace lora::profiler {
namespace {

// The driver sets local memory aside for every thread that the GPU can hold: half a gigabyte at
// this size on an H100. A kernel that spills so much would not win anyway.
constexpr int64_t kMaxLocalBytes = 2048;

// Compiled candidates that may wait for each GPU while every compiler is busy.
constexpr int kBacklog = 2;

// CUPTI's count of local memory need not include a kernel's stack, where spills go; ptxas's does.
void AddSpills(const Compiled& plan, Result& result) {
  for (Timing& timing : result.timings) {
    for (KernelRecord& kernel : timing.kernels) {
      const std::string name = kernel.name.substr(kernel.name.rfind(':') + 1);
      if (const KernelRecord* compiled = FindKernel(plan.kernels, name)) {
        kernel.local_bytes = std::max(kernel.local_bytes, compiled->local_bytes);
      }
    }
  }
}

class MeasuringProfiler : public Profiler {
 public:
  MeasuringProfiler(ir::Problem problem, Platform platform, int jobs, uint64_t seed,
                    std::unique_ptr<WorkFolder> folder, std::unique_ptr<Compiler> compiler,
                    std::unique_ptr<WorkerPool> workers)
      : problem_(std::move(problem)),
        platform_(std::move(platform)),
        jobs_(jobs),
        folder_(std::move(folder)),
        compiler_(std::move(compiler)),
        workers_(std::move(workers)),
        seeds_(seed),
        gpus_(workers_->size()),
        compilers_(jobs) {}

  ~MeasuringProfiler() override {
    mailbox_.Abandon();
    closing_.request_stop();
  }

  const Platform& platform() const override { return platform_; }
  int Capacity() const override { return jobs_ + kBacklog * workers_->size(); }

  absl::StatusOr<std::vector<ir::Case>> Survey(const Workload& workload) override {
    LORA_ASSIGN_OR_RETURN(const protocol::Reply reply, Ask(workload, {}, closing_.get_token()));
    std::vector<ir::Case> cases;
    for (size_t i = 0; i < workload.d.size(); ++i) {
      cases.push_back({problem_.SizesAt(workload.d[i])});
      for (size_t site = 0; site < problem_.root.orders.size(); ++site) {
        cases.back().orders[problem_.root.orders[site].name] = reply.orders[i][site];
      }
    }
    return cases;
  }

  void Submit(int64_t ticket, const ir::Program& lowered, const Workload& workload) override {
    compilers_.Post([this, ticket, lowered, workload, wanted = mailbox_.Wanted()] {
      if (wanted.stop_requested()) return;
      const absl::StatusOr<Compiled> compiled = Compile(lowered, wanted);
      if (!compiled.ok()) return mailbox_.Deliver(ticket, compiled.status(), wanted);
      if (compiled->failure) return mailbox_.Deliver(ticket, *compiled->failure, wanted);
      gpus_.Post([this, ticket, workload, wanted, plan = *compiled] {
        if (!wanted.stop_requested()) mailbox_.Deliver(ticket, Try(plan, workload), wanted);
      });
    });
  }

  absl::StatusOr<std::optional<Finished>> Await(absl::Duration timeout) override {
    return mailbox_.Await(timeout);
  }

  void Abandon() override { mailbox_.Abandon(); }

  absl::StatusOr<std::vector<Result>> Compare(const std::vector<ir::Program>& finalists,
                                              const Workload& workload,
                                              absl::Duration timeout) override {
    const absl::Time deadline = absl::Now() + timeout;
    std::vector<Compiled> compiled(finalists.size());
    LORA_RETURN_IF_ERROR(ForEachInParallel(
        finalists.size(), jobs_, deadline, [&](size_t i, const std::stop_token& stop) {
          LORA_ASSIGN_OR_RETURN(compiled[i], Compile(finalists[i], stop));
          return absl::OkStatus();
        }));
    std::vector<std::string> plans;
    for (const Compiled& finalist : compiled) {
      if (!finalist.failure) plans.push_back(finalist.binary);
    }
    protocol::Reply reply;
    LORA_RETURN_IF_ERROR(
        ForEachInParallel(1, 1, deadline, [&](size_t, const std::stop_token& stop) {
          LORA_ASSIGN_OR_RETURN(reply, Ask(workload, plans, stop, /*at_length=*/true));
          return absl::OkStatus();
        }));
    for (size_t i = 0; i < compiled.size(); ++i) {
      if (const auto& failure = compiled[i].failure) {
        reply.results.insert(reply.results.begin() + i, *failure);
      }
      AddSpills(compiled[i], reply.results[i]);
    }
    return reply.results;
  }

 private:
  absl::StatusOr<Compiled> Compile(const ir::Program& lowered, const std::stop_token& stop) {
    const absl::StatusOr<std::string> text = emitter::EmitCandidate(lowered);
    if (!text.ok()) {
      return Compiled{Result{Verdict::kCompileError, std::string(text.status().message())}};
    }
    LORA_ASSIGN_OR_RETURN(Compiled compiled, compiler_->Compile(*text, stop));
    for (const KernelRecord& kernel : compiled.kernels) {
      if (kernel.local_bytes <= kMaxLocalBytes) continue;
      compiled.failure = Result{
          Verdict::kRefused, absl::StrCat("spills ", kernel.local_bytes,
                                          " bytes for each thread; the limit is ", kMaxLocalBytes)};
    }
    return compiled;
  }

  // An abandoned trial runs to its end, which comes sooner than a new worker would.
  absl::StatusOr<Result> Try(const Compiled& plan, const Workload& workload) {
    LORA_ASSIGN_OR_RETURN(protocol::Reply reply,
                          Ask(workload, {plan.binary}, closing_.get_token()));
    AddSpills(plan, reply.results.front());
    return std::move(reply.results.front());
  }

  absl::StatusOr<protocol::Reply> Ask(const Workload& workload, std::vector<std::string> plans,
                                      const std::stop_token& stop, bool at_length = false) {
    LORA_ASSIGN_OR_RETURN(protocol::Request request, MakeRequest(problem_, workload));
    request.plans = std::move(plans);
    request.at_length = at_length;
    request.seed = NextSeed();
    return workers_->Ask(std::move(request), stop);
  }

  uint64_t NextSeed() {
    const std::lock_guard lock(seeds_mutex_);
    return seeds_();
  }

  const ir::Problem problem_;
  const Platform platform_;
  const int jobs_;
  const std::unique_ptr<WorkFolder> folder_;
  const std::unique_ptr<Compiler> compiler_;
  const std::unique_ptr<WorkerPool> workers_;

  std::mutex seeds_mutex_;
  std::mt19937_64 seeds_;

  Mailbox mailbox_;
  std::stop_source closing_;
  // Last, so that their threads end before what they use; the compilers post to the GPUs.
  JobQueue gpus_;
  JobQueue compilers_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Profiler>> OpenMeasuring(const ir::Problem& problem,
                                                        const ir::Target& target, int jobs,
                                                        uint64_t seed,
                                                        std::unique_ptr<WorkFolder> folder,
                                                        std::unique_ptr<WorkerPool> workers) {
  const protocol::Hello& hello = workers->hello();
  LORA_ASSIGN_OR_RETURN(auto compiler, Compiler::Create(*folder, {.arch = hello.arch}));
  Platform platform{.gpu = hello.gpu,
                    .toolchain = absl::StrCat(compiler->version(), ", ", hello.library),
                    .timer = hello.timer,
                    .notice = workers->notice(),
                    .target = target};
  return std::make_unique<MeasuringProfiler>(problem, std::move(platform), jobs, seed,
                                             std::move(folder), std::move(compiler),
                                             std::move(workers));
}

}  // namespace lora::profiler
