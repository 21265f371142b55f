#include "transforms/support/estimates.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "ir/instruction.h"
#include "ir/walk.h"
#include "transforms/support/distribution.h"
#include "transforms/support/edit.h"
#include "transforms/support/tiles.h"

namespace lora::transforms {
namespace {

constexpr int kBanks = 32;

// A small gain in speed is a large one in the chance of being the best.
double Sharpen(double efficiency) { return std::pow(efficiency, 8); }

// How many times longer than its least the first access of a warp to `view` takes.
double ConflictFactor(const ir::Layout& memory, const ir::View& view, const ir::Layout& threads,
                      int lane_step) {
  const int lanes_at_once = ir::kWarpSize / view.width;
  std::array<std::set<int64_t>, kBanks> words;
  size_t deepest = 1;
  for (int lane = 0; lane < lanes_at_once * lane_step; lane += lane_step) {
    const int64_t word = *memory
                              .Locate({ThreadCoordinate(threads, ir::kRows, 0, lane),
                                       ThreadCoordinate(threads, ir::kCols, 0, lane)})
                              .constant();
    words[word % kBanks].insert(word);
    deepest = std::max(deepest, words[word % kBanks].size());
  }
  return static_cast<double>(deepest);
}

}  // namespace

int64_t Depth(const ir::Program& program, const Place& place, const Context& context) {
  const ir::Matmul* product = FindProduct(program, place);
  int64_t depth = 0;
  for (const ir::OrderSite& site : program.orders) {
    if (product == nullptr || site.name != product->order) continue;
    for (const ir::Case& values : context.cases) {
      depth = std::max(depth, ir::Evaluate(site.depth, values).value_or(0));
    }
  }
  return depth;
}

bool HoldsAlways(const ir::Expr& condition, const Context& context) {
  return std::all_of(context.cases.begin(), context.cases.end(), [&](const ir::Case& values) {
    return ir::Evaluate(condition, values).value_or(0) != 0;
  });
}

ir::Arithmetic CommonArithmetic(const std::string& order, const Context& context) {
  const bool has_tf32 = context.target.arch >= ir::FindInstruction("mma.m16n8k8.tf32")->least_arch;
  for (const ir::Arithmetic each : {ir::kFma, ir::kTf32Even, ir::kTf32Away, ir::kTf32Truncate}) {
    if (each != ir::kFma && !has_tf32) break;
    if (HoldsAlways(ir::Equal(OrderField(order, "arithmetic"), each), context)) return each;
  }
  return ir::kUnknownArithmetic;
}

bool UsesTensorCores(const ir::Program& program, const Place& place, const Context& context) {
  const ir::Matmul* product = FindProduct(program, place);
  return product != nullptr &&
         (product->peak || CommonArithmetic(product->order, context) > ir::kFma);
}

double WaveEfficiency(const ir::Expr& blocks, const Context& context) {
  double total = 0;
  for (const ir::Case& values : context.cases) {
    const double waves =
        static_cast<double>(ir::Evaluate(blocks, values).value_or(1)) / context.target.sms;
    total += waves / std::ceil(waves);
  }
  return context.cases.empty() ? 1 : total / static_cast<double>(context.cases.size());
}

double ReuseWeight(int64_t m, int64_t n, double load_cost) {
  const auto work = static_cast<double>(m * n);
  return Sharpen(work / (work + load_cost * static_cast<double>(m + n)));
}

double BankWeight(const ir::Program& program, const Place& place) {
  const ir::Step& kernel = *ir::FindStep(program, place.step);
  const std::array<std::string, 2> tiles = SharedTiles(program, place);
  double weight = 1;
  ir::ForEach<ir::Map>(kernel.body, [&](const ir::Map& map) {
    for (const ir::View& view : ViewsOf(map)) {
      if (view.buffer != tiles[0] && view.buffer != tiles[1]) continue;
      const absl::StatusOr<ir::Layout> threads = Distribute(program, kernel, map);
      if (!threads.ok()) continue;
      const ir::Layout memory = ir::LayoutOf(*ir::FindBuffer(program, kernel, view.buffer), view);
      const int lane_step =
          map.instruction.empty() ? 1 : view.width;  // Lanes share a matrix's row.
      // An element is written once, and read by several warps.
      weight *=
          std::pow(ConflictFactor(memory, view, *threads, lane_step), view == map.out ? -2 : -4);
    }
  });
  return weight;
}

int64_t AccumulatorRegisters(const ir::Step& kernel) {
  int64_t elements = 0;
  ir::ForEach<ir::Matmul>(kernel.body, [&](const ir::Matmul& matmul) {
    const int64_t tile = TileExtent(matmul.out, ir::kRows) * TileExtent(matmul.out, ir::kCols);
    elements = std::max(elements, matmul.peak ? 2 * tile : tile);
  });
  return kernel.warps == 0 ? 0 : elements / kernel.warps / ir::kWarpSize;
}

}  // namespace lora::transforms
