// What is to be computed, on which inputs, and how closely. Nothing else knows the operator.

#ifndef IR_PROBLEM_PROBLEM_H_
#define IR_PROBLEM_PROBLEM_H_

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "ir/case.h"
#include "ir/program.h"

namespace lora::ir {

enum class Distribution { kNormal, kUniform };  // Mean 0 and deviation 1; or in [0, 1).

// How one input is drawn: from `distribution`, divided by the square root of `variance_divisor`.
struct Draw {
  Distribution distribution = Distribution::kNormal;
  Expr variance_divisor = 1;
};

struct Family {
  std::string name;
  std::vector<Draw> draws;  // One for each input of the root.
};

struct Problem {
  Program root;                  // Run by the library, it is the reference.
  std::string main_order;        // The GEMM whose executor makes a plan "generated".
  std::vector<Family> families;  // The first is the hardest to pass.
  double rtol = 0;
  double atol = 0;

  // The problem's shapes are named by one number, d: these sizes are fixed, and the rest equal d.
  Sizes fixed_sizes;
  int64_t least_d = 0;
  int64_t greatest_d = 0;
  std::vector<int64_t> quoted_d;  // Where speed is quoted.

  // If set, it replaces the tolerances: an output's error against the exact answer may be so many
  // times the reference's. Nothing is then probed. The free orders are one chain each, and the
  // other GEMMs stay with the library.
  double error_ratio = 0;
  std::set<std::string> free_orders;

  std::string flags;  // Those of mcts_cli that state it, if it is a layer.

  Sizes SizesAt(int64_t d) const;
  bool FollowsReference() const { return error_ratio == 0; }
  // The arithmetic that an order has in a math mode, unless a probe finds another.
  Arithmetic ArithmeticOf(const std::string& order, bool tf32) const;
  // The case in which each order is one chain of that.
  absl::StatusOr<Case> FreeCase(Sizes sizes, bool tf32) const;
};

// Y = W X + A (Bᵀ X), with the steps `main` (W X), `down` (Bᵀ X), `up` (A T) and `sum`. Each
// GEMM follows the order of its step's name.
Problem LoraProblem();

// Whether a kernel, rather than the library, computes the problem's main GEMM in `program`.
bool GeneratesMainGemm(const Problem& problem, const Program& program);

}  // namespace lora::ir

#endif  // IR_PROBLEM_PROBLEM_H_
