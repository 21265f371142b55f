// What a buffer's elements are.

#ifndef IR_ELEMENT_H_
#define IR_ELEMENT_H_

#include <cstdint>

namespace lora::ir {

// Only registers hold integers, which expressions can read. Arithmetic is done in fp32 whatever the
// operands are, and a write to a narrow buffer rounds.
enum class ElementType { kF32, kI32, kBf16, kF16 };

constexpr bool IsNarrow(ElementType type) { return type >= ElementType::kBf16; }
constexpr int64_t BytesOf(ElementType type) { return IsNarrow(type) ? 2 : 4; }

// The elements in a word, which is the width of a bank; in the widest access of a thread; and in a
// cache line.
constexpr int PerWord(ElementType type) { return IsNarrow(type) ? 2 : 1; }
constexpr int PerVector(ElementType type) { return 4 * PerWord(type); }
constexpr int PerLine(ElementType type) { return 32 * PerWord(type); }

// The nearest value of `type`, with ties to even. A NaN keeps its bits.
float RoundTo(ElementType type, float value);

}  // namespace lora::ir

#endif  // IR_ELEMENT_H_
