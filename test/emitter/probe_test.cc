#include "emitter/runtime/probe.h"

#include <gtest/gtest.h>

#include <cmath>
#include <span>
#include <vector>

#include "ir/numerics/arithmetic.h"

namespace lora::runtime {
namespace {

using ir::Arithmetic;
using ir::Order;
using Terms = std::span<const float>;

// A simulated library: the dot GEMM of a row and a column.
using Library = std::function<float(Terms, Terms)>;

Order Probe(int rows, int depth, const Library& library, int* gemms = nullptr) {
  const std::vector<float> ones(depth, 1);
  return FindOrder(rows, depth, [&](const std::vector<CraftedRow>& crafted) {
    EXPECT_LE(crafted.size(), static_cast<size_t>(rows));
    if (gemms != nullptr) ++*gemms;
    std::vector<float> sums;
    for (const CraftedRow& row : crafted) {
      std::vector<float> terms(depth, row.fill);
      terms.at(row.position) = row.first;
      if (row.position + 1 < depth) terms[row.position + 1] = row.second;
      sums.push_back(library(terms, ones));
    }
    return sums;
  });
}

// `bounds` holds each chain's seam and end.
Order Chains(Arithmetic arithmetic, const std::vector<std::pair<int, int>>& bounds) {
  Order order;
  order.arithmetic = arithmetic;
  for (const auto& [seam, end] : bounds) order.AddChain(seam, end);
  return order;
}

std::vector<int> Fields(const Order& order) {
  std::vector<int> fields = {order.arithmetic, order.chains, order.seams, order.alignment};
  fields.insert(fields.end(), order.bounds, order.bounds + 2 * order.chains + 1);
  return fields;
}

Library Following(const Order& order) {
  return [order](Terms a, Terms b) { return ir::Dot(a, b, order); };
}

void ExpectFound(const Order& order) {
  const int depth = order.bounds[2 * order.chains];
  EXPECT_EQ(Fields(Probe(depth, depth, Following(order))), Fields(order));
}

// A tensor-core kernel, described as its author would: slices of k, cut into tiles.
struct TiledKernel {
  Arithmetic arithmetic = ir::kTf32Even;
  int tile = 32;
  bool partial_first = true;
  size_t slice = 1 << 20;
  size_t group = 8;  // Terms that the hardware adds at once.

  float operator()(Terms a, Terms b) const {
    float total = 0;
    for (size_t start = 0; start < a.size(); start += slice) {
      const size_t end = std::min(start + slice, a.size());
      const size_t partial = (end - start) % tile;
      float sum = 0;
      for (size_t k = start; k < end;) {
        const bool short_tile = k == start && partial_first && partial != 0;
        const size_t tile_end = std::min(k + (short_tile ? partial : tile), end);
        while (k < tile_end) {
          const size_t count = std::min(group, tile_end - k);
          sum = ir::ContinueChain(sum, a.subspan(k, count), b.subspan(k, count), arithmetic);
          k += count;
        }
      }
      total += sum;
    }
    return total;
  }
};

TEST(ProbeTest, FindsChainsOfFmas) {
  ExpectFound(Order::OneChain(ir::kFma, 100));
  ExpectFound(Chains(ir::kFma, {{0, 35}, {35, 70}, {70, 101}}));
  ExpectFound(Chains(ir::kFma, {{0, 3}, {3, 51}, {51, 97}, {97, 99}}));
}

TEST(ProbeTest, FindsChainsThatAreSummedInBlocks) {
  ExpectFound(Chains(ir::kBlockedFma, {{0, 256}, {256, 512}, {512, 768}}));
  ExpectFound(Chains(ir::kBlockedFma, {{0, 261}, {261, 522}, {522, 783}, {783, 1041}}));
}

TEST(ProbeTest, TellsEveryArithmeticAtShortDepths) {
  for (const Arithmetic arithmetic : {ir::kFma, ir::kTf32Even, ir::kTf32Away, ir::kTf32Truncate}) {
    for (const int depth : {1, 2, 8, 9, 16, 17}) ExpectFound(Order::OneChain(arithmetic, depth));
  }
}

TEST(ProbeTest, FindsThePartialTileThatComesFirst) {
  for (const int tile : {8, 16, 32}) {
    for (int depth = 64; depth < 96; ++depth) {
      const int seam = depth % 8 == 0 ? 0 : depth % tile;
      EXPECT_EQ(Fields(Probe(depth, depth, TiledKernel{.tile = tile})),
                Fields(Chains(ir::kTf32Even, {{seam, depth}})))
          << "tile " << tile << ", depth " << depth;
    }
  }
}

TEST(ProbeTest, APartialTileThatComesLastIsNoSeam) {
  for (const int tile : {8, 16, 32}) {
    EXPECT_EQ(Fields(Probe(93, 93, TiledKernel{.tile = tile, .partial_first = false})),
              Fields(Order::OneChain(ir::kTf32Even, 93)));
  }
}

TEST(ProbeTest, FindsTheSeamOfEachSlice) {
  EXPECT_EQ(Fields(Probe(209, 209, TiledKernel{.slice = 70})),
            Fields(Chains(ir::kTf32Even, {{6, 70}, {76, 140}, {145, 209}})));
  EXPECT_EQ(Fields(Probe(131, 131, TiledKernel{.slice = 65})).front(), ir::kUnknownArithmetic)
      << "a chain of one term holds no pair";
  EXPECT_EQ(Fields(Probe(129, 129, TiledKernel{.slice = 65})),
            Fields(Chains(ir::kTf32Even, {{1, 65}, {65, 129}})));
}

TEST(ProbeTest, FollowsTensorCoresThatAddFourTermsAtOnce) {
  for (int depth = 64; depth < 96; ++depth) {
    const int seam = depth % 4 == 0 ? 0 : depth % 32;
    EXPECT_EQ(Fields(Probe(depth, depth, TiledKernel{.arithmetic = ir::kTf32Away, .group = 4})),
              Fields(Chains(ir::kTf32Away, {{seam, depth}})))
        << "depth " << depth;
  }
  EXPECT_EQ(Fields(Probe(139, 139, TiledKernel{ir::kTf32Away, 16, true, 70, 4})),
            Fields(Chains(ir::kTf32Away, {{6, 70}, {75, 139}})));
}

TEST(ProbeTest, InterleavedSlicesAreUnknown) {
  for (const Arithmetic arithmetic : {ir::kFma, ir::kTf32Away}) {
    for (const size_t width : {1, 4, 8, 16}) {
      const Library library = [&](Terms a, Terms b) {
        float sums[2] = {};
        for (size_t k = 0; k < a.size(); k += width) {
          float& sum = sums[k / width % 2];
          sum = ir::ContinueChain(sum, a.subspan(k, width), b.subspan(k, width), arithmetic);
        }
        return sums[0] + sums[1];
      };
      EXPECT_EQ(Probe(96, 96, library).arithmetic, ir::kUnknownArithmetic) << "width " << width;
    }
  }
}

TEST(ProbeTest, ChainsSummedAsATreeAreUnknown) {
  const Library library = [](Terms a, Terms b) {
    const auto chain = [&](int c) {
      return ir::ContinueChain(0, a.subspan(24 * c, 24), b.subspan(24 * c, 24), ir::kFma);
    };
    return (chain(0) + chain(1)) + (chain(2) + chain(3));
  };
  EXPECT_EQ(Probe(96, 96, library).arithmetic, ir::kUnknownArithmetic);
}

TEST(ProbeTest, MoreChainsThanAnOrderHoldsAreUnknown) {
  EXPECT_EQ(Probe(256, 256, TiledKernel{.slice = 16}).chains, ir::kMaxChains);
  EXPECT_EQ(Probe(272, 272, TiledKernel{.slice = 16}).arithmetic, ir::kUnknownArithmetic);
}

TEST(ProbeTest, NonsenseIsUnknown) {
  const Library exact = Following(Order::OneChain(ir::kFma, 20));
  for (const float nonsense : {NAN, -1.0F, 1e30F}) {
    const Library library = [&](Terms a, Terms b) { return a[7] > 1e6F ? nonsense : exact(a, b); };
    EXPECT_EQ(Probe(20, 20, library).arithmetic, ir::kUnknownArithmetic);
  }
  EXPECT_EQ(Probe(20, 20, [](Terms, Terms) { return 5.0F; }).arithmetic, ir::kUnknownArithmetic);
}

TEST(ProbeTest, TakesAsFewGemmsAsTheRowsAllow) {
  const Order order = Chains(ir::kFma, {{0, 41}, {41, 100}});
  for (const auto& [rows, expected] : {std::pair{200, 1}, {100, 1}, {99, 2}, {25, 4}, {24, 0}}) {
    int gemms = 0;
    EXPECT_EQ(Fields(Probe(rows, 100, Following(order), &gemms)),
              Fields(expected > 0 ? order : Order()));
    EXPECT_EQ(gemms, expected) << rows << " rows";
  }
}

}  // namespace
}  // namespace lora::runtime
