#include "ir/scalar.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "ir/ops/operation.h"

namespace lora::ir {
namespace {

using Kind = Term::Kind;

// The position of `item` from `first` on, where it is appended if it is new.
template <typename Item>
int Intern(std::vector<Item>& items, const Item& item, int first = 0) {
  const auto position = std::find(items.begin() + first, items.end(), item) - items.begin();
  if (position == std::ssize(items)) items.push_back(item);
  return static_cast<int>(position);
}

template <typename Input, typename Inputs>
std::vector<Input> Only(const Inputs& inputs) {
  std::vector<Input> only;
  only.reserve(inputs.size());
  for (const auto& input : inputs) only.push_back(std::get<Input>(input));
  return only;
}

}  // namespace

// A constant NaN is the one that the GPU's arithmetic gives.
Scalar::Scalar(float constant)
    : formula_{{{.leaf = std::isnan(constant) ? 0x7fffffff : std::bit_cast<uint32_t>(constant)}}} {}
Scalar::Scalar(unsigned constant) : formula_{{{.type = ScalarType::kUint, .leaf = constant}}} {}
Scalar::Scalar(View tile) : formula_{{{.kind = Kind::kInput}}}, inputs_{std::move(tile)} {}
Scalar::Scalar(Operand slot) : formula_{{{.kind = Kind::kInput}}}, inputs_{std::move(slot)} {}
Scalar::Scalar(Expr integer, ScalarType type)
    : formula_{{{.kind = Kind::kInteger, .type = type}}, {std::move(integer)}} {}

Scalar::Scalar(const Operation& operation, const std::vector<Scalar>& operands)
    : Scalar(operands[0]) {
  Term term{.kind = Kind::kOperation, .type = operation.result, .operation = &operation};
  term.operands[0] = static_cast<int>(formula_.terms.size()) - 1;
  for (size_t i = 1; i < operands.size(); ++i) term.operands[i] = Merge(operands[i]);
  formula_.terms.push_back(term);
}

int Scalar::Merge(const Scalar& other) {
  std::vector<int> positions;
  for (Term term : other.formula_.terms) {
    if (term.kind == Kind::kInput) term.leaf = Intern(inputs_, other.inputs_[term.leaf]);
    if (term.kind == Kind::kInteger) {
      term.leaf = Intern(formula_.integers, other.formula_.integers[term.leaf]);
    }
    if (term.kind == Kind::kLookup) {
      term.leaf = Intern(formula_.tables, other.formula_.tables[term.leaf]);
    }
    for (size_t i = 0; term.operation != nullptr && i < term.operation->operands.size(); ++i) {
      term.operands[i] = positions[term.operands[i]];
    }
    positions.push_back(Intern(formula_.terms, term, std::ranges::max(term.operands)));
    if (!term.name.empty()) formula_.terms[positions.back()].name = term.name;
  }
  return positions.back();
}

Scalar Named(std::string name, Scalar value) {
  value.formula_.terms.back().name = std::move(name);
  return value;
}

Scalar Lookup(const std::string& table, const Scalar& index) {
  // No row of the table of operations, whose meanings read no memory.
  static const Operation lookup{.name = "lookup", .operands = {ScalarType::kUint}};
  Scalar value(lookup, {index});
  value.formula_.terms.back().kind = Kind::kLookup;
  value.formula_.terms.back().leaf = Intern(value.formula_.tables, table);
  return value;
}

Map MapOf(View out, const Scalar& value) {
  return {.out = std::move(out), .in = Only<View>(value.inputs_), .formula = value.formula_};
}

Map ReductionOf(Combiner combiner, View out, const Scalar& value) {
  Map map = MapOf(std::move(out), value);
  map.reduce = combiner;
  return map;
}

Assign AssignOf(Operand out, const Scalar& value) {
  return {std::move(out), Only<Operand>(value.inputs_), value.formula_};
}

Scalar Substitute(const Formula& formula, const std::vector<Scalar>& inputs,
                  const std::function<Scalar(const Term&, const std::vector<Scalar>&)>& rewrite) {
  std::vector<Scalar> values;
  for (const Term& term : formula.terms) {
    if (term.kind == Kind::kOperation) {
      std::vector<Scalar> operands;
      operands.reserve(term.operation->operands.size());
      for (size_t i = 0; i < term.operation->operands.size(); ++i) {
        operands.push_back(values[term.operands[i]]);
      }
      values.push_back(rewrite ? rewrite(term, operands) : Scalar(*term.operation, operands));
    } else if (term.kind == Kind::kLookup) {
      values.push_back(Lookup(formula.tables[term.leaf], values[term.operands[0]]));
    } else if (term.kind == Kind::kInput) {
      values.push_back(inputs[term.leaf]);
    } else if (term.kind == Kind::kInteger) {
      values.emplace_back(formula.integers[term.leaf], term.type);
    } else if (term.type == ScalarType::kFloat) {
      values.emplace_back(std::bit_cast<float>(term.leaf));
    } else {
      values.emplace_back(term.leaf);
    }
    if (!term.name.empty()) values.back() = Named(term.name, values.back());
  }
  return values.back();
}

bool IsCopy(const Map& map) { return !map.reduce && map.formula.result().kind == Kind::kInput; }

bool IsZero(const Map& map) { return !map.reduce && map.formula.result() == Term(); }

bool IsSum(const Map& map) {
  return !map.reduce && map.in.size() == 2 && map.formula.terms.size() == 3 &&
         map.formula.result().operation->name == "+";
}

bool IsRoundingCopy(const Map& map) {
  return !map.reduce && map.formula == Apply("tf32.even", {View()}).formula();
}

Scalar Apply(std::string_view name, const std::vector<Scalar>& operands) {
  std::vector<ScalarType> types(operands.size());
  std::ranges::transform(operands, types.begin(), &Scalar::type);
  const Operation* operation = FindOperation(name, types);
  if (operation == nullptr) std::abort();  // A pass's own mistake, whatever its input.
  return {*operation, operands};
}

float Identity(Combiner combiner) {
  return combiner == Combiner::kMax || combiner == Combiner::kMaxNan ? -INFINITY : 0;
}

Scalar Combine(Combiner combiner, const Scalar& a, const Scalar& b) {
  if (combiner == Combiner::kAdd) return a + b;
  if (combiner == Combiner::kMax) return Max(a, b);
  if (combiner == Combiner::kMaxNan) return Apply("max.nan", {a, b});
  if (combiner == Combiner::kOr) return FromBits(Bits(a) | Bits(b));
  return FromBits(Max(Bits(a) & 0x7fffffffU, Bits(b) & 0x7fffffffU));
}

}  // namespace lora::ir
