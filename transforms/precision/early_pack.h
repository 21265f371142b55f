// Has the survey's scans pack the operands too, so that those are read only once.
//
// A line's greatest magnitude is not known until its scan ends. So each thread guesses a bound on
// it from the same few elements, far above them, and scales by that. If some line exceeds its
// guess, `missed` is set, and the usual steps pack again by what the scans have found.

#ifndef TRANSFORMS_PRECISION_EARLY_PACK_H_
#define TRANSFORMS_PRECISION_EARLY_PACK_H_

#include <array>
#include <vector>

#include "ir/program.h"
#include "transforms/precision/split_forms.h"
#include "transforms/support/elementwise_step.h"

namespace lora::transforms {

// A scan's rows are its threads along k, and its columns the lines of `operand`.
struct EarlyPack {
  ir::View Guess(ElementwiseStep& scan, int operand) const;
  // Writes each thread's `index`th word of every plane.
  void Pack(ElementwiseStep& scan, int operand, const ir::Expr& index,
            const std::vector<ir::Scalar>& terms, const ir::View& guess) const;
  // `greatest` is that of a thread's elements.
  void Report(ElementwiseStep& scan, int operand, const ir::View& guess,
              const ir::View& greatest) const;

  Form form;
  std::array<ir::View, 2> operands;
  std::array<ir::Buffer, 2> packed;
  // These start as zero. Each line's bound is raised to the greater of its guess and its elements.
  std::array<ir::Buffer, 2> bounds;
  ir::Buffer missed;
};

}  // namespace lora::transforms

#endif  // TRANSFORMS_PRECISION_EARLY_PACK_H_
