#include "transforms/precision/range_guard.h"

#include <cmath>
#include <functional>
#include <numeric>

#include "ir/walk.h"
#include "test/transforms/fixture.h"
#include "transforms/space.h"

namespace lora::transforms {
namespace {

constexpr int kTokens = 70;
constexpr int kOut = 137;
constexpr int kIn = 200;

// X and W as nn.Linear has them.
struct Operands {
  std::vector<float>& xs;
  std::vector<float>& ws;

  float& x(int token, int channel) const { return xs[token * kIn + channel]; }
  float& w(int out, int channel) const { return ws[out * kIn + channel]; }
};

struct Data {
  std::string name;
  std::function<void(const Operands&)> change;
  std::vector<float> flags = {1, 1, 1, 1};  // Of two by two tiles.
};

void PrintTo(const Data& data, std::ostream* out) { *out << data.name; }

auto Scaled(float x_factor, float w_factor) {
  return [=](const Operands& given) {
    for (float& x : given.xs) x *= x_factor;
    for (float& w : given.ws) w *= w_factor;
  };
}

// In every `step`th channel from `first` on.
auto Channels(int first, int step, float x_factor, float w_factor) {
  return [=](const Operands& given) {
    for (int channel = first; channel < kIn; channel += step) {
      for (int token = 0; token < kTokens; ++token) given.x(token, channel) *= x_factor;
      for (int out = 0; out < kOut; ++out) given.w(out, channel) *= w_factor;
    }
  };
}

// W has only the later channels, and the first 64 tokens have `factor` times their values there.
auto Disjoint(float factor) {
  return [=](const Operands& given) {
    for (int channel = 0; channel < kIn / 2; ++channel) {
      for (int out = 0; out < kOut; ++out) given.w(out, channel) = 0;
      for (int token = 0; token < 64; ++token) given.x(token, kIn / 2 + channel) *= factor;
    }
  };
}

std::vector<Data> KindsOfData() {
  const std::vector<float> none = {0, 0, 0, 0};
  return {
      {"Normal", Scaled(1, 1), none},
      {"Zeros", Scaled(0, 1), none},
      {"Huge", Scaled(1e30f, 1), none},
      {"Sparse", [](auto& given) { std::ranges::for_each(given.xs, [](float& x) { x *= x > 0; }); },
       none},
      {"MassiveChannel", Channels(5, kIn, 1e3f, 1), none},
      {"Tiny", Scaled(1e-30f, 1)},
      {"Subnormal", Scaled(1e-38f, 1)},
      {"TinyWeights", Scaled(1, 1e-30f)},
      {"HugeAgainstTiny", Scaled(3e37f, 1e-10f)},
      {"HugeChannel", Channels(5, kIn, 1e12f, 1)},
      {"HugeChannelAgainstZeros", Channels(100, kIn, 1e12f, 0)},
      {"HalfTheChannelsHugeAgainstZeros", Channels(0, 2, 1e12f, 0)},
      {"ZerosAgainstHugeWeights", Channels(1, 2, 0, 1e12f)},
      {"ChannelsOfOppositeScales", Channels(0, 3, 1e8f, 1e-8f)},
      {"OneTinyRow",
       [](auto& given) {
         for (int channel = 0; channel < kIn; ++channel) given.x(65, channel) *= 1e-30f;
       },
       {0, 0, 1, 1}},
      // Whole tiles have sums of no terms, which are zero in any arithmetic.
      {"DisjointBlocks", Disjoint(0), none},
      {"DisjointBlocksButForLostElements", Disjoint(1e-15f), {1, 1, 0, 0}},
      {"DeadOutputs",
       [](auto& given) {
         Channels(100, kIn, 1e3f, 1)(given);
         for (int i = 0; i < kOut * kIn; ++i) given.ws[i] *= i / kIn % 16 < 8;
       },
       none},
      {"TinySumsAmongDeadOutputs",
       [](auto& given) {
         Channels(100, kIn, 1e12f, 0)(given);
         for (int i = 0; i < kOut * kIn; ++i) given.ws[i] *= i / kIn % 4 == 0;
       }},
      {"HugeFirstChannels",
       [](auto& given) {
         for (int channel = 0; channel < 16; ++channel) Channels(channel, kIn, 1e9f, 1)(given);
       }},
      {"OneOutputHugeAgainstZeros",
       [](auto& given) {
         Channels(1, 2, 0, 1)(given);
         for (int channel = 1; channel < kIn; channel += 2) given.w(5, channel) *= 1e10f;
       },
       {1, 0, 1, 0}},
      {"TwoOutliers", [](auto& given) { given.x(3, 50) = given.w(130, 60) = 1e12f; }, {1, 1, 0, 1}},
  };
}

ir::Program Guarded(const std::string& form) {
  return After(Layer(ir::ElementType::kF32),
               "fuse(main) fuse(up) split_precision(main, fallback=none, form=" + form + ")");
}

ir::Case GuardCase(ir::Arithmetic arithmetic = ir::kFma) {
  return LayerCase(arithmetic, {{"m", kTokens}, {"n", kOut}, {"k", kIn}, {"r", 8}});
}

// With an adapter of zero, which would otherwise hide the GEMM's error.
ir::Tensors InputsOf(const Data& data) {
  ir::Tensors inputs = test::RandomInputs(Layer(ir::ElementType::kF32), GuardCase());
  std::ranges::fill(inputs.at("B"), 0.0f);
  data.change({inputs.at("X"), inputs.at("W")});
  return inputs;
}

// The norm of each token's error against float64.
std::vector<double> TokenErrors(const ir::Tensors& outputs, const ir::Tensors& inputs) {
  std::vector<double> errors(kTokens);
  for (int token = 0; token < kTokens; ++token) {
    const float* x = &inputs.at("X")[token * kIn];
    for (int out = 0; out < kOut; ++out) {
      const double exact = std::inner_product(x, x + kIn, &inputs.at("W")[out * kIn], 0.0,
                                              std::plus<double>(), std::multiplies<double>());
      errors[token] = std::hypot(errors[token], outputs.at("Y")[token * kOut + out] - exact);
    }
  }
  return errors;
}

class RangeGuardOn : public testing::TestWithParam<Data> {};

TEST_P(RangeGuardOn, KeepsEachTokenNearTheReferencesError) {
  const ir::Tensors inputs = InputsOf(GetParam());
  for (const auto& [form, arithmetic] : {std::pair{"f16x3", ir::kFma}, {"f16", ir::kTf32Even}}) {
    const ir::Case values = GuardCase(arithmetic);
    const ir::Tensors found = Must(ir::InterpretKeepingScratch(Guarded(form), values, inputs));
    const std::vector<double> ours = TokenErrors(found, inputs);
    const std::vector<double> theirs =
        TokenErrors(Must(ir::Interpret(Layer(ir::ElementType::kF32), values, inputs)), inputs);
    for (int token = 0; token < kTokens; ++token) {
      EXPECT_LE(ours[token], 1.5 * theirs[token]) << form << ", token " << token;
    }
    if (arithmetic == ir::kFma) {
      EXPECT_EQ(found.at("main_flags"), GetParam().flags);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Kinds, RangeGuardOn, testing::ValuesIn(KindsOfData()),
                         testing::PrintToStringParamName());

TEST(RangeGuard, ChecksNoOutputWhereEveryLineIsEven) {
  const auto uneven = [](const Data& data) {
    return Must(ir::InterpretKeepingScratch(Guarded("f16x3"), GuardCase(), InputsOf(data)))
        .at("main_uneven");
  };
  EXPECT_THAT(uneven({"", Scaled(1, 1)}), ElementsAre(0));
  EXPECT_THAT(uneven({"", Channels(100, kIn, 1e3f, 1)}), ElementsAre(1));
}

TEST(RangeGuard, LeavesOnlyThePartsOwnRoundingWhereTheReferenceIsExact) {
  const auto one_term = [](const Operands& given) {
    for (int i = 0; i < kTokens * kIn; ++i) given.xs[i] *= i % kIn == i / kIn ? 1.0f : 0.0f;
  };
  const ir::Tensors inputs = InputsOf({"", one_term});
  const ir::Tensors exact = Must(ir::Interpret(Layer(ir::ElementType::kF32), GuardCase(), inputs));
  const ir::Tensors found = Must(ir::Interpret(Guarded("f16x3"), GuardCase(), inputs));
  EXPECT_LT(RelativeError(found, {{"Y", exact.at("Y")}}), 0x1p-22);
}

// The epilogue hides tiny sums, and makes zeros of others.
TEST(RangeGuard, JudgesTheSumsAndNotWhatTheEpilogueMakesOfThem) {
  const ir::Program guarded = SplitLinear();
  const ir::Case values = Ragged(ir::kFma, {{"m", kTokens}, {"n", kOut}, {"k", kIn}});
  const auto flags = [&](const auto& change, float bias) {
    ir::Tensors inputs = test::RandomInputs(guarded, values);
    std::ranges::fill(inputs.at("bias"), bias);
    change({inputs.at("A"), inputs.at("B")});
    return Must(ir::InterpretKeepingScratch(guarded, values, inputs)).at("main_flags");
  };
  EXPECT_THAT(flags(Channels(100, kIn, 1e12f, 0), 1e12f), testing::Each(1));
  EXPECT_THAT(flags(Channels(100, kIn, 1e3f, 1), -1e12f), testing::Each(0));
}

// A huge channel drives most columns far below zero, and the ReLU leaves those that ignore it.
TEST(RangeGuard, FlagsTinySumsAmongLargeOnesThatAnActivationRemoves) {
  const ir::Program guarded = SplitLinear();
  const ir::Case values = Ragged(ir::kFma, {{"m", 64}, {"n", 40}, {"k", kIn}});
  for (const auto& [rows, period] : {std::pair{1, 4}, {64, 40}}) {
    ir::Tensors inputs = test::RandomInputs(guarded, values);
    const Operands given{inputs.at("A"), inputs.at("B")};
    for (int token = 0; token < rows; ++token) {
      // Too sparse for its samples to show its range.
      for (int channel = 0; channel < kIn; ++channel) given.x(token, channel) *= channel % 7 == 0;
      given.x(token, 100) = 0x1p30f;
    }
    for (int out = 0; out < 40; ++out) given.w(out, 100) = out % period == 0 ? 0 : -1;
    EXPECT_THAT(Must(ir::InterpretKeepingScratch(guarded, values, inputs)).at("main_flags"),
                ElementsAre(1))
        << rows;
  }
}

TEST(RangeGuard, GivesTheReferencesInfinities) {
  const ir::Tensors inputs = InputsOf({"", [](auto& given) { given.x(3, 50) = INFINITY; }});
  const std::vector<float> y = Must(ir::Interpret(Guarded("f16x3"), GuardCase(), inputs)).at("Y");
  for (int i = 0; i < kTokens * kOut; ++i) {
    ASSERT_TRUE(i / kOut == 3 ? std::isinf(y[i]) : std::isfinite(y[i])) << i;
  }
}

TEST(RangeGuard, LowersToTheSameBitsInEveryForm) {
  const ir::Tensors inputs = InputsOf(KindsOfData().back());
  for (const std::string form : {"f16x3", "i8x6", "tf32x3", "f16"}) {
    const ir::Case values = GuardCase(form == "f16" ? ir::kTf32Even : ir::kFma);
    ir::Program lowered = Guarded(form);
    for (const char* step : {"main_ranges", "main_check", "main_exact"})
      lowered = WithLowered(lowered, step);
    EXPECT_THAT(ir::Interpret(lowered, values, inputs),
                test::SameBitsAs(Must(ir::Interpret(Guarded(form), values, inputs))))
        << form;
  }
}

TEST(RangeGuard, IsLeftAloneByTheSearch) {
  const SpaceOptions options{Sm(86), {GuardCase()}, "main", {.by_norm = true}};
  Schedule schedule{Guarded("f16x3")};
  for (Decision next; next = NextDecision(schedule, options), !next.choices.empty();)
    schedule = next.choices[0].next;
  EXPECT_THAT(ToString(schedule.trace),
              testing::AllOf(HasSubstr("main_fast"), Not(HasSubstr("main_ranges")),
                             Not(HasSubstr("main_check")), Not(HasSubstr("main_exact"))));
}

TEST(RangeGuard, LeavesAloneTheStepsThatComputeItsOperands) {
  const ir::Program root = After(Layer(ir::ElementType::kF32), "fuse(main)");
  const ir::Program split = After(root, "split_precision(up, fallback=none)");
  EXPECT_EQ(*ir::FindStep(split, "down"), *ir::FindStep(root, "down"));
}

}  // namespace
}  // namespace lora::transforms
