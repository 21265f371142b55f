// Any text is refused readably, or is a program or an expression that survives printing.

#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_split.h"
#include "ir/text/parse.h"
#include "ir/text/print.h"
#include "ir/text/scanner.h"
#include "test/fuzz/expect.h"

namespace {

template <typename Node>
void Try(absl::StatusOr<Node> (*parse)(std::string_view), std::string_view input) {
  const absl::StatusOr<Node> node = parse(input);
  lora::test::ExpectReadable(node.status());
  if (!node.ok()) return;
  const std::string text = ToString(*node);
  const absl::StatusOr<Node> again = parse(text);
  lora::test::Expect(again.ok() && *again == *node, "what was parsed survives printing",
                     text + "\n" + again.status().ToString());
}

constexpr char kWords[] =
    "X n o.b 0 1 -1 2147483647 9223372036854775807 x4 min mul64 + - * / % ^ < <= == && "
    "program order assume input output scratch step library kernel warps producers resident beside "
    "global shared register int stages at swizzle lane warp listed for unrolled blocks threads "
    "unroll if else let only where compact slots reduce map copy zero absmax using async matmul "
    "split planes steps sumsq sum mma tf32 s8 += stagger "
    "acquire commit wait release pending by run fixed select fma bits float uint nan inf 1e-4 "
    "0x1p-9 3u ! || >> {";

// Swaps one token for a word of the grammar, adds a word, or puts the token in brackets.
std::string MutateToken(const std::string& text, std::minstd_rand& random) {
  static const std::vector<std::string> words = absl::StrSplit(kWords, ' ');
  std::vector<std::string_view> tokens;
  for (lora::ir::Scanner in(text); !in.At(lora::ir::Scanner::Kind::kEnd); in.Advance()) {
    tokens.push_back(in.token().text);
  }
  const std::string& word = words[random() % words.size()];
  if (tokens.empty()) return word;
  const std::string_view token = tokens[random() % tokens.size()];
  const std::string old(token);
  const std::string choices[] = {
      word, word, "", old + " " + word, "(" + old + ")", "X[" + old + "]"};
  return std::string(text).replace(token.data() - text.data(), token.size(),
                                   choices[random() % std::size(choices)]);
}

}  // namespace

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

// Changes to single bytes seldom get past the syntax, so half of them are to whole tokens.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned int seed) {
  std::minstd_rand random(seed);
  if (random() % 2 == 0) return LLVMFuzzerMutate(data, size, max_size);
  return MutateToken(std::string(data, data + size), random)
      .copy(reinterpret_cast<char*>(data), max_size);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  Try(lora::ir::Parse, input);
  Try(lora::ir::ParseExpr, input);
  // Few mutations of a whole program parse. Many more of a lone statement do.
  const std::string head = "program p v1 (n)\ninput X[n, n]\nstep s {\n";
  Try(lora::ir::Parse, head + std::string(input) + "\n}");
  return 0;
}
