// The words for the IR's enumerations, which the printer and the parser share.

#ifndef IR_TEXT_KEYWORDS_H_
#define IR_TEXT_KEYWORDS_H_

#include <array>
#include <cstddef>

#include "ir/layout.h"
#include "ir/program.h"

namespace lora::ir {

// In the order of the enumerators. A default that is never written has the empty word.
template <typename Enum>
inline constexpr auto kKeywords = nullptr;
template <>
inline constexpr std::array kKeywords<Axis> = {"", "lane", "warp", "listed"};
template <>
inline constexpr std::array kKeywords<ElementType> = {"", "int", "bf16", "f16"};
template <>
inline constexpr std::array kKeywords<Factor> = {"", "tf32", "f16", "bf16", "s8"};
template <>
inline constexpr std::array kKeywords<ScalarType> = {"float", "uint", "bool"};
template <>
inline constexpr std::array kKeywords<Combiner> = {"add", "max", "max.nan", "absmax", "or"};
template <>
inline constexpr std::array kKeywords<Space> = {"global", "shared", "register"};
template <>
inline constexpr std::array kKeywords<LoopKind> = {"", "unrolled", "blocks", "threads", "waves"};
template <>
inline constexpr std::array kKeywords<BranchKind> = {"", "mask", "roles"};
template <>
inline constexpr std::array kKeywords<SyncKind> = {"acquire", "commit", "wait", "release"};
template <>
inline constexpr std::array kKeywords<Executor> = {"step", "library", "kernel"};

template <typename Enum>
constexpr const char* Keyword(Enum value) {
  return kKeywords<Enum>[static_cast<size_t>(value)];
}

}  // namespace lora::ir

#endif  // IR_TEXT_KEYWORDS_H_
