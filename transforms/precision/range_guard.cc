#include "transforms/precision/range_guard.h"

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

constexpr int kSamples = 16;
constexpr int kGroup = 4;  // One output may be near zero by chance, but hardly four in a row.
constexpr std::array kTile = {64, 128};

// In bits: how far below a line's greatest its bulk may lie, and how far an output may lie below
// the root of k times its two scales.
struct Range {
  int bulk;
  int output;
};

Range RangeOf(SplitForm form) {
  if (form == SplitForm::kI8x6) return {7, 7};   // Fixed point has no range to spare.
  if (form == SplitForm::kF16) return {28, 27};  // The reference keeps only 11 bits.
  return {20, 17};
}

// How small an output may be beside its two scales, before underflow in the operands would show.
Scalar LeastOutput(const Expr& depth, Range range) {
  return Named("least_output", Sqrt(Float(depth)) * std::ldexp(1.0f, -range.output));
}

// One launch serves both operands, over a row that is long enough for either.
ir::Step Scales(const ir::Program& program, const std::string& name, const ir::Matmul& gemm,
                const std::array<ir::Buffer, 2>& line_max, const std::array<ir::Buffer, 2>& scales,
                const ir::Buffer& uneven, Range range) {
  const ir::Coordinates shape = ShapeOf(gemm.out);
  const Expr depth = gemm.a.ranges[kCols].extent;
  ElementwiseStep step(program, name, {1, shape[kRows] + shape[kCols]});
  for (const int operand : {kRows, kCols}) {
    const ir::Range lines = {0, step.shape()[kCols], shape[operand]};
    const bool turned = operand == kRows;
    const auto each_line = [&](const ir::Buffer& buffer) {
      return View{.buffer = buffer.name, .ranges = {{{0, 1, 1}, lines}}, .transposed = turned};
    };
    const View& source = turned ? gemm.a : gemm.b;
    const View greatest = step.Let("line_max", each_line(line_max[operand]));
    const View covered = step.Let("covered", 0);
    const View lost = step.Let("lost", 0);
    const View large = step.Let("large", 0);
    step.For({"term", kSamples, ir::LoopKind::kUnrolled}, [&](const Expr& term) {
      const View sample = step.Let(
          "sample",
          Abs(View{source.buffer, {{{term, 1, depth}, lines}}, source.transposed != turned}));
      const Scalar least = Floored(greatest) * std::ldexp(1.0f, -range.bulk);
      step.Set(covered, covered + ToFloat(sample >= least));
      step.Set(lost, lost + ToFloat(sample < least && NotEqual(sample, 0)));
      step.Set(large, large + ToFloat(sample >= greatest * Sqrt(LeastOutput(depth, range))));
    });
    // No scale serves a line that is too tiny, or whose bulk lies far below its greatest.
    const Scalar uncovered = Named("uncovered", greatest < 0x1p-64f || (covered <= 3 && lost >= 6));
    step.Set(each_line(scales[operand]),
             Select(Equal(greatest, 0), 0, Select(uncovered, INFINITY, Floored(greatest))));
    // An even row and an even column share a term that is as large as the check wants their output.
    const Scalar even = large > kSamples / 2 && greatest > 0x1p-50f && greatest < 0x1p50f;
    step.Add(AbsMax(Over(uneven, step.shape()), NotEqual(greatest, 0) && !Named("even", even)));
  }
  return step.Finish();
}

// Flags a group of neighbouring outputs that is not finite, or is all tiny beside its scales.
ir::Map Check(const View& result, const std::array<ir::Buffer, 2>& scales, const ir::Buffer& flags,
              const Scalar& least_output) {
  const ir::Coordinates shape = ShapeOf(result);
  const Expr groups = ir::CeilDiv(shape[kCols], kGroup);
  const auto member = [&](const std::string& buffer, int i) {
    return View{buffer, {{{0, shape[kRows]}, {i, groups, shape[kCols], kGroup}}}};
  };
  Scalar sum = member(result.buffer, 0);
  Scalar size = Abs(sum);
  Scalar col_scale = member(scales[kCols].name, 0);
  for (int i = 1; i < kGroup; ++i) {
    sum = sum + member(result.buffer, i);
    size = Max(size, Abs(member(result.buffer, i)));
    col_scale = Max(col_scale, member(scales[kCols].name, i));
  }
  const Scalar least = Over(scales[kRows], {shape[kRows], groups}) * col_scale * least_output;
  return AbsMax({flags.name, {{{0, shape[kRows]}, {.extent = groups, .step = kGroup}}}},
                !(ir::Apply("isfinite", {Named("sum", sum)}) &&
                  Named("least", least) <= Named("size", size)));
}

Trace ScheduleOf(const std::array<ir::Step, 3>& guard, const SplitPrecisionArgs& options) {
  const Place scales{guard[0].name};
  const Place check{guard[1].name};
  const Place exact{guard[2].name};
  const bool tf32 = *options.form == SplitForm::kF16;
  Trace trace = {kTileBlocksPass(scales, {.m = 1, .n = 64}),
                 kTileWarpsPass(scales, {.m = 1, .n = 32}),
                 kTileBlocksPass(check, {.m = 64, .n = 32}),
                 kTileWarpsPass(check, {.m = 8, .n = 32}),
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
  const auto named = [&](const char* suffix) { return step.name + suffix; };
  const std::array scales = {DeclareScratch(program, named("_row_scale"), line_max[kRows].layout),
                             DeclareScratch(program, named("_col_scale"), line_max[kCols].layout)};
  const Expr down = ir::CeilDiv(shape[kRows], kTile[kRows]);
  const Expr across = ir::CeilDiv(shape[kCols], kTile[kCols]);
  const ir::Buffer flags =
      DeclareScratch(program, named("_flags"),
                     {{{{{kTile[kRows], 0}, {down, across}}, {{kTile[kCols], 0}, {across, 1}}}}});
  const ir::Buffer uneven = DeclareScratch(program, named("_uneven"), FlagLayout());
  Append(program.steps[clear].body, {Zero(ir::WholeView(uneven)), Zero(ir::WholeView(flags))});

  const Range range = RangeOf(*options.form);
  const ir::Map check =
      Check(ResultOf(step), scales, flags, LeastOutput(gemm.a.ranges[kCols].extent, range));
  std::array<ir::Step, 3> guard = {
      Scales(program, named("_scales"), gemm, line_max, scales, uneven, range),
      ir::Step{.name = named("_check"),
               .body = {ir::Mask{Over(uneven, ShapeOf(check.out))}, check}},
      step};
  guard[2].name = named("_exact");
  guard[2].body.insert(guard[2].body.begin(), ir::Mask{Over(flags, shape)});
  for (ir::Step& each : guard) each.fixed = true;
  program.steps.insert(program.steps.begin() + fast + 1, guard.begin(), guard.end());

  LORA_ASSIGN_OR_RETURN(ir::Program guarded, Apply(program, ScheduleOf(guard, options), target));
  // Those that the moves add are for the reference's bits, which the guard does not promise.
  guarded.assumptions = std::move(program.assumptions);
  return guarded;
}

}  // namespace lora::transforms
