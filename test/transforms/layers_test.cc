// The passes on a layer: elements of 16 bits, weights stored either way, a bias and a scale.

#include <random>

#include "absl/strings/str_cat.h"
#include "ir/problem/layer.h"
#include "ir/problem/problem.h"
#include "test/transforms/fixture.h"
#include "transforms/lowering/lower.h"
#include "transforms/space.h"

namespace lora::transforms {
namespace {

using ir::ElementType;

constexpr char kOneChain[] = "library(down) fuse(main) fuse(up) accumulate(main) ";

ir::Program OnHopperUpToStaging(bool transposed, int depth_of_up = 64) {
  return After(Layer(ElementType::kBf16, transposed),
               absl::StrCat(kOneChain, R"(
                   tile_blocks(main, m=128, n=128) walk_blocks(main) tile_warps(main, m=16, n=128)
                   tensor_cores(main) slice_epilogue(main, parts=2, of=columns)
                   tile_reduction(main, k=64) tile_reduction(main, product=up, k=)",
                            depth_of_up,
                            transposed ? ") stage_shared(main, b=n)" : ") stage_shared(main, b=k)"),
               kSm90a);
}

TEST(Layers, OneRingFeedsBothGemmsOnHopper) {
  for (const bool transposed : {false, true}) {
    const ir::Program scheduled = After(OnHopperUpToStaging(transposed), R"(
        stage_shared(main, product=up, tiles=first) warp_groups(main)
        stage_result(main, copies=tma_late) vectorize(main) specialise(main, stages=3)
        persist(main, blocks=1))",
                                        kSm90a);
    EXPECT_THAT(ir::ToString(scheduled),
                HasSubstr(transposed ? "order up using wgmma.m64n128k16.bf16.trans\n"
                                     : "order up using wgmma.m64n128k16.bf16\n"));
    const ir::Program open = After(Layer(ElementType::kBf16, transposed), kOneChain);
    const ir::Case values = LayerCase(ir::k16Bit, {{"n", 136}, {"r", 72}});
    EXPECT_TRUE(SameBits(open, scheduled, values));
    EXPECT_TRUE(SameBits(open, Lowered(scheduled, kSm90a), values));
  }
}

TEST(Layers, TheLateStoreIsOfferedFirstOnHopper) {
  const ir::Program fed =
      After(OnHopperUpToStaging(/*transposed=*/false),
            "stage_shared(main, product=up, tiles=first) warp_groups(main)", kSm90a);
  const ir::Case values = LayerCase(ir::k16Bit, {{"m", 4096}, {"n", 4096}, {"k", 4096}});
  EXPECT_THAT(Offered(fed, "stage_result", {"main"}, values, kSm90a),
              ElementsAre("copies=tma_late", "copies=tma", "", "skip"));
}

TEST(Layers, MatricesAreLoadedAsTheyLieOrTransposed) {
  const ir::Program open = After(Layer(ElementType::kF16, /*transposed=*/true), kOneChain);
  const ir::Program scheduled = After(open, R"(
      tile_blocks(main, m=32, n=64) tile_warps(main, m=32, n=32) tensor_cores(main)
      tile_reduction(main, k=64) tile_reduction(main, product=up, k=16)
      stage_shared(main) stage_shared(main, product=up)
      stage_registers(main) stage_registers(main, product=up) stage_result(main) vectorize(main)
      load_matrices(main) swizzle(main, a=4) pad(main, b=4) pipeline(main, stages=2) prefetch(main))");
  const ir::Program lowered = Lowered(scheduled);
  for (const char* row :
       {"ldmatrix.x4(", "ldmatrix.x4.trans(", "cp.async.b128(", "mma.m16n8k16.f16("}) {
    EXPECT_THAT(ir::ToString(lowered), HasSubstr(row));
  }
  EXPECT_TRUE(SameBits(open, lowered, LayerCase()));
}

TEST(Layers, TheSkinnyGemmIsScaledInItsKernel) {
  for (const float scale : {2.0f, 1.0f / 3, -1e-3f, 0x1.8p40f, 0.0f}) {
    for (const bool transposed : {false, true}) {
      const ir::Program root =
          ir::LayerProblem({.scale = scale, .transposed = transposed, .type = ElementType::kBf16})
              .root;
      const ir::Program scheduled = After(root, absl::StrCat(R"(
          tile_blocks(down, m=32, n=16) tile_warps(down, m=16, n=8) tensor_cores(down)
          tile_reduction(down, k=64) stage_shared(down, b=)",
                                                             transposed ? "n" : "k", R"()
          stage_registers(down) vectorize(down) load_matrices(down) pipeline(down, stages=4))"));
      EXPECT_TRUE(SameBits(root, Lowered(scheduled), LayerCase())) << scale;
    }
  }
}

TEST(Layers, TheSkinnyGemmIsOfferedWholeRowsAndDeepTiles) {
  const auto offered = [](const char* trace, const char* pass, int64_t rank = 16,
                          int arch = kSm90a) {
    const ir::Problem problem = ir::LayerProblem(
        {.in_features = 4096, .out_features = 4096, .rank = rank, .type = ElementType::kBf16});
    return Offered(After(problem.root, trace), pass, {"down"},
                   Must(problem.FreeCase(problem.SizesAt(4096), /*tf32=*/false)), arch);
  };
  EXPECT_THAT(offered("", "library"), Contains("skip"));
  EXPECT_THAT(offered("", "library", /*rank=*/64), ElementsAre(""));
  EXPECT_THAT(offered("", "library", /*rank=*/12), ElementsAre(""));
  EXPECT_THAT(offered("", "tile_blocks"), ElementsAre("m=16, n=16", "m=32, n=16", "m=64, n=16"));
  EXPECT_THAT(offered("", "tile_blocks", /*rank=*/24), Contains("m=32, n=32"));
  EXPECT_THAT(offered("tile_blocks(down, m=32, n=16)", "tile_reduction"),
              ElementsAre("k=256", "k=128"));
  EXPECT_THAT(offered("tile_blocks(down, m=64, n=16)", "tile_reduction", /*rank=*/16, /*arch=*/86),
              ElementsAre("k=128", "k=64"));
}

TEST(Layers, PassesNameWhatTheyCannotDo) {
  const auto refuses = [](const ir::Program& program, const char* trace, const char* why) {
    EXPECT_THAT(Try(program, trace, kSm90a), FailsWith(why)) << trace;
  };
  refuses(Layer(), "pack_operands(main)", "the operands are not fp32");
  refuses(Layer(), "split_precision(main, fallback=none)", "the operands are not fp32");
  refuses(Layer(), "tile_blocks(main) tile_warps(main) tile_threads(main)", "need tensor_cores");
  refuses(Layer(), "tile_blocks(main) tile_reduction(main, k=8)", "a multiple of 16");
  refuses(OnHopperUpToStaging(false, 16), "stage_shared(main, product=up, tiles=first)",
          "have a depth of 64");
  refuses(OnHopperUpToStaging(false),
          "warp_groups(main) stage_shared(main, product=up, tiles=first)", "must come right after");
  refuses(OnHopperUpToStaging(false),
          "stage_shared(main, product=up, tiles=first) stage_registers(main) pipeline(main)",
          "tiles that GEMMs share");
}

TEST(Layers, ASplitWithNoFallbackIsItsFastPathAndAGuard) {
  const ir::Program root = Layer(ElementType::kF32);
  const ir::Program split = After(root, "fuse(main) fuse(up) split_precision(main, fallback=none)");
  std::vector<std::string> steps;
  steps.reserve(split.steps.size());
  for (const ir::Step& step : split.steps) steps.push_back(step.name);
  EXPECT_THAT(steps,
              ElementsAre("down", "main_clear", "main_scan_a", "main_scan_b", "main_split_a",
                          "main_split_b", "main_ranges", "main_fast", "main_check", "main_exact"));
  const auto run = [](const ir::Program& program) {
    return Must(test::RunOnRandomInputs(program, LayerCase(ir::kFma)));
  };
  EXPECT_LT(RelativeError(run(split), run(root)), 0x1p-20);
}

struct LayerKind {
  std::string name;
  ElementType type;
  ir::Arithmetic arithmetic;
  int arch;
  ir::Sizes sizes;
};

void PrintTo(const LayerKind& kind, std::ostream* out) { *out << kind.name; }

class LayerSpace : public testing::TestWithParam<LayerKind> {};

// Walks that the priors lead, as the search's are, end in right programs and seldom in dead ends.
TEST_P(LayerSpace, HoldsRightPrograms) {
  constexpr int kLayerWalks = 8;
  const auto& [name, type, arithmetic, arch, sizes] = GetParam();
  const ir::Case values = LayerCase(arithmetic, sizes);
  const SpaceOptions options{Sm(arch), {values}, "main", {.by_norm = true}};
  const double bound = type == ElementType::kBf16 ? 0x1p-7
                       : arithmetic == ir::kFma   ? 0x1p-19
                                                  : 0x1p-10;
  int finished = 0;
  for (int seed = 0; seed < kLayerWalks; ++seed) {
    const ir::Program root = Layer(type, /*transposed=*/seed % 2 == 1, /*bias=*/seed % 4 > 1);
    std::mt19937 random(seed);
    Schedule schedule{root};
    for (Decision next; next = NextDecision(schedule, options), !next.choices.empty();) {
      std::vector<double> priors;
      priors.reserve(next.choices.size());
      for (const Choice& choice : next.choices) priors.push_back(choice.prior);
      schedule =
          next.choices[std::discrete_distribution<>(priors.begin(), priors.end())(random)].next;
    }
    const absl::StatusOr<ir::Program> lowered = Lower(schedule.program, options.target);
    if (!lowered.ok()) continue;
    ++finished;
    const absl::StatusOr<ir::Tensors> outputs = test::RunOnRandomInputs(*lowered, values);
    ASSERT_THAT(outputs, IsOk()) << ToString(schedule.trace);
    EXPECT_LT(RelativeError(*outputs, Must(test::RunOnRandomInputs(root, values))), bound)
        << ToString(schedule.trace);
  }
  EXPECT_GE(finished, kLayerWalks - 2);
}

INSTANTIATE_TEST_SUITE_P(
    Kinds, LayerSpace,
    testing::Values(
        LayerKind{"Bf16", ElementType::kBf16, ir::k16Bit, 86},
        LayerKind{"F16Hopper", ElementType::kF16, ir::k16Bit, kSm90a},
        // Rows long enough to go round the deep ring of `down`.
        LayerKind{"Bf16Long", ElementType::kBf16, ir::k16Bit, kSm90a, {{"n", 40}, {"k", 1576}}},
        LayerKind{"Bf16OddHopper",
                  ElementType::kBf16,
                  ir::k16Bit,
                  kSm90a,
                  {{"n", 45}, {"k", 131}, {"r", 5}}},
        LayerKind{"Fp32", ElementType::kF32, ir::kFma, 86},
        LayerKind{"Fp32Hopper", ElementType::kF32, ir::kFma, kSm90a},
        LayerKind{"Tf32Hopper", ElementType::kF32, ir::kTf32Even, kSm90a}),
    testing::PrintToStringParamName());

}  // namespace
}  // namespace lora::transforms
