#include "ir/interpreter/threads.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "ir/launch.h"
#include "ir/status.h"
#include "ir/walk.h"

namespace lora::ir::interpreter {
namespace {

bool UsesAsyncProxy(const Action& action) {
  if (action.op == nullptr) return false;
  return std::ranges::any_of(action.op->operands, [](const OperandSpec& spec) {
    return spec.kind == OperandKind::kTile || spec.kind == OperandKind::kTensor;
  });
}

}  // namespace

ThreadMachine::ThreadMachine(const Program& program, const Step& kernel, Bytecode code,
                             Tensors& globals)
    : code_(std::move(code)), threads_(Threads(kernel)), specialised_(kernel.producers > 0) {
  for (const Buffer& buffer : kernel.buffers) {
    if (buffer.space == Space::kShared) cell_bytes_ = std::min(cell_bytes_, BytesOf(buffer.type));
  }
  shared_.resize(SharedBytes(kernel) / cell_bytes_);
  shared_history_.resize(shared_.size());
  if (std::ranges::any_of(code_.actions, UsesAsyncProxy)) generic_touches_.resize(shared_.size());
  for (const std::string& name : code_.buffers) {
    storage_.push_back(Allocate(program, *FindBuffer(program, kernel, name), globals));
  }
}

ThreadMachine::Storage ThreadMachine::Allocate(const Program& program, const Buffer& buffer,
                                               Tensors& globals) {
  Storage storage{.name = buffer.name, .space = buffer.space, .type = buffer.type};
  if (buffer.space == Space::kRegister) {
    storage.size = storage.thread_stride = *buffer.layout.Span().constant();
    registers_[buffer.name].resize(storage.size * threads_.size());
    storage.data = registers_[buffer.name].data();
  } else if (buffer.space == Space::kShared) {
    storage.size = SharedBytes(buffer) / BytesOf(buffer.type);
    storage.start = *buffer.byte_offset / BytesOf(buffer.type);
    storage.data = &shared_[*buffer.byte_offset / cell_bytes_];
    storage.history = &shared_history_[*buffer.byte_offset / cell_bytes_];
    if (!generic_touches_.empty()) {
      storage.generic = &generic_touches_[*buffer.byte_offset / cell_bytes_];
    }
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
  std::fill(generic_touches_.begin(), generic_touches_.end(), GenericTouches());
  fences_ = ProxyFences(threads_.size());
  for (auto& [name, slots] : registers_) std::fill(slots.begin(), slots.end(), kPoison);
  named_barriers_.clear();
  mbarriers_.clear();
  const auto nothing = std::make_shared<const Clock>(Agents());
  for (int id = 0; id < std::ssize(threads_); ++id) {
    Thread& thread = threads_[id] = {.id = id, .past = nothing};
    for (const auto& [name, value] : outer) thread.slots.push_back(value);
    thread.slots.push_back(id);
    thread.slots.resize(code_.slots);
  }

  const std::span all(threads_);
  for (bool moved = true; moved && fault_.ok();) {
    moved = false;
    for (size_t first = 0; first < all.size(); first += kWarpSize) {
      moved |= RunWarp(all.subspan(first, kWarpSize));
    }
    for (size_t first = 0; first + kWarpGroupSize <= all.size(); first += kWarpGroupSize) {
      moved |= RunTogether(all.subspan(first, kWarpGroupSize));
    }
    moved |= PassBarrier();
  }
  return fault_.ok() ? CheckEnded() : fault_;
}

absl::Status ThreadMachine::CheckEnded() {
  if (Next(threads_[0]) != nullptr || Straggler(threads_) != nullptr) return Deadlock();
  for (const Thread& thread : threads_) {
    for (const Delivery* move : {thread.in_flight.Oldest(), thread.stores.Oldest()}) {
      if (move == nullptr) continue;
      return Invalid("thread ", thread.id, " exits with its move to ", move->storage->name, "[",
                     move->index, "] still in flight");
    }
  }
  for (const auto& [number, gate] : named_barriers_) {
    if (!gate.IsIdle())
      return Invalid("the block exits with threads counted in at barrier ", number);
  }
  return absl::OkStatus();
}

bool ThreadMachine::RunWarp(std::span<Thread> warp) {
  bool moved = false;
  for (bool again = true; again; moved |= again) {
    for (Thread& thread : warp) moved |= Resume(thread);
    again = RunTogether(warp);
  }
  return moved;
}

// Makes the call that all of `threads` stand at, if it takes just so many.
bool ThreadMachine::RunTogether(std::span<Thread> threads) {
  const Action* call = Next(threads[0]);
  if (!fault_.ok() || call == nullptr || call->op == nullptr ||
      call->op->threads != std::ssize(threads) || Straggler(threads) != nullptr ||
      !Perform(*call, threads)) {
    return false;
  }
  for (Thread& thread : threads) ++thread.position;
  return true;
}

// Until the thread needs others, or has finished.
bool ThreadMachine::Resume(Thread& thread) {
  bool moved = false;
  for (const Action* action = Next(thread); action != nullptr && fault_.ok();
       action = Next(thread)) {
    size_t next = thread.position + 1;
    if (action->kind == Action::Kind::kAssign) {
      Compute(*action, thread);
      thread.registers_fenced = false;
    } else if (action->kind == Action::Kind::kLet) {
      thread.slots[action->target] = Value(action->value, thread);
    } else if (action->kind == Action::Kind::kJumpUnless) {
      if (Value(action->value, thread) == 0) next = action->target;
    } else if (action->op->threads > 1 || !Perform(*action, {&thread, 1})) {
      break;
    }
    thread.position = next;
    moved = true;
  }
  return moved;
}

bool ThreadMachine::Perform(const Action& call, std::span<Thread> threads) {
  Thread& first = threads[0];
  const auto moves = call.op->of_stores ? &Thread::stores : &Thread::in_flight;
  switch (call.op->effect) {
    case Effect::kMatmul:
    case Effect::kMove:
    case Effect::kAtomic:
    case Effect::kAsyncMove:
      Execute(call, threads);
      for (Thread& thread : threads) {
        if (!IsWgmma(*call.op)) {
          thread.registers_fenced = false;
        } else if (!thread.registers_fenced) {
          fault_.Update(Invalid("thread ", thread.id, " calls ", call.op->name, " with no fence"));
        }
      }
      return true;
    case Effect::kRegisterFence:
      for (Thread& thread : threads) thread.registers_fenced = true;
      return true;
    case Effect::kCommit:
      for (Thread& thread : threads) (thread.*moves).Commit();
      return true;
    case Effect::kWait:
      Retire(first, first.*moves, Value(call.integers[0], first));
      return true;
    case Effect::kBarrier:
      return false;
    case Effect::kSignal:
    case Effect::kMeet:
      return UseNamedBarrier(call, threads);
    case Effect::kTensorStore:
      StoreBox(call, first);
      return true;
    case Effect::kProxyFence:
      ++first.time;
      fences_.Add(Now(first));
      return true;
    case Effect::kHint:
      return true;
    default:
      return UseMbarrier(call, threads);
  }
}

bool ThreadMachine::PassBarrier() {
  const Action* call = Next(threads_[0]);
  if (!fault_.ok() || call == nullptr || call->op == nullptr ||
      call->op->effect != Effect::kBarrier || Straggler(threads_) != nullptr) {
    return false;
  }
  if (call->op->meaning != nullptr) Execute(*call, threads_);
  Gate gate(1, Agents());
  Tell(gate, threads_);
  gate.Count(1);
  for (Thread& thread : threads_) {
    gate.Pass(thread.past);
    ++thread.position;
  }
  return true;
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
  const auto alike = [&](const Action& action) { return action.op == stop->op; };
  return absl::StrCat("thread ", thread.id, " waits at ", stop->op->name, " #",
                      std::count_if(code_.actions.data(), stop + 1, alike));
}

// Blames the smallest team that has come apart: it may be what holds up the others.
absl::Status ThreadMachine::Deadlock() const {
  for (const Thread& thread : threads_) {
    const Action* stop = Next(thread);
    if (stop == nullptr || stop->op->threads == 1) continue;
    const size_t size = stop->op->threads;
    const size_t first = thread.id / size * size;
    if (first + size > threads_.size()) {
      return Invalid("deadlock: ", Whereabouts(thread), ", which takes ", size, " threads");
    }
    if (const Thread* other = Straggler(std::span(threads_).subspan(first, size))) {
      return Invalid("deadlock: ", Whereabouts(threads_[first]), ", but ", Whereabouts(*other));
    }
  }
  const Thread* other = Straggler(threads_);
  return Invalid("deadlock: ", Whereabouts(threads_[0]),
                 other == nullptr ? ", as do all the others" : ", but " + Whereabouts(*other));
}

}  // namespace lora::ir::interpreter
