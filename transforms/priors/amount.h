// Orders the moves of one pass, for the hints that ask for more of it or for less.

#ifndef TRANSFORMS_PRIORS_AMOUNT_H_
#define TRANSFORMS_PRIORS_AMOUNT_H_

#include "transforms/pass.h"

namespace lora::transforms {

// Positive, and greater for a larger tile, a deeper ring and so on. Only moves of one pass compare.
double Amount(const Move& move);

}  // namespace lora::transforms

#endif  // TRANSFORMS_PRIORS_AMOUNT_H_
