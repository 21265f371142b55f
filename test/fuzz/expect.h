// How a fuzz target reports a broken promise.

#ifndef TEST_FUZZ_EXPECT_H_
#define TEST_FUZZ_EXPECT_H_

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"

namespace lora::test {

inline void Expect(bool holds, const char* promise, const std::string& evidence) {
  if (holds) return;
  std::cerr << "Broken: " << promise << "\n" << evidence << "\n";
  std::abort();
}

inline void ExpectReadable(const absl::Status& status) {
  const std::string message(status.message());
  Expect(std::all_of(message.begin(), message.end(), absl::ascii_isprint),
         "an error is one line of printable text", message);
}

}  // namespace lora::test

#endif  // TEST_FUZZ_EXPECT_H_
