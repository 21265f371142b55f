#include "absl/strings/substitute.h"
#include "ir/walk.h"
#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(WarpGroups, SwizzleTheTilesAndChangeTheInstruction) {
  EXPECT_EQ(Diff(HopperUpTo("stage_shared"), HopperUpTo("warp_groups")), R"(
   register main_acc[{8:4 lane, 2:2, 8:1 warp}, {2:1, 4:1 lane, 8:4}]
-  shared main_a_tile[128, 32]
-  shared main_b_tile[32:1, 64:32]
+  shared main_a_tile[{64:32, 2:2048}, 32:1] swizzle(3, 2, 5)
+  shared main_b_tile[32:1, 64:32] swizzle(3, 2, 5)
   for block < (m + 127) / 128 * ((n + 63) / 64) blocks {
       wait main_a_tile, main_b_tile
-      matmul main_acc += main_a_tile, main_b_tile order main packed using mma.m16n8k8.tf32
+      matmul main_acc += main_a_tile, main_b_tile order main packed using wgmma.m64n64k8.tf32
+      await main_acc
       release main_a_tile, main_b_tile
)");
}

TEST(WarpGroups, KeepTheBitsOfMmaSync) {
  EXPECT_TRUE(SameBits(Gemm(), HopperUpTo("warp_groups"), Ragged(ir::kTf32Even)));
}

struct GroupShape {
  std::string name;
  int m;
  int n;
  int warp_rows;
  int k;
};

void PrintTo(const GroupShape& shape, std::ostream* out) { *out << shape.name; }

class WarpGroupsOf : public testing::TestWithParam<GroupShape> {};

TEST_P(WarpGroupsOf, EachShapeKeepTheBitsWhenLowered) {
  const auto& [name, m, n, warp_rows, k] = GetParam();
  const ir::Program scheduled =
      After(Gemm(),
            absl::Substitute(R"(pack_operands(main, a=k, b=k, rounding=away)
                tile_blocks(main_pack_a, m=32, n=32) tile_warps(main_pack_a, m=32, n=32)
                tile_blocks(main_pack_b, m=32, n=32) tile_warps(main_pack_b, m=32, n=32)
                tile_blocks(main, m=$0, n=$1) tile_warps(main, m=$2, n=$1)
                tensor_cores(main, rounding=away) tile_reduction(main, k=$3) stage_shared(main, b=k)
                warp_groups(main) vectorize(main, global=none) specialise(main, stages=2))",
                             m, n, warp_rows, k),
            kSm90a);
  EXPECT_TRUE(SameBits(Gemm(), Lowered(scheduled, kSm90a),
                       Ragged(ir::kTf32Away, {{"m", m + 3}, {"n", n - 3}, {"k", 75}})));
}

INSTANTIATE_TEST_SUITE_P(Tiles, WarpGroupsOf,
                         testing::Values(GroupShape{"OneGroup", 64, 256, 16, 32},
                                         GroupShape{"TwoCallsAlongK", 128, 128, 16, 64},
                                         GroupShape{"TwoCallsAlongM", 256, 64, 32, 32},
                                         GroupShape{"ThreeGroups", 192, 64, 16, 32}),
                         testing::PrintToStringParamName());

struct GroupForm {
  std::string name;
  ir::Arithmetic arithmetic;
  std::string split;
  int n;
  int k;
  std::string more;  // Moves that follow warp_groups.
};

void PrintTo(const GroupForm& form, std::ostream* out) { *out << form.name; }

class WarpGroupsOn : public testing::TestWithParam<GroupForm> {};

TEST_P(WarpGroupsOn, SplitOperandsKeepTheBitsWhenLowered) {
  const auto& [name, arithmetic, split, n, k, more] = GetParam();
  // Without the tolerance check, nothing hides what the fast kernel has computed.
  const ir::Program open = WithoutToleranceCheck(
      After(OpenFusedLora(), "split_precision(main, b=k, " + split + ")", kSm90a));
  const ir::Program scheduled =
      After(open,
            absl::Substitute(R"(tile_blocks(main_fast, m=128, n=$0)
                tile_warps(main_fast, m=16, n=$0) tensor_cores(main_fast, rest=$2)
                slice_epilogue(main_fast, of=columns) split_chains(main_fast)
                tile_reduction(main_fast, k=$1) tile_reduction(main_fast, product=up)
                stage_shared(main_fast, b=k) stage_shared(main_fast, product=up)
                warp_groups(main_fast) $3 stage_registers(main_fast, product=up)
                vectorize(main_fast, global=none) specialise(main_fast, stages=2))",
                             n, k, arithmetic == ir::kFma ? "fma" : "even", more),
            kSm90a);
  const ir::Case values =
      WithChains(Ragged(arithmetic, {{"m", 70}, {"n", n + 5}, {"k", 150}}), "main", {0, 100});
  EXPECT_TRUE(SameBits(open, scheduled, values));
  EXPECT_TRUE(SameBits(open, WithLowered(scheduled, "main_fast", kSm90a), values));
}

INSTANTIATE_TEST_SUITE_P(
    Forms, WarpGroupsOn,
    testing::Values(GroupForm{"F16x3", ir::kFma, "form=f16x3, interval=64", 128, 64},
                    GroupForm{"F16x3Of64Columns", ir::kFma, "form=f16x3, interval=64", 64, 64},
                    GroupForm{"F16x3FromRegisters", ir::kFma, "form=f16x3", 64, 32,
                              "stage_registers(main_fast) load_matrices(main_fast)"},
                    GroupForm{"Bf16x6", ir::kFma, "form=bf16x6", 64, 64},
                    GroupForm{"F16", ir::kTf32Even, "form=f16, interval=64", 64, 32},
                    GroupForm{"I8x6", ir::kFma, "form=i8x6", 64, 32}),
    testing::PrintToStringParamName());

// `a` is how the first operand is packed, and `along` how its tile lies.
ir::Program WithAInRegisters(const std::string& a, const std::string& along,
                             const std::string& staging = "stage_registers(main)") {
  return After(Gemm(),
               absl::Substitute(R"(pack_operands(main, a=$0, b=k, rounding=away)
      tile_blocks(main, m=128, n=64) tile_warps(main, m=32, n=64) tensor_cores(main, rounding=away)
      tile_reduction(main, k=32) stage_shared(main, a=$1, b=k) warp_groups(main) $2)",
                                a, along, staging),
               kSm90a);
}

TEST(WarpGroups, RoundAnUnpackedAOnItsWayThroughRegisters) {
  EXPECT_EQ(Diff(WithAInRegisters("none", "k", ""), WithAInRegisters("none", "k")), R"(
   shared main_b_tile[32:1, 64:32] swizzle(3, 2, 5)
+  register main_a[{8:4 lane, 2:1, 4:1 warp, 2:16}, {4:1 lane, 2:2, 4:4}]
   for bm < (m + 127) / 128 blocks {
         wait main_a_tile, main_b_tile
-        matmul main_acc += main_a_tile, main_b_tile order main packed using wgmma.m64n64k8.tf32
+        copy main_a <- main_a_tile
+        map main_a = tf32.away(main_a)
+        matmul main_acc += main_a, main_b_tile order main packed using wgmma.m64n64k8.tf32.rs
         await main_acc
)");
  EXPECT_THAT(Try(WithAInRegisters("none", "k", ""), "vectorize(main)", kSm90a),
              FailsWith("stage_registers"));
}

TEST(WarpGroups, KeepTheBitsWithAInRegistersHoweverItsTileLies) {
  for (const auto& [a, along] : {std::pair{"none", "k"}, {"m", "m"}}) {
    const ir::Program program =
        After(WithAInRegisters(a, along), "vectorize(main) specialise(main, stages=2)", kSm90a);
    EXPECT_TRUE(SameBits(Gemm(), Lowered(program, kSm90a),
                         Aligned(ir::kTf32Away, {{"m", 132}, {"k", 100}})))
        << along;
  }
}

TEST(WarpGroups, ReadTheirRegistersUntilTheWait) {
  const ir::Program program =
      After(WithAInRegisters("none", "k"), "vectorize(main) specialise(main, stages=3)", kSm90a);
  ir::Program lowered = Lowered(program, kSm90a);
  ir::ForEach<ir::Call>(lowered.steps.back().body, [](ir::Call& call) {
    if (call.instruction == "wgmma.wait") call.operands[0].index = 1;
  });
  EXPECT_THAT(test::RunOnRandomInputs(lowered, Aligned(ir::kTf32Away, {{"k", 64}})),
              FailsWith("changed main_a[0], which is being read until a wait"));
}

TEST(WarpGroups, HaveTmaRoundAnUnpackedAToNearestEven) {
  const ir::Program program = After(Gemm(), R"(pack_operands(main, a=none, b=k, rounding=even)
      tile_blocks(main, m=64, n=64) tile_warps(main, m=16, n=64) tensor_cores(main) tile_reduction(main, k=32)
      stage_shared(main, b=k) warp_groups(main) vectorize(main) specialise(main) defer_wait(main))",
                                    kSm90a);
  EXPECT_THAT(ir::ToString(program), HasSubstr("x4) using tma.load.tf32 async"));
  EXPECT_TRUE(SameBits(Gemm(), Lowered(program, kSm90a), Aligned(ir::kTf32Even, {{"k", 100}})));
}

TEST(WarpGroups, Refusals) {
  const auto refusal = [](const ir::Program& program, const std::string& before) {
    return Try(program, before + " warp_groups(main)", kSm90a);
  };
  EXPECT_THAT(Try(HopperUpTo("stage_shared"), "warp_groups(main)", 90),
              FailsWith("sm_90 has no `wgmma`; sm_90a has"));
  EXPECT_THAT(refusal(HopperUpTo("tile_reduction"), ""), FailsWith("needs stage_shared first"));
  EXPECT_THAT(refusal(HopperUpTo("warp_groups"), ""), FailsWith("already the warp groups'"));
  EXPECT_THAT(refusal(GemmUpTo("stage_shared"), ""), FailsWith("needs tensor_cores first"));
  EXPECT_THAT(refusal(HopperUpTo("tile_reduction"), "stage_shared(main, b=n)"),
              FailsWith("reads words of b only along k"));
  EXPECT_THAT(
      refusal(HopperUpTo("tensor_cores"), "tile_reduction(main, k=16) stage_shared(main, b=k)"),
      FailsWith("16 elements are not a multiple of 32"));
  const std::string staged =
      "tensor_cores(main) tile_reduction(main, k=32) stage_shared(main, b=k)";
  EXPECT_THAT(refusal(HopperUpTo("walk_blocks"), "tile_warps(main, m=32, n=32)" + staged),
              FailsWith("each take whole rows"));
  EXPECT_THAT(
      refusal(Gemm(), "tile_blocks(main, m=64, n=32) tile_warps(main, m=16, n=32)" + staged),
      FailsWith("no `wgmma` computes 32 columns"));
  EXPECT_THAT(
      refusal(Gemm(),
              "tile_blocks(main, m=64, n=64) tile_warps(main, m=16, n=64) tensor_cores(main, "
              "rounding=away) tile_reduction(main, k=32) stage_shared(main, b=k)"),
      FailsWith("can round b that way"));
  EXPECT_THAT(Try(HopperUpTo("warp_groups"), "stage_registers(main, k=8)", kSm90a),
              FailsWith("a whole tile of a"));
  EXPECT_THAT(Try(HopperUpTo("specialise"), "stage_registers(main)", kSm90a),
              FailsWith("must come before specialise"));
  EXPECT_THAT(Try(HopperUpTo("warp_groups"), "stage_registers(main) unroll(main)", kSm90a),
              FailsWith("of both operands"));
  EXPECT_THAT(Try(HopperUpTo("warp_groups"), "pipeline(main)", kSm90a),
              FailsWith("only specialise"));
}

TEST(WarpGroups, AreOfferedOnlyWhereTheTargetHasThem) {
  const ir::Program staged = HopperUpTo("stage_shared");
  EXPECT_THAT(Offered(staged, "warp_groups", {"main"}, Large(ir::kTf32Even), kSm90a),
              ElementsAre(""));
  EXPECT_THAT(Offered(staged, "warp_groups", {"main"}, Large(ir::kTf32Even), 90), IsEmpty());
}

}  // namespace
}  // namespace lora::transforms
