#include "transforms/precision/early_pack.h"

#include "ir/split.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"
#include "transforms/support/fast_path.h"

namespace lora::transforms {
namespace {

using ir::Expr;
using ir::kRows;
using ir::View;

constexpr int kGuessedFrom = 16;  // Elements.
// fp16's least step is then at most 2^-26 of the line's greatest magnitude.
constexpr float kHeadroom = 0x1p12f;

// Turns a view of an operand, or of its words, so that k runs down its rows.
View DownK(const View& view, int operand) { return operand == kRows ? Transposed(view) : view; }

}  // namespace

View EarlyPack::Guess(ElementwiseStep& scan, int operand) const {
  View guess = scan.Let("guess", 0);
  scan.For({"sample", kGuessedFrom, ir::LoopKind::kUnrolled}, [&](const Expr& sample) {
    View x = DownK(operands[operand], operand);
    // A stride that is no power of two, which patterns of zeros could hide in.
    const Expr stride = (x.ranges[kRows].extent - 1) / kGuessedFrom;
    x.ranges[kRows] = {.origin = sample * stride, .extent = scan.shape()[kRows], .step = 0};
    scan.Set(guess, Combine(ir::Combiner::kAbsMax, guess, x));
  });
  scan.Set(guess, guess * kHeadroom);
  return guess;
}

void EarlyPack::Pack(ElementwiseStep& scan, int operand, const Expr& index,
                     const std::vector<ir::Scalar>& terms, const View& guess) const {
  for (int plane = 0; plane < std::ssize(form.split.planes); ++plane) {
    View words = DownK(ir::WholeView(packed[operand]), operand);
    words.ranges[kRows] = {index * scan.shape()[kRows] * 2 + plane * ir::kMmaWords,
                           scan.shape()[kRows], words.ranges[kRows].extent, StepWords(form.split),
                           ir::kMmaWords};
    scan.Set(words, form.pack(terms, plane, guess));
  }
}

void EarlyPack::Report(ElementwiseStep& scan, int operand, const View& guess,
                       const View& greatest) const {
  View bound = Over(bounds[operand], scan.shape());
  bound.transposed = operand == kRows;
  scan.Add(AbsMax(bound, Combine(ir::Combiner::kAbsMax, guess, greatest)));
  scan.Add(AbsMax(Over(missed, scan.shape()), !(greatest <= guess)));
}

}  // namespace lora::transforms
