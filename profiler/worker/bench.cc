#include "profiler/worker/bench.h"

#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <tuple>
#include <utility>

#include "emitter/runtime/core.h"
#include "emitter/runtime/torch_host.h"
#include "emitter/runtime/torch_probe.h"
#include "profiler/worker/check.h"
#include "profiler/worker/counter_reader.h"
#include "profiler/worker/device.h"

namespace lora::profiler::worker {
namespace {

using Clock = std::chrono::steady_clock;
using Outputs = std::vector<Guarded>;

constexpr int kRuns = 3;
constexpr int kReferenceRuns = 5;
constexpr int kRoundsAtLength = 15;
constexpr auto kReferenceLife = std::chrono::seconds(30);

// So many times slower than the reference, a plan is timed once; or only in its checked call.
constexpr double kSlow = 2.5;
constexpr double kHopeless = 6;

// Of the samples that have a time: a plan must never look free because CUPTI lost a record.
Sample Median(std::vector<Sample> samples) {
  std::erase_if(samples, [](const Sample& sample) { return sample.ms <= 0; });
  if (samples.empty()) throw std::runtime_error("the timer recorded nothing of a call");
  const auto middle = samples.begin() + samples.size() / 2;
  std::nth_element(samples.begin(), middle, samples.end(),
                   [](const Sample& a, const Sample& b) { return a.ms < b.ms; });
  return std::move(*middle);
}

double Speedup(const Result& result) {
  double logarithms = 0;
  for (const Timing& timing : result.timings)
    logarithms += std::log(timing.reference_ms / timing.ms);
  return std::exp(logarithms / static_cast<double>(result.timings.size()));
}

struct Candidate {
  int index = 0;
  const runtime::Plan* plan = nullptr;
  Result result{.bit_identical = true};
  std::vector<Sample> samples;  // On the current inputs, from the checked call on.

  bool alive() const { return result.verdict == Verdict::kPassed; }

  void Fail(Result failure, const std::string& where) {
    result = std::move(failure);
    result.detail = where + ": " + result.detail;
  }
};

// One draw of inputs, and what a call on them needs.
struct Round {
  const protocol::Request& request;
  const protocol::Instance& instance;
  const protocol::Family& family;
  const std::vector<ir::Order>& orders;
  Inputs inputs;

  std::string Where() const { return "d = " + std::to_string(instance.d) + ", " + family.name; }

  Outputs PoisonedOutputs(at::Device device) const {
    Outputs outputs;
    for (const protocol::Matrix& output : instance.outputs) outputs.emplace_back(output, device);
    return outputs;
  }

  cudaError_t Launch(const runtime::Plan& plan, const Outputs& outputs, runtime::Host& host) const {
    std::vector<float*> buffers;
    for (const auto* given : {&inputs.buffers(), &outputs}) {
      for (const Guarded& buffer : *given) buffers.push_back(buffer.data());
    }
    return plan.run(
        {instance.sizes.data(), orders.data(), buffers.data(), /*stream=*/nullptr, &host});
  }
};

class TorchBench : public Bench {
 public:
  TorchBench(Device device, std::function<void(int)> announce)
      : device_(std::move(device)), announce_(std::move(announce)) {
    device_.hello.timer = device_.timer->Name();
  }

  const protocol::Hello& hello() const override { return device_.hello; }

  protocol::Reply Serve(const protocol::Request& request) override {
    LimitMemory(device_, request);
    at::globalContext().setAllowTF32CuBLAS(request.tf32);
    at::Generator generator = at::globalContext().defaultGenerator(device_.id);
    generator.set_current_seed(request.seed);

    protocol::Reply reply;
    for (const protocol::Instance& instance : request.instances) {
      announce_(protocol::kLibrary);
      reply.orders.push_back(Orders(instance, request.tf32));
    }
    std::vector<Candidate> candidates;
    candidates.reserve(request.plans.size());
    for (size_t i = 0; i < request.plans.size(); ++i) {
      candidates.push_back(Load(request, static_cast<int>(i), reply.orders));
    }
    // The hardest family comes first, at every size, so that a wrong plan is dropped early.
    for (size_t f = 0; f < request.instances.at(0).families.size(); ++f) {
      for (size_t i = 0; i < request.instances.size() && AnyAlive(candidates); ++i) {
        const protocol::Instance& instance = request.instances[i];
        const protocol::Family& family = instance.families[f];
        const Round round{request, instance, family, reply.orders[i],
                          Inputs(instance, family, device_.id)};
        CheckAll(round, candidates);
        if (f < protocol::kTimedFamilies && AnyAlive(candidates)) TimeAll(round, candidates);
      }
    }
    for (Candidate& candidate : candidates) {
      if (candidate.alive() && request.counters_from > 0 &&
          Speedup(candidate.result) >= request.counters_from) {
        ReadCounters(request, reply.orders[0], candidate);
      }
      reply.results.push_back(std::move(candidate.result));
    }
    return reply;
  }

 private:
  static bool AnyAlive(const std::vector<Candidate>& candidates) {
    return std::any_of(candidates.begin(), candidates.end(), std::mem_fn(&Candidate::alive));
  }

  std::vector<ir::Order> Orders(const protocol::Instance& instance, bool tf32) {
    std::vector<ir::Order> orders = instance.orders;
    for (const protocol::Site& site : instance.sites) {
      const auto [entry, is_new] = orders_.try_emplace({tf32, site.rows, site.depth, site.cols});
      if (is_new) entry->second = runtime::ProbeOrder(site.rows, site.depth, site.cols, device_.id);
      orders.push_back(entry->second);
    }
    return orders;
  }

  // The candidate has failed already if it cannot serve one of the instances.
  Candidate Load(const protocol::Request& request, int index,
                 const std::vector<std::vector<ir::Order>>& orders) {
    announce_(index);
    Candidate candidate{.index = index};
    // It is never unloaded: CUPTI would give its kernels' names to those of a later one.
    void* library = dlopen(request.plans[index].c_str(), RTLD_NOW | RTLD_LOCAL);
    void* entry = library != nullptr ? dlsym(library, "lora_plan") : nullptr;
    if (entry == nullptr) {
      candidate.Fail({Verdict::kCompileError, dlerror()}, "loading");
    } else {
      candidate.plan = reinterpret_cast<const runtime::Plan* (*)()>(entry)();
    }
    for (size_t i = 0; i < orders.size() && candidate.alive(); ++i) {
      const protocol::Instance& instance = request.instances[i];
      if (const char* unmet = candidate.plan->unmet({instance.sizes.data(), orders[i].data()})) {
        candidate.Fail({Verdict::kRefused, std::string("unmet: ") + unmet},
                       "d = " + std::to_string(instance.d));
      }
    }
    announce_(protocol::kLibrary);
    return candidate;
  }

  // Adds a sample, or fails the candidate if it cannot be launched. A fault is thrown.
  void Run(const Round& round, Candidate& candidate, const Outputs& outputs, runtime::Host& host) {
    announce_(candidate.index);
    try {
      cudaError_t error = cudaSuccess;
      candidate.samples.push_back(
          device_.timer->Time([&] { error = round.Launch(*candidate.plan, outputs, host); }));
      if (error != cudaSuccess) {
        cudaGetLastError();  // Or PyTorch's next launch would report it.
        candidate.Fail(Failure(Verdict::kRefused, "cannot launch: ", cudaGetErrorString(error)),
                       round.Where());
      }
    } catch (const c10::OutOfMemoryError&) {
      candidate.Fail({Verdict::kRefused, "needs too much scratch memory"}, round.Where());
    } catch (const std::exception& error) {
      throw std::runtime_error(round.Where() + ": " + error.what());
    }
    announce_(protocol::kLibrary);
  }

  void Check(const Round& round, Candidate& candidate, const std::vector<Expected>& expected) {
    const Outputs outputs = round.PoisonedOutputs(device_.id);
    GuardingHost host(device_.id);
    candidate.samples.clear();
    Run(round, candidate, outputs, host);
    if (!candidate.alive()) return;

    std::vector<Guarded> all = round.inputs.buffers();
    all.insert(all.end(), outputs.begin(), outputs.end());
    all.insert(all.end(), host.scratch().begin(), host.scratch().end());
    std::optional<Result> found = CheckZones(all);
    if (!found) found = round.inputs.CheckUnchanged();
    if (!found) found = CheckScratchSize(host.peak(), round.instance);
    const protocol::Request& request = round.request;
    for (size_t i = 0; i < outputs.size() && !found; ++i) {
      const at::Tensor& actual = outputs[i].values();
      const Result result =
          request.error_ratio > 0
              ? CheckErrorRatio(actual, expected[i], request.error_ratio)
              : CheckValues(actual, expected[i].reference, request.rtol, request.atol);
      candidate.result.bit_identical &= result.bit_identical;
      if (result.verdict != Verdict::kPassed) found = result;
    }
    if (found) candidate.Fail(*found, round.Where());
  }

  void CheckAll(const Round& round, std::vector<Candidate>& candidates) {
    const std::vector<Expected> expected = round.inputs.Expect(round.request, round.instance);
    for (Candidate& candidate : candidates) {
      if (!candidate.alive()) continue;
      Check(round, candidate, expected);
      if (!candidate.alive()) round.inputs.Restore();
    }
  }

  Sample TimeReference(const Round& round) {
    return device_.timer->Time([&] { round.inputs.Reference(round.instance.reference); });
  }

  double RecentReferenceMs(const Round& round) {
    auto& [ms, expiry] = references_[{round.request.tf32, round.instance.sizes, round.family.name}];
    if (Clock::now() >= expiry) {
      std::vector<Sample> samples(kReferenceRuns);
      for (Sample& sample : samples) sample = TimeReference(round);
      ms = Median(std::move(samples)).ms;
      expiry = Clock::now() + kReferenceLife;
    }
    return ms;
  }

  // The checked call has warmed the plan up, and tells how many more it deserves.
  static int RunsFor(const Candidate& candidate, double reference_ms) {
    const double slowdown = candidate.samples.front().busy_ms / reference_ms;
    if (slowdown > kHopeless) return 0;
    return slowdown > kSlow ? 1 : kRuns;
  }

  void TimeAll(const Round& round, std::vector<Candidate>& candidates) {
    const Outputs outputs = round.PoisonedOutputs(device_.id);
    const auto run = [&](Candidate& candidate) {
      runtime::TorchHost host(device_.id);
      if (candidate.alive()) Run(round, candidate, outputs, host);
    };
    double reference_ms = 0;
    if (round.request.at_length) {
      std::vector<Sample> reference(kRoundsAtLength);
      for (size_t turn = 0; turn < reference.size(); ++turn) {
        reference[turn] = TimeReference(round);
        // A GPU at its power limit is slower after some kernels than others, so the order rotates.
        for (size_t i = 0; i < candidates.size(); ++i) {
          run(candidates[(turn + i) % candidates.size()]);
        }
      }
      reference_ms = Median(std::move(reference)).ms;
    } else {
      reference_ms = RecentReferenceMs(round);
      for (Candidate& candidate : candidates) {
        if (!candidate.alive()) continue;
        for (int left = RunsFor(candidate, reference_ms); left > 0; --left) run(candidate);
      }
    }
    for (Candidate& candidate : candidates) {
      if (!candidate.alive()) continue;
      // The checked call also poisoned its scratch memory, so it counts only if it is the only one.
      if (candidate.samples.size() > 1) candidate.samples.erase(candidate.samples.begin());
      Sample sample = Median(std::move(candidate.samples));
      candidate.result.timings.push_back({round.instance.d, round.family.name, sample.ms,
                                          reference_ms, std::move(sample.kernels)});
    }
  }

  // Throws if they are not to be had, which ends the worker: it may have left CUPTI in any state.
  void ReadCounters(const protocol::Request& request, const std::vector<ir::Order>& orders,
                    Candidate& candidate) {
    announce_(protocol::kCounters);
    if (device_.hello.timer != "cupti") throw std::runtime_error("CUPTI is not to be had");
    const protocol::Instance& instance = request.instances[0];
    const Round round{request, instance, instance.families[0], orders,
                      Inputs(instance, instance.families[0], device_.id)};
    const Outputs outputs = round.PoisonedOutputs(device_.id);
    Require(cudaDeviceSynchronize(), "drawing inputs");
    device_.timer->Record(false);
    if (counters_ == nullptr) counters_ = CounterReader::Open();
    const auto call = [&] {
      runtime::TorchHost host(device_.id);
      Require(round.Launch(*candidate.plan, outputs, host), "launching");
    };
    candidate.result.counters = counters_->Read(call, candidate.result.timings[0].kernels);
    device_.timer->Record(true);
  }

  Device device_;
  std::unique_ptr<CounterReader> counters_;  // Opened when first needed.
  std::function<void(int)> announce_;
  // By math mode and shape.
  std::map<std::tuple<bool, int64_t, int64_t, int64_t>, ir::Order> orders_;
  // By math mode, sizes and family: a time, and until when it may be used.
  std::map<std::tuple<bool, std::vector<int64_t>, std::string>,
           std::pair<double, Clock::time_point>>
      references_;
};

}  // namespace

std::unique_ptr<Bench> Bench::Open(bool on_cpu, std::function<void(int)> announce) {
  return std::make_unique<TorchBench>(on_cpu ? OpenCpu() : OpenGpu(), std::move(announce));
}

}  // namespace lora::profiler::worker
