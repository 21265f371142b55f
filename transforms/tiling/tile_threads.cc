#include "transforms/tiling/tile_threads.h"

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/distribution.h"
#include "transforms/support/edit.h"
#include "transforms/support/gemm.h"
#include "transforms/support/tiles.h"

namespace lora::transforms {
namespace {

constexpr int kSquare = 4;

absl::StatusOr<ir::Layout> DistributeToLanes(const ir::Layout& accumulator, int m, int n) {
  using ir::Axis;
  LORA_ASSIGN_OR_RETURN(const auto tiling, FindWarpTiling(accumulator));
  const auto& [rows, cols] = tiling;
  const int64_t down = rows.extent / m;
  const int64_t across = cols.extent / n;
  if (rows.extent % m != 0 || cols.extent % n != 0 || down * across != ir::kWarpSize) {
    return Refusal("32 tiles of ", m, " x ", n, " do not make the warp's ", rows.extent, " x ",
                   cols.extent);
  }
  // Shared memory serves a vector load in half the time if lanes ask in pairs for the same address.
  // Neighbours therefore share their columns, and next neighbours their rows.
  const int64_t pair = down == 1 ? 1 : 2;
  return Repeat({},
                {{{{kSquare, 0},
                   {pair, 1, Axis::kLane},
                   {down / pair, pair * across, Axis::kLane},
                   rows.warps,
                   {m / kSquare, 0}},
                  {{kSquare, 0}, {across, pair, Axis::kLane}, cols.warps, {n / kSquare, 0}}}},
                ir::kCols);
}

}  // namespace

absl::StatusOr<ir::Program> TileThreads(ir::Program program, const std::string& step, int m, int n,
                                        bool blocked) {
  LORA_ASSIGN_OR_RETURN(const Site site, FindSite(program, {step}));
  if (TraitsOf(program, *site.kernel, site.matmul()).own_arithmetic) {
    return Refusal("a split GEMM needs tensor_cores");
  }
  if (ir::Is16Bit(TypeOf(program, *site.kernel, site.matmul().a)) &&
      ir::Is16Bit(TypeOf(program, *site.kernel, site.matmul().b))) {
    return Refusal("operands of 16 bits need tensor_cores");
  }
  if (m < 1 || n < 1 || m % kSquare != 0 || n % kSquare != 0) {
    return Refusal(m, " x ", n, " is not made of 4 x 4 squares");
  }
  LORA_RETURN_IF_ERROR(LayOutAccumulators(
      *site.kernel, [&](const ir::Layout& layout) { return DistributeToLanes(layout, m, n); }));
  ir::ForEach<ir::Matmul>(site.kernel->body, [&](ir::Matmul& matmul) {
    matmul.instruction = "fma";
    AssumeArithmetic(program, matmul.order, blocked ? ir::kBlockedFma : ir::kFma);
  });
  return program;
}

const PassOf<TileThreadsArgs> kTileThreadsPass(
    {.name = "tile_threads",
     .phase = Phase::kCompute,
     .summary = "give each thread m x n elements, computed by FMA",
     .serves = Serves::kDenseSteps,
     .parameters = {Number("m", &TileThreadsArgs::m), Number("n", &TileThreadsArgs::n),
                    Word("blocked", &TileThreadsArgs::blocked, {{"no", false}, {"yes", true}})}},
    [](const ir::Program& program, const Place& place, const TileThreadsArgs& with,
       const ir::Target&) {
      return TileThreads(program, place.step, *with.m, *with.n, *with.blocked);
    });

}  // namespace lora::transforms
