#include "profiler/profiler.h"

namespace lora::profiler {

std::string ToString(MathMode mode) { return mode == MathMode::kTf32 ? "tf32" : "fp32"; }

std::string ToString(Verdict verdict) {
  switch (verdict) {
    case Verdict::kPassed:
      return "passed";
    case Verdict::kCompileError:
      return "compile_error";
    case Verdict::kRefused:
      return "refused";
    case Verdict::kWrong:
      return "wrong";
    case Verdict::kOutOfBounds:
      return "out_of_bounds";
    case Verdict::kFault:
      return "fault";
    case Verdict::kTimeout:
      return "timeout";
  }
  return "";
}

std::optional<Verdict> ParseVerdict(const std::string& text) {
  for (int i = 0; i <= static_cast<int>(Verdict::kTimeout); ++i) {
    if (ToString(static_cast<Verdict>(i)) == text) return static_cast<Verdict>(i);
  }
  return std::nullopt;
}

}  // namespace lora::profiler
