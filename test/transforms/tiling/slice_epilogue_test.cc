#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

ir::Program WithEpilogue() { return After(FusedLora(), "tensor_cores(main)"); }

TEST(SliceEpilogue, ShrinksTheSecondAccumulator) {
  const ir::Program after = After(WithEpilogue(), "slice_epilogue(main, parts=2)");
  EXPECT_EQ(Diff(WithEpilogue(), after), R"(
   register main_acc[{8:4 lane, 2:2, 2:16}, {2:1, 4:1 lane, 4:4}]
-  register up_acc[{8:4 lane, 2:2, 2:16}, {2:1, 4:1 lane, 4:4}]
+  register up_acc[{8:4 lane, 2:2}, {2:1, 4:1 lane, 4:4}]
   for bm < (m + 31) / 32 blocks {
       matmul main_acc = W[bm * 32 +: 32 < m, 0 +: k], X[0 +: k, bn * 32 +: 32 < n] order main using mma.m16n8k8.tf32
-      matmul up_acc = A[bm * 32 +: 32 < m, 0 +: r], T[0 +: r, bn * 32 +: 32 < n] order up using mma.m16n8k8.tf32
-      map Y[bm * 32 +: 32 < m, bn * 32 +: 32 < n] = main_acc + up_acc
+      for slice < 2 unrolled {
+        matmul up_acc = A[bm * 32 + slice * 16 +: 16 < m, 0 +: r], T[0 +: r, bn * 32 +: 32 < n] order up using mma.m16n8k8.tf32
+        map Y[bm * 32 + slice * 16 +: 16 < m, bn * 32 +: 32 < n] = main_acc[slice * 16 +: 16, 0 +: 32] + up_acc
+      }
     }
)");
  EXPECT_TRUE(SameBits(Lora(), after, Ragged(ir::kTf32Even)));
}

TEST(SliceEpilogue, Refuses) {
  EXPECT_THAT(Try(GemmUpTo("tile_threads"), "slice_epilogue(main)"),
              FailsWith("no GEMM follows the first"));
  EXPECT_THAT(Try(FusedLora(), "slice_epilogue(main)"),
              FailsWith("needs tile_threads or tensor_cores first"));
  EXPECT_THAT(Try(WithEpilogue(), "slice_epilogue(main, parts=3)"),
              FailsWith("cannot cut 32 rows in 3"));
  EXPECT_THAT(Try(WithEpilogue(), "slice_epilogue(main, parts=8)"),
              FailsWith("threads repeat every 16 rows, which does not divide 4"));
  for (const std::string earlier :
       {"slice_epilogue(main)", "split_chains(main)", "tile_reduction(main, product=up)"}) {
    EXPECT_THAT(Try(WithEpilogue(), earlier + " slice_epilogue(main)"),
                FailsWith("must come before the GEMMs are split, tiled or sliced"));
  }
}

TEST(SliceEpilogue, OffersSlicesInWhichEveryThreadHasAShare) {
  EXPECT_THAT(Offered(WithEpilogue(), "slice_epilogue", {"main"}, Large(ir::kTf32Even)),
              ElementsAre("parts=2", "skip"));
}

}  // namespace
}  // namespace lora::transforms
