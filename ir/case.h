// Values for what a program leaves open.

#ifndef IR_CASE_H_
#define IR_CASE_H_

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ir/numerics/arithmetic.h"
#include "ir/order.h"
#include "ir/program.h"

namespace lora::ir {

using Sizes = std::map<std::string, int64_t>;

// One call's sizes, and the orders that the reference takes at those sizes.
struct Case {
  Sizes sizes;
  std::map<std::string, Order> orders;
  TensorCores cores;  // Those of the GPU, for the interpreter.
};

// `variables` gives the values of loop and let variables.
absl::StatusOr<int64_t> Evaluate(const Expr& expr, const Case& values, const Sizes& variables = {});

// Names the first assumption of `program` that does not hold.
absl::Status CheckAssumptions(const Program& program, const Case& values);

// The case in which every order of `program` is one chain of `arithmetic`.
absl::StatusOr<Case> OneChainCase(const Program& program, Sizes sizes, Arithmetic arithmetic);

}  // namespace lora::ir

#endif  // IR_CASE_H_
