// Index arithmetic as sums of terms, which is all the algebra that tiles and layouts need.

#ifndef TRANSFORMS_SUPPORT_SIMPLIFY_H_
#define TRANSFORMS_SUPPORT_SIMPLIFY_H_

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "ir/expr.h"

namespace lora::transforms {

// Variables that are known to lie in [0, extent).
using Extents = std::map<std::string, int64_t>;

// constant + coefficient * atom + ..., where no atom is a sum or a multiple.
struct Sum {
  struct Term {
    ir::Expr atom;
    int64_t coefficient;
  };
  std::vector<Term> terms;
  int64_t constant = 0;

  void Add(const Sum& other, int64_t factor = 1);
  ir::Expr ToExpr() const;
};

// Takes out of quotients and remainders whatever `extents` show not to matter.
Sum ToSum(const ir::Expr& expr, const Extents& extents = {});

inline ir::Expr Simplify(const ir::Expr& expr, const Extents& extents = {}) {
  return ToSum(expr, extents).ToExpr();
}

// Whether each term of `expr` shows that `divisor` divides it.
bool IsMultiple(const ir::Expr& expr, int64_t divisor);

}  // namespace lora::transforms

#endif  // TRANSFORMS_SUPPORT_SIMPLIFY_H_
