// What the interpreter's two levels share: poison, and writes that are still on their way.

#ifndef IR_INTERPRETER_MEMORY_H_
#define IR_INTERPRETER_MEMORY_H_

#include <bit>
#include <cstdint>
#include <vector>

namespace lora::ir::interpreter {

// A quiet NaN. Arithmetic hands the payload on, and rounding to TF32 keeps these bits of it.
inline constexpr uint32_t kPoisonBits = 0x7fdea000;
inline constexpr float kPoison = std::bit_cast<float>(kPoisonBits);

inline bool IsPoison(float value) {
  return (std::bit_cast<uint32_t>(value) & 0x7fffffff) == kPoisonBits;
}

// Asynchronous writes, oldest first, in the groups that commits close.
template <typename Write>
class InFlight {
 public:
  void Issue(const Write& write) { writes_.push_back({write, committed_}); }
  void Commit() { ++committed_; }

  // Hands `land` the writes of every committed group but the `pending` newest.
  template <typename Land>
  void Wait(int64_t pending, const Land& land) {
    auto next = writes_.begin();
    for (; next != writes_.end() && next->group < committed_ - pending; ++next) land(next->write);
    writes_.erase(writes_.begin(), next);
  }

  // Drops the writes for which `take` is true.
  template <typename Take>
  void TakeOut(const Take& take) {
    std::erase_if(writes_, [&](const Entry& entry) { return take(entry.write); });
  }

  // Null if nothing is in flight.
  const Write* Oldest() const { return writes_.empty() ? nullptr : &writes_.front().write; }

 private:
  struct Entry {
    Write write;
    int64_t group;
  };

  std::vector<Entry> writes_;
  int64_t committed_ = 0;
};

}  // namespace lora::ir::interpreter

#endif  // IR_INTERPRETER_MEMORY_H_
