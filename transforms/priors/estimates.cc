#include "transforms/priors/estimates.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <set>

#include "absl/algorithm/container.h"
#include "ir/ops/instruction.h"
#include "ir/walk.h"
#include "transforms/precision/fuse_pack.h"
#include "transforms/support/distribution.h"
#include "transforms/support/edit.h"
#include "transforms/support/gemm.h"
#include "transforms/support/tiles.h"

namespace lora::transforms {
namespace {

// A small gain in speed is a large one in the chance of being the best.
double Sharpen(double efficiency) { return std::pow(efficiency, 8); }

// How many times longer than its least an access takes, in which each lane asks for `width`
// elements from `at(lane)` on.
double ConflictFactor(const ir::Layout& memory, int per_word, int width,
                      const std::function<ir::Coordinates(int lane)>& at) {
  std::array<std::set<int64_t>, ir::kBanks> words;
  size_t deepest = 1;
  for (int lane = 0; lane < ir::kWarpSize / std::max(1, width / per_word); ++lane) {
    const int64_t word = *memory.Locate(at(lane)).constant() / per_word;
    words[word % ir::kBanks].insert(word);
    deepest = std::max(deepest, words[word % ir::kBanks].size());
  }
  return static_cast<double>(deepest);
}

bool LinesAreWholeVectors(const ir::Program& program, const Context& context) {
  return absl::c_all_of(ir::Globals(program), [&](const ir::Buffer& buffer) {
    return HoldsAlways(HasWholeVectors(buffer), context);
  });
}

}  // namespace

ir::Expr HasWholeVectors(const ir::Buffer& buffer) {
  if (buffer.layout.IsBroadcast(ir::kCols)) return 1;
  const ir::Expr line = buffer.layout.Extent(buffer.layout.ContiguousDim().value_or(ir::kCols));
  return ir::Equal(line % ir::PerVector(buffer.type), 0);
}

int64_t Depth(const ir::Program& program, const Place& place, const Context& context) {
  const ir::Matmul* gemm = FindGemm(program, place);
  int64_t depth = 0;
  for (const ir::OrderSite& site : program.orders) {
    if (gemm == nullptr || site.name != gemm->order) continue;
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

bool IsOneChain(const std::string& order, const Context& context) {
  return HoldsAlways(ir::Equal(OrderField(order, "chains"), 1), context);
}

bool IsSeamless(const std::string& order, const Context& context) {
  return HoldsAlways(ir::Equal(OrderField(order, "seams"), 0), context);
}

ir::Arithmetic CommonArithmetic(const std::string& order, const Context& context) {
  const bool has_tf32 = context.target.Has(ir::MmaSync(ir::Factor::kTf32));
  for (const ir::Arithmetic each :
       {ir::kFma, ir::kBlockedFma, ir::kTf32Even, ir::kTf32Away, ir::kTf32Truncate, ir::k16Bit}) {
    if (ir::OnTensorCores(each) && !has_tf32) break;
    if (HoldsAlways(ir::Equal(OrderField(order, "arithmetic"), each), context)) return each;
  }
  return ir::kUnknownArithmetic;
}

bool IsSkinny(const ir::Program& program, const Place& place, const Context& context) {
  const ir::Step& step = *ir::FindStep(program, place.step);
  const std::vector<std::string> orders = Gemms(step);
  if (orders.size() != 1 || !IsDeep(program, place, context) ||
      CommonArithmetic(orders[0], context) != ir::k16Bit) {
    return false;
  }
  return absl::c_any_of(program.orders, [&](const ir::OrderSite& site) {
    return site.name == orders[0] && HoldsAlways(ir::LessEqual(site.cols, kSkinnyColumns), context);
  });
}

bool IsFlat(const ir::Program& program, const Place& place, const Context& context) {
  const std::vector<std::string> orders = Gemms(*ir::FindStep(program, place.step));
  if (orders.size() != 1 || IsRepair(*ir::FindStep(program, place.step)) ||
      FindGemm(program, place)->packed || context.tolerance.by_norm ||
      !IsDeep(program, place, context))
    return false;
  const ir::OrderSite& site = *std::ranges::find(program.orders, orders[0], &ir::OrderSite::name);
  return HoldsAlways(ir::And(ir::LessEqual(site.rows, kFlatRows), ir::Less(kFlatRows, site.cols)),
                     context);
}

bool UsesTensorCores(const ir::Program& program, const Place& place, const Context& context) {
  const ir::Matmul* gemm = FindGemm(program, place);
  return gemm != nullptr &&
         (TraitsOf(program, *ir::FindStep(program, place.step), *gemm).own_arithmetic ||
          ir::OnTensorCores(CommonArithmetic(gemm->order, context)));
}

bool WantsWarpGroups(const ir::Program& program, const Place& place, const Context& context) {
  if (!context.target.specific || !UsesTensorCores(program, place, context)) return false;
  if (IsSkinny(program, place, context)) return false;
  const ir::Matmul& gemm = *FindGemm(program, place);
  const ir::Step& step = *ir::FindStep(program, place.step);
  if (ir::Is16Bit(TypeOf(program, step, gemm.a))) {
    // A box must not run on into the next item's rows.
    const ir::Expr depth =
        std::ranges::find(program.orders, gemm.order, &ir::OrderSite::name)->depth;
    const bool is_cut =
        !program.batch.empty() &&
        (ContiguousDim(program, step, gemm.a) == ir::kRows ||
         ContiguousDim(program, step, gemm.b) == ir::kCols) &&
        !HoldsAlways(ir::Equal(depth % ir::PerLine(TypeOf(program, step, gemm.b)), 0), context);
    return !is_cut && gemm.out.buffer == FindGemm(program, {place.step})->out.buffer &&
           IsDeep(program, {place.step}, context) && LinesAreWholeVectors(program, context);
  }
  // Words have to be packed or transposed first, so that they are rounded on their way.
  return gemm.packed && gemm.order == Gemms(step)[0] &&
         ContiguousDim(program, step, gemm.b) == ir::kRows;
}

bool CanDoWithoutPacking(const ir::Program& program, const Place& place, const Context& context) {
  const ir::Step& step = *ir::FindStep(program, place.step);
  const auto* gemm = step.body[0].As<ir::Matmul>();
  return context.target.specific && gemm != nullptr && !gemm->packed &&
         IsDeep(program, place, context) &&
         CommonArithmetic(gemm->order, context) == ir::kTf32Even &&
         IsOneChain(gemm->order, context) && IsSeamless(gemm->order, context) &&
         ContiguousDim(program, step, gemm->a) == ir::kCols &&
         ContiguousDim(program, step, gemm->b) == ir::kCols &&
         LinesAreWholeVectors(program, context);
}

bool IsLoneSplit(const ir::Program& program, const Place& place, const Context& context) {
  return context.tolerance.by_norm && Gemms(*ir::FindStep(program, place.step)).size() == 1 &&
         FindGemm(program, place)->split;
}

bool IsLone16Bit(const ir::Program& program, const Place& place, const Context& context) {
  return context.tolerance.by_norm && program.orders.size() == 1 &&
         CommonArithmetic(FindGemm(program, place)->order, context) == ir::k16Bit;
}

bool CanSplitInKernel(const ir::Program& program, const ir::View& a, const Context& context) {
  const absl::StatusOr<ir::View> source = UnpackedOperand(program, a);
  return context.target.specific && source.ok() &&
         ContiguousDim(program, {}, *source) == ir::kCols &&
         HoldsAlways(
             ir::Equal(source->ranges[ir::kCols].extent % ir::PerVector(ir::ElementType::kF32), 0),
             context);
}

double PackingWeight(const ir::Expr& extent, const Context& context) {
  return HoldsAlways(ir::LessEqual(extent, 512), context) ? 0.05 : 1.2;
}

double Mean(const ir::Expr& value, const Context& context) {
  double total = 0;
  for (const ir::Case& values : context.cases)
    total += static_cast<double>(ir::Evaluate(value, values).value_or(1));
  return context.cases.empty() ? 1 : total / static_cast<double>(context.cases.size());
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
      const bool down = memory.ContiguousDim() == ir::kRows;
      const auto first_element = [&](int lane) -> ir::Coordinates {
        if (map.instruction.empty()) {
          return {ThreadCoordinate(*threads, ir::kRows, 0, lane),
                  ThreadCoordinate(*threads, ir::kCols, 0, lane)};
        }
        // Each lane names a line of a matrix.
        return down ? ir::Coordinates{0, lane} : ir::Coordinates{lane, 0};
      };
      const int per_word = ir::PerWord(TypeOf(program, kernel, view));
      // An element is written once, and read by several warps.
      weight *= std::pow(ConflictFactor(memory, per_word, view.width, first_element),
                         view == map.out ? -2 : -4);
    }
  });
  // Lanes that gather rows are taken to meet neighbouring ones.
  if (const ir::Matmul* gemm = FindGemm(program, place); !tiles[0].empty() && IsRepair(kernel)) {
    const ir::Layout memory = ir::FindBuffer(program, kernel, tiles[0])->layout;
    const auto first_term = [&](int lane) {
      return ir::Coordinates{lane, lane * gemm->stagger % TileExtent(gemm->a, ir::kCols)};
    };
    weight *= std::pow(ConflictFactor(memory, /*per_word=*/1, gemm->a.width, first_term), -4);
  }
  return weight;
}

}  // namespace lora::transforms
