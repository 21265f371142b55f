// The instruction table. Everything that a lowered kernel does but scalar arithmetic is a row of
// it, and neither the interpreter nor the emitter knows any row by name.

#ifndef IR_OPS_INSTRUCTION_H_
#define IR_OPS_INSTRUCTION_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/layout.h"

namespace lora::ir {

enum class OperandKind {
  kRegister,
  kMemory,  // Global or shared. Must be aligned to its `count`.
  kGlobal,
  kShared,
  kTile,     // In shared memory, on a period of the swizzle. All the call's threads name the same.
  kTensor,   // A whole global buffer, which the host describes: see ir/tensor_map.h.
  kInteger,  // Known once loops are unrolled.
  kIndex,    // Any integer, for the effect.
  kGuard,    // A condition. Where it is false, memory is not read and counts as zeros.
};

enum class Access { kRead, kWrite, kUpdate };

struct OperandSpec {
  OperandKind kind = OperandKind::kRegister;
  Access access = Access::kRead;
  int count = 1;                   // Consecutive elements, for each thread.
  std::optional<Layout> fragment;  // For a matrix operand: where each element lies.
};

enum class Effect {
  kMatmul,  // Operands are the accumulator, a, b and perhaps an energy. A matmul may name it.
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

  kHint,  // Nothing that the interpreter models.
};

// The values of each operand, thread after thread. Integers and guards have none.
using OperandValues = std::span<const std::span<float>>;

struct Instruction {
  std::string name;
  Effect effect = Effect::kMove;
  int threads = 1;  // 1, or a warp or warp group whose lanes all take part.
  int least_arch = 0;
  std::vector<OperandSpec> operands;
  void (*meaning)(OperandValues) = nullptr;  // Null where the effect says it all.
  std::string call;  // A CUDA statement. $0, $1... stand for each operand's first element.
  std::vector<std::string> support;  // The device functions that `call` needs, callees first.
  // For a product of packed operands: what it does to one sum and its energy, given a row of its a
  // and a column of its b.
  void (*step)(std::span<const float> a, std::span<const float> b, float& sum,
               float& energy) = nullptr;
  int terms_per_word = 1;  // Of such a product's operands, all their planes counted.
  // For the cost of a product on tensor cores: the `mma.sync`s it issues, each 8 words deep.
  int mmas = 1;
  bool integer_mmas = false;
  std::string sums;  // Products that agree in this, such as "f16x3.k32", give the same bits.
  // Makes a product asynchronous: its first operand lands at a wait. This row must then be called
  // on each sum, its energy if it has one, and its partial sums if the product only writes those.
  std::string finish;
  bool specific = false;  // Only a build for exactly `least_arch` with the suffix `a` has it.
  ElementType factors = ElementType::kF32;  // Of a product's a and b. Packed words count as fp32.
  bool of_stores = false;  // A commit or wait for tensor stores, whose groups are counted apart.
};

inline bool IsInteger(OperandKind kind) { return kind >= OperandKind::kInteger; }

inline constexpr int kMbarrierWords = 2;

// Packed rows are padded to whole cache lines of so many words.
inline constexpr int kPackedLine = 32;

// The elements of k that one call of a product's instruction takes.
int64_t InstructionDepth(const Instruction& row);

// The words to which the operands and chains of the packed product `row` are padded.
int64_t PackedLine(const Instruction& row);

// The first word of the first whole line from `term` on, in an operand of the packed product `row`.
Expr PackedBound(const Instruction& row, const Expr& term);

// The name of the row that loads, stores or copies `width` elements of `type` in memory.
std::string MoveName(const char* verb, int width, ElementType type);

std::span<const Instruction> Instructions();

// Null if there is no such row.
const Instruction* FindInstruction(const std::string& name);

}  // namespace lora::ir

#endif  // IR_OPS_INSTRUCTION_H_
