// What a buffer's elements are.

#ifndef IR_ELEMENT_H_
#define IR_ELEMENT_H_

#include <cstdint>

namespace lora::ir {

// Only registers hold integers, which expressions can read. Arithmetic is done in fp32 whatever the
// operands are, and a write to a 16-bit buffer rounds.
enum class ElementType { kF32, kI32, kBf16, kF16 };

constexpr bool Is16Bit(ElementType type) { return type >= ElementType::kBf16; }
constexpr int64_t BytesOf(ElementType type) { return Is16Bit(type) ? 2 : 4; }

// The elements in a word, which is the width of a bank; in the widest access of a thread; and in a
// cache line.
constexpr int PerWord(ElementType type) { return Is16Bit(type) ? 2 : 1; }
constexpr int PerVector(ElementType type) { return 4 * PerWord(type); }
constexpr int PerLine(ElementType type) { return 32 * PerWord(type); }

// What a matmul instruction multiplies. Tensor cores take eight words of k at a time.
enum class Factor { kF32, kTf32, kF16, kBf16, kS8 };

inline constexpr int kMmaWords = 8;

constexpr int PerWord(Factor factor) {
  return factor == Factor::kS8 ? 4 : factor >= Factor::kF16 ? 2 : 1;
}

// As what tensor cores take the elements of a buffer.
constexpr Factor FactorOf(ElementType type) {
  if (!Is16Bit(type)) return Factor::kTf32;
  return type == ElementType::kBf16 ? Factor::kBf16 : Factor::kF16;
}

// The nearest value of `type`, with ties to even. A NaN keeps its bits.
float RoundTo(ElementType type, float value);

}  // namespace lora::ir

#endif  // IR_ELEMENT_H_
