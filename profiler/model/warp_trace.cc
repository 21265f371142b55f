#include "profiler/model/warp_trace.h"

#include <algorithm>
#include <array>
#include <bitset>
#include <deque>
#include <map>
#include <numeric>
#include <set>
#include <string>

#include "ir/ops/instruction.h"
#include "ir/target.h"
#include "ir/walk.h"

namespace lora::profiler {
namespace {

using ir::kWarpSize;
using Lanes = std::array<int64_t, kWarpSize>;
using Mask = std::bitset<kWarpSize>;

constexpr int kWordsPerLine = 32;
constexpr int kWordsPerSector = 8;
constexpr int kBytesPerWord = 4;
constexpr double kGlobalLatencyCycles = 500;
constexpr double kBarrierCycles = 30;

Lanes Uniform(int64_t value) {
  Lanes lanes;
  lanes.fill(value);
  return lanes;
}

bool IsListedByWarps(const ir::Buffer& buffer) {
  return buffer.layout.IsListed() && buffer.layout.dims[ir::kRows][1].axis == ir::Axis::kLane;
}

// What a repair keeps in registers depends on the data. These stand for its flags, for its rows,
// and for the lengths of its lists: a few in each column, and what `unit` inputs put in a panel.
Lanes TypicalRegister(const ir::Step& kernel, const ir::Buffer& buffer) {
  Lanes lanes;
  if (std::ranges::any_of(kernel.buffers, IsListedByWarps)) {
    constexpr int kRowsInPanel = 17;  // The mean is 15, but a third take a second MMA.
    if (buffer.layout.Span() == 1) return Uniform(kRowsInPanel);
    // Of eight neighbours in such a list, two most often meet in one bank.
    for (int lane = 0; lane < kWarpSize; ++lane) lanes[lane] = lane / 4 % 2 * 8 + lane / 8;
    return lanes;
  }
  for (int lane = 0; lane < kWarpSize; ++lane) lanes[lane] = 1 + lane * 5 % 9;
  return lanes;
}

// The distinct runs of `run` words that the lanes in `mask` touch.
std::set<int64_t> Touched(const Lanes& addresses, const Mask& mask, int width, int run) {
  std::set<int64_t> runs;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int i = 0; mask[lane] && i < width; ++i) runs.insert((addresses[lane] + i) / run);
  }
  return runs;
}

// Shared memory serves a warp-wide move a matrix of 8 rows at a time, and other four-word accesses
// a half-warp at a time.
int LanesServedTogether(const ir::Instruction& op, int width) {
  if (op.threads > 1) return kWarpSize / 4;
  return width == 4 ? kWarpSize / 2 : kWarpSize;
}

// A bank serves one word in each wavefront, to any number of lanes.
int SharedWavefronts(const Lanes& addresses, const Mask& mask, int width, int together) {
  int wavefronts = 0;
  for (Mask part = ~Mask() >> (kWarpSize - together); part.any(); part <<= together) {
    std::array<int, ir::kBanks> words{};
    for (const int64_t word : Touched(addresses, mask & part, width, 1)) {
      ++words[word & (ir::kBanks - 1)];
    }
    wavefronts += *std::max_element(words.begin(), words.end());
  }
  return wavefronts;
}

class Tracer {
 public:
  Tracer(const ir::Program& program, const ir::Step& kernel, const ir::Case& values, bool masks_set)
      : program_(program),
        kernel_(kernel),
        values_(values),
        masks_set_(masks_set),
        cycles_per_slot_(std::max(1, kernel.warps / ir::kSchedulersPerSm)) {}

  WarpDemand Trace() {
    Run(kernel_.body, ~Mask());
    return demand_;
  }

 private:
  bool IsGlobal(const std::string& name) const { return ir::FindGlobal(program_, name) != nullptr; }

  // Lanes that take no part may compute nonsense, which counts as zero.
  Lanes Evaluate(const ir::Expr& expr) const {
    if (expr.op() == ir::Op::kConstant || expr.op() == ir::Op::kSymbol) {
      const auto found = expr.constant() ? variables_.end() : variables_.find(expr.name());
      if (found != variables_.end()) return found->second;
      return Uniform(ir::Evaluate(expr, values_).value_or(0));
    }
    Lanes lanes = Evaluate(expr.lhs());
    if (expr.op() == ir::Op::kLoad) {
      if (IsGlobal(expr.name())) return Uniform(masks_set_ ? 1 : 0);
      if (const ir::Buffer* buffer = ir::FindBuffer(program_, kernel_, expr.name()))
        return TypicalRegister(kernel_, *buffer);
      return Uniform(ir::Evaluate(ir::Expr::Load(expr.name(), lanes[0]), values_).value_or(0));
    }
    const Lanes rhs = Evaluate(expr.rhs());
    const bool divides = expr.op() == ir::Op::kDiv || expr.op() == ir::Op::kMod;
    for (int i = 0; i < kWarpSize; ++i) {
      lanes[i] = divides && rhs[i] == 0 ? 0 : ir::Compute(expr.op(), lanes[i], rhs[i]);
    }
    return lanes;
  }

  Mask Holds(const ir::Expr& condition) const {
    const Lanes lanes = Evaluate(condition);
    Mask mask;
    for (int i = 0; i < kWarpSize; ++i) mask[i] = lanes[i] != 0;
    return mask;
  }

  void Issue(double slots) {
    demand_.issue_slots += weight_ * slots;
    clock_ += slots * cycles_per_slot_;
  }

  void StallUntil(double time) {
    if (time <= clock_) return;
    demand_.stall_cycles += weight_ * (time - clock_);
    clock_ = time;
  }

  void WaitForMasks(const ir::Expr& expr) {
    for (const std::string& name : ir::Names(expr)) {
      if (IsGlobal(name)) StallUntil(region_start_ + kGlobalLatencyCycles);
    }
  }

  void WaitForLoads(const ir::Operand& operand) {
    if (const auto load = loads_.find(operand.buffer); load != loads_.end())
      StallUntil(load->second);
  }

  void Run(const ir::Block& block, const Mask& mask) {
    if (mask.none()) return;
    for (const ir::Stmt& stmt : block) {
      if (const auto* loop = stmt.As<ir::For>()) {
        Run(*loop, mask);
      } else if (const auto* branch = stmt.As<ir::If>()) {
        Issue(1);
        WaitForMasks(branch->condition);
        const Mask taken = Holds(branch->condition);
        Run(branch->then, mask & taken);
        Run(branch->otherwise, mask & ~taken);
      } else if (const auto* let = stmt.As<ir::Let>()) {
        // In unrolled code, most index arithmetic folds into the addresses.
        if (unrolled_depth_ == 0 && !let->value.constant()) Issue(1);
        variables_[let->variable] = Evaluate(let->value);
      } else if (const auto* call = stmt.As<ir::Call>()) {
        Run(*call, mask);
      } else if (const auto* assign = stmt.As<ir::Assign>()) {
        for (const ir::Operand& operand : assign->in) WaitForLoads(operand);
        // Zero has a register of its own, and the compiler renames registers rather than copy them.
        const bool free = assign->formula == ir::Formula{} ||
                          assign->formula.result().kind == ir::Term::Kind::kInput;
        if (!free) Issue(1);
      }
    }
  }

  void Run(const ir::For& loop, const Mask& mask) {
    const int64_t extent = Evaluate(loop.extent)[0];
    Lanes& variable = variables_[loop.variable];
    switch (loop.kind) {
      case ir::LoopKind::kBlocks:
        variable = Uniform((extent - 1) / 2);
        return Run(loop.body, mask);
      case ir::LoopKind::kThreads:
        std::iota(variable.begin(), variable.end(), 0);
        return Run(loop.body, mask);
      case ir::LoopKind::kUnrolled:
        ++unrolled_depth_;
        for (int64_t i = 0; i < extent; ++i) {
          variable = Uniform(i);
          Run(loop.body, mask);
        }
        --unrolled_depth_;
        return;
      case ir::LoopKind::kSerial:
      case ir::LoopKind::kWaves:
        return RunSerial(loop, extent, mask);
    }
  }

  // The first iterations fill any pipeline, and the next few stand for all the rest.
  void RunSerial(const ir::For& loop, int64_t extent, const Mask& mask) {
    constexpr int64_t kFilling = 2;
    constexpr int64_t kTraced = 4;
    constexpr double kSlotsPerTrip = 3;
    const double outer_weight = weight_;
    for (int64_t i = 0; i < std::min(extent, kTraced); ++i) {
      if (i == kFilling && extent > kTraced) {
        weight_ *= static_cast<double>(extent - kFilling) / (kTraced - kFilling);
      }
      variables_[loop.variable] = Uniform(i);
      Issue(kSlotsPerTrip / loop.unroll);
      if (i % loop.unroll == 0) region_start_ = clock_;
      Run(loop.body, mask);
    }
    weight_ = outer_weight;
  }

  void Run(const ir::Call& call, const Mask& mask) {
    const ir::Instruction& op = *ir::FindInstruction(call.instruction);
    for (size_t i = 0; i < call.operands.size(); ++i) {
      if (op.operands[i].access != ir::Access::kWrite) WaitForLoads(call.operands[i]);
    }
    if (op.effect != ir::Effect::kHint) Issue(1);
    switch (op.effect) {
      case ir::Effect::kMatmul:
        return Multiply(op);
      case ir::Effect::kMove:
      case ir::Effect::kAsyncMove:
        return Move(call, op, mask);
      case ir::Effect::kAtomic:
        // L2 takes the lanes one by one, even where they share an address.
        demand_.global_bytes += weight_ * mask.count() * kWordsPerSector * kBytesPerWord;
        return;
      case ir::Effect::kCommit:
        if (op.threads == 1) groups_.push_back(clock_ + kGlobalLatencyCycles);  // Not `wgmma`s.
        return;
      case ir::Effect::kWait:
        for (const int64_t kept = Evaluate(call.operands[0].index)[0]; std::ssize(groups_) > kept;
             groups_.pop_front()) {
          StallUntil(groups_.front());
        }
        return;
      default:  // The traced warp is a consumer, and its producers are taken to keep up.
        return;
      case ir::Effect::kBarrier:
        StallUntil(clock_ + kBarrierCycles);
        region_start_ = clock_;
        return;
    }
  }

  void Multiply(const ir::Instruction& op) {
    const double sums = weight_ * op.operands[0].count * kWarpSize;
    if (op.factor == ir::Factor::kF32) {
      demand_.scalar_fmas += sums;
    } else {
      (op.factor == ir::Factor::kS8 ? demand_.integer_tensor_fmas : demand_.tensor_fmas) +=
          sums * ir::kMmaWords;
    }
  }

  void Move(const ir::Call& call, const ir::Instruction& op, const Mask& mask) {
    for (size_t i = 0; i < call.operands.size(); ++i) {
      const ir::Buffer* buffer = ir::FindBuffer(program_, kernel_, call.operands[i].buffer);
      if (buffer == nullptr || buffer->space == ir::Space::kRegister) continue;
      const int per_word = ir::PerWord(buffer->type);
      const Lanes addresses = Evaluate(call.operands[i].index / per_word);
      const int width = op.operands[i].count;
      if (buffer->space == ir::Space::kShared) {
        demand_.wavefronts +=
            weight_ * SharedWavefronts(addresses, mask, width, LanesServedTogether(op, width));
        continue;
      }
      // L1 keeps the rest of a sector that is read for the next access; a write goes through.
      const bool reads = op.operands[i].access == ir::Access::kRead;
      const int run = reads ? 1 : kWordsPerSector;
      demand_.global_bytes +=
          weight_ * Touched(addresses, mask, width, run).size() * run * kBytesPerWord;
      demand_.wavefronts += weight_ * Touched(addresses, mask, width, kWordsPerLine).size();
      if (reads && op.effect == ir::Effect::kMove) {
        loads_[call.operands[0].buffer] = region_start_ + kGlobalLatencyCycles;
      }
    }
  }

  const ir::Program& program_;
  const ir::Step& kernel_;
  const ir::Case& values_;
  const bool masks_set_;
  const double cycles_per_slot_;  // The block's other warps take turns with this one.

  std::map<std::string, Lanes> variables_;
  int unrolled_depth_ = 0;
  double weight_ = 1;  // How many executions the current one stands for.
  WarpDemand demand_;

  // In cycles. The compiler moves a load up as far as the last barrier or the head of its loop.
  double clock_ = 0;
  double region_start_ = 0;
  std::map<std::string, double> loads_;  // When each register buffer's global loads land.
  std::deque<double> groups_;            // When each group of asynchronous moves lands.
};

}  // namespace

WarpDemand TraceWarp(const ir::Program& lowered, const ir::Step& kernel, const ir::Case& values,
                     bool masks_set) {
  return Tracer(lowered, kernel, values, masks_set).Trace();
}

}  // namespace lora::profiler
