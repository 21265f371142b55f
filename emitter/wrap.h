// Breaks long lines of C++.

#ifndef EMITTER_WRAP_H_
#define EMITTER_WRAP_H_

#include <cstddef>
#include <string>

namespace lora::emitter {

inline constexpr size_t kMostColumns = 160;

// Each break is at the outermost comma or operator that fits. A line that has none stays long.
std::string WrapCode(const std::string& code, size_t columns = kMostColumns);

}  // namespace lora::emitter

#endif  // EMITTER_WRAP_H_
