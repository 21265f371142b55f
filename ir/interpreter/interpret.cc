#include "ir/interpreter/interpret.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <variant>

#include "ir/interpreter/bytecode.h"
#include "ir/interpreter/memory.h"
#include "ir/interpreter/threads.h"
#include "ir/interpreter/tiles.h"
#include "ir/ops/instruction.h"
#include "ir/status.h"
#include "ir/verify/verify.h"
#include "ir/walk.h"

namespace lora::ir {
namespace interpreter {
namespace {

// Follows a step's control flow, down to its tile operations or its thread loop.
class StepRunner {
 public:
  StepRunner(const Program& program, const Step& step, const Case& values, Tensors& globals)
      : program_(program),
        step_(step),
        values_(values),
        globals_(globals),
        tiles_(program, step, values, globals) {}

  absl::Status Run() {
    absl::Status status = RunBlock(step_.body);
    if (status.ok()) return status;
    // A failure leaves the loops as they stood.
    std::string place = "step " + step_.name;
    for (const For* loop : loops_) {
      absl::StrAppend(&place, loop->kind == LoopKind::kBlocks ? ", block " : ", ", loop->variable,
                      " = ", variables_[loop->variable]);
    }
    return Invalid(place, ": ", status.message());
  }

 private:
  absl::StatusOr<int64_t> Value(const Expr& expr) const {
    return Evaluate(expr, values_, variables_);
  }

  absl::Status RunBlock(const Block& block) {
    for (const Stmt& stmt : block) {
      LORA_RETURN_IF_ERROR(std::visit([&](const auto& node) { return Run(node); }, stmt.node()));
      if (std::exchange(masked_out_, false)) break;
    }
    return absl::OkStatus();
  }

  absl::Status Run(const For& loop) {
    if (loop.kind == LoopKind::kThreads) {
      if (!threads_) {
        threads_.emplace(program_, step_, Compile(program_, step_, loop, values_, variables_),
                         globals_);
      }
      return threads_->RunBlock(variables_);
    }
    LORA_ASSIGN_OR_RETURN(const int64_t extent, Value(loop.extent));
    loops_.push_back(&loop);
    for (int64_t i = 0; i < extent; ++i) {
      variables_[loop.variable] = i;
      if (loop.kind == LoopKind::kBlocks) tiles_.StartBlock();
      LORA_RETURN_IF_ERROR(RunBlock(loop.body));
    }
    loops_.pop_back();
    return absl::OkStatus();
  }

  absl::Status Run(const If& branch) {
    LORA_ASSIGN_OR_RETURN(const int64_t holds, Value(branch.condition));
    return RunBlock(holds != 0 ? branch.then : branch.otherwise);
  }

  absl::Status Run(const Let& let) {
    LORA_ASSIGN_OR_RETURN(variables_[let.variable], Value(let.value));
    return absl::OkStatus();
  }

  absl::Status Run(const Map& map) { return tiles_.Run(map, variables_); }
  absl::Status Run(const Matmul& matmul) { return tiles_.Run(matmul, variables_); }

  absl::Status Run(const Mask& mask) {
    LORA_ASSIGN_OR_RETURN(const bool entered, tiles_.Enter(mask, variables_));
    masked_out_ = !entered;
    return absl::OkStatus();
  }

  absl::Status Run(const Compact& compact) { return tiles_.Run(compact, variables_); }

  absl::Status Run(const Sync& sync) {
    if (sync.kind == SyncKind::kCommit) tiles_.Commit();
    if (sync.kind == SyncKind::kWait) tiles_.Wait(sync.pending);
    return absl::OkStatus();
  }

  // Only threads tell a GEMM that has started from one that has ended.
  static absl::Status Run(const Await& /*await*/) { return absl::OkStatus(); }

  absl::Status Run(const Assign& /*assign*/) const {
    return Invalid("only the threads of ", step_.name, " can assign");
  }

  // Outside a thread loop, a call only synchronises.
  absl::Status Run(const Call& call) {
    const Effect effect = FindInstruction(call.instruction)->effect;
    if (effect == Effect::kCommit) tiles_.Commit();
    if (effect == Effect::kWait) {
      LORA_ASSIGN_OR_RETURN(const int64_t pending, Value(call.operands[0].index));
      tiles_.Wait(pending);
    }
    return absl::OkStatus();
  }

  const Program& program_;
  const Step& step_;
  const Case& values_;
  Tensors& globals_;
  Sizes variables_;
  std::vector<const For*> loops_;
  bool masked_out_ = false;  // The last statement asks to skip the rest of its block.
  TileMachine tiles_;
  std::optional<ThreadMachine> threads_;
};

bool IsWellFormed(const Order& order) {
  return order.chains >= 0 && order.chains <= kMaxChains && order.bounds[0] == 0 &&
         std::is_sorted(order.bounds, order.bounds + 2 * order.chains + 1);
}

absl::Status CheckCase(const Program& program, const Case& values) {
  for (const std::string& name : program.sizes) {
    const auto size = values.sizes.find(name);
    if (size == values.sizes.end()) return Invalid("the case lacks the size ", name);
    if (size->second < 1) return Invalid("the size ", name, " is ", size->second);
  }
  for (const OrderSite& site : program.orders) {
    const auto order = values.orders.find(site.name);
    if (order == values.orders.end()) return Invalid("the case lacks the order ", site.name);
    if (!IsWellFormed(order->second)) {
      return Invalid("the bounds of the order ", site.name, " do not ascend from 0");
    }
  }
  return CheckAssumptions(program, values);
}

absl::StatusOr<Tensors> AllocateGlobals(const Program& program, const Case& values,
                                        const Tensors& inputs) {
  Tensors globals;
  for (const Buffer& buffer : Globals(program)) {
    LORA_ASSIGN_OR_RETURN(const Offsets offsets, OffsetsOf(buffer.layout, values));
    globals[buffer.name].assign(offsets[kRows].back() + offsets[kCols].back() + 1, kPoison);
  }
  for (const Buffer& buffer : program.inputs) {
    const auto input = inputs.find(buffer.name);
    if (input == inputs.end()) return Invalid("the input ", buffer.name, " is missing");
    std::vector<float>& storage = globals[buffer.name];
    if (input->second.size() != storage.size()) {
      return Invalid("the input ", buffer.name, " has ", input->second.size(),
                     " elements, but its layout spans ", storage.size());
    }
    std::ranges::transform(input->second, storage.begin(),
                           [&](float value) { return RoundTo(buffer.type, value); });
  }
  return globals;
}

absl::Status CheckWritten(const Buffer& output, const Case& values,
                          const std::vector<float>& storage) {
  LORA_ASSIGN_OR_RETURN(const Offsets offsets, OffsetsOf(output.layout, values));
  for (size_t i = 0; i < offsets[kRows].size(); ++i) {
    for (size_t j = 0; j < offsets[kCols].size(); ++j) {
      if (!IsPoison(storage[offsets[kRows][i] + offsets[kCols][j]])) continue;
      return Invalid("the output ", output.name, "[", i, ", ", j, "] is poisoned: it was never ",
                     "written, or comes from memory that was not written before it was read");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensors> RunEachItem(Program program, const Case& values, const Tensors& inputs) {
  const auto items = static_cast<size_t>(values.sizes.at(std::exchange(program.batch, {})));
  Tensors results;
  for (size_t item = 0; item < items; ++item) {
    Tensors own;
    for (const auto& [name, all] : inputs) {
      if (all.size() % items != 0)
        return Invalid("the input ", name, " is not ", items, " equal items");
      const auto first = all.begin() + all.size() / items * item;
      own[name].assign(first, first + all.size() / items);
    }
    LORA_ASSIGN_OR_RETURN(own, InterpretKeepingScratch(program, values, own));
    for (const auto& [name, part] : own)
      results[name].insert(results[name].end(), part.begin(), part.end());
  }
  return results;
}

}  // namespace
}  // namespace interpreter

absl::StatusOr<Tensors> InterpretKeepingScratch(const Program& program, const Case& values,
                                                const Tensors& inputs) {
  LORA_RETURN_IF_ERROR(Verify(program));
  LORA_RETURN_IF_ERROR(interpreter::CheckCase(program, values));
  if (!program.batch.empty()) return interpreter::RunEachItem(program, values, inputs);
  LORA_ASSIGN_OR_RETURN(Tensors globals, interpreter::AllocateGlobals(program, values, inputs));
  for (const Step& step : program.steps) {
    LORA_RETURN_IF_ERROR(interpreter::StepRunner(program, step, values, globals).Run());
  }
  for (const Buffer& output : program.outputs) {
    LORA_RETURN_IF_ERROR(interpreter::CheckWritten(output, values, globals[output.name]));
  }
  for (const Buffer& input : program.inputs) globals.erase(input.name);
  return globals;
}

absl::StatusOr<Tensors> Interpret(const Program& program, const Case& values,
                                  const Tensors& inputs) {
  LORA_ASSIGN_OR_RETURN(Tensors tensors, InterpretKeepingScratch(program, values, inputs));
  for (const Buffer& scratch : program.scratch) tensors.erase(scratch.name);
  return tensors;
}

}  // namespace lora::ir
