// The instruction table. Everything that a lowered kernel does but scalar arithmetic is a row of
// it, and neither the interpreter nor the emitter knows any by name.

#ifndef IR_OPS_INSTRUCTION_H_
#define IR_OPS_INSTRUCTION_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/layout.h"
#include "ir/numerics/arithmetic.h"

namespace lora::ir {

enum class OperandKind {
  kRegister,
  kMemory,  // Global or shared. Must be aligned to its `count`.
  kGlobal,
  kShared,
  // In shared memory, on a period of the swizzle. All the call's threads name the same. The next
  // operand advances it in runs of 16 bytes, as it would a descriptor.
  kTile,
  kTensor,   // A whole global buffer, which the host describes: see ir/tensor_map.h.
  kInteger,  // Known once loops are unrolled.
  kIndex,    // Any integer, for the effect.
  kGuard,    // Where it is false, memory or a `wgmma`'s sums are not read, and count as zeros.
};

enum class Access { kRead, kWrite, kUpdate };

struct OperandSpec {
  OperandKind kind = OperandKind::kRegister;
  Access access = Access::kRead;
  int count = 1;                   // Consecutive elements or words, for each thread.
  std::optional<Layout> fragment;  // For a matrix operand: where each element lies.
  std::vector<int> runs;           // For a tile: the runs that are read, before the swizzle.
};

enum class Effect {
  // Of the accumulator, a and b. A matmul may name it. A warp group's is asynchronous, like a move.
  kMatmul,
  kMove,
  kAtomic,     // Updates global memory. Threads and blocks may do so to one element at once.
  kAsyncMove,  // The write lands when a wait retires the group it was committed in.
  kCommit,     // Closes the thread's group of asynchronous moves.
  kWait,       // Retires the thread's groups, but for as many of the newest as its operand says.
  kBarrier,    // For all threads of the block, which its meaning, if it has one, sees together.

  // Named barriers. Operands are the barrier's number, and how many threads it waits for.
  kSignal,  // Counts the warp in, and goes on.
  kMeet,    // Counts it in, and waits for the rest.

  // The first operand of these is an mbarrier. A phase ends once all its arrivals and bytes are in.
  kInitialise,  // With the arrivals in each phase.
  kArrive,      // Once for the call's threads, and perhaps announcing bytes.
  kAwaitPhase,  // Until the phase of that parity has ended.
  kTensorCopy,  // Then come a box, its tensor and two coordinates. The box's bytes count in.

  kTensorStore,  // Operands are as those four. The box is being read until a wait retires its
                 // group.

  kProxyFence,  // Puts the thread's accesses to shared memory before later ones of TMA or `wgmma`.
  kRegisterFence,  // Puts its accesses to registers before those of the next `wgmma`s.

  kHint,  // Nothing that the interpreter models.
};

// The values of each operand, thread after thread. Integers and guards have none.
struct OperandValues : std::span<const std::span<float>> {
  TensorCores cores;  // Those that run the call.
};

struct Instruction {
  std::string name;
  Effect effect = Effect::kMove;
  int threads = 1;  // 1, or a warp or warp group whose lanes all take part.
  int least_arch = 0;
  std::vector<OperandSpec> operands;
  void (*meaning)(OperandValues) = nullptr;  // Null where the effect says it all.
  std::string call;  // A CUDA statement. $0, $1... stand for each operand's first element.
  std::vector<std::string> support;  // The device functions that `call` needs, callees first.
  // Of a matmul's a and b. Where those are buffers of words, each word holds several. TMA rounds to
  // it.
  Factor factor = Factor::kF32;
  bool specific = false;   // Only a build for exactly `least_arch` with the suffix `a` has it.
  bool of_stores = false;  // A commit or wait for tensor stores, whose groups are counted apart.
  // A move of so many words, whatever they hold. Its operands have as many elements as those make
  // up in memory.
  bool counts_words = false;
};

inline bool IsInteger(OperandKind kind) { return kind >= OperandKind::kInteger; }

inline constexpr int kMbarrierWords = 2;

inline bool IsWgmma(const Instruction& op) {
  return op.effect == Effect::kMatmul && op.threads == kWarpGroupSize;
}

const Instruction& MmaSync(Factor factor);

// The `wgmma` of `n` columns whose operands are contiguous along those dimensions; null if there is
// none. Without `a_along`, a is in registers.
const Instruction* FindWgmma(Factor factor, int64_t n, int b_along = kRows,
                             std::optional<int> a_along = kCols);

// Where `mma.sync` or `wgmma` has the elements of a or b, in a buffer of `type`. A `wgmma` reads a
// quarter of a shared tile, which is one line deep. Operands count from the accumulator, which is
// 0.
Layout FragmentOf(const Instruction& op, int operand, ElementType type);

// The name of the instruction that loads, stores or copies `width` elements of `type` in memory.
std::string VectorName(const char* verb, int width, ElementType type);
// The same, but that a single element is no vector.
std::string MoveName(const char* verb, int width, ElementType type);

std::span<const Instruction> Instructions();

// Null if there is no such instruction.
const Instruction* FindInstruction(const std::string& name);

}  // namespace lora::ir

#endif  // IR_OPS_INSTRUCTION_H_
