#include "transforms/lowering/expand.h"

#include "ir/walk.h"
#include "test/transforms/fixture.h"
#include "transforms/lowering/tidy.h"

namespace lora::transforms {
namespace {

// A kernel that runs `body` in each block, which owns 4 rows.
ir::Program KernelOf(int warps, const std::string& buffers, const std::string& body) {
  return Must(ir::Parse("program p v1 (m)\ninput X[m, 32]\noutput Y[m, 32]\nkernel main warps " +
                        std::to_string(warps) + " {\n" + buffers +
                        "\nfor b < (m + 3) / 4 blocks {\n" + body + "\n}\n}\n"));
}

// Tidied, since raw indices are unreadable.
ir::Program Expanded(ir::Program program) {
  program.steps[0] = TidyIndices(Must(Expand(program, program.steps[0])));
  return program;
}

std::string TextOfKernel(const ir::Program& program) {
  return "\n" + ir::ToString(program.steps[0]);
}

TEST(Expand, GuardsOnlyTheAccessesThatALimitMayCutOff) {
  const ir::Program before = KernelOf(1, "register r[4:1, 32:1 lane]", R"(
      copy r <- X[b * 4 +: 4 < m, 0 +: 32]
      add r <- r, r
      copy Y[b * 4 +: 4 < m, 0 +: 32] <- r)");
  EXPECT_EQ(TextOfKernel(Expanded(before)), R"(
kernel main warps 1 {
  register r[4:1, 32:1 lane]
  for b < (m + 3) / 4 blocks {
    for thread < 32 threads {
      let lane = thread
      let X_offset = b * 128 + lane
      for i < 4 unrolled {
        if b * 4 + i < m {
          load.1(r[i], X[X_offset + i * 32])
        } else {
          zero(r[i])
        }
      }
      for i < 4 unrolled {
        add(r[i], r[i], r[i])
      }
      for i < 4 unrolled {
        if b * 4 + i < m {
          store.1(Y[X_offset + i * 32], r[i])
        }
      }
    }
  }
}
)");
  EXPECT_TRUE(SameBits(before, Expanded(before)));
}

TEST(Expand, MovesVectorsThroughRegistersAndRestsSpareWarps) {
  const ir::Program before =
      KernelOf(2, "", "copy Y[b * 4 +: 4 < m, 0 +: 32] x4 <- X[b * 4 +: 4 < m, 0 +: 32] x4");
  EXPECT_EQ(TextOfKernel(Expanded(before)), R"(
kernel main warps 2 {
  register loaded0[1, 4]
  for b < (m + 3) / 4 blocks {
    for thread < 64 threads {
      let warp = thread / 32
      let lane = thread % 32
      let X_offset = b * 128 + lane * 4
      let edge = b * 4 + lane / 8
      if warp < 1 {
        if edge < m {
          load.4(loaded0[0], X[X_offset])
        } else {
          for e < 4 unrolled {
            zero(loaded0[e])
          }
        }
        if edge < m {
          store.4(Y[X_offset], loaded0[0])
        }
      }
    }
  }
}
)");
  EXPECT_TRUE(SameBits(before, Expanded(before)));
}

TEST(Expand, GivesAnAsynchronousCopyItsGuardAsAnOperand) {
  const ir::Program before = KernelOf(1, "shared s[4, 32] at 0", R"(
      copy s x4 <- X[b * 4 +: 4 < m, 0 +: 32] x4 async
      cp.async.commit()
      cp.async.wait(0)
      barrier()
      copy Y[b * 4 +: 4 < m, 0 +: 32] <- s)");
  EXPECT_THAT(TextOfKernel(Expanded(before)),
              HasSubstr("cp.async.4(s[s_offset], X[X_offset], edge < m)"));
  EXPECT_TRUE(SameBits(before, Expanded(before)));
}

TEST(Expand, EveryGuardOfAProductIsNeeded) {
  const ir::Program lowered = Lowered(ProductUpTo("stage_registers"));
  int guards = 0;
  ir::ForEach<ir::If>(lowered.steps[0].body, [&](const ir::If&) { ++guards; });
  EXPECT_EQ(guards, 3);
  for (int dropped = 0; dropped < guards; ++dropped) {
    ir::Program mutant = lowered;
    int seen = 0;
    ir::ForEach<ir::If>(mutant.steps[0].body, [&](ir::If& guard) {
      if (seen++ == dropped) guard.condition = 1;
    });
    EXPECT_THAT(test::RunOnRandomInputs(mutant, Ragged()),
                testing::AnyOf(FailsWith("out of bounds"), FailsWith("race in global memory")));
  }
}

TEST(Expand, RefusesAMapBetweenRegistersOfOtherThreads) {
  const ir::Program program = KernelOf(
      1, "register r[4:1, 32:1 lane]\nregister q[4:8 lane, {8:1 lane, 4:1}]", "copy q <- r");
  EXPECT_THAT(Expand(program, program.steps[0]).status(),
              FailsWith("other threads hold `r` than the rest of its map"));
}

}  // namespace
}  // namespace lora::transforms
