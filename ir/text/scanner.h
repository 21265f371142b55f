// Cuts IR text into tokens for the parser.

#ifndef IR_TEXT_SCANNER_H_
#define IR_TEXT_SCANNER_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace lora::ir {

// Keeps the first error and from then on shows only the end of the text, so that a parser unwinds
// without checking each step.
class Scanner {
 public:
  enum class Kind { kName, kNumber, kPunctuation, kNewline, kEnd };

  struct Token {
    Kind kind = Kind::kEnd;
    std::string_view text;  // Points into the source, which gives its position.
  };

  // Errors name `file`, if it is given.
  explicit Scanner(std::string_view source, std::string file = "");

  const absl::Status& status() const { return status_; }
  const Token& token() const { return token_; }
  bool At(Kind kind) const { return token_.kind == kind; }
  bool At(std::string_view text) const { return token_.text == text; }
  bool NextIs(std::string_view text) const { return After(token_).text == text; }

  void Advance() { token_ = After(token_); }
  bool Accept(std::string_view text);
  void Expect(std::string_view text);
  // `what` is the role of the token, for the error.
  std::string ExpectName(std::string_view what);
  int64_t ExpectInteger();
  int ExpectCount();    // An integer from 0 that fits an int.
  float ExpectFloat();  // A finite one, in decimal or hexadecimal.
  double ExpectDouble();
  uint32_t ExpectWord();  // An integer of 32 bits that ends in `u`.
  void SkipBlankLines();
  void ExpectEndOfLine();

  // Both report at the current token.
  void Fail(const std::string& message);
  void FailExpecting(std::string_view what);
  void FailAt(const Token& token, const std::string& message);

 private:
  Token After(const Token& token) const;
  template <typename Real>
  Real ExpectReal(bool (*convert)(absl::string_view, Real*));

  std::string_view source_;
  std::string file_;
  Token token_;
  absl::Status status_;
};

}  // namespace lora::ir

#endif  // IR_TEXT_SCANNER_H_
