// Steps that find out, from a call's own data, which lines of a GEMM's operands are noise.
//
//   scan_a, scan_b  each line's greatest magnitude, and tallies of its coins (noise.h)
//   sample          the same tallies for the terms of a few outputs
//   fold            the totals of a line's parts, which different threads have tallied
//   top             the profiles of each line, and the top values in each strip of columns
//
// The parts are added in a fixed order, so the result is the same in every call.

#ifndef TRANSFORMS_PRECISION_SURVEY_H_
#define TRANSFORMS_PRECISION_SURVEY_H_

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "ir/order.h"
#include "ir/program.h"
#include "ir/scalar.h"
#include "transforms/precision/early_pack.h"

namespace lora::transforms {

// The side of a cell of outputs, and so the width of a strip. Every block's tile divides it.
inline constexpr int kCell = 256;

// The threads of a scan that share a line come in sets of so many, and take pairs of elements that
// lie so far apart.
inline constexpr int kParts = 32;

class Survey {
 public:
  // The sets of lines. The operands' numbers are ir::kRows for a, and ir::kCols for b.
  static constexpr int kSamples = 2;

  // Declares scratch buffers whose names start with `prefix`. The scans raise `line_max`. With a
  // `rounding`, they also test whether the lines are dense after it. With a `pack`, they also
  // pack the operands.
  Survey(ir::Program& program, std::string prefix, const ir::Matmul& gemm,
         std::array<ir::Buffer, 2> line_max, std::optional<ir::Arithmetic> rounding,
         std::optional<EarlyPack> pack);

  std::vector<ir::Step> Steps() const;

  // The rows or the columns of the sampled outputs: some on the diagonal, and some far from it.
  ir::Range Sampled(int operand) const;
  const ir::Expr& samples() const { return counts_[kSamples]; }

  // The profiles of `lines` of a set down the rows of a view, which repeat `across` times.
  ir::View Profiles(int set, ir::Range lines, const ir::Expr& across) const;
  // Likewise, their tails.
  ir::View Tails(int set, ir::Range lines, const ir::Expr& across) const;
  // Likewise, the sums of the samples' terms.
  ir::View SampleSums(const ir::Expr& across) const;

  // With a `rounding`, one for each operand, like `line_max`: the greatest reciprocal in each line.
  const std::vector<ir::Buffer>& inverses() const { return inverses_; }
  // Whether the sampled row and column lose no bit as fp16. This needs the inverses.
  ir::Scalar SampleFits(const ir::Expr& across) const;

  // Its own buffers that must start as zero.
  std::vector<ir::Buffer> Cleared() const;

  // Each has one element for each strip of columns: the top value among its lines.
  struct StripTops {
    ir::Buffer greatest;
    ir::Buffer norm;
    ir::Buffer inflation;
    ir::Buffer four_norm;
  };
  const StripTops& strip_tops() const { return strip_tops_; }

 private:
  ir::Step Scan(int set) const;
  ir::Step Fold() const;
  ir::Step Top() const;
  // The `lines` of an operand, across a view whose rows are the first elements of the parts'
  // `index`th pairs, or those so far `ahead` of them.
  ir::View Elements(int operand, const ir::Range& lines, const ir::Expr& index, int ahead) const;

  const ir::Program& program_;
  const std::string prefix_;
  const std::array<ir::View, 2> operands_;
  const std::array<ir::Buffer, 2> line_max_;
  const std::optional<ir::Arithmetic> rounding_;
  const std::optional<EarlyPack> pack_;
  const int words_;  // Of each part.
  const ir::Expr depth_;
  const ir::Expr parts_;  // Of each line.
  std::array<ir::Expr, 3> counts_;
  std::array<ir::Expr, 3> firsts_;  // Where each set starts among all lines.
  ir::Expr lines_;
  ir::Buffer tallies_;
  ir::Buffer totals_;  // The even bytes of each word of counters, the odd ones, and the moments.
  ir::Buffer profiles_;
  ir::Buffer tails_;
  std::vector<ir::Buffer> inverses_;
  ir::Buffer sums_;
  StripTops strip_tops_;
};

}  // namespace lora::transforms

#endif  // TRANSFORMS_PRECISION_SURVEY_H_
