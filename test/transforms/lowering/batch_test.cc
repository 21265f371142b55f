#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "test/transforms/fixture.h"
#include "transforms/lowering/lower.h"

namespace lora::transforms {
namespace {

ir::Program InABatch(const std::string& root) {
  return Must(
      ir::Parse(absl::StrReplaceAll(root, {{"(m, n, k)\n", "(m, n, k, items)\nbatch items\n"}})));
}

ir::Case OfThreeItems(ir::Case values) {
  values.sizes["items"] = 3;
  return values;
}

TEST(Batch, GivesEachItemTheBitsThatItHasAlone) {
  const ir::Program root = InABatch(test::kPlainGemm);
  const ir::Case values = OfThreeItems(Ragged());
  ir::Tensors inputs = test::RandomInputs(root, values);
  const std::vector<float> all = Must(ir::Interpret(root, values, inputs)).at("C");
  for (auto& [name, data] : inputs) data.erase(data.begin(), data.end() - data.size() / 3);
  const ir::Tensors last = {{"C", {all.end() - all.size() / 3, all.end()}}};
  EXPECT_THAT(ir::Interpret(Gemm(), values, inputs), test::SameBitsAs(last));
}

TEST(Batch, LowersToKernelsWithBlocksForEveryItem) {
  const ir::Program root = InABatch(test::kTransposedWithBias);
  for (const char* more : {"", "walk_blocks(main) persist(main, blocks=2)"}) {
    const ir::Program lowered = Lowered(After(root, absl::StrCat(R"(fuse(main)
        tile_blocks(main, m=32, n=32) tile_warps(main, m=16, n=32) tile_threads(main, m=4, n=4)
        tile_reduction(main, k=8) stage_shared(main) stage_registers(main) )",
                                                                 more)));
    EXPECT_EQ(lowered.batch, "");
    EXPECT_TRUE(SameBits(root, lowered, OfThreeItems(Ragged()))) << more;
  }
}

// Boxes run on into the next item, whose infinity must show in no other.
TEST(Batch, ServesAGuardedSplitGemmThroughTma) {
  const ir::Program split =
      After(InABatch(test::kLinearAndRelu),
            "fuse(main) split_precision(main, interval=64, b=k, fallback=none)");
  const ir::Case values = OfThreeItems(Aligned(ir::kFma, {{"m", 20}, {"n", 36}, {"k", 72}}));
  ir::Tensors inputs = test::RandomInputs(split, values);
  inputs.at("A")[20 * 72] = INFINITY;
  const ir::Program scheduled = After(split, R"(tile_blocks(main_fast, m=64, n=64)
      tile_warps(main_fast, m=16, n=64) tensor_cores(main_fast) tile_reduction(main_fast, k=64)
      stage_shared(main_fast, b=k) warp_groups(main_fast) stage_registers(main_fast)
      fuse_pack(main_fast) vectorize(main_fast) specialise(main_fast, stages=2))",
                                      kSm90a);
  const ir::Tensors found =
      Must(ir::InterpretKeepingScratch(Lowered(scheduled, kSm90a), values, inputs));
  EXPECT_THAT((ir::Tensors{{"Y", found.at("Y")}}),
              test::SameBitsAs(Must(ir::Interpret(split, values, inputs))));
  EXPECT_THAT(found.at("main_flags"), ElementsAre(0, 1, 0));
}

TEST(Batch, AssumesWholeBoxesAlongK) {
  const std::string halves = absl::StrReplaceAll(test::kPlainGemm, {{"]\n", "] bf16\n"}});
  const ir::Program scheduled = After(InABatch(halves), R"(tile_blocks(main, m=64, n=64)
      tile_warps(main, m=16, n=64) tensor_cores(main) tile_reduction(main, k=64) stage_shared(main)
      warp_groups(main) vectorize(main) specialise(main, stages=2))",
                                      kSm90a);
  EXPECT_THAT(Assumptions(Lowered(scheduled, kSm90a)),
              testing::AllOf(Contains("k % 64 == 0"), Not(Contains("m % 64 == 0"))));
}

TEST(Batch, IsOfferedNoBoxesThatItsItemsWouldCut) {
  const ir::Program root = InABatch(absl::StrReplaceAll(test::kPlainGemm, {{"]\n", "] bf16\n"}}));
  for (const int m : {1856, 2048}) {
    const ir::Case values = OfThreeItems(Large(ir::k16Bit, {{"m", m}, {"n", 2048}, {"k", 256}}));
    const std::string trace = Likeliest(root, values, kSm90a, {.by_norm = true});
    EXPECT_EQ(trace.find("copies=tma") != std::string::npos, m % 128 == 0) << trace;
    EXPECT_THAT(ir::CheckAssumptions(Lowered(After(root, trace, kSm90a), kSm90a), values),
                test::IsOk());
  }
}

TEST(Batch, TakesMmaSyncWhereItsItemsWouldCutTheBoxesAlongK) {
  const ir::Program root = InABatch(absl::StrReplaceAll(test::kPlainGemm, {{"]\n", "] bf16\n"}}));
  const ir::Case values = OfThreeItems(Large(ir::k16Bit, {{"m", 1280}, {"n", 2176}, {"k", 2352}}));
  const std::string trace = Likeliest(root, values, kSm90a, {.by_norm = true});
  EXPECT_THAT(trace, Not(HasSubstr("warp_groups")));
  EXPECT_THAT(ir::CheckAssumptions(Lowered(After(root, trace, kSm90a), kSm90a), values),
              test::IsOk());
}

TEST(Batch, Refuses) {
  EXPECT_THAT(Lower(InABatch(test::kPlainGemm), Sm(86)), FailsWith("the library only zeroes"));
  ir::Program unknown = Gemm();
  unknown.batch = "A";
  EXPECT_THAT(ir::Interpret(unknown, Ragged(), {}), FailsWith("the batch, `A`, is not a size"));
}

}  // namespace
}  // namespace lora::transforms
