// Steps that find out, from a call's own data, which lines of a GEMM's operands are noise.
//
//   scan_a, scan_b  each line's greatest magnitude, and tallies of its coins (noise.h)
//   sample          the same tallies for the terms of a few outputs
//   fold            the totals of a line's parts, which different threads have tallied
//   top             a profile of each line, and the top values in each strip of columns
//
// The parts are added in a fixed order, so the result is the same in every call.

#ifndef TRANSFORMS_PRECISION_SURVEY_H_
#define TRANSFORMS_PRECISION_SURVEY_H_

#include <array>
#include <string>
#include <vector>

#include "ir/program.h"

namespace lora::transforms {

// The side of a cell of outputs, and so the width of a strip. Every block's tile divides it.
inline constexpr int kCell = 256;

class Survey {
 public:
  // The sets of lines. The operands' numbers are ir::kRows for a, and ir::kCols for b.
  static constexpr int kSamples = 2;

  // Declares scratch buffers whose names start with `prefix`. The scans raise `line_max`.
  Survey(ir::Program& program, std::string prefix, const ir::Matmul& gemm,
         std::array<ir::Buffer, 2> line_max);

  std::vector<ir::Step> Steps() const;

  // The rows or the columns of the sampled outputs: some on the diagonal, and some far from it.
  ir::Range Sampled(int operand) const;
  const ir::Expr& samples() const { return counts_[kSamples]; }

  // The profiles of `lines` of a set down the rows of a view, which repeat `across` times.
  ir::View Profiles(int set, ir::Range lines, const ir::Expr& across) const;
  // Likewise, the sums of the samples' terms.
  ir::View SampleSums(const ir::Expr& across) const;

  // One element for each strip, which must start as zero: the top magnitude, norm and inflation.
  const std::array<ir::Buffer, 3>& strip_tops() const { return strip_tops_; }

 private:
  ir::Step Scan(int set) const;
  ir::Step Fold() const;
  ir::Step Top() const;
  // The `lines` of an operand, across a view whose rows are the parts' `index`th elements.
  ir::View Elements(int operand, const ir::Range& lines, const ir::Expr& index) const;

  const ir::Program& program_;
  const std::string prefix_;
  const std::array<ir::View, 2> operands_;
  const std::array<ir::Buffer, 2> line_max_;
  const ir::Expr depth_;
  const ir::Expr parts_;  // Of each line.
  std::array<ir::Expr, 3> counts_;
  std::array<ir::Expr, 3> firsts_;  // Where each set starts among all lines.
  ir::Expr lines_;
  ir::Buffer tallies_;
  ir::Buffer totals_;  // The even bytes of each word of counters, the odd ones, and the moments.
  ir::Buffer profiles_;
  ir::Buffer sums_;
  std::array<ir::Buffer, 3> strip_tops_;
};

}  // namespace lora::transforms

#endif  // TRANSFORMS_PRECISION_SURVEY_H_
