#include "absl/strings/str_replace.h"
#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(Fuse, KeepsAGemmInRegistersForItsSum) {
  const ir::Program after = After(Lora(), "fuse(main)");
  EXPECT_EQ(Diff(Lora(), after), R"(
 scratch T[r, n]
-scratch WX[m, n]
 scratch AT[m, n]
-step main {
-  matmul WX = W, X order main
-}
 step down {
 }
-step sum {
-  map Y = WX + AT
+step main {
+  register main_acc[m, n]
+  matmul main_acc = W, X order main
+  map Y = main_acc + AT
 }
)");
  EXPECT_TRUE(SameBits(Lora(), after, WithChains(Ragged(), "main", {0, 20})));
}

TEST(Fuse, PutsASecondGemmAfterTheFirst) {
  const ir::Program before = After(Lora(), "fuse(main)");
  const ir::Program after = After(before, "fuse(up)");
  EXPECT_EQ(Diff(before, after), R"(
 scratch T[r, n]
-scratch AT[m, n]
 step down {
 }
-step up {
-  matmul AT = A, T order up
-}
 step main {
   register main_acc[m, n]
+  register up_acc[m, n]
   matmul main_acc = W, X order main
-  map Y = main_acc + AT
+  matmul up_acc = A, T order up
+  map Y = main_acc + up_acc
 }
)");
  EXPECT_TRUE(SameBits(Lora(), after));
  EXPECT_TRUE(SameBits(Lora(), After(Lora(), "fuse(up) fuse(main)")));
}

TEST(Fuse, SubstitutesAMapIntoTheNext) {
  const ir::Program before = After(Gelu(), "fuse(main)");
  const ir::Program after = After(before, "fuse(main)");
  EXPECT_EQ(Diff(before, after), R"(
 output Y[m, n]
-scratch H[m, n]
 step main {
   matmul main_acc = A, B order main
-  map H = main_acc + bias
-}
-step gelu {
-  map Y = 0.5 * H * (1 + erf(H * 0.70710677))
+  map Y = {
+    let H = main_acc + bias
+    0.5 * H * (1 + erf(H * 0.70710677))
+  }
 }
)");
  EXPECT_TRUE(SameBits(Gelu(), after));
  EXPECT_EQ(After(Gelu(), "fuse(biased) fuse(main)"), after);
}

TEST(Fuse, AnyEpilogueKeepsItsBitsThroughLowering) {
  const std::string kernel =
      "tile_blocks(main, m=32, n=32) tile_warps(main, m=16, n=32) tile_threads(main, m=4, n=4) "
      "tile_reduction(main, k=8) stage_shared(main) stage_registers(main) ";
  for (const char* fusions : {"", "fuse(main) ", "fuse(biased) ", "fuse(main) fuse(main) "}) {
    EXPECT_TRUE(SameBits(Gelu(), Lowered(After(Gelu(), fusions + kernel)))) << fusions;
    EXPECT_TRUE(SameBits(
        Gelu(), Lowered(After(Gelu(), fusions + kernel + "stage_result(main) vectorize(main)")),
        Aligned()))
        << fusions;
  }
}

TEST(Fuse, AnEpilogueLoadsAScalarThatIsGivenAtRunTime) {
  const ir::Program root =
      Must(ir::Parse(absl::StrReplaceAll(test::kBiasAndGelu, {{"m:0, n:1", "m:0, n:0"}})));
  const ir::Program kernel = After(root, R"(fuse(main) fuse(main) tile_blocks(main, m=32, n=32)
      tile_warps(main, m=16, n=32) tile_threads(main, m=4, n=4) tile_reduction(main, k=8)
      stage_registers(main) vectorize(main))");
  EXPECT_TRUE(SameBits(root, Lowered(kernel), Aligned()));
}

TEST(Fuse, AMapThatStaysAloneCanBeTuned) {
  EXPECT_THAT(Offered(Gelu(), "library", {"gelu"}), IsEmpty());
  EXPECT_THAT(Offered(Gelu(), "tile_blocks", {"gelu"}), Contains("m=8, n=256"));
  const ir::Program tuned =
      After(Gelu(), "tile_blocks(gelu, m=8, n=256) tile_warps(gelu, m=8, n=32) vectorize(gelu)");
  EXPECT_TRUE(SameBits(Gelu(), Lowered(tuned), Aligned()));
}

TEST(Fuse, RefusesAResultThatNoOpenMapReads) {
  EXPECT_THAT(Try(Lora(), "fuse(down)"), FailsWith("`T` is not read by just one map"));
  EXPECT_THAT(Try(Lora(), "library(sum) fuse(up)"), FailsWith("`AT` is not read by just one map"));
  EXPECT_THAT(Try(Lora(), "fuse(sum)"), FailsWith("`Y` is an output"));
}

TEST(Fuse, IsOfferedWhereAMapReadsTheResult) {
  EXPECT_THAT(Offered(Biased(), "fuse", {"main"}), ElementsAre("", "skip"));
  EXPECT_THAT(Offered(ChainOfThree(), "fuse", {"first"}), IsEmpty());
}

TEST(Fuse, IsNotOfferedForTensorCoresAfterFma) {
  const ir::Program before = After(Lora(), "fuse(main)");
  EXPECT_THAT(Offered(before, "fuse", {"up"}, WithArithmetic(Large(), "up", ir::kTf32Even)),
              IsEmpty());
  EXPECT_THAT(Offered(before, "fuse", {"up"}, WithArithmetic(Large(), "main", ir::kTf32Even)),
              ElementsAre("", "skip"));
}

}  // namespace
}  // namespace lora::transforms
