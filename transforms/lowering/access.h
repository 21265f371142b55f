// How one thread reaches an element of a view: what every part of the expansion builds on.

#ifndef TRANSFORMS_LOWERING_ACCESS_H_
#define TRANSFORMS_LOWERING_ACCESS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "ir/program.h"

namespace lora::transforms {

inline constexpr char kThreadVariable[] = "thread";
inline constexpr char kWarpVariable[] = "warp";
inline constexpr char kLaneVariable[] = "lane";

struct Address {
  ir::Operand operand;
  ir::Expr inside;  // Whether the element lies within the view's limits.
};

// `at` counts from the view's origin. `buffer` is the view's, in memory.
Address AddressAt(const ir::Buffer& buffer, const ir::View& view, ir::Coordinates at);
Address AddressIn(const ir::Program& program, const ir::Step& kernel, const ir::View& view,
                  const ir::Coordinates& at);

// In a shared tile, for TMA and `wgmma`, which apply the swizzle themselves.
ir::Operand Unswizzled(const ir::Step& kernel, const ir::View& view, const ir::Coordinates& at);

// The slot of a view of registers. `at` counts from the thread's first element, which is all that a
// slot depends on.
ir::Operand Slot(const ir::Step& kernel, const ir::View& view, ir::Coordinates at);

// Loads `width` elements of `type` to the slots from `to` on, or zeros if they lie outside.
ir::Stmt LoadOrZero(const ir::Operand& to, const Address& from, int width,
                    ir::ElementType type = ir::ElementType::kF32);

// A call of an instruction whose operands are all integers.
ir::Call CallWith(const std::string& instruction, const std::vector<ir::Expr>& integers);

// `to` gets `from` of the lane whose number differs in the bit `distance`.
ir::Call Exchange(const ir::Operand& to, const ir::Operand& from, int distance);

// Declares registers of the kernel under that very name, or lengthens them.
void ReserveRegisters(ir::Step& kernel, const std::string& name, int64_t slots,
                      ir::ElementType type = ir::ElementType::kF32);

ir::Block Unrolled(const ir::Expr& variable, int64_t extent, ir::Block body);

}  // namespace lora::transforms

#endif  // TRANSFORMS_LOWERING_ACCESS_H_
