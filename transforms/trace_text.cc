#include "transforms/trace_text.h"

#include <cctype>
#include <string_view>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "ir/status.h"

namespace lora::transforms {
namespace {

class TraceParser {
 public:
  explicit TraceParser(std::string_view text) : rest_(text) {}

  absl::StatusOr<TraceText> Parse() {
    TraceText trace;
    while (true) {
      while (Accept(';')) continue;
      if (rest_.empty()) return trace;
      LORA_ASSIGN_OR_RETURN(trace.emplace_back(), ParseMove());
    }
  }

 private:
  absl::StatusOr<MoveText> ParseMove() {
    MoveText move;
    LORA_ASSIGN_OR_RETURN(move.pass, Word("a pass"));
    if (!Accept('(')) return Expected("`(`");
    LORA_ASSIGN_OR_RETURN(move.step, Word("a step"));
    while (Accept(',')) {
      auto& [key, value] = move.arguments.emplace_back();
      LORA_ASSIGN_OR_RETURN(key, Word("an argument"));
      if (!Accept('=')) return Expected("`=`");
      LORA_ASSIGN_OR_RETURN(value, Word("a value"));
    }
    if (!Accept(')')) return Expected("`,` or `)`");
    return move;
  }

  void SkipSpace() {
    while (!rest_.empty() && std::isspace(static_cast<unsigned char>(rest_[0])))
      rest_.remove_prefix(1);
  }

  bool Accept(char symbol) {
    SkipSpace();
    if (!rest_.starts_with(symbol)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  absl::StatusOr<std::string> Word(const char* what) {
    SkipSpace();
    std::string word;
    while (!rest_.empty() &&
           (std::isalnum(static_cast<unsigned char>(rest_[0])) || rest_[0] == '_')) {
      word += rest_[0];
      rest_.remove_prefix(1);
    }
    if (word.empty()) return Expected(what);
    return word;
  }

  absl::Status Expected(const char* what) const {
    constexpr size_t kQuoted = 30;
    if (rest_.empty()) return Invalid("trace: expected ", what, " at the end");
    const std::string quoted(rest_.substr(0, std::min(kQuoted, rest_.find('\n'))));
    return Invalid("trace: expected ", what, " at `", absl::CHexEscape(quoted), "`");
  }

  std::string_view rest_;
};

}  // namespace

std::string ToString(const MoveText& move) {
  std::string text = absl::StrCat(move.pass, "(", move.step);
  for (const auto& [key, value] : move.arguments) absl::StrAppend(&text, ", ", key, "=", value);
  return text + ")";
}

std::string ToString(const TraceText& trace) {
  return absl::StrJoin(trace, "; ",
                       [](std::string* out, const MoveText& move) { *out += ToString(move); });
}

absl::StatusOr<TraceText> ParseTraceText(const std::string& text) {
  if (text.size() > kMaxTraceBytes) {
    return Invalid("trace: it has ", text.size(), " bytes; the limit is ", kMaxTraceBytes);
  }
  return TraceParser(text).Parse();
}

}  // namespace lora::transforms
