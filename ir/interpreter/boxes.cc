#include <algorithm>

#include "ir/interpreter/threads.h"
#include "ir/status.h"

namespace lora::ir::interpreter {

// Places words as the PTX manual says, whatever the shared buffer's layout does.
void ThreadMachine::ForEachWordOfBox(const Action& call, const Thread& thread,
                                     const std::function<void(int64_t, int64_t)>& move) {
  const auto& [extents, stride, box, swizzled] = *call.tensor;
  const ElementType type = storage_[call.arguments.back().buffer].type;
  const int run = PerVector(type);
  const std::optional<int64_t> first =
      Locate(thread, call, call.arguments.end()[-2], box[0] * box[1],
             swizzled ? SwizzlePeriod(type) : PerLine(type));
  const int64_t along = Value(call.integers[0], thread);
  const int64_t across = Value(call.integers[1], thread);
  if (along % run != 0 || stride % run != 0) {
    fault_.Update(Invalid("misaligned: thread ", thread.id, " copies a box from ", along,
                          " on, in lines of ", storage_[call.arguments.back().buffer].name,
                          " that start ", stride, " apart"));
  }
  for (int64_t line = 0; line < box[1] && fault_.ok(); ++line) {
    for (int64_t i = 0; i < box[0]; ++i) {
      const bool inside = std::min(along + i, across + line) >= 0 && along + i < extents[0] &&
                          across + line < extents[1];
      move(*first + line * box[0] + (swizzled ? i ^ line % 8 * run : i),
           inside ? (across + line) * stride + along + i : -1);
    }
  }
}

void ThreadMachine::LoadBox(const Action& call, const Thread& thread, const Touch& as) {
  const Storage& to = storage_[call.arguments[1].buffer];
  const Storage& from = storage_[call.arguments[2].buffer];
  ForEachWordOfBox(call, thread, [&](int64_t index, int64_t source) {
    if (source >= 0) NoteReads(thread, from, source, 1);
    if (const auto hazard = to.history[index].Write(Now(thread), /*async=*/true)) {
      return ReportRace(thread, "writes", to, index, *hazard);
    }
    RequireFences(thread, to, index, 1, Access::kWrite);
    to.history[index].Land(as);
    const float value = source >= 0 ? from.data[source] : 0;
    to.data[index] = call.op->factor == Factor::kTf32 ? RoundToTf32(value, kTf32Even) : value;
  });
}

// The words stay in flight for good: only the kernel's end shows them to anyone.
void ThreadMachine::StoreBox(const Action& call, Thread& thread) {
  const Storage& from = storage_[call.arguments[0].buffer];
  const Storage& to = storage_[call.arguments[1].buffer];
  ForEachWordOfBox(call, thread, [&](int64_t index, int64_t target) {
    StartReading(thread, thread.stores, from, index, 1);
    if (target < 0) return;
    if (const auto hazard = to.history[target].Write(Now(thread), /*async=*/true)) {
      return ReportRace(thread, "writes", to, target, *hazard);
    }
    to.data[target] = from.data[index];
  });
}

}  // namespace lora::ir::interpreter
