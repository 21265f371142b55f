// Any text is refused readably, or is a trace that survives printing.

#include <cstddef>
#include <cstdint>
#include <string>

#include "test/fuzz/expect.h"
#include "transforms/trace_text.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto trace = lora::transforms::ParseTraceText(std::string(data, data + size));
  lora::test::ExpectReadable(trace.status());
  if (!trace.ok()) return 0;
  const std::string text = ToString(*trace);
  const auto again = lora::transforms::ParseTraceText(text);
  lora::test::Expect(again.ok() && *again == *trace, "a trace survives printing", text);
  return 0;
}
