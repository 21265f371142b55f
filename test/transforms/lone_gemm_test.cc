// One GEMM with an epilogue, as the backend's regions have it: what is offered, and what it gives.

#include <string>

#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "ir/walk.h"
#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

constexpr Tolerance kByNorm = {.by_norm = true};

ir::Program Region(const std::string& formula, const std::string& type = "bf16",
                   const std::string& a = "m, k", const std::string& b = "k:1, n:k") {
  return Must(ir::Parse(absl::Substitute(R"(program region v1 (m, n, k)
order main(m, k, n)
input A[$2] $1
input B[$3] $1
input residual[m, n] $1
input other[m, n] $1
output Y[m, n] $1
scratch AB[m, n]
step main {
  matmul AB = A, B order main
}
step epilogue {
  map Y = $0
}
)",
                                         formula, type, a, b)));
}

ir::Case Sized(int m, int n, int k) { return Large(ir::k16Bit, {{"m", m}, {"n", n}, {"k", k}}); }

struct Schedule {
  std::string name;
  int m;
  int n;
  bool a_along_m;
  bool b_along_n;
  std::string store;
};

void PrintTo(const Schedule& schedule, std::ostream* out) { *out << schedule.name; }

class LoneGemmIn : public testing::TestWithParam<Schedule> {};

TEST_P(LoneGemmIn, EachScheduleKeepsItsBitsAtTheEdges) {
  const auto& [name, m, n, a_along_m, b_along_n, store] = GetParam();
  const ir::Program root = Region("AB + residual", "bf16", a_along_m ? "m:1, k:m" : "m, k",
                                  b_along_n ? "k, n" : "k:1, n:k");
  const ir::Program scheduled =
      After(root,
            absl::Substitute(R"(fuse(main) tile_blocks(main, m=$0, n=$1) walk_blocks(main)
                tile_warps(main, m=16, n=$1) tensor_cores(main) tile_reduction(main, k=64)
                stage_shared(main, a=$2, b=$3) warp_groups(main) $4 vectorize(main)
                specialise(main, stages=2) persist(main, blocks=3))",
                             m, n, a_along_m ? "m" : "k", b_along_n ? "n" : "k", store),
            kSm90a);
  EXPECT_TRUE(SameBits(root, Lowered(scheduled, kSm90a), Sized(m + 8, n + 8, 72)));
}

INSTANTIATE_TEST_SUITE_P(Tiles, LoneGemmIn,
                         testing::Values(Schedule{"OneGroup", 64, 256, false, false,
                                                  "stage_result(main, copies=tma)"},
                                         Schedule{"AAlongM", 128, 64, true, false, ""},
                                         Schedule{"NeitherAlongK", 192, 64, true, true,
                                                  "stage_result(main, copies=tma_late)"}),
                         testing::PrintToStringParamName());

TEST(LoneGemm, LoadsAMatrixForItsEpilogueInBatches) {
  const ir::Program lowered = Lowered(After(Region("AB + residual * other", ""), R"(fuse(main)
      tile_blocks(main, m=16, n=256) tile_warps(main, m=16, n=256) tile_threads(main, m=4, n=32)
      tile_reduction(main, k=8) stage_shared(main) stage_registers(main))"));
  EXPECT_THAT(ir::ToString(lowered),
              testing::AllOf(HasSubstr("register fetched1[1, 16]"), HasSubstr("for batch < 2")));
  EXPECT_TRUE(SameBits(Region("AB + residual * other", ""), lowered));
}

TEST(LoneGemm, StartsFromTheTileThatFillsTheGpuBest) {
  const auto first = [](const ir::Case& values) {
    return Likeliest(Region("AB + residual"), values, kSm90a, kByNorm);
  };
  EXPECT_THAT(first(Sized(8192, 8192, 4096)), HasSubstr("tile_blocks(main, m=128, n=256)"));
  EXPECT_THAT(first(Sized(16384, 128, 4096)), HasSubstr("tile_blocks(main, m=128, n=128)"));
  EXPECT_THAT(first(Sized(512, 512, 4096)), HasSubstr("tile_blocks(main, m=64, n=64)"));
}

TEST(LoneGemm, GivesEachItemOfABatchItsShareOfPersistentBlocks) {
  const ir::Program batch =
      Must(ir::Parse(absl::StrReplaceAll(ir::ToString(Region("AB + residual")),
                                         {{"(m, n, k)\n", "(m, n, k, items)\nbatch items\n"}})));
  ir::Case values = Sized(4096, 4096, 256);
  values.sizes["items"] = 12;
  EXPECT_THAT(Likeliest(batch, values, kSm90a, kByNorm), HasSubstr("persist(main, blocks=11)"));
  values.sizes["items"] = 100;
  EXPECT_THAT(Likeliest(batch, values, kSm90a, kByNorm), Not(HasSubstr("persist")));
}

TEST(LoneGemm, LeavesAnEpilogueWithTwoBranchesAKernelOfItsOwn) {
  const auto fuses = [](const std::string& formula, const std::string& type) {
    const ir::Case values = Large(type.empty() ? ir::kFma : ir::k16Bit);
    return Likeliest(Region(formula, type), values, kSm90a, kByNorm).starts_with("fuse(main)");
  };
  EXPECT_TRUE(fuses("AB / residual", ""));
  EXPECT_FALSE(fuses("log1p(AB) / residual", ""));
  EXPECT_TRUE(fuses("log1p(AB) / residual", "bf16"));
}

}  // namespace
}  // namespace lora::transforms
