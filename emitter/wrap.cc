#include "emitter/wrap.h"

#include <limits>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace lora::emitter {
namespace {

struct Break {
  size_t at = 0;  // Of a space; 0 for none.
  bool in_string = false;
};

// A break near the start would leave most of the line to be broken again.
Break FindBreak(std::string_view line, size_t indent, size_t columns) {
  constexpr int kInString = 1000;
  Break best;
  int least = std::numeric_limits<int>::max();
  int depth = 0;
  bool in_string = false;
  for (size_t i = indent; i + 2 < columns; ++i) {
    const char c = line[i];
    if (c == '"' && !line.substr(0, i).ends_with('\\')) in_string = !in_string;
    if (!in_string)
      depth += (c == '(' || c == '[' || c == '{') - (c == ')' || c == ']' || c == '}');
    if (c != ' ' || i < (indent + columns) / 3) continue;
    const bool after_operator =
        std::string_view(",=&+*").find(line[i - 1]) != std::string_view::npos;
    if (!after_operator && !line.substr(i + 1).starts_with("return ")) continue;
    const int cost = in_string ? kInString : 2 * depth + (line[i - 1] == '*');
    if (cost > least) continue;
    least = cost;
    best = {i, in_string};
  }
  return best;
}

std::string WrapLine(std::string line, size_t columns) {
  if (line.size() <= columns) return line;
  const size_t indent = line.find_first_not_of(' ');
  if (line[indent] == '#' || line[indent] == '/') return line;
  const std::string continuation(indent + 4, ' ');
  std::string wrapped;
  while (line.size() > columns) {
    const auto [at, in_string] = FindBreak(line, line.find_first_not_of(' '), columns);
    if (at == 0) break;
    absl::StrAppend(&wrapped, line.substr(0, at), in_string ? " \"\n" : "\n");
    line = absl::StrCat(continuation, in_string ? "\"" : "", line.substr(at + 1));
  }
  return wrapped + line;
}

}  // namespace

std::string WrapCode(const std::string& code, size_t columns) {
  return absl::StrJoin(absl::StrSplit(code, '\n'), "\n",
                       [&](std::string* out, absl::string_view line) {
                         *out += WrapLine(std::string(line), columns);
                       });
}

}  // namespace lora::emitter
