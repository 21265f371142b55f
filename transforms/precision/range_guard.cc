#include "transforms/precision/range_guard.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/memory/pad.h"
#include "transforms/memory/stage_registers.h"
#include "transforms/memory/stage_shared.h"
#include "transforms/memory/vectorize.h"
#include "transforms/move.h"
#include "transforms/pipelining/pipeline.h"
#include "transforms/precision/promote.h"
#include "transforms/support/edit.h"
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
using ir::View;

constexpr char kScale[] = "line.scale";
constexpr char kCheck[] = "out.of.range";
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

// One launch serves both operands, over a row that is long enough for either.
ir::Block Scales(const ir::Matmul& product, const std::array<ir::Buffer, 2>& line_max,
                 const std::array<ir::Buffer, 2>& scales, const ir::Buffer& uneven, Range range) {
  const ir::Coordinates shape = ShapeOf(product.out);
  const Expr depth = product.a.ranges[kCols].extent;
  ir::Block body;
  for (const int operand : {kRows, kCols}) {
    const ir::Range lines = {0, shape[kRows] + shape[kCols], shape[operand]};
    const bool turned = operand == kRows;
    const auto each_line = [&](const ir::Buffer& buffer) {
      return View{.buffer = buffer.name, .ranges = {{{0, 1, 1}, lines}}, .transposed = turned};
    };
    ir::Map map{.function = kScale,
                .out = each_line(scales[operand]),
                .in = {each_line(line_max[operand])},
                .scalars = {range.bulk}};
    const View& source = turned ? product.a : product.b;
    for (int term = 0; term < kSamples; ++term) {
      map.in.push_back({.buffer = source.buffer,
                        .ranges = {{{term, 1, depth}, lines}},
                        .transposed = source.transposed != turned});
    }
    body.push_back(map);
    body.push_back(
        Reduce("is.uneven", Over(uneven, {1, lines.extent}), map.in, {depth, range.output}));
  }
  return body;
}

ir::Map Check(const View& result, const std::array<ir::Buffer, 2>& scales, const ir::Buffer& flags,
              const Expr& depth, int bits) {
  const auto [rows, cols] = ShapeOf(result);
  const Expr groups = ir::CeilDiv(cols, kGroup);
  std::vector<View> in;
  const auto add_group = [&, &rows = rows, &cols = cols](const std::string& buffer) {
    for (int i = 0; i < kGroup; ++i)
      in.push_back({buffer, {{{0, rows}, {i, groups, cols, kGroup}}}});
  };
  add_group(result.buffer);
  in.push_back(Over(scales[kRows], {rows, groups}));
  add_group(scales[kCols].name);
  const View out{flags.name, {{{0, rows}, {.extent = groups, .step = kGroup}}}};
  return Reduce(kCheck, out, in, {depth, bits});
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
  for (const std::string& order : Products(guard[2])) {
    const Place product{exact.step, order};
    trace.insert(trace.end(),
                 {kTileReductionPass(product, {.k = 16}), kStageSharedPass(product, tiles),
                  kStageRegistersPass(product), kPadPass(product, {.a = 4, .b = 4})});
  }
  // The library may split k, and so have less error than one chain.
  trace.push_back(kPromotePass(exact));
  if (!tf32) trace.push_back(kVectorizePass(exact, {.global = GlobalVectors::kNone}));
  trace.push_back(kPipelinePass(exact, {.stages = 3}));
  return trace;
}

bool Calls(const ir::Step& step, const char* function, const std::string& out = "") {
  bool found = false;
  ir::ForEach<ir::Map>(step.body, [&](const ir::Map& map) {
    found |= map.function == function && (out.empty() || map.out.buffer == out);
  });
  return found;
}

}  // namespace

absl::StatusOr<ir::Program> GuardRange(ir::Program program, size_t fast, const ir::Step& step,
                                       const std::array<ir::Buffer, 2>& line_max,
                                       const SplitPrecisionArgs& options,
                                       const ir::Target& target) {
  const ir::Matmul& product = *step.body[0].As<ir::Matmul>();
  const ir::Coordinates shape = ShapeOf(product.out);
  const auto named = [&](const char* suffix) { return step.name + suffix; };
  const std::array scales = {DeclareScratch(program, named("_row_scale"), line_max[kRows].layout),
                             DeclareScratch(program, named("_col_scale"), line_max[kCols].layout)};
  const Expr down = ir::CeilDiv(shape[kRows], kTile[kRows]);
  const Expr across = ir::CeilDiv(shape[kCols], kTile[kCols]);
  const ir::Buffer flags =
      DeclareScratch(program, named("_flags"),
                     {{{{{kTile[kRows], 0}, {down, across}}, {{kTile[kCols], 0}, {across, 1}}}}});
  const ir::Buffer uneven = DeclareScratch(program, named("_uneven"), FlagLayout());
  const auto clear = absl::c_find_if(program.steps, [&](const ir::Step& each) {
    return Calls(each, "zero", line_max[kRows].name);
  });
  Append(clear->body,
         {ir::Map{"zero", ir::WholeView(uneven)}, ir::Map{"zero", ir::WholeView(flags)}});

  const Range range = RangeOf(*options.form);
  const ir::Map check =
      Check(ResultOf(step), scales, flags, product.a.ranges[kCols].extent, range.output);
  std::array<ir::Step, 3> guard = {
      ir::Step{.name = named("_scales"), .body = Scales(product, line_max, scales, uneven, range)},
      ir::Step{.name = named("_check"),
               .body = {ir::Mask{Over(uneven, ShapeOf(check.out))}, check}},
      step};
  guard[2].name = named("_exact");
  guard[2].body.insert(guard[2].body.begin(), ir::Mask{Over(flags, shape)});
  program.steps.insert(program.steps.begin() + fast + 1, guard.begin(), guard.end());

  LORA_ASSIGN_OR_RETURN(ir::Program guarded, Apply(program, ScheduleOf(guard, options), target));
  // Those that the moves add are for the reference's bits, which the guard does not promise.
  guarded.assumptions = std::move(program.assumptions);
  return guarded;
}

bool IsRangeGuard(const ir::Program& program, const ir::Step& step) {
  if (Calls(step, kScale) || Calls(step, kCheck)) return true;
  const auto* mask = ir::FindFirst<ir::Mask>(step.body);
  return mask != nullptr && absl::c_any_of(program.steps, [&](const ir::Step& each) {
           return Calls(each, kCheck, mask->view.buffer);
         });
}

}  // namespace lora::transforms
