#include "transforms/precision/range_guard.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/memory/pad.h"
#include "transforms/memory/stage_registers.h"
#include "transforms/memory/stage_shared.h"
#include "transforms/memory/vectorize.h"
#include "transforms/move.h"
#include "transforms/pipelining/pipeline.h"
#include "transforms/precision/packing.h"
#include "transforms/precision/promote.h"
#include "transforms/support/edit.h"
#include "transforms/support/elementwise_step.h"
#include "transforms/support/fast_path.h"
#include "transforms/tiling/tensor_cores.h"
#include "transforms/tiling/tile_blocks.h"
#include "transforms/tiling/tile_reduction.h"
#include "transforms/tiling/tile_threads.h"
#include "transforms/tiling/tile_warps.h"

namespace lora::transforms {
namespace {

using ir::Expr;
using ir::kCols;
using ir::kRows;
using ir::Scalar;
using ir::View;

using Lines = std::array<ir::Buffer, 2>;  // A value for each row of a, and each column of b.

constexpr int kSamples = 16;
constexpr int kGroup = 4;  // One sum may be near zero by chance, but hardly four side by side.
constexpr float kLikeScales = 8;  // Their greatest ratio.
constexpr int kRowsOfMark = 16;
constexpr std::array kPatch = {64, 32};  // What one thread checks.
constexpr int kManyTiny = 6;             // Of a patch's columns.
constexpr std::array kTile = {64, 128};

// A line's range, unless it is all zeros (0) or no scale covers it (infinite).
constexpr float kCovered = 1;
constexpr float kLosesElements = 2;  // Some are packed as zero.

// A mark has two bits, and a word holds those of neighbouring columns.
constexpr unsigned kTrueZero = 1;  // No element of its row or column was lost.
constexpr unsigned kTiny = 3;
constexpr int kMarksOfWord = 16;

Scalar PlaceOfMark(const Expr& col) { return ir::Uint(col % kMarksOfWord * 2); }

// In bits: how far below a line's greatest its bulk may lie, and an element that is not lost; and
// how far a sum may lie below the root of k times its two scales.
struct Limits {
  int bulk;
  int element;
  int sum;
  float scales;  // The least product of two lines' greatest, as they are packed. 0 if unscaled.
};

Limits LimitsOf(SplitForm form) {
  // Fixed point has no range to spare.
  if (form == SplitForm::kI8x6) return {7, 22, 7, 2032 * 2032};
  if (form == SplitForm::kF16) return {28, 38, 27, 0x1p28f};  // The reference keeps only 11 bits.
  return {20, 38, 17, form == SplitForm::kF16x3 ? 0x1p28f : 0};
}

// How small a sum may be beside its two scales, before underflow in the operands would show.
Scalar LeastSum(const Expr& depth, Limits limits) {
  return Named("least_sum", Sqrt(Float(depth)) * std::ldexp(1.0f, -limits.sum));
}

// Negating a float's bits gives 4 to 4.5 times its inverse in one instruction, and 0 for 0.
constexpr float kInverseOfOne = 4;

// Has a line's scan also find the inverse of its least element that is not zero.
void ScanInverses(ir::Program& program, const ir::Buffer& line_max, const ir::Buffer& inverses) {
  ir::Step& scan = *Upstream(program, line_max.name).front();
  const ir::Map& greatest = *scan.body[0].As<ir::Map>();
  const View element = greatest.in[0];
  View out = greatest.out;
  out.buffer = inverses.name;
  scan.body.push_back(AbsMax(out, FromBits(0U - Bits(element))));
}

// One launch serves both operands, over a row that is long enough for either.
ir::Step Ranges(const ir::Program& program, const std::string& name, const ir::Matmul& gemm,
                const Lines& line_max, const Lines& inverses, const Lines& ranges,
                const ir::Buffer& uneven, Limits limits) {
  const ir::Coordinates shape = ShapeOf(gemm.out);
  const Expr depth = gemm.a.ranges[kCols].extent;
  ElementwiseStep step(program, name, {1, shape[kRows] + shape[kCols]});
  for (const int operand : {kRows, kCols}) {
    const ir::Range lines = {0, step.shape()[kCols], shape[operand]};
    const bool turned = operand == kRows;
    const auto each_line = [&](const Lines& buffers) {
      return View{buffers[operand].name, {{{0, 1, 1}, lines}}, turned};
    };
    const View& source = turned ? gemm.a : gemm.b;
    const View greatest = step.Let("line_max", each_line(line_max));
    const View covered = step.Let("covered", 0);
    const View lost = step.Let("lost", 0);
    const View large = step.Let("large", 0);
    step.For({"term", kSamples, ir::LoopKind::kUnrolled}, [&](const Expr& term) {
      // All along the line, and not in step with a period that divides it.
      const Expr place = (term * depth / kSamples + term) % depth;
      const View sample = step.Let(
          "sample",
          Abs(View{source.buffer, {{{place, 1, depth}, lines}}, source.transposed != turned}));
      const Scalar least = Floored(greatest) * std::ldexp(1.0f, -limits.bulk);
      step.Set(covered, covered + ToFloat(sample >= least));
      step.Set(lost, lost + ToFloat(sample < least && NotEqual(sample, 0)));
      step.Set(large, large + ToFloat(sample >= greatest * Sqrt(LeastSum(depth, limits))));
    });
    // No scale serves a line that is too tiny, or whose bulk lies far below its greatest. A huge
    // one could overflow as its scale is taken out of a sum.
    const Scalar uncovered =
        Named("uncovered", greatest < 0x1p-64f || (covered <= 3 && lost >= 6) ||
                               !(greatest * Float(depth) < 0x1p111f));
    const Scalar keeps_all = Named("keeps_all", Floored(greatest) * each_line(inverses) <=
                                                    std::ldexp(kInverseOfOne, limits.element));
    step.Set(each_line(ranges),
             Select(Equal(greatest, 0), 0,
                    Select(uncovered, INFINITY, Select(keeps_all, kCovered, kLosesElements))));
    // An even row and an even column share a term that is as large as the check wants their sum.
    const Scalar even = large > kSamples / 2 && greatest > 0x1p-50f && greatest < 0x1p50f;
    step.Add(AbsMax(Over(uneven, step.shape()), NotEqual(greatest, 0) && !Named("even", even)));
  }
  return step.Finish();
}

// A zero line gets no mark, and one that no scale covers is marked all along.
ir::Map Mark(const View& sum, const Lines& ranges, const ir::Buffer& marks, const Scalar& least) {
  const ir::Coordinates shape = ShapeOf(sum);
  const Scalar range = Named("range", Over(ranges[kRows], shape) * Over(ranges[kCols], shape));
  const Scalar true_zero = Equal(sum, 0) && Equal(range, kCovered);
  const Scalar mark = Select(Abs(sum) >= least * range, 0U, Select(true_zero, kTrueZero, kTiny));
  const Scalar place = PlaceOfMark(ir::CoordinateSymbols()[kCols]);
  return ReductionOf(ir::Combiner::kOr, Over(marks, shape),
                     FromBits(ir::Apply("<<", {mark, place})));
}

// Flags a patch whose marks are no matter of chance, or that has a column which no scale covers.
ir::Step Check(const ir::Program& program, const std::string& name, const ir::Coordinates& shape,
               const ir::Buffer& marks, const ir::Buffer& col_max, const ir::Buffer& col_range,
               const ir::Buffer& flags) {
  constexpr int kStrips = kPatch[kRows] / kRowsOfMark;
  ElementwiseStep step(
      program, name,
      {ir::CeilDiv(shape[kRows], kPatch[kRows]), ir::CeilDiv(shape[kCols], kPatch[kCols])});
  const auto at = [&](const ir::Buffer& buffer, const Expr& strip, const Expr& col) {
    return View{buffer.name,
                {{{strip * kRowsOfMark, step.shape()[kRows], shape[kRows], kPatch[kRows]},
                  {col, step.shape()[kCols], shape[kCols], kPatch[kCols]}}}};
  };
  const auto mark_at = [&](const Expr& strip, const Expr& col) {
    const View word = at(marks, strip, col / kMarksOfWord * kMarksOfWord);
    return ToFloat(ir::Apply(">>", {Bits(word), PlaceOfMark(col)}) & kTiny);
  };
  const auto is_tiny = [](const Scalar& mark) { return Equal(mark, float{kTiny}); };
  const View flagged = step.Let("flagged", 0);
  const auto flag_if = [&](const Scalar& condition) {
    step.Set(flagged, Max(flagged, ToFloat(condition)));
  };

  step.For({"strip", kStrips}, [&](const Expr& strip) {
    const View tiny = step.Let("tiny", 0);
    step.For({"group", kPatch[kCols] / kGroup, ir::LoopKind::kUnrolled}, [&](const Expr& group) {
      const auto mark = [&](int i) { return mark_at(strip, group * kGroup + i); };
      const auto greatest = [&](int i) { return at(col_max, strip, group * kGroup + i); };
      Scalar scale = greatest(0);
      for (int i = 1; i < kGroup; ++i) scale = Max(scale, greatest(i));
      // Only a column without a mark, and of a like scale, outweighs a tiny sum's error.
      const auto is_light = [&](int i) {
        return mark(i) > 0 || greatest(i) * kLikeScales < Named("scale", scale);
      };
      Scalar all_light = is_light(0);
      Scalar count = ToFloat(is_tiny(mark(0)));
      for (int i = 1; i < kGroup; ++i) {
        all_light = all_light && is_light(i);
        count = count + ToFloat(is_tiny(mark(i)));
      }
      flag_if(Named("all_light", all_light) && count > 0);
      step.Set(tiny, tiny + count);
    });
    flag_if(tiny >= kManyTiny);  // An activation may remove the large sums between them.
  });
  // Or it may leave just one column, whose sums are tiny all the way down.
  step.For({"column", kPatch[kCols], ir::LoopKind::kSerial, 8}, [&](const Expr& col) {
    Scalar least = mark_at(0, col);
    for (int strip = 1; strip < kStrips; ++strip) least = Min(least, mark_at(strip, col));
    flag_if(is_tiny(least) || Equal(at(col_range, 0, col), INFINITY));
  });
  step.Add(AbsMax(at(flags, 0, 0), flagged));
  return step.Finish();
}

Trace ScheduleOf(const std::array<ir::Step, 3>& guard, const SplitPrecisionArgs& options) {
  const Place ranges{guard[0].name};
  const Place check{guard[1].name};
  const Place exact{guard[2].name};
  const bool tf32 = *options.form == SplitForm::kF16;
  Trace trace = {kTileBlocksPass(ranges, {.m = 1, .n = 64}),
                 kTileWarpsPass(ranges, {.m = 1, .n = 32}),
                 kTileBlocksPass(check, {.m = 2, .n = 32}),
                 kTileWarpsPass(check, {.m = 1, .n = 32}),
                 kTileBlocksPass(exact, {.m = 64, .n = 64}),
                 kTileWarpsPass(exact, {.m = 32, .n = 32}),
                 tf32 ? kTensorCoresPass(exact, {.rounding = *options.rounding})
                      : kTileThreadsPass(exact, {.m = 8, .n = 4})};
  const StageSharedArgs tiles =
      tf32 ? StageSharedArgs{.b_along = kRows} : StageSharedArgs{.a_along = kRows};
  for (const std::string& order : Gemms(guard[2])) {
    const Place gemm{exact.step, order};
    trace.insert(trace.end(), {kTileReductionPass(gemm, {.k = 16}), kStageSharedPass(gemm, tiles),
                               kStageRegistersPass(gemm), kPadPass(gemm, {.a = 4, .b = 4})});
  }
  // The library may split k, and so have less error than one chain.
  trace.push_back(kPromotePass(exact));
  if (!tf32) trace.push_back(kVectorizePass(exact, {.global = GlobalVectors::kNone}));
  trace.push_back(kPipelinePass(exact, {.stages = 3}));
  return trace;
}

}  // namespace

absl::StatusOr<ir::Program> GuardRange(ir::Program program, size_t clear, size_t fast,
                                       const ir::Step& step,
                                       const std::array<ir::Buffer, 2>& line_max,
                                       const SplitPrecisionArgs& options,
                                       const ir::Target& target) {
  const ir::Matmul& gemm = *step.body[0].As<ir::Matmul>();
  const ir::Coordinates shape = ShapeOf(gemm.out);
  const auto scratch = [&](const char* suffix, const ir::Layout& layout) {
    return DeclareScratch(program, step.name + suffix, layout);
  };
  const auto cleared = [&](const char* suffix, const ir::Layout& layout) {
    ir::Buffer buffer = scratch(suffix, layout);
    program.steps[clear].body.push_back(Zero(ir::WholeView(buffer)));
    return buffer;
  };
  const Lines ranges = {scratch("_row_range", line_max[kRows].layout),
                        scratch("_col_range", line_max[kCols].layout)};
  const Lines inverses = {cleared("_row_inverse", line_max[kRows].layout),
                          cleared("_col_inverse", line_max[kCols].layout)};
  const ir::Buffer uneven = cleared("_uneven", FlagLayout());
  const ir::Buffer flags = cleared("_flags", CellLayout(shape, kTile));
  const ir::Buffer marks = cleared("_marks", CellLayout(shape, {kRowsOfMark, kMarksOfWord}));
  for (const int operand : {kRows, kCols})
    ScanInverses(program, line_max[operand], inverses[operand]);

  const Limits limits = LimitsOf(*options.form);
  ir::Block& body = program.steps[fast].body;
  const auto split =
      std::ranges::find_if(body, [](const ir::Stmt& stmt) { return stmt.As<ir::Matmul>(); });
  body.insert(split + 1, Mark(split->As<ir::Matmul>()->out, ranges, marks,
                              LeastSum(gemm.a.ranges[kCols].extent, limits) * limits.scales));

  std::array<ir::Step, 3> guard = {
      Ranges(program, step.name + "_ranges", gemm, line_max, inverses, ranges, uneven, limits),
      Check(program, step.name + "_check", shape, marks, line_max[kCols], ranges[kCols], flags),
      step};
  MaskWhole(guard[1], uneven);
  guard[2].name = step.name + "_exact";
  guard[2].body.insert(guard[2].body.begin(), ir::Mask{Over(flags, shape)});
  for (ir::Step& each : guard) each.fixed = true;
  program.steps.insert(program.steps.begin() + fast + 1, guard.begin() + 1, guard.end());
  program.steps.insert(program.steps.begin() + fast, guard[0]);

  LORA_ASSIGN_OR_RETURN(ir::Program guarded, Apply(program, ScheduleOf(guard, options), target));
  // Those that the moves add are for the reference's bits, which the guard does not promise.
  guarded.assumptions = std::move(program.assumptions);
  return guarded;
}

}  // namespace lora::transforms
