// Given moves and proposed ones, on the real passes. test_advice.py has a server and a client.

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "mcts/advice/adviser.h"
#include "mcts/search/tree.h"
#include "mcts/tuner/tuning_run.h"
#include "test/mcts/tuner/fake_run.h"
#include "transforms/registry.h"

namespace lora::mcts {
namespace {

using test::FailsWith;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::StartsWith;

constexpr char kStart[] = "library(down); fuse(main); fuse(up); tile_blocks(main, m=64, n=128)";
constexpr char kUnoffered[] = "walk_blocks(main, rows=3)";

std::vector<std::string> LabelsOf(const Path& path) {
  std::vector<std::string> labels;
  labels.reserve(path.size());
  for (const Answer& answer : path) labels.push_back(answer.label);
  return labels;
}

std::unique_ptr<ScheduleState> Root(const std::string& prefix = "",
                                    MainGemm main = MainGemm::kGenerated) {
  return std::make_unique<ScheduleState>(Lora(), Must(ir::FindTarget("sm_86")),
                                         std::vector{CaseAt(MathMode::kFp32, 4096)}, main,
                                         SpaceSettings{Must(transforms::ParseTrace(prefix))});
}

class AmendTest : public testing::Test {
 protected:
  Amendment With(const std::vector<std::string>& changes) { return Amend(*root_, usual_, changes); }

  const std::unique_ptr<ScheduleState> root_ = Root();
  const Path usual_ = Amend(*root_, {}, {}).path;
};

TEST_F(AmendTest, ChangesOneChoiceAndKeepsTheRest) {
  std::vector<std::string> expected = LabelsOf(usual_);
  *std::ranges::find_if(expected, [](const std::string& label) {
    return absl::StrContains(label, "walk_blocks(main");
  }) = kUnoffered;
  const Amendment amendment = With({"walk_blocks(main, rows=5)", kUnoffered});
  EXPECT_EQ(LabelsOf(amendment.path), expected);
  EXPECT_THAT(amendment.made, ElementsAre(kUnoffered));
  EXPECT_EQ(Amend(*root_, amendment.path, {}).path, amendment.path);
  EXPECT_THAT(Amend(*root_, amendment.path, {"no walk_blocks(main)"}).made,
              ElementsAre("no walk_blocks(main)"));
}

TEST_F(AmendTest, MakesAMoveWhoseDecisionNeverComes) {
  const std::string move = "persist(main, blocks=100)";
  ASSERT_THAT(LabelsOf(usual_), Not(Contains(HasSubstr("persist"))));
  const Amendment amendment = With({move});
  EXPECT_THAT(amendment.refusals, IsEmpty());
  EXPECT_THAT(LabelsOf(amendment.path), Contains(move));
  EXPECT_EQ(Amend(*root_, amendment.path, {"no persist(main)"}).path, usual_);
}

TEST_F(AmendTest, WhatIsRefusedLeavesThePathAsItWas) {
  const std::pair<const char*, const char*> mistakes[] = {
      {"faster(main)", "there is no pass `faster`"},
      {"pipeline(main, stages=many)", "many"},
      {"pipeline(mian)", "mian"},
      {"tile_warps(main, m=48, n=48)", "tile_warps(main, m=48, n=48): "},
      {"no tile_blocks(main)", "not open to choice"},
      {"library(main)", "a kernel has to compute `main`"},
      {"tensor_cores(main)", "tensor_cores(main): "},
      {"split_precision(main)", "changes the rounding"}};
  for (const auto& [change, words] : mistakes) {
    const Amendment amendment = With({change});
    EXPECT_THAT(amendment.refusals, ElementsAre(HasSubstr(words))) << change;
    EXPECT_THAT(amendment.made, IsEmpty()) << change;
    EXPECT_EQ(amendment.path, usual_) << change;
  }
}

TEST_F(AmendTest, NoProposalLoosensASplitPlansGuard) {
  const auto root = Root("", MainGemm::kSplit);
  const Path usual = Amend(*root, {}, {}).path;
  const Amendment amendment = Amend(*root, usual, {"split_precision(main, rtol=1000000000)"});
  EXPECT_THAT(amendment.refusals, ElementsAre(HasSubstr("changes the rounding")));
  EXPECT_EQ(amendment.path, usual);
}

TEST_F(AmendTest, LeavesTheGivenMovesAlone) {
  const auto root = Root(absl::StrCat(kStart, "; ", kUnoffered));
  const Path usual = Amend(*root, {}, {}).path;
  const Amendment amendment = Amend(*root, usual, {"walk_blocks(main, rows=8)"});
  EXPECT_THAT(amendment.refusals, ElementsAre(HasSubstr("have to stay")));
  EXPECT_EQ(amendment.path, usual);
}

TEST_F(AmendTest, ATreeGoesOnFromAProposalThatWins) {
  for (const std::string move : {kUnoffered, "persist(main, blocks=100)"}) {
    Tree tree(Root(), {});
    tree.Report(tree.Retrace(usual_).value_or(Proposal()).leaf, {1});
    const Path path = With({move}).path;
    const Proposal proposed = tree.Retrace(path).value_or(Proposal());
    ASSERT_EQ(proposed.path, path);
    EXPECT_FALSE(tree.Retrace(path));
    tree.Report(proposed.leaf, {2});
    EXPECT_EQ(tree.BestPath(), path);
    std::set<std::vector<std::string>> seen = {LabelsOf(usual_), LabelsOf(path)};
    int kept = 0;
    for (int i = 0; i < 20; ++i) {
      const Proposal next = tree.Propose();
      EXPECT_TRUE(seen.insert(LabelsOf(next.path)).second);
      kept += absl::c_count(LabelsOf(next.path), move);
      if (next.kind == Proposal::Kind::kTrial) tree.Report(next.leaf, {1});
    }
    if (move == kUnoffered) {
      EXPECT_GE(kept, 5);
    }
  }
}

TEST(MovesInTest, ReadsWhatModelsWrite) {
  EXPECT_THAT(MovesIn("Not pad(main, a=4).\n**Moves:** `unroll(main)`; no `prefetch(main)`."),
              ElementsAre("unroll(main)", "no prefetch(main)"));
  EXPECT_THAT(MovesIn("```\n1. pipeline(main, stages=3)\r\n```"),
              ElementsAre("pipeline(main, stages=3)"));
  EXPECT_THAT(MovesIn("I cannot say (sorry)."), IsEmpty());
  EXPECT_THAT(MovesIn("a(" + std::string(1 << 20, 'a')), IsEmpty());
}

class AdvisedRunTest : public TuningRunTest {
 protected:
  AdvisedRunTest() {
    options_.sizes = {4096};
    options_.modes = {MathMode::kFp32};
    options_.no_library = true;
    options_.trials = 12;
  }

  // The run's time is made up, so it goes on until the answers' thread has brought `done` about.
  TuningReport SearchUntil(const absl::StatusOr<std::string>& reply,
                           const std::function<bool()>& done) {
    options_.trials.reset();
    profiler_.gain = 0.01;
    options_.chat = [&](const std::string& prompt, const std::stop_token&) {
      prompts_.push_back(prompt);
      ++questions_;
      return reply;
    };
    const absl::Time deadline = absl::Now() + absl::Minutes(1);
    options_.interrupted = [=] { return done() || absl::Now() > deadline; };
    TuningReport report = Must(Search());
    options_.chat = nullptr;
    options_.interrupted = [] { return false; };
    return report;
  }

  Entries Paths() const {
    Entries entries = Must(ReadLastRun(options_.work_dir));
    std::erase_if(entries, [](const JournalEntry& entry) { return entry.is_final; });
    return entries;
  }

  std::vector<std::string> prompts_;
  std::atomic<int> questions_ = 0;
};

TEST_F(AdvisedRunTest, FinishesAPartialSchedule) {
  options_.prefix = Must(transforms::ParseTrace(absl::StrCat(kStart, "; ", kUnoffered)));
  ASSERT_THAT(Search(), test::IsOk());
  ASSERT_GE(Paths().size(), 12);
  for (const JournalEntry& entry : Paths()) {
    EXPECT_THAT(entry.trace, StartsWith(ToString(options_.prefix) + "; "));
    EXPECT_THAT(LabelsOf(entry.line), Contains(HasSubstr("walk_blocks(main")).Times(1));
  }
  EXPECT_THAT(Output(), HasSubstr("after 5 given moves"));
}

TEST_F(AdvisedRunTest, APrefixKeepsToTheTreesThatItSuits) {
  problem_ = Lora();
  options_.trials = 2;
  options_.no_library = false;
  options_.modes = {MathMode::kFp32, MathMode::kTf32};
  const auto trees_after = [&](const std::string& prefix) {
    options_.prefix = Must(transforms::ParseTrace(prefix));
    std::vector<std::string> names;
    for (const Ranking& tree : Must(Search()).trees) names.push_back(tree.Name());
    return absl::StrJoin(names, " ");
  };
  EXPECT_EQ(trees_after("library(main)"),
            "fp32_aligned_one_chain_library tf32_aligned_one_chain_library");
  EXPECT_EQ(trees_after("library(down); fuse(main); fuse(up); split_precision(main)"),
            "fp32_aligned_one_chain_split");
  EXPECT_EQ(trees_after(absl::StrCat(kStart, "; tile_warps(main); tile_threads(main)")),
            "fp32_aligned_one_chain");
  EXPECT_THAT(log_.str(),
              HasSubstr("tf32_aligned_one_chain: 1 of 1 sizes, left out: tile_threads"));
}

TEST_F(AdvisedRunTest, APrefixThatCannotServeIsNamed) {
  options_.prefix = Must(transforms::ParseTrace("pipeline(main)"));
  EXPECT_THAT(Search(), FailsWith("--from: pipeline(main): needs tile_blocks first"));
  EXPECT_FALSE(exists(folder_ / "out.cu"));
  options_.prefix = Must(transforms::ParseTrace("library(main)"));
  EXPECT_THAT(Search(), FailsWith("library(main): a kernel has to compute `main`"));
  options_.prefix = Must(transforms::ParseTrace("tile_blocks(down, m=1, n=1)"));
  EXPECT_THAT(Search(), FailsWith("no schedule could be finished: "));
  EXPECT_FALSE(exists(options_.work_dir / "candidate.cu"));
}

TEST_F(AdvisedRunTest, NoPrefixLoosensASplitPlansGuard) {
  problem_ = Must(ParseFlags({"--rtol", "5e-5"})).problem;
  options_.trials = 1;
  const auto search_after = [&](const std::string& arguments) {
    options_.prefix = Must(transforms::ParseTrace(
        absl::StrCat("fuse(main); fuse(up); split_precision(main", arguments, ")")));
    return Search();
  };
  EXPECT_THAT(search_after(""), FailsWith("looser than the tolerances, which are rtol=50000"));
  EXPECT_THAT(search_after(", rtol=50000, atol=100001"), FailsWith("looser"));
  EXPECT_THAT(search_after(", rtol=50000, fallback=none"), FailsWith("needs a fallback"));
  EXPECT_THAT(search_after(", rtol=50000"), test::IsOk());
}

TEST_F(AdvisedRunTest, AProposalIsMeasuredRecordedAndResumed) {
  const TuningReport advised = SearchUntil(absl::StrCat("Moves: ", kUnoffered, "; hurry(main)"),
                                           [&] { return questions_ >= 3; });
  const Entries paths = Paths();
  const auto proposed = std::ranges::find(paths, kUnoffered, &JournalEntry::proposed);
  ASSERT_NE(proposed, paths.end());
  EXPECT_THAT(proposed->trace, HasSubstr(kUnoffered));
  EXPECT_GT(proposed->reward, 0);
  ASSERT_GE(prompts_.size(), 2);
  EXPECT_THAT(prompts_[0], HasSubstr(paths[0].trace));
  EXPECT_THAT(prompts_[1], HasSubstr("hurry(main): there is no pass"));

  options_.trials = advised.CountTrials();
  EXPECT_EQ(Must(Search()).recalled, options_.trials);
}

TEST_F(AdvisedRunTest, ABrokenServerIsGivenUpOn) {
  int steps_after = 0;
  const TuningReport report = SearchUntil(absl::UnavailableError("no route"), [&] {
    return absl::StrContains(log_.str(), "no route. It will not be asked again.") &&
           ++steps_after > 30;
  });
  EXPECT_GT(steps_after, 30);
  EXPECT_THAT(Summary(report), HasSubstr("answered 0 of 3 questions"));
}

TEST_F(AdvisedRunTest, TheSearchDoesNotWaitForAnAnswer) {
  options_.chat = [](const std::string&, const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait(lock, stop, [] { return false; });
    return absl::CancelledError();
  };
  const TuningReport report = Must(Search());
  EXPECT_EQ(report.CountTrials(), 12);
  EXPECT_THAT(report.advice, HasSubstr("answered 0 of 1"));
}

TEST(PromptTest, HasTheIrTheBottleneckAndTheHistory) {
  TreeHistory history{.best = {.arch = "sm_86", .line = {{"a", "fuse(up)"}}, .trace = kStart}};
  history.best.timings = {{4096, "unit", 2, 3, {{"plan::main_kernel", 2}}}};
  history.best.counters = {{.kernel = "plan::main_kernel", .ms = 2, .fma = 0.9}};
  history.latest = {{.line = {{"a", "no fuse(up)"}}, .reward = 0.5}};
  const std::string prompt = PromptFor(Lora(), history);
  for (const char* words : {"pipeline(STEP", "limited by FMA pipe", "no fuse(up) -> 0.500x",
                            "The IR of the longest:\nkernel main"}) {
    EXPECT_THAT(prompt, HasSubstr(words));
  }
}

}  // namespace
}  // namespace lora::mcts
