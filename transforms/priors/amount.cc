#include "transforms/priors/amount.h"

#include <algorithm>
#include <limits>

#include "transforms/memory/vectorize.h"
#include "transforms/pipelining/unroll.h"

namespace lora::transforms {

double Amount(const Move& move) {
  if (const auto* unroll = move.As<UnrollArgs>(); unroll != nullptr && *unroll->factor == 0) {
    return std::numeric_limits<double>::max();  // The whole loop.
  }
  if (const auto* vectorize = move.As<VectorizeArgs>())
    return 1 + static_cast<int>(*vectorize->global);
  double amount = 1;
  for (const Parameter& parameter : move.pass->parameters) {
    if (!parameter.words.empty()) continue;
    amount *= std::max(parameter.given(move.arguments).value_or(parameter.fallback), 1);
  }
  return amount;
}

}  // namespace lora::transforms
