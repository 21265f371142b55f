// The parts of a layer, as the package schedules them.

#include "ir/problem/adapter.h"

#include <bit>
#include <cmath>
#include <cstddef>
#include <span>

#include "absl/strings/str_cat.h"
#include "ir/problem/dropout.h"
#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

using ir::AdapterPart;

constexpr int kM = 37;
constexpr int kK = 648;
constexpr int kR = 24;
constexpr int kThreshold = ir::kDropoutDraws / 4;
constexpr float kScale = 0.75;

ir::Case AdapterCase(const ir::Problem& problem, int m = kM, int n = 140) {
  const ir::Sizes sizes = {{"m", m},
                           {"n", n},
                           {"k", kK},
                           {"r", kR},
                           {"threshold", kThreshold},
                           {"scale", std::bit_cast<int>(kScale)}};
  return Must(problem.FreeCase(sizes, /*tf32=*/false));
}

ir::Problem PartOf(AdapterPart part, bool transposed, bool dropout) {
  return ir::AdapterProblem({.transposed = transposed, .type = ir::ElementType::kBf16}, part,
                            {.dropout = dropout});
}

bool Keeps(float seed, int token, int feature) {
  return ValueOf(Select(ir::IsKept(token, feature, seed, kThreshold), 1, 0)) != 0;
}

// Of m x k elements, and zero for those that are dropped.
std::vector<float> MaskOf(const ir::Tensors& inputs, int m, int k = kK) {
  const ir::Problem problem = PartOf(AdapterPart::kDropout, false, true);
  ir::Case values = AdapterCase(problem, m);
  values.sizes["k"] = k;
  const std::vector<float> ones(int64_t{m} * k, 1);
  return Must(ir::Interpret(problem.root, values, {{"X", ones}, {"seed", inputs.at("seed")}}))
      .at("D");
}

TEST(Adapter, UpRoundsOnlyItsResult) {
  for (const auto& [type, dropout] :
       {std::pair{ir::ElementType::kBf16, false}, {ir::ElementType::kF16, true}}) {
    const ir::Problem problem =
        ir::AdapterProblem({.type = type}, AdapterPart::kUp, {.dropout = dropout});
    const ir::Program lowered = Lowered(After(problem.root, R"(
        tile_blocks(up, m=32, n=128) tile_warps(up, m=4, n=128) tile_threads(up, m=4, n=4)
        tile_reduction(up, k=16) stage_shared(up, a=m) stage_registers(up)
        vectorize(up, global=straight) pad(up, a=4) unroll(up))"));
    const ir::Case values = AdapterCase(problem);
    const int n = static_cast<int>(values.sizes.at("n"));
    ir::Tensors inputs = test::RandomInputs(problem.root, values);
    for (float& base : inputs.at("S")) base = ir::RoundTo(type, base);
    for (float& t : inputs.at("T")) t *= 1e30f;
    for (float& b : inputs.at("B")) b *= 1e-30f;
    std::vector<float> expected = inputs.at("S");
    const std::vector<float> mask = dropout ? MaskOf(inputs, kM, n) : std::vector<float>();
    for (int i = 0; i < kM * n; ++i) {
      float sum = 0;
      for (int j = 0; j < kR; ++j)
        sum = std::fma(inputs.at("T")[i / n * kR + j], inputs.at("B")[j * n + i % n], sum);
      if (dropout) sum *= mask[i] != 0 ? 4.0f / 3 : 0;
      expected[i] = ir::RoundTo(type, expected[i] + sum);
    }
    EXPECT_THAT(ir::Interpret(lowered, values, inputs),
                test::SameBitsAs(ir::Tensors{{"Y", expected}}));
  }
}

TEST(Adapter, DequantiseReadsNibblesAndBytesAsBitsAndBytesPacksThem) {
  constexpr int kWords = 2336;  // A ragged tile, and a ragged nested block.
  for (const bool twice : {false, true}) {
    const ir::Problem problem =
        PartOf(twice ? AdapterPart::kDequantiseTwice : AdapterPart::kDequantise, false, false);
    const ir::Case values = AdapterCase(problem, kWords);
    const ir::Tensors inputs = test::RandomInputs(problem.root, values);
    const auto byte = [&](const char* name, int at) {
      return std::to_integer<int>(std::as_bytes(std::span(inputs.at(name)))[at]);
    };
    const auto absmax = [&](int block) {
      if (!twice) return inputs.at("absmax")[block];
      const float product =
          inputs.at("nested_code")[byte("absmax", block)] * inputs.at("nested_absmax")[block / 256];
      return product + inputs.at("nested_offset")[0];
    };
    std::vector<float> w(size_t{8} * kWords);
    for (int at = 0; at < std::ssize(w); ++at) {
      const int nibble = at % 2 == 0 ? byte("Q", at / 2) >> 4 : byte("Q", at / 2) & 15;
      w[at] = ir::RoundTo(ir::ElementType::kBf16, inputs.at("code")[nibble] * absmax(at / 64));
    }
    const ir::Program lowered = Lowered(After(problem.root, R"(
        tile_blocks(dequantise, m=1024, n=8) tile_warps(dequantise, m=128, n=8)
        vectorize(dequantise))"));
    for (const ir::Program& program : {problem.root, lowered})
      EXPECT_THAT(ir::Interpret(program, values, inputs), test::SameBitsAs(ir::Tensors{{"W", w}}));
  }
}

TEST(Adapter, PhiloxGivesRandom123sKnownAnswers) {
  const auto words = [](unsigned first, unsigned second, unsigned key) {
    const auto [a, b] = ir::Philox({first, second}, key);
    return std::array{std::bit_cast<unsigned>(ValueOf(FromBits(a))),
                      std::bit_cast<unsigned>(ValueOf(FromBits(b)))};
  };
  EXPECT_THAT(words(0, 0, 0), ElementsAre(0x257a3673, 0xcd26be2a));
  EXPECT_THAT(words(~0U, ~0U, ~0U), ElementsAre(0xab302c4d, 0x3dc9d239));
  EXPECT_THAT(words(0x243f6a88, 0x85a308d3, 0x13198a2e), ElementsAre(0xbedbbe6b, 0xe4c770b3));
}

TEST(Adapter, DropoutScalesWhatItKeepsAndClearsTheRest) {
  const ir::Problem problem = PartOf(AdapterPart::kDropout, false, true);
  const ir::Case values = AdapterCase(problem, /*m=*/19);
  ir::Tensors inputs = test::RandomInputs(problem.root, values);
  std::ranges::fill(inputs.at("X"), 3);
  std::vector<float> expected(inputs.at("X").size());
  for (int at = 0; at < std::ssize(expected); ++at)
    expected[at] = Keeps(inputs.at("seed")[0], at / kK, at % kK) ? 4 : 0;
  EXPECT_NEAR(std::ranges::count(expected, 0), expected.size() / 4.0, 200);
  const ir::Program lowered = Lowered(After(
      problem.root, "tile_blocks(mask, m=16, n=256) tile_warps(mask, m=16, n=64) vectorize(mask)"));
  EXPECT_THAT(ir::Interpret(lowered, values, inputs),
              test::SameBitsAs(ir::Tensors{{"D", expected}}));
}

TEST(Adapter, ProjectAndGradientMakeTheSameMaskInAnyNumberOfSlices) {
  constexpr int kTokens = 150;
  for (const bool projects : {true, false}) {
    const ir::Problem problem =
        PartOf(projects ? AdapterPart::kProject : AdapterPart::kGradient, false, true);
    const ir::Case values = AdapterCase(problem, kTokens);
    ir::Tensors inputs = test::RandomInputs(problem.root, values);
    for (auto& [name, input] : inputs) {
      for (float& value : input) value = ir::RoundTo(ir::ElementType::kBf16, value);
    }
    const std::vector<float> mask = MaskOf(inputs, kTokens);
    std::vector<float> exact(kR * (projects ? kTokens : kK));
    for (int at = 0; at < kTokens * kK; ++at) {
      const float x = mask[at] == 0 ? 0 : kScale * inputs.at("X")[at];
      for (int j = 0; j < kR; ++j) {
        const int in_t = at / kK * kR + j;
        const int in_a = j * kK + at % kK;
        exact[projects ? in_t : in_a] +=
            x * (projects ? inputs.at("A")[in_a] : inputs.at("T")[in_t]);
      }
    }
    for (const int blocks : {1, 25}) {
      const ir::Program lowered = Lowered(After(
          problem.root,
          absl::StrCat("fuse(skinny) tile_split_k(skinny, m=64, n=32, slices=4, blocks=", blocks,
                       R"() tile_warps(skinny, m=16, n=32) tensor_cores(skinny)
              tile_reduction(skinny, k=64) stage_shared(skinny, )",
                       projects ? "a=k, b=k" : "a=m, b=n", R"() stage_registers(skinny)
              fuse_operand(skinny) vectorize(skinny, global=straight) load_matrices(skinny)
              swizzle(skinny, a=4, b=4) pipeline(skinny, stages=3) peel_edges(skinny) unroll(skinny)
              tile_blocks(skinny_sum, m=8, n=16) tile_warps(skinny_sum, m=2, n=16))")));
      EXPECT_LT(RelativeError(Must(ir::Interpret(lowered, values, inputs)),
                              {{projects ? "T" : "G", exact}}),
                projects ? 0x1p-8 : 0x1p-19);
    }
  }
}

TEST(Adapter, ProjectByWholeRowsHasTheRootsBitsInEitherLayout) {
  for (const bool transposed : {false, true}) {
    const ir::Problem problem = PartOf(AdapterPart::kProject, transposed, false);
    const ir::Program lowered = Lowered(After(
        problem.root,
        absl::StrCat("fuse(skinny) tile_blocks(skinny, m=16, n=16) tile_warps(skinny, m=16, n=",
                     transposed ? 16 : 8, ") tensor_cores(skinny) tile_reduction(skinny, k=256)",
                     " stage_shared(skinny, a=k, b=", transposed ? "n" : "k", R"()
            stage_registers(skinny) vectorize(skinny, global=straight) load_matrices(skinny)
            swizzle(skinny, a=4, b=4) pipeline(skinny, stages=4) prefetch(skinny)
            peel_edges(skinny) unroll(skinny))")));
    EXPECT_TRUE(SameBits(problem.root, lowered, AdapterCase(problem)));
  }
}

TEST(Adapter, Float32AdaptersKeepTheirPrecisionAndRange) {
  const ir::Problem problem = ir::AdapterProblem(
      {.type = ir::ElementType::kF16}, AdapterPart::kProject, {.dropout = true, .float32 = true});
  const ir::Program lowered = Lowered(After(problem.root, R"(
      fuse(skinny) tile_split_k(skinny, m=256, n=16, slices=4) tile_warps(skinny, m=64, n=16)
      tile_threads(skinny, m=4, n=8) tile_reduction(skinny, k=32) stage_shared(skinny, a=k, b=k)
      stage_registers(skinny, k=16) fuse_operand(skinny) vectorize(skinny, global=straight)
      swizzle(skinny, a=4, b=4) pipeline(skinny, stages=3) peel_edges(skinny) unroll(skinny)
      tile_blocks(skinny_sum, m=8, n=16) tile_warps(skinny_sum, m=2, n=16))"));
  const ir::Case values = AdapterCase(problem);
  ir::Tensors inputs = test::RandomInputs(problem.root, values);
  for (float& x : inputs.at("X")) x = ir::RoundTo(ir::ElementType::kF16, x);
  for (float& a : inputs.at("A")) a *= 1e-12f;
  const std::vector<float> mask = MaskOf(inputs, kM);
  std::vector<float> exact;
  for (int at = 0; at < kM * kR; ++at) {
    double sum = 0;
    for (int k = 0; k < kK; ++k) {
      if (mask[at / kR * kK + k] != 0)
        sum += double{inputs.at("X")[at / kR * kK + k]} * inputs.at("A")[at % kR * kK + k];
    }
    exact.push_back(static_cast<float>(kScale * sum));
  }
  EXPECT_LT(RelativeError(Must(ir::Interpret(lowered, values, inputs)), {{"T", exact}}), 0x1p-21);
}

TEST(Adapter, TheTraceOfMainServesItWithAMask) {
  const ir::Problem plain = PartOf(AdapterPart::kMain, true, false);
  const ir::Problem masked = PartOf(AdapterPart::kMain, true, true);
  const ir::Case values = AdapterCase(masked, /*m=*/70, /*n=*/136);
  const ir::Tensors inputs = test::RandomInputs(masked.root, values);
  const ir::Tensors expected = Must(ir::Interpret(masked.root, values, inputs));
  for (const int arch : {86, kSm90a}) {
    const std::string trace = Likeliest(plain.root, AdapterCase(plain, 4096, 4096), arch);
    const ir::Program lowered = Lowered(After(masked.root, trace, arch), arch);
    EXPECT_LT(RelativeError(Must(ir::Interpret(lowered, values, inputs)), expected), 0x1p-8)
        << trace;
  }
}

}  // namespace
}  // namespace lora::transforms
