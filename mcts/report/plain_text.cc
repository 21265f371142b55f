#include "mcts/report/plain_text.h"

#include <bit>
#include <string_view>

namespace lora::mcts {
namespace {

constexpr char kReplacement[] = "\xef\xbf\xbd";

struct Character {
  char32_t code = 0;
  size_t bytes = 0;  // 0 if they are not UTF-8.
};

Character Decode(std::string_view text) {
  constexpr char32_t kLeastOfLength[] = {0, 0, 0x80, 0x800, 0x10000};
  const unsigned char first = text[0];
  const size_t bytes = std::countl_one(first);
  if (bytes == 0) return {first, 1};
  if (bytes == 1 || bytes > 4 || bytes > text.size()) return {};
  char32_t code = first & (0x7f >> bytes);
  for (const unsigned char next : text.substr(1, bytes - 1)) {
    if (std::countl_one(next) != 1) return {};
    code = code << 6 | (next & 0x3f);
  }
  const bool surrogate = 0xd800 <= code && code <= 0xdfff;
  if (code < kLeastOfLength[bytes] || code > 0x10ffff || surrogate) return {};
  return {code, bytes};
}

bool IsControl(char32_t code) { return code < 0x20 || (0x7f <= code && code < 0xa0); }

}  // namespace

std::string OneLine(const std::string& text, size_t width) {
  std::string line;
  for (std::string_view rest = text; !rest.empty(); --width) {
    if (width == 0) return line + "...";
    const auto [code, bytes] = Decode(rest);
    // XML, and so Graphviz's SVG, forbids these two.
    const bool valid = bytes > 0 && code != 0xfffe && code != 0xffff;
    line += !valid ? kReplacement : IsControl(code) ? " " : rest.substr(0, bytes);
    rest.remove_prefix(bytes > 0 ? bytes : 1);
  }
  return line;
}

}  // namespace lora::mcts
