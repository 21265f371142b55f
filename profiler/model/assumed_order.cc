#include "profiler/model/assumed_order.h"

#include <algorithm>
#include <array>

#include "ir/numerics/arithmetic.h"
#include "ir/status.h"

namespace lora::profiler {
namespace {

constexpr int kAmpere = 80;
constexpr int kHopper = 90;

constexpr int64_t kFewRows = 32;
constexpr int kLongDepth = 1024;
constexpr int kChainGranule = 4;
constexpr int kDepthTile = 32;

// Chains of one length, a multiple of `granule`; the last takes what is left.
ir::Order Chains(int arithmetic, int depth, int chains, int granule, bool partial_tile_first) {
  const int length = (depth + chains * granule - 1) / (chains * granule) * granule;
  ir::Order order;
  order.arithmetic = arithmetic;
  for (int start = 0; start < depth; start += length) {
    const int end = std::min(start + length, depth);
    const bool has_seam = partial_tile_first && (end - start) % ir::kTensorCoreDepth != 0;
    order.AddChain(start + (has_seam ? (end - start) % kDepthTile : 0), end);
  }
  return order;
}

ir::Order AssumedOrder(int64_t rows, int depth, MathMode mode, int arch) {
  // Libraries split such a GEMM along k. Only on Hopper have we seen how.
  if (rows <= kFewRows && depth >= kLongDepth) {
    if (arch != kHopper) return {};
    if (mode == MathMode::kFp32)
      return Chains(ir::kBlockedFma, depth, /*chains=*/4, 1, /*partial_tile_first=*/false);
    return Chains(ir::kTf32Even, depth, /*chains=*/8,
                  depth % kChainGranule == 0 ? kDepthTile : kChainGranule,
                  /*partial_tile_first=*/depth % kChainGranule != 0);
  }
  if (mode == MathMode::kTf32 && arch >= kAmpere) {
    return Chains(arch < kHopper ? ir::kTf32Away : ir::kTf32Even, depth, 1, 1,
                  /*partial_tile_first=*/depth > kDepthTile);
  }
  // As on an H100, half of the large sizes have one chain, and the rest three or four.
  constexpr std::array<int, 4> kChains = {1, 1, 3, 4};
  const int chains = depth < kLongDepth ? 1 : kChains[depth / 64 % kChains.size()];
  return Chains(ir::kFma, depth, chains, kChainGranule, /*partial_tile_first=*/false);
}

// The case at `sizes` whose orders are of the same kinds as those of `full`.
absl::StatusOr<ir::Case> Resize(const ir::Problem& problem, const ir::Case& full,
                                const ir::Sizes& sizes, int granule) {
  ir::Case values{.sizes = sizes, .cores = full.cores};
  for (const ir::OrderSite& site : problem.root.orders) {
    LORA_ASSIGN_OR_RETURN(const int64_t depth, ir::Evaluate(site.depth, values));
    const ir::Order& like = full.orders.at(site.name);
    values.orders[site.name] = like.chains == 0 ? like
                                                : Chains(like.arithmetic, static_cast<int>(depth),
                                                         like.chains, granule, like.seams > 0);
  }
  return values;
}

}  // namespace

absl::StatusOr<ir::Case> AssumedCase(const ir::Problem& problem, int64_t d, MathMode mode,
                                     const ir::Target& target) {
  if (d < 1) return Invalid("d = ", d, " is not a size");
  LORA_ASSIGN_OR_RETURN(ir::Case values,
                        problem.FreeCase(problem.SizesAt(d), mode == MathMode::kTf32));
  values.cores = target.Cores();
  if (!problem.FollowsReference()) return values;
  for (const ir::OrderSite& site : problem.root.orders) {
    LORA_ASSIGN_OR_RETURN(const int64_t rows, ir::Evaluate(site.rows, values));
    LORA_ASSIGN_OR_RETURN(const int64_t depth, ir::Evaluate(site.depth, values));
    values.orders[site.name] = AssumedOrder(rows, static_cast<int>(depth), mode, target.arch);
  }
  return values;
}

absl::StatusOr<Miniature> Shrink(const ir::Problem& problem, const ir::Program& program, int64_t d,
                                 const ir::Case& full) {
  const ir::ElementType type = problem.root.outputs.front().type;
  const int64_t vector = ir::PerVector(type);
  const int64_t smallest =
      2 * kDepthTile * ir::PerWord(type) + vector;  // Two whole tiles of k and a partial one.
  constexpr int64_t kLargest = 512;
  for (int64_t base = smallest; base + d % vector <= kLargest; base += vector) {
    const auto shrunk = [&](int64_t size) { return std::min(size, base + size % vector); };
    ir::Sizes sizes = full.sizes;
    for (auto& [name, size] : sizes)
      size = name == problem.root.batch ? std::min<int64_t>(size, 2) : shrunk(size);
    if (sizes == full.sizes) return Miniature{d, full};
    for (int granule = kChainGranule; granule < base + d % vector; granule *= 2) {
      LORA_ASSIGN_OR_RETURN(const ir::Case values, Resize(problem, full, sizes, granule));
      if (ir::CheckAssumptions(program, values).ok()) return Miniature{shrunk(d), values};
    }
  }
  return Refusal("no size up to ", kLargest, " meets its assumptions, so it cannot be interpreted");
}

}  // namespace lora::profiler
