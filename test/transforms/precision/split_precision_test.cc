#include <array>
#include <cmath>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "ir/walk.h"
#include "test/transforms/fixture.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

using test::SameBitsAs;

constexpr float kSmall = 0.25;  // Deviations of inputs.
constexpr float kHuge = 100;

TEST(SplitPrecision, PutsAFastPathBeforeTheStep) {
  const ir::Program split = After(Gemm(), "split_precision(main, form=i8x6)");
  std::vector<std::string> names;
  names.reserve(split.steps.size());
  for (const ir::Step& step : split.steps) names.push_back(step.name);
  EXPECT_THAT(names, ElementsAre("main_clear", "main_scan_a", "main_scan_b", "main_sample",
                                 "main_fold", "main_top", "main_split_a", "main_split_b",
                                 "main_rate", "main_count", "main_predict", "main_fast", "main"));
  const std::string text = ir::ToString(split);
  EXPECT_THAT(text, HasSubstr(R"(step main_fast {
  register main_acc[m, n]
  register main_sumsq[m, n]
  only where main_enabled[0 +: m, 0 +: n]
  zero main_sumsq
  matmul main_acc = main_a_parts, main_b_parts[0 +: (k + 31) / 32 * 32, 0 +: n < (n + 31) / 32 * 32] order main packed split s8 planes low, middle, high steps 1 sumsq main_sumsq {
    mma by16 += low, high
    mma by16 += middle, middle
    mma by16 += high, low
    mma by24 += middle, high
    mma by24 += high, middle
    mma by32 += high, high
    sum = {
      let joined = bits(by32) * 256u + bits(by24) + shr.signed(bits(by16) + 128u, 8u)
      sum + to_float.signed(joined)
    }
    sumsq = fma(sum, sum, sumsq)
  }
  map main_sumsq = sqrt.approx(main_sumsq * div.approx(32, float(k)))
  map main_acc = main_acc * (max.nan(main_row_max[0 +: m, 0 +: n], 0x1p-60) / 2032) * (max.nan(main_col_max[0 +: m, 0 +: n], 0x1p-60) / 2032)
)"));
  EXPECT_THAT(text, testing::EndsWith(R"(
    0x1p-24 * select(wanders && likely < bound, likely, bound)
  }
  map main_acc = {
    let tolerance = fma(1e-04, abs(main_acc), 1e-04)
    select(fma(0x1p-23, abs(main_acc), main_sumsq) < tolerance, main_acc, nan)
  }
  copy C <- main_acc
  reduce absmax main_flagged[0 +: m, 0 +: n] = isnan(main_acc)
}
step main {
  only where main_flagged[0 +: m, 0 +: n]
  matmul C = A, B order main
}
)"));
}

struct Splitting {
  std::string name;
  std::string arguments;
  ir::Arithmetic reference = ir::kFma;
};

void PrintTo(const Splitting& form, std::ostream* out) { *out << form.name; }

class SplitForms : public testing::TestWithParam<Splitting> {
 protected:
  static ir::Program Split(const ir::Program& program) {
    return After(program, "split_precision(main, " + GetParam().arguments + ") predict(main)");
  }

  // `split` with every open step as a small kernel, lowered.
  static ir::Program AsKernels(const ir::Program& split) {
    const std::string rest =
        std::array{"fma", "even", "away", "truncate"}[GetParam().reference - 1];
    std::string trace;
    for (const ir::Step& step : split.steps) {
      if (step.executor != ir::Executor::kOpen || Gemms(step).empty()) continue;
      std::string moves = " tile_blocks($0, m=32, n=64) tile_warps($0, m=32, n=32)";
      if (step.name == "main_fast") moves += " tensor_cores($0, rest=" + rest + ")";
      if (step.name == "main") {
        moves += rest == "fma" ? " tile_threads($0, m=4, n=8)"
                               : " tensor_cores($0, rounding=" + rest + ")";
      }
      for (const ir::Stmt& stmt : step.body) {
        if (stmt.As<ir::Matmul>() == nullptr) continue;
        for (const char* pass :
             {"tile_reduction($0, k=32", "stage_shared($0", "stage_registers($0"}) {
          absl::StrAppend(&moves, " ", pass, ", product=", stmt.As<ir::Matmul>()->order, ")");
        }
      }
      trace += absl::Substitute(moves, step.name);
    }
    return Lowered(After(split, trace));
  }

  static ir::Case At(const ir::Sizes& sizes = {}) { return Ragged(GetParam().reference, sizes); }

  // Lowering must keep the bits of the split program, so it is checked on the way.
  static ir::Tensors RunSplit(const ir::Program& root, const ir::Case& values,
                              const ir::Tensors& inputs) {
    ir::Tensors outputs = Must(ir::Interpret(Split(root), values, inputs));
    EXPECT_THAT(ir::Interpret(AsKernels(Split(root)), values, inputs), SameBitsAs(outputs));
    return outputs;
  }

  static void ExpectFast(const ir::Program& root, const ir::Case& values,
                         const ir::Tensors& inputs) {
    const ir::Tensors expected = Must(ir::Interpret(root, values, inputs));
    const ir::Tensors outputs = RunSplit(root, values, inputs);
    EXPECT_TRUE(Close(outputs, expected));
    EXPECT_THAT(outputs, Not(SameBitsAs(expected)));
  }

  static void ExpectExact(const ir::Program& root, const ir::Case& values,
                          const ir::Tensors& inputs) {
    EXPECT_THAT(RunSplit(root, values, inputs),
                SameBitsAs(Must(ir::Interpret(root, values, inputs))));
  }
};

TEST_P(SplitForms, AreCloseButNotIdenticalOnSmallInputs) {
  for (const ir::Program& root : {OpenFusedLora(), Gemm(), After(Biased(), "fuse(main)")}) {
    for (const ir::Case& values : {At(), At({{"m", 1}, {"n", 65}, {"k", 129}})}) {
      SCOPED_TRACE(root.name);
      ExpectFast(root, values, ScaledInputs(root, values, kSmall));
    }
  }
}

TEST_P(SplitForms, SurviveTheirText) {
  for (const ir::Program& program : {Split(OpenFusedLora()), AsKernels(Split(OpenFusedLora()))}) {
    EXPECT_EQ(Must(ir::Parse(ir::ToString(program))), program);
  }
}

// The tolerance would hide a result of zero here, so the error is measured against the sums' size.
TEST_P(SplitForms, KeepTheirPrecisionFarOutsideTheRangeOfFp16) {
  ir::Tensors inputs = ScaledInputs(Gemm(), At(), 1);
  for (float& value : inputs["A"]) value *= 0x1p-50f;
  for (float& value : inputs["B"]) value *= 0x1p20f;
  const ir::Tensors expected = Must(ir::Interpret(Gemm(), At(), inputs));
  const ir::Tensors outputs = RunSplit(Gemm(), At(), inputs);
  EXPECT_TRUE(Close(outputs, expected, {.atol = 5e-5 * 0x1p-30}));
  EXPECT_THAT(outputs, Not(SameBitsAs(expected)));
}

TEST_P(SplitForms, TakeRowsAndColumnsOfZeros) {
  ir::Tensors inputs = ScaledInputs(Gemm(), At({{"k", 50}, {"n", 10}}), kSmall);
  for (int k = 0; k < 50; ++k) inputs["A"][k] = inputs["B"][k * 10] = 0;
  ExpectFast(Gemm(), At({{"k", 50}, {"n", 10}}), inputs);
}

TEST_P(SplitForms, AreIdenticalOnLargeInputs) {
  ir::Tensors inputs = ScaledInputs(Lora(), At(), kHuge);
  // A low-rank term as large would widen every output's tolerance.
  for (float& value : inputs["A"]) value /= kHuge * kHuge;
  ExpectExact(OpenFusedLora(), At(), inputs);
}

TEST_P(SplitForms, AreIdenticalIfAnOperandIsNotFinite) {
  for (const auto& [name, value] :
       {std::pair{"W", INFINITY}, {"X", -INFINITY}, {"W", NAN}, {"X", NAN}}) {
    SCOPED_TRACE(testing::Message() << value << " in " << name);
    ir::Tensors inputs = ScaledInputs(Lora(), At(), kSmall);
    inputs[name].back() = value;
    ExpectExact(OpenFusedLora(), At(), inputs);
  }
}

TEST_P(SplitForms, FollowTheirTolerance) {
  const ir::Tensors inputs = ScaledInputs(Gemm(), At(), kSmall);
  const ir::Program strict =
      After(Gemm(), "split_precision(main, rtol=0, atol=1, " + GetParam().arguments + ")");
  EXPECT_THAT(ir::Interpret(strict, At(), inputs),
              SameBitsAs(Must(ir::Interpret(Gemm(), At(), inputs))));
}

// Every sum climbs to several hundred and returns to zero, so its roundings are all that is left.
TEST_P(SplitForms, WouldFailOnCancellationWithoutTheExactStep) {
  constexpr int kSide = 8;
  constexpr int kHalf = 1024;
  const ir::Case values = At({{"m", kSide}, {"n", kSide}, {"k", 2 * kHalf}});
  ir::Tensors inputs = ScaledInputs(Gemm(), values, 1);
  std::mt19937 random(1);
  std::uniform_real_distribution<float> term(0.5, 1);
  for (int line = 0; line < kSide; ++line) {
    for (int k = 0; k < kHalf; ++k) {
      inputs["A"][line * 2 * kHalf + k] = term(random);
      inputs["A"][line * 2 * kHalf + k + kHalf] = -inputs["A"][line * 2 * kHalf + k];
      inputs["B"][k * kSide + line] = inputs["B"][(k + kHalf) * kSide + line] = term(random);
    }
  }
  const ir::Tensors expected = Must(ir::Interpret(Gemm(), values, inputs));
  const ir::Program split = Split(Gemm());
  EXPECT_THAT(ir::Interpret(split, values, inputs), SameBitsAs(expected));

  const ir::Tensors unguarded = Must(ir::Interpret(WithoutToleranceCheck(split), values, inputs));
  EXPECT_FALSE(Close(unguarded, expected));
  EXPECT_TRUE(Close(unguarded, expected, {.atol = 0.1}));
}

TEST_P(SplitForms, LowersWithTheLibraryBehindIt) {
  const ir::Program split = After(OpenFusedLora(), "split_precision(main, fallback=library, " +
                                                       GetParam().arguments + ") predict(main)");
  ir::Case values = At();
  values.orders["main"] = {};
  for (const float scale : {kSmall, kHuge}) {
    const ir::Tensors inputs = ScaledInputs(Lora(), values, scale);
    EXPECT_THAT(ir::Interpret(AsKernels(split), values, inputs),
                SameBitsAs(Must(ir::Interpret(split, values, inputs))));
  }
}

INSTANTIATE_TEST_SUITE_P(
    Each, SplitForms,
    testing::Values(Splitting{"F16x3", "form=f16x3"},
                    Splitting{"F16x3By16", "form=f16x3, interval=16"},
                    Splitting{"F16x3Transposed", "form=f16x3, b=k"}, Splitting{"I8x6", "form=i8x6"},
                    Splitting{"Tf32x3", "form=tf32x3"},
                    Splitting{"Tf32x3By16", "form=tf32x3, interval=16"},
                    Splitting{"Bf16x6", "form=bf16x6, interval=16"},
                    Splitting{"F16Even", "form=f16", ir::kTf32Even},
                    Splitting{"F16Away", "form=f16, rounding=away", ir::kTf32Away},
                    Splitting{"F16Truncate", "form=f16, rounding=truncate", ir::kTf32Truncate}),
    testing::PrintToStringParamName());

// A GEMM of two by two cells, whose operands are small.
class SplitCells : public SplitForms {
 protected:
  static constexpr int kCell = 256;
  static constexpr int kHeight = 260;
  static constexpr int kWidth = 320;
  static constexpr int kDepth = 128;

  float& A(int row, int k) { return inputs_["A"][row * kDepth + k]; }
  float& B(int k, int col) { return inputs_["B"][k * kWidth + col]; }

  // Row after row: whether the cell has the reference's bits.
  std::vector<bool> ExactCells() {
    const ir::Tensors expected = Must(ir::Interpret(Gemm(), values_, inputs_));
    const ir::Tensors outputs = RunSplit(Gemm(), values_, inputs_);
    EXPECT_TRUE(Close(outputs, expected));
    std::vector<bool> exact(4, true);
    for (int i = 0; i < kHeight * kWidth; ++i) {
      if (outputs.at("C")[i] != expected.at("C")[i])
        exact[i / kWidth / kCell * 2 + i % kWidth / kCell] = false;
    }
    return exact;
  }

 private:
  const ir::Case values_ = At({{"m", kHeight}, {"n", kWidth}, {"k", kDepth}});
  ir::Tensors inputs_ = ScaledInputs(Gemm(), values_, 0.1);
};

TEST_P(SplitCells, OfAnOutlierRowAloneAreExact) {
  for (int k = 0; k < kDepth; ++k) A(kCell + 1, k) *= 1e5;
  EXPECT_THAT(ExactCells(), ElementsAre(false, false, true, true));
}

TEST_P(SplitCells, OfASumThatGrowsAndCancelsAloneAreExact) {
  for (int k = 0; k < kDepth; ++k) {
    A(kCell - 1, k) = k < kDepth / 2 ? 0.25 : -0.25;
    B(k, kCell) = 0.25;
  }
  EXPECT_THAT(ExactCells(), ElementsAre(false, true, false, false));
}

INSTANTIATE_TEST_SUITE_P(Each, SplitCells, testing::Values(Splitting{"I8x6", "form=i8x6"}),
                         testing::PrintToStringParamName());

// Scaling such a sum back overflows on the way, though the result is far from doing so.
TEST(SplitPrecision, LeavesAHugeRowBesideTinyColumnsToTheExactStep) {
  const ir::Case values = Ragged();
  ir::Tensors inputs = ScaledInputs(Gemm(), values, 1e-9);
  for (int k = 0; k < values.sizes.at("k"); ++k) inputs["A"][k] = k % 3 == 0 ? 3e37 : -2e37;
  const ir::Program split = WithoutForecast(After(Gemm(), "split_precision(main)"));
  EXPECT_TRUE(Close(Must(ir::Interpret(split, values, inputs)),
                    Must(ir::Interpret(Gemm(), values, inputs))));
}

TEST(SplitPrecision, FollowsTheReferencesChainsToTheLine) {
  const ir::Case values = WithChains(Ragged(ir::kFma, {{"k", 150}}), "main", {0, 40, 50, 100});
  const ir::Program split = After(Gemm(), "split_precision(main, atol=20000)");
  const ir::Program tiled = After(split, R"(
      tile_blocks(main_fast, m=32, n=32) tile_warps(main_fast, m=32, n=32) tensor_cores(main_fast))");
  const std::string rest = "tile_reduction(main_fast, k=32) stage_registers(main_fast)";
  EXPECT_THAT(Assumptions(After(tiled, rest)), Contains("main.chains == 1"));
  const ir::Program chained = After(tiled, "split_chains(main_fast, total=shared)" + rest);
  const ir::Tensors inputs = ScaledInputs(Gemm(), values, kSmall);
  const ir::Tensors expected = Must(ir::Interpret(split, values, inputs));
  EXPECT_THAT(ir::Interpret(WithLowered(chained, "main_fast"), values, inputs),
              SameBitsAs(expected));
  EXPECT_THAT(ir::Interpret(Gemm(), values, inputs), Not(SameBitsAs(expected)));
  EXPECT_THAT(Try(tiled, "split_chains(main_fast, seams=yes)"), FailsWith("follows no seams"));
  EXPECT_THAT(Try(tiled, "tile_reduction(main_fast, k=64)"), FailsWith("k must divide 32"));
}

// Prefetching puts two GEMMs in one block, and here neither has a loop over its fragments.
TEST(SplitPrecision, LowersAWarpTileOfOneFragment) {
  const ir::Program split =
      WithoutToleranceCheck(After(Gemm(), "split_precision(main, interval=16)"));
  const ir::Program scheduled = After(split, R"(
      tile_blocks(main_fast, m=32, n=32) tile_warps(main_fast, m=16, n=8) tensor_cores(main_fast)
      tile_reduction(main_fast, k=32) stage_shared(main_fast) stage_registers(main_fast)
      pipeline(main_fast) prefetch(main_fast))");
  EXPECT_TRUE(SameBits(split, WithLowered(scheduled, "main_fast"), Ragged()));
}

TEST(SplitPrecision, LeavesFlaggedCellsToTheLibraryWhereTheOrderIsUnknown) {
  const ir::Program split = After(OpenFusedLora(), "split_precision(main, fallback=library)");
  EXPECT_THAT(Assumptions(split), ElementsAre("main.arithmetic == 0"));
  EXPECT_THAT(ir::ToString(split), testing::EndsWith(R"(library main {
  only where main_flagged
  matmul main_whole = W, X order main
  matmul main_whole2 = A, T order up
  map Y = main_whole + main_whole2
}
)"));
  ir::Case values = Ragged();
  values.orders["main"] = {};
  for (const float scale : {kSmall, kHuge}) {
    const ir::Tensors inputs = ScaledInputs(Lora(), values, scale);
    const ir::Tensors expected = Must(ir::Interpret(Lora(), values, inputs));
    const ir::Tensors outputs = Must(ir::Interpret(split, values, inputs));
    EXPECT_TRUE(Close(outputs, expected));
    EXPECT_EQ(outputs == expected, scale == kHuge);
  }
}

TEST(SplitPrecision, LeavesASumOfThreeToTheLibraryToo) {
  const ir::Program split =
      After(Layer(ir::ElementType::kF32, /*transposed=*/false, /*bias=*/true), R"(
      library(down) fuse(main) fuse(up) fuse(main) split_precision(main, fallback=library))");
  EXPECT_THAT(ir::ToString(split), HasSubstr("let S = main_whole + main_whole2\n    S + bias"));
}

TEST(SplitPrecision, AssumesTheReferencesArithmetic) {
  EXPECT_THAT(Assumptions(After(Gemm(), "split_precision(main)")),
              ElementsAre("main.arithmetic == 1"));
  EXPECT_THAT(Assumptions(After(Gemm(), "split_precision(main, form=f16, rounding=away)")),
              ElementsAre("main.arithmetic == 3"));
}

TEST(SplitPrecision, Refuses) {
  EXPECT_THAT(Try(Lora(), "split_precision(sum)"), FailsWith("`sum` does not start with a GEMM"));
  EXPECT_THAT(Try(Lora(), "split_precision(main)"), FailsWith("does not add its GEMM to one"));
  EXPECT_THAT(Try(ChainOfThree(), "split_precision(first)"),
              FailsWith("does not add its GEMM to one"));
  ir::Program all_outputs = Lora();
  all_outputs.outputs =
      ir::Globals({.outputs = all_outputs.outputs, .scratch = all_outputs.scratch});
  all_outputs.scratch.clear();
  EXPECT_THAT(Try(all_outputs, "split_precision(main)"), FailsWith("could magnify its error"));
  EXPECT_THAT(Try(Gemm(), "split_precision(main, form=i8x6, interval=16)"),
              FailsWith("interval is a power of two from 32 to 64"));
  EXPECT_THAT(Try(Gemm(), "split_precision(main, form=tf32x3, interval=64)"),
              FailsWith("interval is a power of two from 8 to 32"));
  EXPECT_THAT(Try(Gemm(), "split_precision(main)", 75), FailsWith("sm_75 has no mma.m16n8k16.f16"));
  EXPECT_THAT(Try(Gemm(), "tile_blocks(main) split_precision(main)"), Not(IsOk()));
  EXPECT_THAT(Try(Gemm(), "pack_operands(main) split_precision(main)"),
              FailsWith("already packed"));

  const ir::Program split = After(Gemm(), "split_precision(main)");
  EXPECT_THAT(Try(split, "split_precision(main)"), FailsWith("does not start with a GEMM"));
  EXPECT_THAT(Try(split, "tile_blocks(main_split_b, m=12, n=32)"), FailsWith("whole runs"));
  EXPECT_THAT(Try(split, "library(main)"), Not(IsOk()));
  EXPECT_THAT(Try(split, "tile_blocks(main, m=96, n=32)"),
              FailsWith("would straddle the cells of `main_flagged`"));
}

std::vector<std::string> OfferedForms(const ir::Case& values, int arch = 86,
                                      Tolerance tolerance = kAllclose) {
  return Offered(OpenFusedLora(), "split_precision", {"main"}, values, arch, tolerance);
}

TEST(SplitPrecision, FollowsTheDriftOnlyOfOneKnownChain) {
  EXPECT_THAT(Assumptions(After(Gemm(), "split_precision(main, form=f16_drift)")),
              Contains("main.chains == 1"));
  EXPECT_THAT(Try(Gemm(), "split_precision(main, form=f16_drift, fallback=library)"),
              FailsWith("whose order is known"));
  EXPECT_THAT(Try(Gemm(), "split_precision(main, form=f16_drift, interval=16)"),
              FailsWith("from 32 to 64"));
}

TEST(SplitPrecision, OffersTheFormsThatSuitTheReferencesArithmetic) {
  EXPECT_THAT(
      OfferedForms(Large()),
      UnorderedElementsAre("form=f16x3, interval=16", "form=f16x3", "form=f16x3, b=k", "form=i8x6",
                           "form=i8x6, b=k", "form=tf32x3, interval=16", "skip"));
  EXPECT_THAT(OfferedForms(Large(ir::kTf32Away)),
              ElementsAre("form=f16, rounding=away", "form=f16, rounding=away, b=k",
                          "form=f16_drift, rounding=away", "form=f16_drift, rounding=away, b=k",
                          "form=f16_drift, rounding=away, interval=64", "skip"));
  EXPECT_THAT(OfferedForms(Large(ir::kTf32Away), 80), testing::Each(Not(HasSubstr("drift"))));
  EXPECT_THAT(
      OfferedForms(Large(ir::kUnknownArithmetic)),
      IsSupersetOf({"form=f16x3, fallback=library", "form=f16, rounding=even, fallback=library"}));
}

TEST(SplitPrecision, OffersCarryAnUnusualTolerance) {
  EXPECT_THAT(OfferedForms(Large(), 86, {.rtol = 1e-3, .atol = 1e-4}),
              Contains("form=i8x6, rtol=1000000"));
  EXPECT_THAT(OfferedForms(Large(), 86, {.rtol = 0, .atol = 5}),
              Contains("form=i8x6, rtol=0, atol=1000000000"));
}

TEST(SplitPrecision, IsNotOfferedWithoutToleranceTensorCoresOrDepth) {
  EXPECT_THAT(OfferedForms(Large(), 86, {}), IsEmpty());
  EXPECT_THAT(OfferedForms(Large(), 86, {.rtol = 1e-4}), IsEmpty());
  EXPECT_THAT(OfferedForms(Large(), 75), IsEmpty());
  EXPECT_THAT(OfferedForms(Large(ir::kFma, {{"k", 32}})), IsEmpty());
}

}  // namespace
}  // namespace lora::transforms
