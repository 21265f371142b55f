#include "transforms/space.h"

#include <algorithm>
#include <functional>
#include <random>
#include <set>

#include "ir/problem/problem.h"
#include "ir/problem/root.h"
#include "ir/walk.h"
#include "test/transforms/fixture.h"
#include "transforms/lowering/lower.h"
#include "transforms/priors/amount.h"
#include "transforms/registry.h"

namespace lora::transforms {
namespace {

constexpr int kWalks = 12;

// Follows evenly drawn choices to a finished schedule, showing `visit` every decision.
Schedule Walk(
    const SpaceOptions& options, int seed,
    const std::function<void(const Decision&)>& visit = [](const Decision&) {}) {
  std::mt19937 random(seed);
  Schedule schedule{Lora()};
  while (true) {
    const Decision decision = NextDecision(schedule, options);
    if (decision.choices.empty()) return schedule;
    visit(decision);
    schedule = decision.choices[random() % decision.choices.size()].next;
  }
}

// The labels of all the choices that some walks meet.
std::string LabelsMet(const std::vector<ir::Case>& cases) {
  std::string labels;
  for (int seed = 0; seed < kWalks; ++seed) {
    Walk({Sm(86), cases, "main"}, seed, [&](const Decision& decision) {
      for (const Choice& choice : decision.choices) labels += ToString(choice.label) + "\n";
    });
  }
  return labels;
}

TEST(Space, StartsWithWhetherToMerge) {
  const Decision decision = NextDecision({Lora()}, {Sm(86), {Large()}, "", kAllclose});
  EXPECT_EQ(ToString(decision.question), "merge(sum)");
  ASSERT_EQ(decision.choices.size(), 2);
  EXPECT_EQ(ToString(decision.choices[0].label), "merge(sum)");
  EXPECT_EQ(decision.choices[0].next.program, After(Lora(), "merge(sum)"));
  EXPECT_EQ(ToString(decision.choices[1].label), "no merge(sum)");
  EXPECT_EQ(decision.choices[1].next.program, Lora());
  EXPECT_THAT(decision.choices[1].next.trace, IsEmpty());
}

TEST(Space, GivesDistinctChoicesWhosePriorsSumToOne) {
  for (int seed = 0; seed < kWalks; ++seed) {
    Walk({Sm(86), {Large(seed % 2 == 0 ? ir::kFma : ir::kTf32Even)}}, seed,
         [](const Decision& decision) {
           double total = 0;
           std::set<std::string> labels;
           for (const Choice& choice : decision.choices) {
             EXPECT_GT(choice.prior, 0) << ToString(choice.label);
             EXPECT_TRUE(labels.insert(ToString(choice.label)).second) << ToString(choice.label);
             total += choice.prior;
           }
           EXPECT_NEAR(total, 1, 1e-12) << ToString(decision.question);
         });
  }
}

// The likeliest schedule that is split.
Schedule LikeliestSplit(const SpaceOptions& options) {
  const auto appeal = [](const Choice& choice) {
    return choice.prior +
           (!choice.label.declines && choice.label.move.pass->name == "split_precision");
  };
  Schedule schedule{Lora()};
  while (true) {
    const Decision decision = NextDecision(schedule, options);
    if (decision.choices.empty()) return schedule;
    schedule = std::ranges::max_element(decision.choices, {}, appeal)->next;
  }
}

TEST(Space, ASizeMayHaveAnyNameThatAProblemDoesNotRefuse) {
  const ir::Target target = Sm(kSm90a);
  const Schedule schedule = LikeliestSplit({target, {Large()}, "main", kAllclose});
  const ir::Program lowered = Must(Lower(schedule.program, target));
  std::set<std::string> names;
  for (const ir::Step& step : lowered.steps) {
    for (const ir::Buffer& buffer : step.buffers) names.insert(buffer.name);
    ir::ForEach<ir::Let>(step.body, [&](const ir::Let& let) { names.insert(let.variable); });
    ir::ForEach<ir::For>(step.body, [&](const ir::For& loop) { names.insert(loop.variable); });
  }
  ASSERT_THAT(names, Contains("sort_key"));
  ir::Program root = Lora();
  for (const std::string& name : names) {
    ir::Program with_one = Lora();
    with_one.sizes.push_back(name);
    if (ir::CheckRoot(with_one).ok()) root.sizes.push_back(name);
  }
  EXPECT_THAT(root.sizes, Contains("rms"));
  EXPECT_THAT(Lower(Must(Apply(root, schedule.trace, target)), target).status(), IsOk());
}

TEST(Space, StillAsksAboutTheStepAfterOneThatIsFusedAway) {
  const SpaceOptions options{Sm(86), {Large()}};
  Decision decision = NextDecision({Lora()}, options);
  while (ToString(decision.question) != "fuse(main)") {
    decision = NextDecision(decision.choices.at(decision.choices.size() - 1).next, options);
  }
  EXPECT_EQ(ToString(NextDecision(decision.choices[0].next, options).question), "fuse(up)");
}

TEST(Space, FollowsTheArithmeticOfTheCases) {
  const std::string fma = LabelsMet({Large()});
  EXPECT_THAT(fma, HasSubstr("tile_threads("));
  EXPECT_THAT(fma, Not(HasSubstr("tensor_cores(")));
  const std::string tf32 = LabelsMet({Large(ir::kTf32Away)});
  EXPECT_THAT(tf32, HasSubstr("tensor_cores(main, rounding=away)"));
  EXPECT_THAT(tf32, Not(HasSubstr("rounding=even")));
  EXPECT_THAT(tf32, Not(HasSubstr("tile_threads(")));
}

TEST(Space, ApproximatesOnlyWithATolerance) {
  const std::string labels = LabelsMet({Large()});
  EXPECT_THAT(labels, Not(HasSubstr("merge(")));
  EXPECT_THAT(labels, Not(HasSubstr("split_precision(")));
}

TEST(Space, SplitsChainsIfAnyCaseHasSeveral) {
  EXPECT_THAT(LabelsMet({Large()}), Not(HasSubstr("split_chains(")));
  const std::string labels = LabelsMet({Large(), WithChains(Large(), "main", {0, 2048})});
  EXPECT_THAT(labels, HasSubstr("split_chains(main, total="));
  EXPECT_THAT(labels, Not(HasSubstr("no split_chains(")));
}

TEST(Space, WidensGlobalAccessesOnlyIfEveryCaseIsAligned) {
  EXPECT_THAT(LabelsMet({Large()}), HasSubstr("vectorize(main, global=straight)"));
  const std::string labels = LabelsMet({Large(), Large(ir::kFma, {{"n", 3601}, {"k", 3601}})});
  EXPECT_THAT(labels, HasSubstr("vectorize(main, global=none)"));
  EXPECT_THAT(labels, Not(HasSubstr("vectorize(main, global=straight)")));
}

TEST(Space, NeverLeavesTheGeneratedOrderToTheLibrary) {
  int left = 0;
  for (int seed = 0; seed < kWalks; ++seed) {
    const auto generates = [&](const std::string& order) {
      return ir::GeneratesMainGemm(ir::LoraProblem(),
                                   Walk({Sm(86), {Large()}, order}, seed).program);
    };
    EXPECT_TRUE(generates("main"));
    left += generates("") ? 0 : 1;
  }
  EXPECT_GT(left, 0);
}

TEST(Space, KeepsAMoveThatFailsTheVerifierAsADeadEnd) {
  ir::Program broken = Gemm();
  broken.sizes.pop_back();
  const SpaceOptions options{Sm(86), {Aligned()}};
  const Schedule next = NextDecision({broken}, options).choices.at(0).next;
  EXPECT_THAT(std::string(next.fault.message()), HasSubstr("the pass broke the program"));
  EXPECT_TRUE(NextDecision(next, options).choices.empty());
}

TEST(Space, HasNoDeadEnds) {
  const ir::Case odd = Large(ir::kTf32Even, {{"m", 3601}, {"n", 3601}, {"k", 3601}});
  const std::vector<SpaceOptions> spaces = {
      {Sm(75), {WithChains(Large(), "main", {0, 1366, 2732})}, "main"},
      {Sm(86), {Large(), WithChains(Large(), "main", {0, 2048})}, "main"},
      {Sm(86), {WithArithmetic(WithChains(odd, "main", {0}, {17}), "up", ir::kFma)}, "main"},
      {Sm(86), {WithArithmetic(Large(), "up", ir::kTf32Even)}, "main"},
      {Sm(90), {WithArithmetic(odd, "down", ir::kUnknownArithmetic)}, "main"},
      {Sm(90), {Large(), WithArithmetic(Large(), "up", ir::kUnknownArithmetic)}, "main"},
      {Sm(90), {odd, WithArithmetic(odd, "up", ir::kFma)}, "main"},
      {Sm(75), {odd}},
      {Sm(86), {WithChains(Large(), "main", {0, 2048})}, "main", kAllclose},
      {Sm(90), {WithArithmetic(odd, "up", ir::kFma)}, "main", kAllclose},
  };
  for (const SpaceOptions& options : spaces) {
    for (int seed = 0; seed < 2 * kWalks; ++seed) {
      const Schedule schedule = Walk(options, seed);
      const absl::StatusOr<ir::Program> lowered = Lower(schedule.program, options.target);
      SCOPED_TRACE(testing::Message()
                   << "space " << &options - spaces.data() << ": " << ToString(schedule.trace));
      ASSERT_THAT(lowered.status(), IsOk());
      for (const ir::Case& values : options.cases) {
        EXPECT_THAT(ir::CheckAssumptions(*lowered, values), IsOk());
      }
    }
  }
}

TEST(Amount, FollowsWhatAMoveMeansAndNotItsDigits) {
  const auto of = [](const char* move) { return Amount(Must(ParseTrace(move)).front()); };
  EXPECT_LT(of("unroll(main, factor=8)"), of("unroll(main)"));
  EXPECT_LT(of("vectorize(main, global=none)"), of("vectorize(main, global=all)"));
  EXPECT_LT(of("tile_blocks(main, m=64, n=64)"), of("tile_blocks(main, m=64)"));
}

TEST(Amount, IsNoneForAChoiceThatDeclines) {
  const Decision decision = NextDecision({Lora()}, {Sm(86), {Large()}});
  ASSERT_GT(decision.choices.size(), 1);
  for (const Choice& choice : decision.choices)
    EXPECT_EQ(Amount(choice.label) == 0, choice.next.trace.empty());
}

TEST(Space, OffersMapsOnlyTilesThatAGridCanHold) {
  const ir::Case tall = Large(ir::kFma, {{"m", 1 << 20}, {"k", 256}});
  EXPECT_THAT(Offered(SplitLinear(), "tile_blocks", {"main_split_a"}, tall),
              testing::Each(HasSubstr("m=32")));
}

TEST(Space, AValueForEachRowLeavesWarpGroupsToAnyNumberOfRows) {
  const ir::Program root = Must(ir::Parse(R"(program scaled v1 (m, n, k)
order main(m, k, n)
input A[m, k] bf16
input B[k, n] bf16
input scale[m:1, n:0] bf16
output Y[m, n] bf16
scratch AB[m, n] bf16
step main {
  matmul AB = A, B order main
}
step epilogue {
  map Y = AB * scale
}
)"));
  const std::string trace =
      Likeliest(root, Large(ir::k16Bit, {{"m", 4095}}), kSm90a, {.by_norm = true});
  EXPECT_THAT(trace, HasSubstr("warp_groups"));
  EXPECT_TRUE(SameBits(After(root, "fuse(main)"), Lowered(After(root, trace, kSm90a), kSm90a),
                       Large(ir::k16Bit, {{"m", 37}, {"n", 72}, {"k", 136}})));
}

}  // namespace
}  // namespace lora::transforms
