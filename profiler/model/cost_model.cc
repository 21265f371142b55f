#include "profiler/model/cost_model.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ir/launch.h"
#include "ir/scalar.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "profiler/compile/compiler.h"
#include "profiler/model/warp_trace.h"

namespace lora::profiler {
namespace {

// Datasheet rates of a typical card.
struct Rates {
  int arch;
  double cycles_per_ms;
  double scalar_fmas;          // For each SM and cycle.
  double tensor_fmas;          // The same, in TF32.
  double integer_tensor_fmas;  // The same, in words of four int8.
  double dram_bytes_per_ms;
  // The shares of those peaks that cuBLAS reaches, where they have been measured.
  double library_scalar_share = 0.7;
  double library_tensor_share = 0.7;
};

constexpr std::array<Rates, 6> kRates = {{
    {70, 1.53e6, 64, 0, 0, 0.90e9},                     // V100
    {75, 1.59e6, 64, 0, 0, 0.32e9},                     // T4
    {80, 1.41e6, 64, 512, 512, 1.56e9},                 // A100
    {86, 1.70e6, 128, 128, 256, 0.94e9, 0.67, 0.97},    // RTX 3090
    {89, 2.52e6, 128, 128, 256, 1.01e9},                // RTX 4090
    {90, 1.83e6, 128, 1024, 1024, 3.35e9, 0.83, 0.75},  // H100
}};

constexpr double kIssueSlotsPerCycle = 4;
constexpr double kL2BytesPerCycle = 24;  // For each SM.
constexpr double kDramShareOfPeak = 0.85;
constexpr double kLaunchMs = 0.004;
// The share of the time of an SM's other units that the busiest one fails to hide.
constexpr double kUnhidden = 0.15;
// So many bytes spilled by each thread double a kernel's time.
constexpr double kSpillBytesThatDouble = 256;

// A newer architecture is taken for the last one listed.
const Rates& RatesOf(const ir::Target& target) {
  const auto found = std::find_if(kRates.rbegin(), kRates.rend(),
                                  [&](const Rates& rates) { return rates.arch <= target.arch; });
  return found == kRates.rend() ? kRates.front() : *found;
}

template <size_t N>
double Overlapped(const std::array<double, N>& times) {
  double sum = 0;
  for (const double time : times) sum += time;
  const double longest = *std::max_element(times.begin(), times.end());
  return longest + kUnhidden * (sum - longest);
}

// Those of the global buffers that `step` names.
absl::StatusOr<double> BufferBytes(const ir::Program& program, const ir::Step& step,
                                   const ir::Case& values) {
  std::set<std::string> names;
  ir::ForEachView(step.body, [&](const ir::View& view) { names.insert(view.buffer); });
  ir::ForEach<ir::Call>(step.body, [&](const ir::Call& call) {
    for (const ir::Operand& operand : call.operands) names.insert(operand.buffer);
  });
  double bytes = 0;
  for (const ir::Buffer& buffer : ir::Globals(program)) {
    if (!names.contains(buffer.name)) continue;
    LORA_ASSIGN_OR_RETURN(const int64_t elements, ir::Evaluate(buffer.layout.Span(), values));
    bytes += elements * ir::BytesOf(buffer.type);
  }
  return bytes;
}

// Of a step that works for `ms`, and meanwhile moves `bytes` to or from DRAM.
double StepMs(double ms, double bytes, size_t launches, const Rates& rates) {
  return launches * kLaunchMs +
         Overlapped<2>({ms, bytes / (kDramShareOfPeak * rates.dram_bytes_per_ms)});
}

// The library's time for the step's GEMM, if it has one.
absl::StatusOr<double> GemmMs(const ir::Program& program, const ir::Step& step,
                              const ir::Case& values, MathMode mode, const ir::Target& target) {
  const auto* matmul = ir::FindFirst<ir::Matmul>(step.body);
  if (matmul == nullptr) return 0.0;
  LORA_ASSIGN_OR_RETURN(const int64_t fmas, ir::Evaluate(matmul->a.ranges[ir::kRows].extent *
                                                             matmul->a.ranges[ir::kCols].extent *
                                                             matmul->b.ranges[ir::kCols].extent,
                                                         values));
  const Rates& rates = RatesOf(target);
  const ir::ElementType type = ir::FindGlobal(program, matmul->a.buffer)->type;
  const bool on_tensor_cores = mode == MathMode::kTf32 || ir::Is16Bit(type);
  const double rate = std::max(
      rates.library_scalar_share * rates.scalar_fmas,
      on_tensor_cores ? rates.library_tensor_share * rates.tensor_fmas * ir::PerWord(type) : 0);
  return fmas / (rate * target.sms * rates.cycles_per_ms);
}

absl::StatusOr<KernelRecord> EstimateLibrary(const ir::Program& program, const ir::Step& step,
                                             const ir::Case& values, MathMode mode,
                                             const ir::Target& target, double active) {
  LORA_ASSIGN_OR_RETURN(const double ms, GemmMs(program, step, values, mode, target));
  LORA_ASSIGN_OR_RETURN(const double bytes, BufferBytes(program, step, values));
  // Small buffers are zeroed by one call.
  const bool zeroes = step.body[0].As<ir::Map>() != nullptr && IsZero(*step.body[0].As<ir::Map>());
  return KernelRecord{
      .name = "library " + step.name,
      .ms = StepMs(active * ms, active * bytes, zeroes ? 1 : step.body.size(), RatesOf(target))};
}

// The cycles that one SM takes for `blocks` blocks at once.
double WaveCycles(const WarpDemand& warp, int warps, double blocks, const Rates& rates) {
  const double one_block =
      warps *
      Overlapped<4>({warp.issue_slots / kIssueSlotsPerCycle,
                     warp.scalar_fmas / rates.scalar_fmas +
                         warp.tensor_fmas / std::max(1.0, rates.tensor_fmas) +
                         warp.integer_tensor_fmas / std::max(1.0, rates.integer_tensor_fmas),
                     warp.wavefronts, warp.global_bytes / kL2BytesPerCycle});
  // A block's warps stall together, and only other blocks fill the gap.
  const double idle_schedulers = std::max(1.0, kIssueSlotsPerCycle / warps);
  const double alone = one_block * idle_schedulers + warp.stall_cycles;
  return std::max(blocks * one_block + kUnhidden * warp.stall_cycles, alone);
}

// The share of the blocks of `step` that its masks let run.
double ActiveShare(const ir::Program& program, const ir::Step& step, const MaskShares& masks) {
  double share = 1;
  for (const std::string& name : MasksOf(program, step)) {
    if (masks.contains(name)) share *= masks.at(name);
  }
  return share;
}

absl::StatusOr<KernelRecord> EstimateKernel(const ir::Program& program, const ir::Step& step,
                                            std::span<const KernelRecord> compiled,
                                            const ir::Case& values, const ir::Target& target,
                                            double active) {
  const KernelRecord* resources = FindKernel(compiled, step.name + "_kernel");
  if (resources == nullptr)
    return Invalid("ptxas reports no kernel for the step `", step.name, "`");
  KernelRecord record{.name = step.name,
                      .blocks = 1,
                      .threads = ir::Threads(step),
                      .registers = resources->registers,
                      .shared_bytes = ir::SharedBytes(step),
                      .local_bytes = resources->local_bytes};
  for (const ir::Expr& extent : ir::Grid(step)) {
    LORA_ASSIGN_OR_RETURN(const int64_t blocks, ir::Evaluate(extent, values));
    record.blocks *= blocks;
  }
  const int resident =
      ir::ResidentBlocks(target, record.threads, record.registers, record.shared_bytes);
  if (resident < 1) return Refusal("no block of `", step.name, "` fits an SM of ", target.Name());

  const Rates& rates = RatesOf(target);
  double asked_bytes = 0;
  const auto cycles_of = [&](int64_t blocks, bool masks_set) {
    if (blocks == 0) return 0.0;
    const WarpDemand warp = TraceWarp(program, step, values, masks_set);
    asked_bytes += warp.global_bytes * step.warps * blocks;
    const int64_t on_busiest_sm = (blocks + target.sms - 1) / target.sms;
    const int64_t full_waves = on_busiest_sm / resident;
    const int64_t rest = on_busiest_sm % resident;
    return full_waves * WaveCycles(warp, step.warps, resident, rates) +
           (rest == 0 ? 0 : WaveCycles(warp, step.warps, rest, rates));
  };
  const int64_t working = std::llround(active * record.blocks);
  const double cycles = cycles_of(working, true) + cycles_of(record.blocks - working, false);
  LORA_ASSIGN_OR_RETURN(double bytes, BufferBytes(program, step, values));
  // A kernel may only sample its buffers. What producers load is not traced.
  bytes = step.producers > 0 ? active * bytes : std::min(active * bytes, asked_bytes);
  record.ms =
      StepMs(cycles * (1 + record.local_bytes / kSpillBytesThatDouble) / rates.cycles_per_ms, bytes,
             1, rates);
  return record;
}

}  // namespace

std::set<std::string> MasksOf(const ir::Program& lowered, const ir::Step& step) {
  std::set<std::string> names;
  ir::ForEach<ir::If>(step.body,
                      [&](const ir::If& branch) { names.merge(ir::Names(branch.condition)); });
  ir::ForEach<ir::Let>(step.body, [&](const ir::Let& let) { names.merge(ir::Names(let.value)); });
  if (const auto* mask = ir::FindFirst<ir::Mask>(step.body)) names.insert(mask->view.buffer);
  std::erase_if(names,
                [&](const std::string& name) { return ir::FindGlobal(lowered, name) == nullptr; });
  return names;
}

absl::StatusOr<std::vector<KernelRecord>> Estimate(const ir::Program& lowered,
                                                   std::span<const KernelRecord> compiled,
                                                   const ir::Case& values, MathMode mode,
                                                   const ir::Target& target,
                                                   const MaskShares& masks) {
  std::vector<KernelRecord> records;
  for (const ir::Step& step : lowered.steps) {
    const bool kernel = step.executor == ir::Executor::kKernel;
    const double active = ActiveShare(lowered, step, masks);
    LORA_ASSIGN_OR_RETURN(KernelRecord record,
                          kernel ? EstimateKernel(lowered, step, compiled, values, target, active)
                                 : EstimateLibrary(lowered, step, values, mode, target, active));
    LORA_ASSIGN_OR_RETURN(const int64_t items, ir::Evaluate(lowered.Items(), values));
    record.ms *= static_cast<double>(items);  // Only a root has several.
    records.push_back(std::move(record));
  }
  return records;
}

}  // namespace lora::profiler
