// Programs, cases and inputs for tests, and a way to compare what they compute.

#ifndef TEST_SUPPORT_PROGRAMS_H_
#define TEST_SUPPORT_PROGRAMS_H_

#include <gmock/gmock.h>

#include <bit>
#include <cstdint>
#include <ostream>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "ir/case.h"
#include "ir/interpreter/interpret.h"
#include "ir/order.h"
#include "ir/program.h"
#include "ir/text/parse.h"
#include "ir/text/print.h"
#include "test/support/status.h"

namespace lora::ir {

// Makes GoogleTest show a program, or an expression, as its text.
inline void PrintTo(const Program& program, std::ostream* out) {
  *out << "\n" << ToString(program);
}
inline void PrintTo(const Expr& expr, std::ostream* out) { *out << ToString(expr); }

}  // namespace lora::ir

namespace lora::test {

inline constexpr char kPlainGemm[] = R"(program gemm v1 (m, n, k)
order main(m, k, n)
input A[m, k]
input B[k, n]
output C[m, n]
step main {
  matmul C = A, B order main
}
)";

// Y = ((A B) C) D.
inline constexpr char kChainOfThree[] = R"(program chain v1 (m, n, k, p, q)
order first(m, k, p)
order second(m, p, q)
order third(m, q, n)
input A[m, k]
input B[k, p]
input C[p, q]
input D[q, n]
output Y[m, n]
scratch AB[m, p]
scratch ABC[m, q]
step first {
  matmul AB = A, B order first
}
step second {
  matmul ABC = AB, C order second
}
step third {
  matmul Y = ABC, D order third
}
)";

// Y = Aᵀ B, plus one row that is added to every row.
inline constexpr char kTransposedWithBias[] = R"(program biased v1 (m, n, k)
order main(m, k, n)
input A[k, m]
input B[k, n]
input bias[m:0, n:1]
output Y[m, n]
scratch AB[m, n]
step main {
  matmul AB = A', B order main
}
step sum {
  map Y = AB + bias
}
)";

// As nn.Linear has its weight, and with a ReLU.
inline constexpr char kLinearAndRelu[] = R"(program linear v1 (m, n, k)
order main(m, k, n)
input A[m, k]
input B[k:1, n:k]
input bias[m:0, n:1]
output Y[m, n]
scratch AB[m, n]
step main {
  matmul AB = A, B order main
}
step relu {
  map Y = select(AB + bias < 0, 0, AB + bias)
}
)";

inline constexpr char kBiasAndGelu[] = R"(program gelu v1 (m, n, k)
order main(m, k, n)
input A[m, k]
input B[k, n]
input bias[m:0, n:1]
output Y[m, n]
scratch AB[m, n]
scratch H[m, n]
step main {
  matmul AB = A, B order main
}
step biased {
  map H = AB + bias
}
step gelu {
  map Y = 0.5 * H * (1 + erf(H * 0.70710677))
}
)";

inline constexpr char kRowSoftmax[] = R"(program softmax v1 (m, n)
input X[m, n]
output Y[m, n]
scratch tops[m:1, n:0]
scratch sums[m:1, n:0]
step top {
  reduce max tops = X
}
step total {
  reduce add sums = exp(X - tops)
}
step scale {
  map Y = exp(X - tops) / sums
}
)";

// Normal values. An input's depend only on the seed and on the inputs before it.
inline ir::Tensors RandomInputs(const ir::Program& program, const ir::Case& values,
                                uint32_t seed = 1) {
  std::mt19937 generator(seed);
  std::normal_distribution<float> normal;
  ir::Tensors inputs;
  for (const ir::Buffer& buffer : program.inputs) {
    std::vector<float>& storage = inputs[buffer.name];
    storage.resize(Must(ir::Evaluate(program.Items() * buffer.layout.Span(), values)));
    for (float& value : storage) value = normal(generator);
  }
  return inputs;
}

// Chains over `length` terms, from each of `starts` (the first is 0). Chain c has its seam at
// seams[c], or none if there is no such entry.
inline ir::Order MakeOrder(ir::Arithmetic arithmetic, int length,
                           const std::vector<int>& starts = {0},
                           const std::vector<int>& seams = {}) {
  ir::Order order;
  order.arithmetic = arithmetic;
  for (size_t c = 0; c < starts.size(); ++c) {
    const int end = c + 1 < starts.size() ? starts[c + 1] : length;
    if (!order.AddChain(c < seams.size() ? seams[c] : starts[c], end)) {
      throw std::invalid_argument("too many chains");
    }
  }
  return order;
}

// What `program` makes of RandomInputs().
inline absl::StatusOr<ir::Tensors> RunOnRandomInputs(const ir::Program& program,
                                                     const ir::Case& values, uint32_t seed = 1) {
  return ir::Interpret(program, values, RandomInputs(program, values, seed));
}

// Empty if the two hold the same bits.
inline std::string FirstDifference(const ir::Tensors& actual, const ir::Tensors& expected) {
  if (actual.size() != expected.size()) return "the number of tensors differs";
  for (const auto& [name, wanted] : expected) {
    if (!actual.contains(name)) return name + " is missing";
    const std::vector<float>& got = actual.at(name);
    if (got.size() != wanted.size()) return "the size of " + name + " differs";
    for (size_t i = 0; i < got.size(); ++i) {
      if (std::bit_cast<uint32_t>(got[i]) == std::bit_cast<uint32_t>(wanted[i])) continue;
      return (testing::Message() << name << "[" << i << "] is " << got[i] << ", not " << wanted[i])
          .GetString();
    }
  }
  return "";
}

inline std::string FirstDifference(const absl::StatusOr<ir::Tensors>& actual,
                                   const ir::Tensors& expected) {
  return actual.ok() ? FirstDifference(*actual, expected) : actual.status().ToString();
}

// Matches Tensors, or a StatusOr of them.
MATCHER_P(SameBitsAs, expected, negation ? "differs in some bit" : "has the expected bits") {
  const std::string difference = FirstDifference(arg, expected);
  *result_listener << difference;
  return difference.empty();
}

}  // namespace lora::test

#endif  // TEST_SUPPORT_PROGRAMS_H_
