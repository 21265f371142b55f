#include "ir/formula.h"

#include <algorithm>
#include <bit>
#include <set>
#include <utility>

#include "ir/ops/operation.h"

namespace lora::ir {

float Evaluate(const Formula& formula, std::span<const float> inputs,
               std::span<const int64_t> integers, std::span<const float* const> tables) {
  uint32_t words[kMaxTerms];
  uint32_t* next = words;
  uint32_t word = 0;
  for (const Term& term : formula.terms) {
    if (term.kind == Term::Kind::kOperation) {
      const auto [a, b, c] = term.operands;
      word = term.operation->meaning(words[a], words[b], words[c]);
    } else if (term.kind == Term::Kind::kInput) {
      word = std::bit_cast<uint32_t>(inputs[term.leaf]);
    } else if (term.kind == Term::Kind::kConstant) {
      word = term.leaf;
    } else if (term.kind == Term::Kind::kLookup) {
      word = std::bit_cast<uint32_t>(tables[term.leaf][words[term.operands[0]]]);
    } else if (term.type == ScalarType::kFloat) {
      word = std::bit_cast<uint32_t>(static_cast<float>(integers[term.leaf]));
    } else {
      word = static_cast<uint32_t>(integers[term.leaf]);
    }
    *next++ = word;
  }
  return formula.result().type == ScalarType::kFloat ? std::bit_cast<float>(word)
                                                     : static_cast<float>(word);
}

bool Term::Applies(std::string_view operation_name) const {
  return operation != nullptr && operation->name == operation_name;
}

std::optional<int> KeptInput(const Formula& formula) {
  const Term& result = formula.result();
  if (!result.Applies("select")) return std::nullopt;
  const Term& kept = formula.terms[result.operands[1]];
  if (kept.kind != Term::Kind::kInput || formula.terms[result.operands[2]] != Term{})
    return std::nullopt;
  return kept.leaf;
}

std::array<Expr, 2> CoordinateSymbols() {
  return {Expr::Symbol(kCoordinates[0]), Expr::Symbol(kCoordinates[1])};
}

bool ReadsCoordinates(const Formula& formula) {
  return std::ranges::any_of(formula.integers, [](const Expr& integer) {
    const std::set<std::string> names = Names(integer);
    return names.contains(kCoordinates[0]) || names.contains(kCoordinates[1]);
  });
}

Expr AtCoordinates(const Expr& integer, const std::array<Expr, 2>& at) {
  const std::array<Expr, 2> symbols = CoordinateSymbols();
  return Rewrite(integer, [&](const Expr& node) {
    if (node == symbols[0]) return at[0];
    return node == symbols[1] ? at[1] : node;
  });
}

Formula AtCoordinates(Formula formula, const std::array<Expr, 2>& at) {
  for (Expr& integer : formula.integers) integer = AtCoordinates(integer, at);
  return formula;
}

Formula WithCoordinatesSwapped(Formula formula) {
  const auto [row, col] = CoordinateSymbols();
  return AtCoordinates(std::move(formula), {col, row});
}

}  // namespace lora::ir
