#include "ir/text/scanner.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "ir/status.h"

namespace lora::ir {
namespace {

constexpr size_t kMaxQuotedBytes = 40;

bool IsNamePart(char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.'; }

std::string Quoted(std::string_view text) {
  return "`" + absl::CHexEscape(std::string(text.substr(0, kMaxQuotedBytes))) + "`";
}

}  // namespace

Scanner::Scanner(std::string_view source, std::string file)
    : source_(source), file_(std::move(file)), token_(After({Kind::kEnd, source.substr(0, 0)})) {}

Scanner::Token Scanner::After(const Token& token) const {
  std::string_view rest = source_.substr(token.text.data() - source_.data() + token.text.size());
  rest.remove_prefix(std::min(rest.find_first_not_of(" \t\r"), rest.size()));
  if (rest.starts_with("//")) rest.remove_prefix(std::min(rest.find('\n'), rest.size()));

  if (rest.empty()) return {Kind::kEnd, rest};
  if (rest[0] == '\n') return {Kind::kNewline, rest.substr(0, 1)};
  if (IsNamePart(rest[0]) && rest[0] != '.') {
    const size_t length = std::find_if_not(rest.begin(), rest.end(), IsNamePart) - rest.begin();
    return {absl::ascii_isdigit(rest[0]) ? Kind::kNumber : Kind::kName, rest.substr(0, length)};
  }
  for (const char* pair : {"+:", "+=", "<-", "<=", "==", "&&", ">=", "!=", "||", "<<", ">>"}) {
    if (rest.starts_with(pair)) return {Kind::kPunctuation, rest.substr(0, 2)};
  }
  return {Kind::kPunctuation, rest.substr(0, 1)};
}

bool Scanner::Accept(std::string_view text) {
  if (!At(text)) return false;
  Advance();
  return true;
}

void Scanner::Expect(std::string_view text) {
  if (!Accept(text)) FailExpecting(Quoted(text));
}

std::string Scanner::ExpectName(std::string_view what) {
  if (!At(Kind::kName)) FailExpecting(what);
  std::string name(token_.text);
  Advance();
  return name;
}

template <typename Real>
Real Scanner::ExpectReal(bool (*convert)(absl::string_view, Real*)) {
  std::string text = Accept("-") ? "-" : "";
  // The sign of an exponent cuts a number into three tokens.
  const char exponent = token_.text.starts_with("0x") ? 'p' : 'e';
  if (At(Kind::kNumber) && token_.text.ends_with(exponent) && (NextIs("-") || NextIs("+"))) {
    for (int part = 0; part < 2; ++part, Advance()) text += token_.text;
  }
  Real value = 0;
  if (!At(Kind::kNumber) || !convert(text + std::string(token_.text), &value) ||
      !std::isfinite(value)) {
    FailExpecting("a finite number");
    return 0;
  }
  Advance();
  return value;
}

float Scanner::ExpectFloat() { return ExpectReal(absl::SimpleAtof); }
double Scanner::ExpectDouble() { return ExpectReal(absl::SimpleAtod); }

uint32_t Scanner::ExpectWord() {
  const bool hex = token_.text.starts_with("0x");
  const std::string_view digits = token_.text.substr(hex ? 2 : 0);
  uint32_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, hex ? 16 : 10);
  if (error != std::errc() || std::string_view(end, digits.end()) != "u") {
    FailExpecting("a word of 32 bits, such as `255u` or `0xffu`");
  }
  Advance();
  return value;
}

int64_t Scanner::ExpectInteger() {
  const std::string sign = Accept("-") ? "-" : "";
  int64_t value = 0;
  if (!At(Kind::kNumber) || !absl::SimpleAtoi(sign + std::string(token_.text), &value)) {
    FailExpecting("a 64-bit integer");
    return 0;
  }
  Advance();
  return value;
}

int Scanner::ExpectCount() {
  int value = 0;
  if (!At(Kind::kNumber) || !absl::SimpleAtoi(std::string(token_.text), &value)) {
    FailExpecting(absl::StrCat("a number from 0 to ", std::numeric_limits<int>::max()));
    return 0;
  }
  Advance();
  return value;
}

void Scanner::SkipBlankLines() {
  while (At(Kind::kNewline)) Advance();
}

void Scanner::ExpectEndOfLine() {
  if (!At(Kind::kNewline) && !At(Kind::kEnd)) FailExpecting("the end of the line");
  SkipBlankLines();
}

void Scanner::Fail(const std::string& message) { FailAt(token_, message); }

void Scanner::FailAt(const Token& token, const std::string& message) {
  if (!status_.ok()) return;
  const std::string_view before = source_.substr(0, token.text.data() - source_.data());
  const auto line = std::count(before.begin(), before.end(), '\n') + 1;
  const size_t column = before.size() - before.rfind('\n');  // npos is -1.
  status_ = file_.empty() ? Invalid("line ", line, ", column ", column, ": ", message)
                          : Invalid(file_, ":", line, ":", column, ": ", message);
  token_ = {Kind::kEnd, source_.substr(source_.size())};
}

void Scanner::FailExpecting(std::string_view what) {
  std::string found = Quoted(token_.text);
  if (At(Kind::kNewline)) found = "the end of the line";
  if (At(Kind::kEnd)) found = "the end of the text";
  Fail("expected " + std::string(what) + ", found " + found);
}

}  // namespace lora::ir
