#include "transforms/lowering/tidy.h"

#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

ir::Program ThreadsThatRun(const std::string& body) {
  return Must(ir::Parse(R"(program p v1 (m)
input X[m, 256]
output Y[m, 256]
kernel main warps 2 {
  register r[1, 4]
  for b < m blocks {
    for thread < 64 threads {
      let warp = thread / 32
      let lane = thread % 32)" +
                        body + "}\n}\n}\n"));
}

ir::Program Tidied(ir::Program program) {
  program.steps[0] = TidyIndices(program, program.steps[0]);
  return program;
}

TEST(Tidy, NamesWhatStaysFixedOnceAndJustBeforeItsFirstUse) {
  const ir::Program before = ThreadsThatRun(R"(
      for i < 4 unrolled {
        load(r[i], X[(b * 4 + i) * 64 + warp * 32 + lane])
      }
      for i < 4 unrolled {
        store(Y[b * 256 + (warp * 32 + lane) * 4 + i], r[i])
      }
      store(Y[b * 256 + (warp * 32 + lane) * 4 + 1], r[0])
)");
  EXPECT_EQ(Diff(before, Tidied(before)), R"(
       let lane = thread % 32
+      let X_offset = b * 256 + warp * 32 + lane
       for i < 4 unrolled {
-        load(r[i], X[(b * 4 + i) * 64 + warp * 32 + lane])
+        load(r[i], X[X_offset + i * 64])
       }
+      let Y_offset = b * 256 + warp * 128 + lane * 4
       for i < 4 unrolled {
-        store(Y[b * 256 + (warp * 32 + lane) * 4 + i], r[i])
+        store(Y[Y_offset + i], r[i])
       }
-      store(Y[b * 256 + (warp * 32 + lane) * 4 + 1], r[0])
+      store(Y[Y_offset + 1], r[0])
     }
)");
  EXPECT_TRUE(SameBits(before, Tidied(before)));
}

TEST(Tidy, NamesAValueAfterNoBufferIfItServesSeveral) {
  const std::string text = ir::ToString(Tidied(ThreadsThatRun(R"(
      load(r[0], X[b * 256 + lane])
      store(Y[b * 256 + lane], r[0])
      if warp * 32 + lane < m {
        load(r[0], X[warp * 32 + lane])
      }
)")));
  EXPECT_THAT(text, HasSubstr("let offset = b * 256 + lane\n"));
  EXPECT_THAT(text, HasSubstr("let m_index = warp * 32 + lane\n"));
}

TEST(Tidy, DropsLoopsAndConditionsThatDecideNothing) {
  const ir::Program before = ThreadsThatRun(R"(
      for i < 1 unrolled {
        if lane / 32 == i {
          load.b128(r[i], X[lane % 32 * 4 + warp / 2])
        } else {
          r[0] = 0
        }
      }
      store.b128(Y[b * 256 + thread * 4], r[0])
)");
  EXPECT_EQ(Diff(before, Tidied(before)), R"(
       let lane = thread % 32
-      for i < 1 unrolled {
-        if lane / 32 == i {
-          load.b128(r[i], X[lane % 32 * 4 + warp / 2])
-        } else {
-          r[0] = 0
-        }
-      }
+      let X_offset = lane * 4
+      load.b128(r[0], X[X_offset])
       store.b128(Y[b * 256 + thread * 4], r[0])
)");
  EXPECT_TRUE(SameBits(before, Tidied(before)));
}

}  // namespace
}  // namespace lora::transforms
