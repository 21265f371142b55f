#include "ir/interpreter/threads.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/launch.h"
#include "ir/status.h"
#include "ir/text/keywords.h"
#include "ir/walk.h"

namespace lora::ir::interpreter {
namespace {

bool IsWarpWide(const Action* action) {
  return action != nullptr && action->row != nullptr && action->row->threads > 1;
}

const char* Deed(Hazard::Kind kind) {
  if (kind == Hazard::Kind::kAtomic) return " updated atomically";
  return kind == Hazard::Kind::kRead ? " read" : " wrote";
}

}  // namespace

ThreadMachine::ThreadMachine(const Program& program, const Step& kernel, Bytecode code,
                             Tensors& globals)
    : code_(std::move(code)), threads_(Threads(kernel)) {
  shared_.resize(SharedBytes(kernel) / sizeof(float));
  shared_history_.resize(shared_.size());
  for (const std::string& name : code_.buffers) {
    storage_.push_back(Allocate(program, *FindBuffer(program, kernel, name), globals));
  }
  for (const Instruction& row : Instructions()) {
    size_t values = 0;
    for (const OperandSpec& spec : row.operands) values += spec.count * threads_.size();
    operand_values_.resize(std::max(operand_values_.size(), values));
    operands_.resize(std::max(operands_.size(), row.operands.size()));
  }
}

ThreadMachine::Storage ThreadMachine::Allocate(const Program& program, const Buffer& buffer,
                                               Tensors& globals) {
  Storage storage{.name = buffer.name, .space = buffer.space};
  if (buffer.space == Space::kRegister) {
    storage.size = storage.thread_stride = *buffer.layout.Span().constant();
    registers_[buffer.name].resize(storage.size * threads_.size());
    storage.data = registers_[buffer.name].data();
  } else if (buffer.space == Space::kShared) {
    storage.size = SharedBytes(buffer) / BytesOf(buffer.type);
    storage.start = *buffer.byte_offset / BytesOf(buffer.type);
    storage.data = &shared_[storage.start];
    storage.history = &shared_history_[storage.start];
  } else {
    storage.size = std::ssize(globals.at(buffer.name));
    storage.data = globals.at(buffer.name).data();
    if (std::find(program.inputs.begin(), program.inputs.end(), buffer) == program.inputs.end()) {
      global_history_[buffer.name].resize(storage.size);
      storage.history = global_history_[buffer.name].data();
    }
  }
  return storage;
}

absl::Status ThreadMachine::RunBlock(const Sizes& outer) {
  ++block_;
  std::fill(shared_.begin(), shared_.end(), kPoison);
  std::fill(shared_history_.begin(), shared_history_.end(), History());
  for (auto& [name, slots] : registers_) std::fill(slots.begin(), slots.end(), kPoison);
  for (int id = 0; id < std::ssize(threads_); ++id) {
    Thread& thread = threads_[id] = {.id = id};
    for (const auto& [name, value] : outer) thread.slots.push_back(value);
    thread.slots.push_back(id);
    thread.slots.resize(code_.slots);
  }

  for (epoch_ = 0;; ++epoch_) {
    for (size_t first = 0; first < threads_.size(); first += kWarpSize) {
      RunWarp(std::span(threads_).subspan(first, kWarpSize));
    }
    if (const Thread* other = Straggler(threads_)) ReportDeadlock(threads_[0], *other);
    LORA_RETURN_IF_ERROR(fault_);
    if (Next(threads_[0]) == nullptr) break;
    if (Next(threads_[0])->row->meaning != nullptr) Execute(*Next(threads_[0]), threads_);
    for (Thread& thread : threads_) ++thread.position;
  }

  for (const Thread& thread : threads_) {
    if (const Delivery* move = thread.in_flight.Oldest()) {
      return Invalid("thread ", thread.id, " exits with its move to ", move->storage->name, "[",
                     move->index, "] still in flight");
    }
  }
  return absl::OkStatus();
}

// Until every lane is at a barrier or has finished.
void ThreadMachine::RunWarp(std::span<Thread> warp) {
  while (fault_.ok()) {
    for (Thread& thread : warp) Resume(thread);
    const auto waits = [this](const Thread& thread) { return IsWarpWide(Next(thread)); };
    if (!fault_.ok() || std::none_of(warp.begin(), warp.end(), waits)) return;
    if (const Thread* other = Straggler(warp)) return ReportDeadlock(warp[0], *other);
    Execute(*Next(warp[0]), warp);
    for (Thread& thread : warp) ++thread.position;
  }
}

// Until the thread needs others, or has finished.
void ThreadMachine::Resume(Thread& thread) {
  for (const Action* action = Next(thread); action != nullptr && fault_.ok();
       action = Next(thread)) {
    size_t next = thread.position + 1;
    if (action->kind == Action::Kind::kAssign) {
      thread.slots[action->target] = Value(action->value, thread);
    } else if (action->kind == Action::Kind::kJumpUnless) {
      if (Value(action->value, thread) == 0) next = action->target;
    } else if (IsWarpWide(action) || action->row->effect == Effect::kBarrier) {
      return;
    } else if (action->row->effect == Effect::kCommit) {
      thread.in_flight.Commit();
    } else if (action->row->effect == Effect::kWait) {
      Retire(thread, Value(action->value, thread));
    } else {
      Execute(*action, {&thread, 1});
    }
    thread.position = next;
  }
}

void ThreadMachine::Execute(const Action& call, std::span<Thread> threads) {
  const std::vector<OperandSpec>& specs = call.row->operands;
  std::fill_n(operands_.begin(), specs.size(), std::span<float>());
  float* free = operand_values_.data();
  for (const Argument& argument : call.arguments) {
    const size_t count = argument.spec->count * threads.size();
    operands_[argument.spec - specs.data()] = {free, count};
    free += count;
  }
  results_.clear();
  for (int lane = 0; lane < std::ssize(threads); ++lane) Gather(call, threads[lane], lane);
  if (!fault_.ok()) return;
  call.row->meaning({operands_.data(), specs.size()});
  for (const Result& result : results_) Scatter(call, result);
}

void ThreadMachine::Gather(const Action& call, Thread& thread, int lane) {
  const bool masked = call.guard && Value(*call.guard, thread) == 0;
  for (const Argument& argument : call.arguments) {
    const OperandSpec& spec = *argument.spec;
    const std::span<float> values =
        operands_[&spec - call.row->operands.data()].subspan(lane * spec.count, spec.count);
    if (spec.kind == OperandKind::kScalar) {
      values[0] = static_cast<float>(Value(argument.index, thread));
      continue;
    }
    const Storage& storage = storage_[argument.buffer];
    const bool in_memory = storage.space != Space::kRegister;
    if (masked && in_memory && spec.access == Access::kRead) {
      std::fill(values.begin(), values.end(), 0.0f);
      continue;
    }
    const int64_t index = Value(argument.index, thread);
    if (index < 0 || index + spec.count > storage.size ||
        (in_memory && (storage.start + index) % spec.count != 0)) {
      return ReportBadAccess(thread, call, argument, index);
    }
    if (spec.access != Access::kRead) results_.push_back({&thread, &storage, index, values});
    if (spec.access == Access::kWrite) continue;
    const bool atomic = call.row->effect == Effect::kAtomic && spec.access == Access::kUpdate;
    for (int i = 0; i < spec.count; ++i) {
      values[i] = storage.data[thread.id * storage.thread_stride + index + i];
      if (storage.history == nullptr || atomic) continue;
      if (const auto hazard = storage.history[index + i].Read(Now(thread))) {
        return ReportRace(thread, "reads", storage, index + i, *hazard);
      }
    }
  }
}

void ThreadMachine::Scatter(const Action& call, const Result& result) {
  Thread& thread = *result.thread;
  const Storage& storage = *result.storage;
  const bool async = call.row->effect == Effect::kAsyncMove;
  const bool atomic = call.row->effect == Effect::kAtomic;
  int64_t index = result.index;
  for (const float value : result.values) {
    if (storage.history != nullptr) {
      History& history = storage.history[index];
      if (const auto hazard =
              atomic ? history.UpdateAtomically(Now(thread)) : history.Write(Now(thread), async)) {
        return ReportRace(thread, atomic ? "atomically updates" : "writes", storage, index,
                          *hazard);
      }
    }
    if (async) {
      thread.in_flight.Issue({&storage, index, value});
    } else {
      storage.data[thread.id * storage.thread_stride + index] = value;
    }
    ++index;
  }
}

void ThreadMachine::Retire(Thread& thread, int64_t pending) {
  if (pending < 0) fault_.Update(Invalid("a wait cannot leave ", pending, " groups pending"));
  thread.in_flight.Wait(pending, [&](const Delivery& move) {
    move.storage->data[move.index] = move.value;
    move.storage->history[move.index].Land(Now(thread));
  });
}

int64_t ThreadMachine::Load(const Thread& thread, const Storage& storage, int64_t index) {
  const auto access = [&] {
    return absl::StrCat("thread ", thread.id, " tests ", storage.name, "[", index, "]");
  };
  if (index < 0 || index >= storage.size) {
    fault_.Update(Invalid("out of bounds: ", access(), ", and it has ", storage.size, " elements"));
    return 0;
  }
  if (storage.history != nullptr) {
    if (const auto hazard = storage.history[index].Read(Now(thread))) {
      ReportRace(thread, "reads", storage, index, *hazard);
    }
  }
  const float value = storage.data[thread.id * storage.thread_stride + index];
  if (IsPoison(value)) fault_.Update(Invalid(access(), ", which is poisoned"));
  if (storage.space == Space::kGlobal) return value != 0 ? 1 : 0;
  if (value == std::trunc(value) && std::abs(value) <= 0x1p24f) return static_cast<int64_t>(value);
  fault_.Update(Invalid(access(), ", which is not a whole number"));
  return 0;
}

inline int64_t ThreadMachine::Value(const Formula& formula, const Thread& thread) {
  const auto load = [&](int buffer, int64_t index) {
    return Load(thread, storage_[buffer], index);
  };
  return formula.Evaluate({thread.slots.data(), fault_, load});
}

inline const Action* ThreadMachine::Next(const Thread& thread) const {
  return thread.position < code_.actions.size() ? &code_.actions[thread.position] : nullptr;
}

const ThreadMachine::Thread* ThreadMachine::Straggler(std::span<const Thread> threads) {
  for (const Thread& thread : threads) {
    if (thread.position != threads[0].position) return &thread;
  }
  return nullptr;
}

std::string ThreadMachine::Whereabouts(const Thread& thread) const {
  const Action* stop = Next(thread);
  if (stop == nullptr) return absl::StrCat("thread ", thread.id, " has finished");
  const auto alike = [&](const Action& action) { return action.row == stop->row; };
  return absl::StrCat("thread ", thread.id, " waits at ", stop->row->name, " #",
                      std::count_if(code_.actions.data(), stop + 1, alike));
}

void ThreadMachine::ReportDeadlock(const Thread& one, const Thread& other) {
  // After a fault, threads stand wherever it found them.
  if (fault_.ok()) fault_ = Invalid("deadlock: ", Whereabouts(one), ", but ", Whereabouts(other));
}

void ThreadMachine::ReportRace(const Thread& thread, const char* verb, const Storage& storage,
                               int64_t index, const Hazard& hazard) {
  const Touch& earlier = hazard.earlier;
  const char* deed = Deed(hazard.kind);
  std::string cause = absl::StrCat(deed, " with no barrier between");
  if (earlier.block != block_) cause = absl::StrCat(" of block ", earlier.block, deed);
  if (hazard.kind == Hazard::Kind::kMoveInFlight) cause = " has a move in flight to";
  fault_.Update(Invalid("race in ", Keyword(storage.space), " memory: thread ", thread.id, " ",
                        verb, " ", storage.name, "[", index, "], which thread ", earlier.thread,
                        cause));
}

void ThreadMachine::ReportBadAccess(const Thread& thread, const Action& call,
                                    const Argument& argument, int64_t index) {
  const Storage& storage = storage_[argument.buffer];
  const int count = argument.spec->count;
  const std::string access = absl::StrCat("thread ", thread.id, " calls ", call.row->name, " on ",
                                          storage.name, "[", index, "]");
  fault_.Update(index < 0 || index + count > storage.size
                    ? Invalid("out of bounds: ", access, ", and it has ", storage.size, " elements")
                    : Invalid("misaligned: ", access, ", which is not on a boundary of ",
                              count * sizeof(float), " bytes"));
}

}  // namespace lora::ir::interpreter
