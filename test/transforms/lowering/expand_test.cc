#include "transforms/lowering/expand.h"

#include <algorithm>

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
  program.steps.back() = TidyIndices(program, Must(Expand(program, program.steps.back())));
  return program;
}

std::string TextOfKernel(const ir::Program& program) {
  return "\n" + ir::ToString(program.steps.back());
}

TEST(Expand, GuardsOnlyTheAccessesThatALimitMayCutOff) {
  const ir::Program before = KernelOf(1, "register r[4:1, 32:1 lane]", R"(
      copy r <- X[b * 4 +: 4 < m, 0 +: 32]
      map r = r + r
      copy Y[b * 4 +: 4 < m, 0 +: 32] <- r)");
  EXPECT_EQ(TextOfKernel(Expanded(before)), R"(
kernel main warps 1 {
  register r[4:1, 32:1 lane]
  for b < (m + 3) / 4 blocks {
    for thread < 32 threads {
      let lane = thread
      let offset = b * 128 + lane
      for i < 4 unrolled {
        if b * 4 + i < m {
          load(r[i], X[offset + i * 32])
        } else {
          r[i] = 0
        }
      }
      for i < 4 unrolled {
        r[i] = r[i] + r[i]
      }
      for i < 4 unrolled {
        if b * 4 + i < m {
          store(Y[offset + i * 32], r[i])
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
      let offset = b * 128 + lane * 4
      let m_index = b * 4 + lane / 8
      if warp < 1 {
        if m_index < m {
          load.b128(loaded0[0], X[offset])
        } else {
          for e < 4 unrolled {
            loaded0[e] = 0
          }
        }
        if m_index < m {
          store.b128(Y[offset], loaded0[0])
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
              HasSubstr("cp.async.b128(s[s_offset], X[X_offset], m_index < m)"));
  EXPECT_TRUE(SameBits(before, Expanded(before)));
}

TEST(Expand, EveryGuardOfAGemmIsNeeded) {
  const ir::Program lowered = Lowered(GemmUpTo("stage_registers"));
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

// Runs `body` in each block as KernelOf() does, after clearing the outputs, which have one element
// for each row, one for each column, and just one.
ir::Program ReductionOf(int warps, const std::string& body) {
  return Must(ir::Parse(R"(program p v1 (m)
      input X[m, 32]
      output rows[m:1, 1:0]
      output cols[1:0, 32:1]
      output top[1:0, 1:0]
      library clear {
        zero rows
        zero cols
        zero top
      }
      kernel main warps )" +
                        std::to_string(warps) + " {\nfor b < (m + 3) / 4 blocks {\n" + body +
                        "\n}\n}\n"));
}

TEST(Expand, FoldsAThreadsElementsBeforeOneAtomicUpdate) {
  const ir::Program before =
      ReductionOf(1, "reduce absmax cols[b * 4 +: 4, 0 +: 32] = X[b * 4 +: 4 < m, 0 +: 32]");
  EXPECT_EQ(TextOfKernel(Expanded(before)), R"(
kernel main warps 1 {
  register greatest[1, 1]
  register loaded0[1, 1]
  for b < (m + 3) / 4 blocks {
    for thread < 32 threads {
      let lane = thread
      greatest[0] = 0
      let X_offset = b * 128 + lane
      for i < 4 unrolled {
        if b * 4 + i < m {
          load(loaded0[0], X[X_offset + i * 32])
        } else {
          loaded0[0] = 0
        }
        greatest[0] = from_bits(max(bits(greatest[0]) & 0x7fffffffu, bits(loaded0[0]) & 0x7fffffffu))
      }
      atomic.max(cols[lane], greatest[0])
    }
  }
}
)");
}

TEST(Expand, ReducesAlongEitherDimensionOrBoth) {
  for (const std::string out :
       {"rows[b * 4 +: 4 < m, 0 +: 32]", "cols[b * 4 +: 4, 0 +: 32]", "top[b * 4 +: 4, 0 +: 32]"}) {
    for (const char* width : {"", " x2", " x4"}) {
      for (const int warps : {1, 2}) {
        const ir::Program before =
            ReductionOf(warps, "reduce absmax " + out + " = X[b * 4 +: 4 < m, 0 +: 32]" + width);
        EXPECT_TRUE(SameBits(before, Expanded(before)));
      }
    }
  }
}

TEST(Expand, TurnsAMaskIntoABranchAroundAllOfAThreadsWork) {
  const ir::Program before = Must(ir::Parse(R"(program p v1 (m)
      input X[m, 32]
      input wanted[{8:0, m:1}, 1:0]
      output Y[m, 32]
      library clear {
        zero Y
      }
      kernel main warps 1 {
        for b < m / 4 blocks {
          only where wanted[b * 4 +: 4, 0 +: 32]
          copy Y[b * 4 +: 4, 0 +: 32] x4 <- X[b * 4 +: 4, 0 +: 32] x4
        }
      })"));
  EXPECT_EQ(TextOfKernel(Expanded(before)), R"(
kernel main warps 1 {
  register loaded0[1, 4]
  for b < m / 4 blocks {
    for thread < 32 threads {
      let lane = thread
      if wanted[b / 2] mask {
        let offset = b * 128 + lane * 4
        load.b128(loaded0[0], X[offset])
        store.b128(Y[offset], loaded0[0])
      }
    }
  }
}
)");

  const ir::Case values = Ragged(ir::kFma, {{"m", 16}});
  ir::Tensors inputs = test::RandomInputs(before, values);
  inputs["wanted"][0] = 0;
  std::vector<float> expected = inputs["X"];
  std::fill_n(expected.begin(), 8 * 32, 0);
  EXPECT_EQ(Must(ir::Interpret(Expanded(before), values, inputs)).at("Y"), expected);
}

TEST(Expand, RefusesAMapBetweenRegistersOfOtherThreads) {
  const ir::Program program = KernelOf(
      1, "register r[4:1, 32:1 lane]\nregister q[4:8 lane, {8:1 lane, 4:1}]", "copy q <- r");
  EXPECT_THAT(Expand(program, program.steps[0]).status(),
              FailsWith("other threads hold `r` than the rest of its map"));
}

}  // namespace
}  // namespace lora::transforms
