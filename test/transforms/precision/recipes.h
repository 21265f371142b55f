// Operands made by random compositions of ordinary operations, most of which leave no noise.

#ifndef TEST_TRANSFORMS_PRECISION_RECIPES_H_
#define TEST_TRANSFORMS_PRECISION_RECIPES_H_

#include <string>
#include <vector>

namespace lora::transforms {

// The factors of an output's terms: a row of a, or a column of b.
using Factors = std::vector<float>;

struct Cooked {
  std::string recipe;
  std::vector<Factors> rows;
  std::vector<Factors> columns;  // Each may depend on the row of its index.
};

// The seed gives the recipe. Each line follows it with draws of its own.
Cooked CookOperands(int seed, int lines, int terms);

}  // namespace lora::transforms

#endif  // TEST_TRANSFORMS_PRECISION_RECIPES_H_
