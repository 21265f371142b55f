#include "ir/layout.h"

#include <set>
#include <string>

#include "test/support/programs.h"

namespace lora::ir {
namespace {

using test::Must;

Layout ReadLayout(const std::string& text) {
  return Must(Parse("program p v1 ()\ninput X" + text)).inputs[0].layout;
}

int64_t At(const Layout& layout, int row, int col, Axis axis = Axis::kOffset) {
  return layout.Locate({row, col}, axis).constant().value();
}

TEST(Layout, RowMajorIsSymbolic) {
  const Layout layout = ReadLayout("[m, n]");
  EXPECT_EQ(ToString(layout.Locate({Expr::Symbol("i"), Expr::Symbol("j")})), "i * n + j");
  EXPECT_EQ(ToString(layout.Span()), "m * n");
  EXPECT_EQ(layout.Transposed(), ReadLayout("[n:1, m:n]"));
}

TEST(Layout, SpanEndsAtTheLastElement) {
  EXPECT_EQ(ReadLayout("[4:10, 8:1]").Span(), Expr(38));
  EXPECT_EQ(ReadLayout("[4:0, 8:1]").Span(), Expr(8));
}

TEST(Layout, DistributesElementsToWarpsLanesAndSlots) {
  const Layout layout = ReadLayout("[{2:4, 4:8 lane, 3:1 warp}, {4:1, 8:1 lane}]");
  EXPECT_EQ(layout.Extent(kRows), Expr(24));
  EXPECT_EQ(layout.Extent(kCols), Expr(32));
  EXPECT_EQ(layout.Span(), Expr(8));
  EXPECT_EQ(layout.Count(Axis::kLane), 32);
  EXPECT_EQ(layout.Count(Axis::kWarp), 3);
  // Row 21 has the digits (1, 2, 2), and column 14 has (2, 3).
  EXPECT_EQ(At(layout, 21, 14), 1 * 4 + 2);
  EXPECT_EQ(At(layout, 21, 14, Axis::kLane), 2 * 8 + 3);
  EXPECT_EQ(At(layout, 21, 14, Axis::kWarp), 2);
}

TEST(Layout, ASwizzlePermutesVectorsWithinARow) {
  const Layout layout = ReadLayout("[16, 32] swizzle(3, 2, 5)");
  std::set<int64_t> offsets;
  for (int row = 0; row < 16; ++row) {
    for (int col = 0; col < 32; ++col) {
      EXPECT_EQ(At(layout, row, col), row * 32 + (col ^ (row % 8 * 4)));
      EXPECT_EQ(At(layout.Transposed(), col, row), At(layout, row, col));
      offsets.insert(At(layout, row, col));
    }
  }
  EXPECT_EQ(layout.Span(), Expr(std::ssize(offsets)));
}

TEST(Layout, FindsItsContiguousDimension) {
  EXPECT_EQ(ReadLayout("[m, n]").ContiguousDim(), kCols);
  EXPECT_EQ(ReadLayout("[m:1, n:m]").ContiguousDim(), kRows);
  EXPECT_EQ(ReadLayout("[8, 1]").ContiguousDim(), kRows);
  EXPECT_EQ(ReadLayout("[8:2, 4:1 lane]").ContiguousDim(), std::nullopt);
}

}  // namespace
}  // namespace lora::ir
