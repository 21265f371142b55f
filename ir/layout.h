// One layout type for memory and registers: it maps a (row, column) to an address, or to a warp, a
// lane and a slot.

#ifndef IR_LAYOUT_H_
#define IR_LAYOUT_H_

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "ir/element.h"
#include "ir/expr.h"

namespace lora::ir {

inline constexpr int kWarpSize = 32;
inline constexpr int kWarpsInGroup = 4;  // Those that issue a `wgmma` together.
inline constexpr int kWarpGroupSize = kWarpsInGroup * kWarpSize;
inline constexpr int kBanks = 32;  // Of shared memory, each a word wide.
inline constexpr int kRows = 0;
inline constexpr int kCols = 1;

using Coordinates = std::array<Expr, 2>;

// What a mode's stride counts. An offset is an address in memory, or a slot in a thread's
// registers. A listed mode makes up the rows that have no slot: which rows do have one is known
// only at run time, from the block's `compact`.
enum class Axis { kOffset, kLane, kWarp, kListed };

// One digit of a coordinate. Only a global buffer has symbolic modes.
struct Mode {
  Expr extent;
  Expr stride;
  Axis axis = Axis::kOffset;

  bool operator==(const Mode&) const = default;
};

// XORs the `bits` bits of an offset that start at `source` into those that start at `base`.
struct Swizzle {
  int bits = 0;
  int base = 0;
  int source = 0;

  bool operator==(const Swizzle&) const = default;
};

// What Hopper's TMA writes, and its tensor cores read: lines of 32 words in runs of 4.
constexpr Swizzle LineSwizzle(ElementType type) {
  return Is16Bit(type) ? Swizzle{3, 3, 6} : Swizzle{3, 2, 5};
}

// In elements. Such a tile starts on a multiple.
constexpr int SwizzlePeriod(ElementType type) { return 8 * PerLine(type); }

// Each dimension is a mixed-radix number, least significant mode first. Lanes and warps that no
// mode tells apart hold copies of the same element.
struct Layout {
  std::array<std::vector<Mode>, 2> dims;
  std::optional<Swizzle> swizzle;

  static Layout Strided(Mode rows, Mode cols);
  static Layout RowMajor(const Expr& rows, const Expr& cols);

  Expr Extent(int dim) const;
  // How far `coordinates` lie along `axis`. The swizzle applies to offsets.
  Expr Locate(const Coordinates& coordinates, Axis axis = Axis::kOffset) const;
  // One more than the largest offset: the elements in memory, or the slots of one thread.
  Expr Span() const;
  // How many positions along `axis` the modes tell apart.
  int64_t Count(Axis axis) const;
  // The dimension whose neighbouring elements have neighbouring offsets, if there is one.
  std::optional<int> ContiguousDim() const;
  // Whether all coordinates along `dim`, however great, have one address.
  bool IsBroadcast(int dim) const;
  // How many neighbours along `dim` have one address, if not all do.
  int64_t CellExtent(int dim) const;
  bool IsListed() const { return Count(Axis::kListed) > 1; }
  Layout Transposed() const;

  bool operator==(const Layout&) const = default;
};

}  // namespace lora::ir

#endif  // IR_LAYOUT_H_
