#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

constexpr char kUpper[] = "select(float(col) - float(row) >= 1, AB, 0)";

// A fused GEMM whose result goes through `formula`.
ir::Program Masked(const std::string& formula = kUpper) {
  return After(
      Must(ir::Parse(absl::StrReplaceAll(test::kTransposedWithBias, {{"AB + bias", formula}}))),
      "fuse(main)");
}

TEST(SkipTiles, MasksTheStepAndFillsTheRest) {
  EXPECT_EQ(Diff(Masked(), After(Masked(), "skip_tiles(main, cell=32)")), R"(
 output Y[m, n]
+scratch main_kept[{32:0, (m + 31) / 32:(n + 31) / 32}, {32:0, (n + 31) / 32:1}]
+scratch main_discarded[{32:0, (m + 31) / 32:(n + 31) / 32}, {32:0, (n + 31) / 32:1}]
+step main_cells {
+  map main_kept[0 +: (m + 31) / 32 by 32, 0 +: (n + 31) / 32 by 32] = {
+    let value = (float(col * 32) - float(row * 32) >= 1) || (float(col * 32 + 31) - float(row * 32) >= 1) || (float(col * 32) - float(row * 32 + 31) >= 1)
+    value || (float(col * 32 + 31) - float(row * 32 + 31) >= 1)
+  }
+  map main_discarded[0 +: (m + 31) / 32 by 32, 0 +: (n + 31) / 32 by 32] = {
+    let value = (float(col * 32) - float(row * 32) >= 1) || (float(col * 32 + 31) - float(row * 32) >= 1) || (float(col * 32) - float(row * 32 + 31) >= 1)
+    !(value || (float(col * 32 + 31) - float(row * 32 + 31) >= 1))
+  }
+}
+step main_fill {
+  only where main_discarded[0 +: m, 0 +: n]
+  zero Y
+}
 step main {
   register main_acc[m, n]
+  only where main_kept[0 +: m, 0 +: n]
   matmul main_acc = A', B order main
)");
}

TEST(SkipTiles, KeepsTheBitsOnEitherSideOfAnyLine) {
  const ir::Case values = Ragged(ir::kFma, {{"m", 100}, {"n", 70}, {"k", 9}});
  for (const char* formula : {kUpper, "select(float(row) < float(col) + 31, bias, AB + bias)",
                              "select(float(row) + float(col) > 94, AB, -inf)"}) {
    for (const char* turn : {"", "transpose(main)"}) {
      const ir::Program scheduled = After(Masked(formula), absl::StrCat(turn, R"(
          skip_tiles(main, cell=32) tile_blocks(main, m=32, n=32) tile_warps(main, m=16, n=32)
          tile_threads(main, m=4, n=4) tile_reduction(main, k=8) stage_registers(main))"));
      EXPECT_TRUE(SameBits(Masked(formula), Lowered(scheduled), values)) << formula << turn;
    }
  }
}

TEST(SkipTiles, LeavesOutTheCellsBelowTheDiagonal) {
  const ir::Program skipping = After(Masked(), "skip_tiles(main, cell=32)");
  const ir::Case values = Ragged(ir::kFma, {{"m", 70}, {"n", 65}, {"k", 3}});
  EXPECT_THAT(
      Must(ir::InterpretKeepingScratch(skipping, values, test::RandomInputs(skipping, values)))
          .at("main_kept"),
      ElementsAre(1, 1, 1, 0, 1, 1, 0, 0, 1));
}

TEST(SkipTiles, ServesAGuardedSplitGemm) {
  const ir::Program split =
      After(Masked(), "split_precision(main, interval=64, b=k, fallback=none)");
  EXPECT_TRUE(SameBits(split, After(split, "skip_tiles(main_fast, cell=32)"),
                       Ragged(ir::kFma, {{"m", 100}, {"n", 70}})));
  EXPECT_THAT(Likeliest(split, Large(), kSm90a, {.by_norm = true}),
              HasSubstr("skip_tiles(main_fast"));
}

TEST(SkipTiles, Refuses) {
  for (const char* formula :
       {"AB + bias", "select(AB < 0, 0, AB)", "select(float(row) == float(col), AB, 0)",
        "select(abs(float(row) - float(col)) < 3, AB, 0)"}) {
    EXPECT_THAT(Try(Masked(formula), "skip_tiles(main)"), FailsWith("on one side of a line"))
        << formula;
  }
  EXPECT_THAT(Try(Masked("select(float(row) < float(col), AB, -AB)"), "skip_tiles(main)"),
              FailsWith("both sides"));
  EXPECT_THAT(Try(Masked(), "skip_tiles(main) skip_tiles(main)"), FailsWith("already masked"));
  EXPECT_THAT(Try(Masked(), "skip_tiles(main, cell=32) tile_blocks(main, m=64)"),
              FailsWith("straddle"));
}

}  // namespace
}  // namespace lora::transforms
