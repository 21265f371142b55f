// Early returns and short constructors for absl::Status.

#ifndef IR_STATUS_H_
#define IR_STATUS_H_

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define LORA_RETURN_IF_ERROR(expression)                            \
  if (absl::Status lora_status = (expression); !lora_status.ok()) { \
    return lora_status;                                             \
  }                                                                 \
  static_assert(true)

#define LORA_PASTE_EXPANDED(a, b) a##b
#define LORA_PASTE(a, b) LORA_PASTE_EXPANDED(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `declaration` cannot be parenthesised.
#define LORA_ASSIGN_OR_RETURN(declaration, expression)   \
  auto LORA_PASTE(lora_result, __LINE__) = (expression); \
  if (!LORA_PASTE(lora_result, __LINE__).ok()) {         \
    return LORA_PASTE(lora_result, __LINE__).status();   \
  }                                                      \
  declaration = *std::move(LORA_PASTE(lora_result, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

namespace lora {

// Input that is wrong in itself.
template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// A well-formed request that does not apply to this program or target.
template <typename... Parts>
absl::Status Refusal(const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(parts...));
}

template <typename... Parts>
absl::Status Require(bool holds, const Parts&... rule) {
  return holds ? absl::OkStatus() : Invalid(rule...);
}

}  // namespace lora

#endif  // IR_STATUS_H_
