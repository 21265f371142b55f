// The sections of the instruction table, and what their rows are built from.

#ifndef IR_OPS_SECTIONS_H_
#define IR_OPS_SECTIONS_H_

#include <string>
#include <utility>
#include <vector>

#include "ir/ops/instruction.h"

namespace lora::ir::sections {

inline constexpr int kAmpere = 80;

std::vector<Instruction> Memory();      // Moves and synchronisation.
std::vector<Instruction> TensorCore();  // FMA and `mma.sync`.
std::vector<Instruction> WarpGroup();   // `wgmma`.
std::vector<Instruction> Signals();     // What producers and consumers tell each other, and TMA.

inline OperandSpec Registers(Access access, int count = 1) {
  return {OperandKind::kRegister, access, count};
}

// The end of an MMA's name in PTX, such as "k16.f32.f16.f16" but for what `between` adds.
std::string MmaTypes(Factor factor, const char* between = "");

// An instruction with no operand, and one with a constant, as a device function around its PTX.
Instruction Plain(const char* name, Effect effect, const char* function, const char* ptx);
Instruction Counted(const char* name, Effect effect, const char* function, const char* ptx);

Instruction ForHopper(Instruction op);

// Device functions that several sections call.
extern const char kSharedAddress[];
extern const char kWordAt[];

}  // namespace lora::ir::sections

#endif  // IR_OPS_SECTIONS_H_
