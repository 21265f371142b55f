// Scalar expressions: what a map computes for each element. ir/scalar.h builds them.

#ifndef IR_FORMULA_H_
#define IR_FORMULA_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/expr.h"

namespace lora::ir {

struct Operation;  // A row of ir/ops/operation.h.

// The first two have 32 bits.
enum class ScalarType { kFloat, kUint, kBool };

struct Term {
  enum class Kind { kConstant, kInput, kInteger, kOperation, kLookup };

  Kind kind = Kind::kConstant;
  ScalarType type = ScalarType::kFloat;
  uint32_t leaf = 0;  // A constant's bits, or the position of an input, an integer or a table.
  const Operation* operation = nullptr;
  std::array<int, 3> operands = {};  // Positions of earlier terms.
  std::string name;                  // Only a hint for the printer, which equality ignores.

  bool Applies(std::string_view operation_name) const;

  bool operator==(const Term& other) const {
    return kind == other.kind && type == other.type && leaf == other.leaf &&
           operation == other.operation && operands == other.operands;
  }
};

inline constexpr size_t kMaxTerms = 512;

// By these names, the integers of a map's formula read where an element stands in the map's tile.
inline constexpr std::array kCoordinates = {"row", "col"};

// Each distinct subexpression stands once, after its operands, and the last is the result. Inputs
// belong to the statement, and read as floats. The default is the constant 0.
struct Formula {
  std::vector<Term> terms = {{}};
  std::vector<Expr> integers;       // Of sizes, variables, an order's fields and coordinates.
  std::vector<std::string> tables;  // Inputs of the program, which lookups read.

  const Term& result() const { return terms.back(); }

  bool operator==(const Formula&) const = default;
};

// Every operation rounds by itself. A result of another type is converted to a float.
float Evaluate(const Formula& formula, std::span<const float> inputs,
               std::span<const int64_t> integers = {}, std::span<const float* const> tables = {});

// The position of the input, if the formula is `select(condition, input, 0)`.
std::optional<int> KeptInput(const Formula& formula);

std::array<Expr, 2> CoordinateSymbols();

bool ReadsCoordinates(const Formula& formula);

// With `at` in place of the coordinates, both at once.
Expr AtCoordinates(const Expr& integer, const std::array<Expr, 2>& at);
Formula AtCoordinates(Formula formula, const std::array<Expr, 2>& at);

// For a map whose views are all transposed.
Formula WithCoordinatesSwapped(Formula formula);

}  // namespace lora::ir

#endif  // IR_FORMULA_H_
