// The sections of the instruction table, and what their rows are built from.

#ifndef IR_OPS_ROWS_H_
#define IR_OPS_ROWS_H_

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "ir/ops/instruction.h"

namespace lora::ir::rows {

inline constexpr int kAmpere = 80;

std::vector<Instruction> Memory();      // Moves and synchronisation.
std::vector<Instruction> TensorCore();  // Products, on floats and on packed words.
std::vector<Instruction> WarpGroup();   // The same by `wgmma`.
std::vector<Instruction> Signals();     // What producers and consumers tell each other, and TMA.
std::vector<Instruction> Narrow();      // Moves and `mma.sync` for elements of 16 bits.

inline OperandSpec Registers(Access access, int count = 1) {
  return {OperandKind::kRegister, access, count};
}

inline OperandSpec Fragment(Access access, int count, std::vector<Mode> rows,
                            std::vector<Mode> cols) {
  return {OperandKind::kRegister, access, count, Layout{{std::move(rows), std::move(cols)}}};
}

// A load or a store, without its name and its text.
Instruction MemoryMove(Access memory_access, int width);
Instruction CopyAsync(int width, ElementType type);

// An instruction with no operand, and one with a constant, as a device function around its PTX.
Instruction Plain(const char* name, Effect effect, const char* function, const char* ptx);
Instruction Counted(const char* name, Effect effect, const char* function, const char* ptx);

Instruction ForHopper(Instruction row);

inline void Move(OperandValues v) { std::copy(v[1].begin(), v[1].end(), v[0].begin()); }

// Device functions that several sections call.
extern const char kRoundAway[];
extern const char kSharedAddress[];

}  // namespace lora::ir::rows

#endif  // IR_OPS_ROWS_H_
