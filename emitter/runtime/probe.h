// Finds out in which order a library sums a GEMM, by having it multiply crafted rows by ones.
//
// Row i holds ones, but +big at i and -big at i + 1. Whatever meets a big term before the two have
// cancelled is lost, so the row's sum falls short by the number of terms from the start of i's
// chain to the end of the step that holds i + 1. One more row shows how operands are rounded.

#ifndef EMITTER_RUNTIME_PROBE_H_
#define EMITTER_RUNTIME_PROBE_H_

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <vector>

#include "ir/order.h"

namespace lora::runtime {

// A row of the left operand: all `fill`, but `first` at `position` and, if there is room, `second`
// after it.
struct CraftedRow {
  float fill;
  int64_t position;
  float first;
  float second;
};

// Multiplies a matrix that starts with these rows by ones, and returns an element of each row.
using MultiplyByOnes = std::function<std::vector<float>(const std::vector<CraftedRow>&)>;

namespace probe {

inline constexpr int kMaxGemms = 4;
inline constexpr int64_t kMaxDepth = 1 << 24;  // Floats count no further.
inline constexpr int kTensorCoreStep = 8;
inline constexpr int kWidestTile = 128;
inline constexpr float kBig = 0x1p60F;

// Both lie midway between two TF32 values, of which the lower is even, then odd.
inline constexpr float kHalfUlp = 0x1p-11F;
inline constexpr float kTieAboveEven = 1 + kHalfUlp;
inline constexpr float kTieAboveOdd = 4 * (1 + 3 * kHalfUlp);

inline ir::Arithmetic ArithmeticOf(float sum_of_ties) {
  const float excess = (sum_of_ties - 5) / kHalfUlp;
  if (excess == 1 + 4 * 3) return ir::kFma;
  if (excess == 0 + 4 * 4) return ir::kTf32Even;
  if (excess == 2 + 4 * 4) return ir::kTf32Away;
  if (excess == 0 + 4 * 2) return ir::kTf32Truncate;
  return ir::kUnknownArithmetic;
}

// Whether tensor cores that add `group` terms at once, counted from `start` and afresh from `seam`,
// lose just these terms.
inline bool Explains(const std::vector<int>& lost, int start, int seam, int end, int group) {
  for (int k = start + 1; k < end; ++k) {
    const int origin = k < seam ? start : seam;
    const int group_end = k + group - (k - origin) % group;
    if (lost[k - 1] != std::min(group_end, k < seam ? seam : end) - start) return false;
  }
  return true;
}

// Hopper adds a whole step at once, Ampere half of one. Tensor cores that work in some other way
// are taken to have no seam: whoever follows the order checks the result in any case.
inline int FindSeam(const std::vector<int>& lost, int start, int end) {
  for (int seam = start; seam < std::min(end, start + kWidestTile); ++seam) {
    for (const int group : {kTensorCoreStep, kTensorCoreStep / 2}) {
      if (Explains(lost, start, seam, end, group)) return seam;
    }
  }
  return start;
}

// `lost[i]` is how far the sum of row i fell short.
inline ir::Order Decode(const std::vector<int>& lost, ir::Arithmetic arithmetic) {
  const int depth = static_cast<int>(lost.size()) + 1;
  const int step = arithmetic == ir::kFma ? 1 : kTensorCoreStep;
  const auto loses_one_step = [&](int i) { return lost[i] <= step + 1; };
  ir::Order order;
  order.arithmetic = arithmetic;
  for (int start = 0, end = 0; start < depth; start = end) {
    end = start + 1;
    while (end < depth - 1 && !(loses_one_step(end) && !loses_one_step(end - 1))) ++end;
    if (end == depth - 1) end = depth;

    // Added left to right, a pair that straddles two chains takes all earlier ones with it.
    if (start > 0 && lost[start - 1] != end) return {};
    for (int i = start; i + 1 < end; ++i) {
      if (std::abs(lost[i] - (i + 2 - start)) >= step) return {};
    }
    if (!order.AddChain(step == 1 ? start : FindSeam(lost, start, end), end)) return {};
  }
  return order;
}

// The order in blocks of FMAs that loses just these terms, if there is one. Its chains are equally
// long, but for the last.
inline ir::Order DecodeBlocks(const std::vector<int>& lost) {
  const int depth = static_cast<int>(lost.size()) + 1;
  for (int chains = 1; chains <= ir::kMaxChains; ++chains) {
    const int length = (depth + chains - 1) / chains;
    const auto expected = [&](int k) {  // For the pair that ends at k.
      const int start = k / length * length;
      const int end = std::min(start + length, depth);
      const int into_block = (k - start) % ir::kFmaBlock;
      if (k == start) return end;
      return into_block == 0 ? std::min(k + ir::kFmaBlock, end) - start : into_block + 1;
    };
    int k = 1;
    while (k < depth && lost[k - 1] == expected(k)) ++k;
    if (k < depth) continue;
    ir::Order order;
    order.arithmetic = ir::kBlockedFma;
    for (k = 0; k < depth; k += length) order.AddChain(k, std::min(k + length, depth));
    return order;
  }
  return {};
}

}  // namespace probe

// The order of a GEMM whose left operand is `rows` by `depth`. It is unknown where no Order
// describes it, or where so few rows would take many GEMMs to tell.
inline ir::Order FindOrder(int64_t rows, int64_t depth, const MultiplyByOnes& multiply) {
  if (rows < 1 || depth < 1 || depth > std::min(probe::kMaxDepth, probe::kMaxGemms * rows)) {
    return {};
  }
  std::vector<CraftedRow> crafted;
  for (int64_t i = 0; i + 1 < depth; ++i) crafted.push_back({1, i, probe::kBig, -probe::kBig});
  crafted.push_back({0, 0, probe::kTieAboveEven, probe::kTieAboveOdd});
  if (depth == 1) crafted.push_back({0, 0, probe::kTieAboveOdd, 0});

  std::vector<float> sums;
  for (auto first = crafted.begin(); first != crafted.end();) {
    const auto last = first + std::min<int64_t>(rows, crafted.end() - first);
    const std::vector<float> batch = multiply({first, last});
    sums.insert(sums.end(), batch.begin(), batch.end());
    first = last;
  }

  const ir::Arithmetic arithmetic = probe::ArithmeticOf(sums.back() + (depth == 1 ? sums[0] : 0));
  if (arithmetic == ir::kUnknownArithmetic) return {};
  std::vector<int> lost;
  for (int64_t i = 0; i + 1 < depth; ++i) {
    if (!(sums[i] >= 0 && sums[i] <= static_cast<float>(depth))) return {};
    lost.push_back(static_cast<int>(depth) - static_cast<int>(sums[i]));
  }
  const ir::Order order = probe::Decode(lost, arithmetic);
  return order.chains == 0 && arithmetic == ir::kFma ? probe::DecodeBlocks(lost) : order;
}

}  // namespace lora::runtime

#endif  // EMITTER_RUNTIME_PROBE_H_
