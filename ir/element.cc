#include "ir/element.h"

#include <bit>
#include <cmath>

#include "ir/numerics/words.h"

namespace lora::ir {

float RoundTo(ElementType type, float value) {
  if (!Is16Bit(type) || !std::isfinite(value)) return value;
  if (type == ElementType::kBf16) {
    const auto bits = std::bit_cast<uint32_t>(value);
    return std::bit_cast<float>((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
  }
  constexpr float kOverflowing = 65520;
  if (std::abs(value) >= kOverflowing) return std::copysign(INFINITY, value);
  return Unpack(Factor::kF16, PackHalves(value, 0), 0);
}

}  // namespace lora::ir
