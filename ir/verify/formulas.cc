#include "ir/verify/formulas.h"

#include <algorithm>
#include <string>

#include "ir/status.h"

namespace lora::ir {
namespace {

// Its index is data, so only a mask can keep it inside the table.
absl::Status CheckLookup(const Program& program, const Formula& formula, const Term& lookup) {
  const std::string& name = formula.tables[lookup.leaf];
  const auto table = std::ranges::find(program.inputs, name, &Buffer::name);
  if (table == program.inputs.end() || table->type != ElementType::kF32 ||
      !table->layout.Span().constant()) {
    return Invalid("the table ", name, " must be an fp32 input of a constant size");
  }
  if (!program.batch.empty()) return Invalid("a batch has no tables");
  const int64_t entries = *table->layout.Span().constant();
  const Term& index = formula.terms[lookup.operands[0]];
  const Term& mask = formula.terms[index.operands[1]];
  return Require(index.Applies("&") && mask.kind == Term::Kind::kConstant && mask.leaf < entries,
                 "an index of ", name, " must be `word & mask`, with a constant below ", entries);
}

}  // namespace

// Only ir/scalar.h makes terms, so they fit each other. A pass may yet drop or add an input.
absl::Status CheckFormula(const Program& program, const Formula& formula, size_t inputs,
                          const Scope& scope) {
  for (const Expr& integer : formula.integers) LORA_RETURN_IF_ERROR(scope.Check(integer));
  for (const Term& term : formula.terms) {
    if (term.kind == Term::Kind::kLookup) LORA_RETURN_IF_ERROR(CheckLookup(program, formula, term));
  }
  const size_t read = std::ranges::count(formula.terms, Term::Kind::kInput, &Term::kind);
  if (read != inputs) return Invalid("the formula takes ", read, " inputs, not ", inputs);
  return Require(formula.terms.size() <= kMaxTerms, "a formula has at most ", kMaxTerms, " terms");
}

}  // namespace lora::ir
