#include "ir/interpreter/threads.h"
#include "ir/status.h"

namespace lora::ir::interpreter {

void ThreadMachine::Tell(Gate& gate, std::span<Thread> threads) {
  for (Thread& thread : threads) {
    gate.Tell(thread.past);
    gate.Tell(Now(thread));
    ++thread.time;
  }
}

bool ThreadMachine::UseNamedBarrier(const Action& call, std::span<Thread> warp) {
  constexpr int kNamedBarriers = 16;  // The first is the whole block's.
  Thread& first = warp[0];
  const int64_t number = Value(call.integers[0], first);
  if (number < 1 || number >= kNamedBarriers) {
    fault_.Update(Invalid("there is no named barrier ", number));
    return false;
  }
  Gate& gate =
      named_barriers_.try_emplace(number, Value(call.integers[1], first), Agents()).first->second;
  if (!first.met_in_phase) {
    if (call.op->effect == Effect::kMeet) first.met_in_phase = gate.phase();
    Tell(gate, warp);
    gate.Count(kWarpSize);
    if (call.op->effect == Effect::kSignal) return true;
  }
  if (first.met_in_phase == gate.phase()) return false;
  first.met_in_phase.reset();
  for (Thread& thread : warp) gate.Pass(thread.past);
  return true;
}

// A copy lands at once, but as its mbarrier's deed: only those who then wait there may touch it.
bool ThreadMachine::UseMbarrier(const Action& call, std::span<Thread> threads) {
  Thread& first = threads[0];
  const Storage& storage = storage_[call.arguments[0].buffer];
  const auto index = Locate(first, call, call.arguments[0], kMbarrierWords, kMbarrierWords);
  if (!index) return false;
  const auto fail = [&](const char* why) {
    fault_.Update(Invalid("thread ", first.id, " calls ", call.op->name, " on ", storage.name, "[",
                          *index, "], ", why));
    return false;
  };
  const int64_t place = storage.start + *index;
  const int64_t integer = call.integers.empty() ? 0 : Value(call.integers[0], first);
  if (call.op->effect == Effect::kInitialise) {
    if (mbarriers_.size() == kMostMbarriers) return fail("but the block has too many mbarriers");
    if (const auto hazard = storage.history[*index].Write(Now(first), /*async=*/false)) {
      ReportRace(first, "writes", storage, *index, *hazard);
    }
    const auto agent = static_cast<int>(threads_.size() + mbarriers_.size());
    return mbarriers_.try_emplace(place, Mbarrier{agent, {integer, Agents()}}).second ||
           fail("which is in use");
  }
  if (!mbarriers_.contains(place)) return fail("which is not initialised");
  NoteReads(first, storage, *index, 1);

  auto& [agent, gate] = mbarriers_.at(place);
  const Touch copies{block_, gate.phase() + 1, agent};
  switch (call.op->effect) {
    case Effect::kAwaitPhase:
      if (gate.phase() % 2 == integer) return false;
      gate.Pass(first.past);
      return true;
    case Effect::kTensorCopy:
      LoadBox(call, first, copies);
      gate.Tell(copies);
      return gate.Count(0, -call.tensor->box[0] * call.tensor->box[1] *
                               BytesOf(storage_[call.arguments.back().buffer].type));
    default:
      Tell(gate, threads);
  }
  return gate.Count(1, integer) || fail("whose phase has had all its arrivals");
}

}  // namespace lora::ir::interpreter
