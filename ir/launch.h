// What a kernel asks of the device.

#ifndef IR_LAUNCH_H_
#define IR_LAUNCH_H_

#include <cstdint>
#include <vector>

#include "ir/program.h"

namespace lora::ir {

inline constexpr int64_t kMostGridRows = 65535;  // The outer of two block loops is the grid's y.

// The extents of the kernel's block loops, innermost (x) first.
std::vector<Expr> Grid(const Step& kernel);

inline int Threads(const Step& kernel) { return (kernel.warps + kernel.producers) * kWarpSize; }

// Elements from one stage of a ring to the next. Keeps every stage aligned for vector access.
int64_t StageStride(const Buffer& buffer);

// The bytes of a shared buffer, all stages included.
int64_t SharedBytes(const Buffer& buffer);

// The end of the last buffer in planned shared memory.
int64_t SharedBytes(const Step& kernel);

// The least architecture (80 for sm_80) that has every instruction the lowered kernel calls.
int LeastArch(const Step& kernel);

// Whether it calls one that only that very architecture has.
bool IsArchSpecific(const Step& kernel);

}  // namespace lora::ir

#endif  // IR_LAUNCH_H_
