// Classes, variants and whole tuning runs over the real passes, on a simulated GPU.

#include "mcts/tuner/tuning_run.h"

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/substitute.h"
#include "emitter/module.h"
#include "ir/problem/file.h"
#include "mcts/evaluate/reward.h"
#include "mcts/store/files.h"
#include "mcts/store/journal.h"
#include "mcts/tuner/variants.h"
#include "test/mcts/tuner/fake_run.h"
#include "test/support/status.h"

namespace lora::mcts {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<SizeClass> ClassesOf(MathMode mode, const std::vector<int64_t>& sizes) {
  Survey survey;
  for (const int64_t d : sizes) survey[d] = CaseAt(mode, d);
  return Classify(Lora(), mode, survey, Lora().quoted_d);
}

std::vector<std::string> NamesOf(const auto& things) {
  std::vector<std::string> names;
  names.reserve(things.size());
  for (const auto& thing : things) names.push_back(thing.name);
  return names;
}

TEST(SizeClassTest, GroupsByAlignmentAndChainsAndMakesTheWeakestServeAll) {
  const auto classes = ClassesOf(MathMode::kFp32, {3584, 3602, 3603, 3604, 3840, 4096, 4607, 4608});
  ASSERT_THAT(NamesOf(classes), ElementsAre("fp32_aligned_one_chain", "fp32_aligned_chains",
                                            "fp32_unaligned_one_chain", "fp32_unaligned_chains"));
  EXPECT_THAT(classes[0].workload, ElementsAre(3584, 4608));
  EXPECT_THAT(classes[1].workload, ElementsAre(3604, 3840));
  EXPECT_THAT(classes[3].workload, ElementsAre(3602, 3603));
  EXPECT_EQ(classes[0].cases.size(), 3);
  EXPECT_FALSE(classes[0].general);
  EXPECT_EQ(classes[3].cases.size(), 8);
  EXPECT_TRUE(classes[3].general);
}

TEST(SizeClassTest, AFlatGemmsOrderMakesNoClassAndTheWeakestCannotCountOnItsBlocks) {
  Survey survey;
  for (const int64_t d : {3584, 4096, 3602, 3603}) {
    survey[d] = CaseAt(MathMode::kFp32, d);
    if (d != 4096)
      survey[d].orders["down"] = ir::Order::OneChain(ir::kBlockedFma, static_cast<int>(d));
  }
  EXPECT_EQ(Classify(Lora(), MathMode::kFp32, survey, {}).size(), 2);
  survey.erase(4096);
  for (const SizeClass& size_class : Classify(Lora(), MathMode::kFp32, survey, {})) {
    EXPECT_EQ(
        absl::c_any_of(size_class.cases,
                       [](const ir::Case& each) { return each.orders.at("down").chains == 0; }),
        size_class.general);
  }
}

TEST(SizeClassTest, AMainGemmInBlocksIsForTheLibrary) {
  Survey survey = {{4096, CaseAt(MathMode::kFp32, 4096)}};
  survey[4096].orders["main"].arithmetic = ir::kBlockedFma;
  const auto classes = Classify(Lora(), MathMode::kFp32, survey, {});
  ASSERT_THAT(NamesOf(classes), ElementsAre("fp32_aligned_unknown"));
  EXPECT_TRUE(classes[0].library_only);
}

TEST(SizeClassTest, AnUnknownOrderIsForTheLibrary) {
  const auto classes = ClassesOf(MathMode::kTf32, {3584, 3601, 4096, 4607, 4605});
  ASSERT_THAT(NamesOf(classes), ElementsAre("tf32_aligned_one_chain", "tf32_unaligned_seams",
                                            "tf32_unaligned_unknown"));
  EXPECT_FALSE(classes[1].library_only);
  EXPECT_TRUE(classes[2].library_only);
}

TEST(RewardTest, IsAGeometricMeanAndZeroForAnyFailure) {
  Result result = ResultOf({{1, 0.5}, {2, 8}});
  EXPECT_DOUBLE_EQ(Reward(result), 2);
  result.timings[0].ms = 0;
  EXPECT_EQ(Reward(result), 0);
  result = ResultOf({{1, 100}});
  result.verdict = Verdict::kWrong;
  EXPECT_EQ(Reward(result), 0);
}

TEST(VariantsTest, ShipsWhatMayWinSomewhere) {
  const SizeClass size_class = ClassesOf(MathMode::kTf32, {3584, 4608})[0];
  std::vector<Ranking> trees = {{size_class, MainGemm::kGenerated},
                                {size_class, MainGemm::kLibrary}};
  const auto add = [&](int tree, const std::string& name, double small, double large) {
    trees[tree].AddTrial({name, name, std::make_shared<ir::Program>(Lora().root),
                          ResultOf({{3584, small}, {4608, large}})});
  };
  const auto traces = [](const Variants& variants) {
    std::vector<std::string> names;
    for (const Pick& pick : variants) names.push_back(pick.plan->trace);
    return names;
  };
  add(0, "specialist", 0.5, 1.4);
  for (const char* name : {"a", "b", "c", "d"}) add(0, name, 1.1, 1.1);
  add(0, "winner", 1.2, 1.2);
  add(1, "slow library", 1, 1);
  EXPECT_THAT(traces(SelectVariants(trees, true)), ElementsAre("winner"));
  EXPECT_THAT(traces(SelectVariants(trees, false)), ElementsAre("winner", "slow library"));
  add(1, "close library", 1.15, 1);
  trees[0].retimed = true;
  const Variants variants = SelectVariants(trees, true);
  EXPECT_THAT(traces(variants), ElementsAre("winner", "close library", "specialist"));
  EXPECT_DOUBLE_EQ(ExpectedSpeedups(variants, trees, true).at("tf32/4608"), 1.4);
  EXPECT_THAT(traces(ChooseFallbacks(variants).at(0)), ElementsAre("a", "slow library"));
}

TEST(VariantsTest, ASplitPlanHasToComeCloserThanAnotherToShip) {
  const SizeClass size_class = ClassesOf(MathMode::kTf32, {4096})[0];
  for (const double speedup : {1.9, 1.99}) {
    std::vector<Ranking> trees = {{size_class, MainGemm::kGenerated},
                                  {size_class, MainGemm::kSplit}};
    const auto program = std::make_shared<ir::Program>(Lora().root);
    trees[0].AddTrial({"a", "a", program, ResultOf({{4096, 2}})});
    trees[1].AddTrial({"b", "b", program, ResultOf({{4096, speedup}})});
    EXPECT_EQ(SelectVariants(trees, true).size(), speedup > 1.95 ? 2 : 1);
  }
}

TEST(VariantsTest, AClassWithoutAQuotedSizeShipsAPlanOnlyIfNoOtherServesIt) {
  const std::vector<SizeClass> classes = ClassesOf(MathMode::kTf32, {4096, 4605});
  ASSERT_THAT(classes[1].quoted, testing::IsEmpty());
  for (const bool aligned_only : {false, true}) {
    ir::Program program = Lora().root;
    if (aligned_only) program.assumptions.push_back(ir::Equal(ir::Expr::Symbol("k") % 4, 0));
    std::vector<Ranking> trees = {{classes[0]}, {classes[1]}};
    trees[0].AddTrial({"a", "a", std::make_shared<ir::Program>(program), ResultOf({{4096, 1.2}})});
    trees[1].AddTrial(
        {"b", "b", std::make_shared<ir::Program>(Lora().root), ResultOf({{4605, 2}})});
    EXPECT_EQ(SelectVariants(trees, true).size(), aligned_only ? 2 : 1);
  }
}

TEST(VariantsTest, KeepsAnIntegerPlanOnRequestHoweverSlowItIsHere) {
  for (const bool keeps : {false, true}) {
    std::vector<Ranking> trees = {{.size_class = ClassesOf(MathMode::kFp32, {4096})[0],
                                   .main = MainGemm::kSplit,
                                   .keeps_integer_plan = keeps}};
    const auto add = [&](const std::string& name, const char* instruction, double speedup) {
      const ir::Program lowered{.steps = {{.body = {ir::Call{instruction}}}}};
      trees[0].AddTrial(
          {name, name, std::make_shared<ir::Program>(lowered), ResultOf({{4096, speedup}})});
    };
    add("worse integer", "mma.m16n8k32.s8", 0.4);
    add("integer", "mma.m16n8k32.s8", 0.5);
    for (const char* name : {"a", "b", "c", "d", "e"}) add(name, "mma.m16n8k16.f16", 2);
    const Variants variants = SelectVariants(trees, true);
    EXPECT_EQ(variants.size(), keeps ? 2 : 1);
    EXPECT_EQ(variants.back().plan->trace, keeps ? "integer" : "a");
  }
}

TEST(VariantsTest, AClearlyFasterSplitPlanLeavesOnlyTheGeneralPlainOneToFallBackOn) {
  const SizeClass size_class = ClassesOf(MathMode::kFp32, {4096})[0];
  std::vector<Ranking> trees = {{size_class, MainGemm::kGenerated},
                                {size_class, MainGemm::kSplit},
                                {size_class, MainGemm::kLibrary}};
  for (Ranking& tree : trees) {
    for (const double unit : {1.0, 0.9}) {
      Result result = ResultOf({{4096, unit}});
      result.timings.push_back({4096, "scaled", tree.main == MainGemm::kSplit ? 0.25 : 1, 1});
      const std::string name = tree.Name() + std::to_string(unit);
      tree.AddTrial({name, name, std::make_shared<ir::Program>(Lora().root), result});
    }
  }
  const Variants variants = SelectVariants(trees, true);
  EXPECT_THAT(NamesOf(PlansOf(variants, true)),
              ElementsAre("fp32_aligned_one_chain", "fp32_aligned_one_chain_split",
                          "fp32_aligned_one_chain_wide"));
  const std::vector<Variants> fallbacks = ChooseFallbacks(variants);
  ASSERT_EQ(fallbacks.size(), 2);
  for (size_t i = 0; i < fallbacks.size(); ++i) {
    ASSERT_EQ(fallbacks[i].size(), 1);
    EXPECT_EQ(fallbacks[i][0].plan, &trees[0].shortlist[i]);
  }
  EXPECT_THAT(Summary({.trees = trees}),
              testing::ContainsRegex("unit +scaled.*_split +2 +0 +2.000x +1.000x +4.000x"));
}

TEST(VariantsTest, FallsBackWithoutThePlansForSm90a) {
  const SizeClass size_class = ClassesOf(MathMode::kTf32, {4096})[0];
  std::vector<Ranking> trees = {{size_class, MainGemm::kGenerated, /*specific=*/true},
                                {size_class, MainGemm::kLibrary}};
  for (Ranking& tree : trees) {
    tree.AddTrial({tree.Name(), tree.Name(), std::make_shared<ir::Program>(Lora().root),
                   ResultOf({{4096, 1.1}})});
  }
  const Variants variants = SelectVariants(trees, true);
  ASSERT_EQ(variants.size(), 2);
  EXPECT_THAT(NamesOf(PlansOf(ChooseFallbacks(variants).at(0), true)),
              ElementsAre("tf32_aligned_one_chain_library"));
}

TEST(VariantsTest, ExpectsNothingOfASplitPlanThatTheFileWouldRuleOut) {
  const SizeClass size_class = ClassesOf(MathMode::kTf32, {4096})[0];
  std::vector<Ranking> trees = {{size_class, MainGemm::kGenerated}, {size_class, MainGemm::kSplit}};
  const auto program = std::make_shared<ir::Program>(Lora().root);
  Result lopsided = ResultOf({{4096, 0.8}});
  lopsided.timings.push_back({4096, "scaled", 0.2, 1});
  trees[0].AddTrial({"exact", "exact", program, ResultOf({{4096, 1.1}})});
  trees[1].AddTrial({"split", "split", program, lopsided});
  const Variants variants = SelectVariants(trees, true);
  EXPECT_DOUBLE_EQ(ExpectedSpeedups(variants, trees, true).at("tf32/4096"), 1.1);
  EXPECT_DOUBLE_EQ(ExpectedSpeedups(variants, trees, false).at("tf32/4096"), 2);
}

TEST_F(TuningRunTest, OneTrialServesEveryFp32Size) {
  options_.trials = 1;
  const TuningReport report = Must(Search());
  ASSERT_THAT(NamesOf(report.plans),
              ElementsAre("fp32_unaligned_chains", "fp32_unaligned_chains_wide"));
  EXPECT_THAT(ir::CheckAssumptions(report.plans[1].lowered, CaseAt(MathMode::kFp32, 50001)),
              test::IsOk());
  EXPECT_TRUE(ir::GeneratesMainGemm(Lora(), report.plans[0].lowered));
  for (int d = Lora().least_d; d <= Lora().greatest_d; ++d) {
    ASSERT_THAT(ir::CheckAssumptions(report.plans[0].lowered, CaseAt(MathMode::kFp32, d)),
                test::IsOk());
  }
}

TEST_F(TuningRunTest, EndsWithWhatToExpectAndWhyASlowPlanShips) {
  options_.trials = 3;
  options_.sizes = {4096};
  profiler_.speed = 0.5;
  std::string summary = Summary(Must(Search()));
  EXPECT_THAT(summary, testing::ContainsRegex("since it serves every size[^\n]*\n  fp32_aligned"));
  const char* no_gain = "of 1.00x overall: 1.00x in fp32 mode, and 1.00x in tf32";
  EXPECT_THAT(summary, HasSubstr(no_gain));

  options_.no_library = true;
  summary = Summary(Must(Search()));
  EXPECT_THAT(summary, HasSubstr("under 1x, since --no-library"));
  EXPECT_THAT(summary, HasSubstr("over PyTorch of 0.5"));

  profiler_.speed = 2;
  EXPECT_THAT(Summary(Must(Search())), testing::Not(HasSubstr("under 1x")));
  EXPECT_THAT(DescribeExpectation({{"a", {1, 4}}, {"b", {8}}}, true),
              HasSubstr("4.00x overall: 2.00x in a (1.00x to 4.00x by size), and 8.00x in b,"));
}

TEST_F(TuningRunTest, SharesTheBudgetBetweenModesAndEndsWithinIt) {
  options_.budget = absl::Seconds(40);
  profiler_.compare_time = absl::Seconds(2);
  const TuningReport report = Must(Search());
  EXPECT_LE(profiler_.clock.now, options_.budget);
  EXPECT_GT(profiler_.submitted[MathMode::kFp32], 1.25 * profiler_.submitted[MathMode::kTf32]);
  EXPECT_GT(profiler_.submitted[MathMode::kTf32], 5);
  EXPECT_THAT(Summary(report), HasSubstr("the budget was spent"));
  EXPECT_THAT(log_.str(), HasSubstr("trials, 0 failed"));
  EXPECT_THAT(Output(), HasSubstr("Measured on Fake GPU"));
  EXPECT_EQ(Output(), Must(ReadFile(options_.work_dir / "candidate.cu")));
  EXPECT_NE(Output(), Must(ReadFile(options_.work_dir / "fallbacks/1.cu")));

  const Entries journal = Must(ReadLastRun(options_.work_dir));
  const auto is_trial = [](const JournalEntry& e) { return !e.is_final && e.verdict == "passed"; };
  EXPECT_EQ(absl::c_count_if(journal, is_trial), report.CountTrials());
  for (const Ranking& tree : report.trees) {
    for (const Contender& plan : tree.shortlist) {
      EXPECT_EQ(ir::GeneratesMainGemm(Lora(), *plan.lowered), tree.main == MainGemm::kGenerated);
    }
  }
}

TEST_F(TuningRunTest, GivesMostOfItsTrialsToTheModeThatPyTorchStartsIn) {
  options_.first_mode = MathMode::kTf32;
  options_.trials = 9;
  Must(Search());
  EXPECT_THAT(profiler_.submitted[MathMode::kTf32], testing::AnyOf(6, 7));
}

TEST_F(TuningRunTest, StartsTheFileWithASummaryInTenLines) {
  options_.trials = 4;
  Must(Search());
  const std::string summary = Output().substr(0, Output().find("\n//\n"));
  EXPECT_LT(absl::c_count(summary, '\n'), 10);
  EXPECT_THAT(summary,
              testing::ContainsRegex("Accuracy: .*Exports forward\\(W, X, A, B\\).* Kernels: "
                                     "[1-9].*Measured on .* [0-9.]+x in fp32 mode"));
}

TEST_F(TuningRunTest, NoLibraryLeavesTheLibraryOnlyUnknownOrders) {
  options_.no_library = true;
  options_.trials = 12;
  options_.modes = {MathMode::kTf32};
  options_.sizes = {3601, 4096};
  EXPECT_THAT(
      NamesOf(Must(Search()).plans),
      testing::UnorderedElementsAre("tf32_aligned_one_chain", "tf32_unaligned_unknown_library"));
}

TEST_F(TuningRunTest, WithAToleranceSplitPlansHaveATreeOfTheirOwnAndShipBesideThePlainOnes) {
  problem_ = Lora();
  options_.no_library = true;
  options_.trials = 16;
  options_.modes = {MathMode::kTf32};
  options_.sizes = {3601, 4096};
  EXPECT_THAT(NamesOf(Must(Search()).plans),
              testing::UnorderedElementsAre(
                  "tf32_aligned_one_chain", "tf32_aligned_one_chain_split",
                  "tf32_unaligned_unknown_library", "tf32_unaligned_unknown_split"));
  for (const JournalEntry& entry : Must(ReadLastRun(options_.work_dir))) {
    EXPECT_EQ(absl::StrContains(entry.trace, "split_precision"), entry.tree.ends_with("_split"));
  }
  EXPECT_THAT(Must(ReadFile(options_.work_dir / "fallbacks/1.cu")),
              testing::Not(HasSubstr("split_precision")));
}

TEST_F(TuningRunTest, OnHopperEveryPlanOnTensorCoresUsesItsInstructions) {
  problem_ = Lora();
  profiler_.where.target = Must(ir::FindTarget("sm_90a"));
  options_.no_library = true;
  options_.trials = 40;
  options_.modes = {MathMode::kTf32};
  options_.sizes = {4096};
  EXPECT_THAT(NamesOf(Must(Search()).plans),
              testing::IsSupersetOf(
                  {"tf32_aligned_one_chain_sm90a", "tf32_aligned_one_chain_split_sm90a"}));
  for (const JournalEntry& entry : Must(ReadLastRun(options_.work_dir))) {
    if (entry.verdict != "passed") continue;
    EXPECT_THAT(entry.trace, HasSubstr("warp_groups"));
  }
}

TEST_F(TuningRunTest, AFavouriteThatFailsTheRemeasurementDoesNotShip) {
  options_.trials = 6;
  options_.sizes = {4096};
  options_.no_library = true;
  profiler_.reject_favourites = true;
  const TuningReport report = Must(Search());
  ASSERT_EQ(report.plans.size(), 3);  // With a wide twin.
  ASSERT_EQ(profiler_.rejected.size(), 2);
  for (const emitter::ModulePlan& plan : report.plans) {
    EXPECT_FALSE(absl::c_linear_search(profiler_.rejected, plan.lowered));
  }
}

TEST_F(TuningRunTest, PublishesOnTheWayAndWhenInterrupted) {
  std::string before_the_end;
  options_.interrupted = [&] {
    if (profiler_.clock.now < absl::Seconds(8)) return false;
    if (before_the_end.empty()) before_the_end = Output();
    return true;
  };
  const TuningReport report = Must(Search());
  EXPECT_THAT(before_the_end, HasSubstr("Measured on"));
  // The eighth may be waiting for its counters.
  const int trials = report.CountTrials();
  EXPECT_THAT(trials, testing::AnyOf(7, 8));
  EXPECT_THAT(Output(), HasSubstr(absl::StrCat("in ", trials, " trials")));
  EXPECT_EQ(report.ending, "it was interrupted");
}

TEST_F(TuningRunTest, PublishesWhatItHasWhenTheProfilerFails) {
  profiler_.results_left = 2;
  EXPECT_THAT(Search(), test::FailsWith("fell off the bus"));
  EXPECT_THAT(Output(), HasSubstr("in 2 trials"));
}

TEST_F(TuningRunTest, AnInterruptBeforeAnyTrialLeavesEvenAFileOfAnotherAccuracy) {
  problem_.rtol = 1e-3;
  options_.trials = 1;
  Must(Search());
  const std::string tuned = Output();
  problem_.rtol = 0;
  options_.interrupted = [] { return true; };
  EXPECT_THAT(Must(Search()).publication, HasSubstr("less accurate than was asked for"));
  EXPECT_EQ(Output(), tuned);
}

TEST_F(TuningRunTest, AWorseRunLeavesTheOutputAlone) {
  options_.trials = 4;
  Must(Search());
  const std::string good = Output();
  std::filesystem::remove_all(options_.work_dir);
  profiler_.speed = 1.05;
  EXPECT_THAT(Must(Search()).publication, HasSubstr("Kept"));
  options_.budget = absl::Milliseconds(1);
  EXPECT_THAT(Summary(Must(Search())), HasSubstr("this run found no plan"));
  EXPECT_EQ(Output(), good);
}

TEST(ClassOfEverySize, HasAnOddCaseUnlessThatCutsTheVectorsOfAFixed16BitOperand) {
  const auto cases = [](const std::string& a, const std::string& type, int greatest) {
    const ir::Problem problem = Must(ir::ParseProblem(absl::Substitute(R"(program gemm v1 (m, n, k)
        order main(m, k, n)
        input A[$0] $1
        input B[k, n] $1
        output Y[m, n] $1
        step main {
          matmul Y = A, B order main
        }
        problem {
          sizes m = d, n = 256, k = 256
          d from 256 to $2 quoted 256
          gemm main
          inputs unit: A normal, B normal
          accept error 1.5 free main
        }
        )",
                                                                       a, type, greatest),
                                                      "gemm.ir"));
    const Survey survey = {{256, Must(problem.FreeCase(problem.SizesAt(256), /*tf32=*/false))}};
    return ClassOfEverySize(problem, MathMode::kFp32, survey, {256})[0].cases.size();
  };
  EXPECT_EQ(cases("m:1, k:m", "bf16", 256), 1);
  EXPECT_EQ(cases("m:1, k:m", "bf16", 512), 2);
  EXPECT_EQ(cases("m:1, k:m", "", 256), 2);
  EXPECT_EQ(cases("m, k", "bf16", 256), 2);
}

}  // namespace
}  // namespace lora::mcts
