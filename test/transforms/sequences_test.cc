// Seeded random sequences of moves, interpreted as they go and fully lowered.

#include <algorithm>
#include <random>
#include <stdexcept>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "ir/verify/verify.h"
#include "ir/walk.h"
#include "test/transforms/fixture.h"
#include "transforms/lowering/lower.h"
#include "transforms/registry.h"
#include "transforms/space.h"

namespace lora::transforms {
namespace {

struct Setting {
  std::string name;
  ir::Program root;
  ir::Case values;
  int arch;
};

void PrintTo(const Setting& setting, std::ostream* out) { *out << setting.name; }

std::vector<Setting> Settings() {
  const ir::Sizes deep = {{"k", 76}};
  return {
      {"FmaRagged", Lora(), Ragged(), 86},
      {"FmaAlignedChains", Lora(), WithChains(Aligned(ir::kFma, deep), "main", {0, 20, 44}), 86},
      {"FmaRaggedChainsOnSm75", Lora(),
       WithChains(WithChains(Ragged(), "main", {0, 13, 30}), "down", {0, 21}), 75},
      {"FmaHighRankChainsOnSm90", Lora(),
       WithChains(Aligned(ir::kFma, {{"r", 36}}), "up", {0, 12, 28}), 90},
      {"FmaLeastSizes", Lora(), Ragged(ir::kFma, {{"m", 1}, {"n", 1}, {"k", 1}, {"r", 1}}), 86},
      {"EvenAligned", Lora(), Aligned(ir::kTf32Even, deep), 86},
      {"AwaySeamsOnSm90", Lora(),
       WithChains(Ragged(ir::kTf32Away, {{"r", 19}}), "main", {0, 22}, {3, 27}), 90},
      {"TruncateChainsBesideFma", Lora(),
       WithArithmetic(WithChains(Aligned(ir::kTf32Truncate), "main", {0, 12}), "up", ir::kFma), 86},
      {"ProductFma", Gemm(), WithChains(Ragged(), "main", {0, 1, 42}), 75},
      {"ProductEvenSeam", Gemm(), WithChains(Aligned(ir::kTf32Even), "main", {0}, {20}), 86},
      {"ChainOfThreeFma", ChainOfThree(), WithChains(Ragged(), "third", {0, 7}), 86},
      {"ChainOfThreeAway", ChainOfThree(), Aligned(ir::kTf32Away), 90},
      {"BiasedFma", Biased(), WithChains(Aligned(), "main", {0, 28}), 75},
      {"BiasedEven", Biased(), Ragged(ir::kTf32Even), 86},
  };
}

// LORA_TEST_SEEDS asks for a longer hunt.
int SeedCount(int usual) { return FromEnvironment("LORA_TEST_SEEDS", usual); }

template <typename Items>
const auto& PickFrom(const Items& items, std::mt19937& random) {
  return items[random() % std::size(items)];
}

// Mostly values that the pass can use, so that a trace gets somewhere.
Move ArbitraryMove(const Pass& pass, const ir::Program& program, std::mt19937& random) {
  static constexpr int kUsual[] = {2, 4, 4, 8, 8, 16, 16, 32, 32, 64};
  static constexpr int kTiles[] = {32, 32, 32, 64, 64, 96};
  static constexpr int kOdd[] = {0, 1, 3, 5, 6, 12, 20, 24, 40, 48, 96, 1024};
  Move move{&pass, {PickFrom(program.steps, random).name}, pass.defaults};
  if (pass.per_gemm && random() % 2 == 0) {
    move.place.gemm = PickFrom(program.orders, random).name;
  }
  // A block's or a warp's tile cannot be taken back, and few odd ones can be distributed to lanes.
  const bool decisive = pass.name == "tile_blocks" || pass.name == "tile_warps";
  for (const Parameter& parameter : pass.parameters) {
    int number = decisive ? PickFrom(kTiles, random) : PickFrom(kUsual, random);
    if (random() % (decisive ? 12 : 3) == 0) number = PickFrom(kOdd, random);
    parameter.give(move.arguments,
                   parameter.words.empty() ? number : random() % parameter.words.size());
  }
  return move;
}

// Whether the tiles are small enough to interpret quickly.
bool IsModest(const ir::Program& program) {
  bool modest = true;
  for (const ir::Step& step : program.steps) {
    ir::ForEachView(step.body, [&](const ir::View& view) {
      for (const ir::Range& range : view.ranges) {
        modest &= range.extent.constant().value_or(0) <= 128;
      }
    });
  }
  return modest;
}

class Sequences : public testing::TestWithParam<Setting> {};

// Choices are drawn evenly, so the priors do not decide what is tested.
TEST_P(Sequences, OfOfferedMovesKeepTheBitsAtEveryStage) {
  const auto& [name, root, values, arch] = GetParam();
  const SpaceOptions options{Sm(arch), {values}, root.orders[root.orders.size() / 2].name};
  for (int seed = 0; seed < SeedCount(5); ++seed) {
    std::mt19937 random(seed * 100 + name.size());
    Schedule schedule{root};
    while (true) {
      const std::vector<Choice> choices = NextDecision(schedule, options).choices;
      if (choices.empty()) break;
      const Schedule& next = PickFrom(choices, random).next;
      if (next.trace.size() > schedule.trace.size()) {
        ASSERT_TRUE(SameBits(root, next.program, values)) << ToString(next.trace);
      }
      schedule = next;
    }
    SCOPED_TRACE(ToString(schedule.trace));
    EXPECT_EQ(After(root, ToString(schedule.trace), arch), schedule.program);
    ASSERT_TRUE(SameBits(root, Lowered(schedule.program, arch), values));
  }
}

// As `--apply` may be given them: any pass at any time, with any values.
TEST_P(Sequences, OfArbitraryMovesAreRefusedOrRight) {
  const auto& [name, root, values, arch] = GetParam();
  int kernels_run = 0;
  // Many seeds leave everything to the library, so more are drawn until one has made a kernel.
  for (int seed = 0; seed < SeedCount(8) || (kernels_run == 0 && seed < 64); ++seed) {
    std::mt19937 random(seed * 100 + name.size());
    ir::Program program = root;
    Trace trace;
    for (int attempt = 0; attempt < 4000; ++attempt) {
      const Pass& pass = *PickFrom(Passes(), random);
      const Move move = ArbitraryMove(pass, program, random);
      const bool again = std::count_if(trace.begin(), trace.end(), [&](const Move& made) {
                           return made.pass == move.pass && made.place.step == move.place.step;
                         }) > 1;
      if (!pass.preserves_bits || again) continue;
      const absl::StatusOr<ir::Program> moved = Apply(program, move, Sm(arch));
      if (!moved.ok()) {
        ASSERT_TRUE(absl::IsFailedPrecondition(moved.status()))
            << ToString(trace) << "; " << moved.status();
        continue;
      }
      if (!ir::CheckAssumptions(*moved, values).ok() || !IsModest(*moved)) continue;
      program = *moved;
      trace.push_back(move);
    }
    SCOPED_TRACE(ToString(trace));
    ASSERT_TRUE(SameBits(root, program, values));
    const absl::StatusOr<ir::Program> lowered = Lower(program, Sm(arch));
    if (!lowered.ok()) {
      ASSERT_TRUE(absl::IsFailedPrecondition(lowered.status())) << lowered.status();
      continue;
    }
    ASSERT_TRUE(SameBits(root, *lowered, values));
    for (const ir::Step& step : lowered->steps) kernels_run += step.warps > 0;
  }
  EXPECT_GT(kernels_run, 0);
}

// Few arbitrary traces from a root get as far as a `wgmma`.
TEST(SequencesOnHopper, OfArbitraryMovesAreRefusedOrRight) {
  const ir::Case values = Aligned(ir::kTf32Even, {{"m", 68}, {"k", 100}});
  int lowered = 0;
  for (int seed = 0; seed < SeedCount(12); ++seed) {
    std::mt19937 random(seed);
    ir::Program program = HopperUpTo("warp_groups", 64);
    Trace trace;
    const Trace needed = Must(ParseTrace("vectorize(main) specialise(main, stages=3)"));
    for (int attempt = 1; attempt < 120; ++attempt) {
      Move move = attempt % 40 == 0 ? needed[attempt / 40 - 1]
                                    : ArbitraryMove(*PickFrom(Passes(), random), program, random);
      move.place = {"main"};
      const absl::StatusOr<ir::Program> moved = Apply(program, move, Sm(kSm90a));
      ASSERT_FALSE(absl::IsInternal(moved.status())) << ToString(trace) << "; " << moved.status();
      const bool rules_out_producers =
          attempt < 80 && (move.pass->name == "occupy" || move.pass->name == "peel_edges");
      if (!moved.ok() || !move.pass->preserves_bits || rules_out_producers) continue;
      program = *moved;
      trace.push_back(move);
    }
    const absl::StatusOr<ir::Program> kernel = Lower(program, Sm(kSm90a));
    if (absl::IsFailedPrecondition(kernel.status())) continue;
    ++lowered;
    ASSERT_TRUE(SameBits(Gemm(), Must(kernel), values)) << ToString(trace);
  }
  EXPECT_GT(lowered, 3);
}

INSTANTIATE_TEST_SUITE_P(Seeded, Sequences, testing::ValuesIn(Settings()),
                         testing::PrintToStringParamName());

// Walks until a schedule splits its precision. Merging would change the bits of the exact step.
Schedule RandomSplitSchedule(const ir::Program& root, const SpaceOptions& options,
                             std::mt19937& random) {
  for (int attempt = 0; attempt < 1000; ++attempt) {
    Schedule schedule{root};
    const auto has = [&](const char* pass) {
      return absl::StrContains(ToString(schedule.trace), pass);
    };
    while (!has("merge") && (has("split_precision") || !has("tile_blocks"))) {
      const std::vector<Choice> choices = NextDecision(schedule, options).choices;
      if (choices.empty()) return schedule;
      schedule = PickFrom(choices, random).next;
    }
  }
  throw std::runtime_error("no walk splits the precision");
}

class SplitSequences : public Sequences {};

TEST_P(SplitSequences, AreCloseOnSmallInputsAndRepairedOrIdenticalOnLargeOnes) {
  const auto& [name, root, values, arch] = GetParam();
  const ir::Tensors small = ScaledInputs(root, values, 0.25);
  ir::Tensors large = ScaledInputs(root, values, 100);
  if (root == Lora()) large["A"] = ScaledInputs(root, values, 0.01).at("A");
  const ir::Tensors expected = Must(ir::Interpret(root, values, small));
  for (int seed = 0; seed < SeedCount(4); ++seed) {
    std::mt19937 random(seed * 100 + name.size());
    const Schedule schedule =
        RandomSplitSchedule(root, {Sm(arch), {values}, "main", kAllclose}, random);
    SCOPED_TRACE(ToString(schedule.trace));
    EXPECT_EQ(After(root, ToString(schedule.trace), arch), schedule.program);
    const ir::Program lowered = Lowered(schedule.program, arch);
    const ir::Tensors fast = Must(ir::Interpret(lowered, values, small));
    EXPECT_TRUE(Close(fast, expected));
    EXPECT_THAT(fast, Not(test::SameBitsAs(expected)));
    EXPECT_THAT(ir::Interpret(schedule.program, values, small), test::SameBitsAs(fast));
    const ir::Program enabled = WithoutForecast(schedule.program);
    const ir::Tensors guarded = Must(ir::Interpret(Lowered(enabled, arch), values, large));
    const ir::Tensors exact = Must(ir::Interpret(root, values, large));
    EXPECT_TRUE(Close(guarded, exact));
    EXPECT_EQ(guarded == exact, !absl::StrContains(ToString(schedule.trace), "repair"));
    EXPECT_THAT(ir::Interpret(enabled, values, large), test::SameBitsAs(guarded));
  }
}

INSTANTIATE_TEST_SUITE_P(
    Seeded, SplitSequences,
    testing::Values(Setting{"FmaRagged", Lora(), Ragged(), 86},
                    Setting{"FmaAlignedChains", Lora(),
                            WithChains(Aligned(ir::kFma, {{"k", 140}}), "main", {0, 20, 44}), 86},
                    Setting{"AwaySeamsOnSm90", Lora(),
                            WithChains(Ragged(ir::kTf32Away), "main", {0, 22}, {3, 27}), 90},
                    Setting{"EvenBesideFma", Lora(),
                            WithArithmetic(Aligned(ir::kTf32Even), "up", ir::kFma), 86},
                    Setting{"FmaChainsOnSm90a", Lora(),
                            WithChains(Aligned(ir::kFma, {{"k", 140}}), "main", {0, 20, 44}),
                            kSm90a},
                    Setting{"EvenSeamsOnSm90a", Lora(),
                            WithChains(Ragged(ir::kTf32Even), "main", {0, 22}, {3, 27}), kSm90a},
                    Setting{"ProductFma", Gemm(), WithChains(Ragged(), "main", {0, 13}), 90},
                    Setting{"BiasedTruncate", Biased(), Ragged(ir::kTf32Truncate), 86}),
    testing::PrintToStringParamName());

}  // namespace
}  // namespace lora::transforms
