#include "transforms/registry.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

TEST(Registry, StartsARefusalWithTheMove) {
  EXPECT_EQ(Try(GemmUpTo("stage_registers"), "unroll(main) pipeline(main,stages=60)").status(),
            absl::FailedPreconditionError("pipeline(main, stages=60): needs 122880 bytes of shared "
                                          "memory; sm_86 allows 101376"));
}

TEST(Registry, CallsWrongArgumentsInvalid) {
  for (const auto& [move, reason] : std::vector<std::pair<std::string, std::string>>{
           {"tile(main)", "there is no pass `tile`"},
           {"tile_blocks(main, k=8)", "tile_blocks has no argument `k`"},
           {"tile_blocks(main, product=main)", "tile_blocks has no argument `product`"},
           {"tile_blocks(main, m=8, m=8)", "`m` is given twice"},
           {"tile_blocks(main, m=wide)", "m is a number up to 1024"},
           {"tile_blocks(main, m=1025)", "m is a number up to 1024"},
           {"tile_blocks(main, m=99999999999999999999)", "m is a number up to 1024"},
           {"pipeline(main, copies=1)", "copies is one of async, registers"}}) {
    EXPECT_EQ(Try(Gemm(), move).status(),
              absl::InvalidArgumentError(absl::StrCat(move, ": ", reason)));
  }
}

TEST(Registry, NamesAPlaceThatDoesNotExist) {
  for (const Pass* pass : Passes()) {
    EXPECT_THAT(Try(Lora(), pass->name + "(side)"),
                FailsWith("there is no step `side`; the steps are main, down, up, sum"));
    if (!pass->per_gemm || pass->serves == Serves::kRepairs) continue;
    EXPECT_THAT(Try(FusedLora(), pass->name + "(main, product=down)"),
                FailsWith("`main` has no GEMM `down`"));
  }
}

TEST(Registry, FillsInDefaults) {
  EXPECT_EQ(After(Gemm(), "tile_blocks(main, n=64)"),
            After(Gemm(), "tile_blocks(main, n=64, m=128)"));
  EXPECT_EQ(After(FusedLora(), "tile_reduction(main)"),
            After(FusedLora(), "tile_reduction(main, product=main, k=16)"));
}

// Stored traces leave these out, so passes and parameters may be added, but none may change.
TEST(Registry, KeepsItsDefaults) {
  std::vector<std::string> defaults;
  for (const Pass* pass : Passes()) {
    for (const Parameter& parameter : pass->parameters) {
      defaults.push_back(
          absl::StrCat(pass->name, " ", parameter.name, "=", parameter.Spell(parameter.fallback)));
    }
  }
  EXPECT_THAT(defaults, IsSupersetOf({"split_precision form=f16x3",
                                      "split_precision rounding=even",
                                      "split_precision interval=32",
                                      "split_precision rtol=100000",
                                      "split_precision atol=100000",
                                      "split_precision b=n",
                                      "split_precision fallback=kernel",
                                      "repair slots=32",
                                      "deal_columns together=2",
                                      "pack_operands a=m",
                                      "pack_operands b=n",
                                      "slice_epilogue of=rows",
                                      "stage_result copies=threads",
                                      "specialise stages=4",
                                      "specialise copies=tma",
                                      "persist blocks=132",
                                      "pack_operands rounding=none",
                                      "tile_blocks m=128",
                                      "tile_blocks n=128",
                                      "walk_blocks rows=8",
                                      "tile_warps m=32",
                                      "tile_warps n=64",
                                      "tile_threads m=8",
                                      "tile_threads n=8",
                                      "tensor_cores rounding=even",
                                      "tensor_cores rest=same",
                                      "slice_epilogue parts=2",
                                      "split_chains total=global",
                                      "split_chains seams=no",
                                      "tile_reduction k=16",
                                      "stage_shared a=k",
                                      "stage_shared b=n",
                                      "stage_registers k=0",
                                      "vectorize global=all",
                                      "swizzle a=0",
                                      "swizzle b=0",
                                      "pad a=0",
                                      "pad b=0",
                                      "pipeline stages=2",
                                      "pipeline copies=async",
                                      "unroll factor=0",
                                      "occupy blocks=2"}));
}

TEST(Registry, ListsPassesPhaseByPhase) {
  EXPECT_TRUE(std::is_sorted(Passes().begin(), Passes().end(),
                             [](const Pass* a, const Pass* b) { return a->phase < b->phase; }));
  const std::string text = DescribePasses();
  EXPECT_THAT(text, HasSubstr("\noverlap\n  specialise(STEP, stages=4, copies=tma|async)"));
  EXPECT_THAT(text, HasSubstr("\n  pipeline(STEP, product=FIRST, stages=2, copies=async|"));
  EXPECT_THAT(text, HasSubstr("as (P + A Q) X (approximating)\n"));
}

}  // namespace
}  // namespace lora::transforms
