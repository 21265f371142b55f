#include "emitter/runtime/dispatch.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <stdexcept>
#include <thread>

namespace lora::runtime {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::StartsWith;

struct FakePlan : Plan {
  const char* name;
  bool generated = true;
  double ms = 1;
  Agreement agreement = Agreement::kBitIdentical;
  const char* lacks = nullptr;
  double scaled_ms = 0;  // Only a masked plan has one.
  Agreement scaled_agreement = Agreement::kClose;
  int kernels_to_compile = 0;
};

class DispatchTest : public testing::Test, public Bench {
 protected:
  Choice ChooseAmong(std::vector<FakePlan> plans, bool prefer_generated = false) {
    plans_ = std::move(plans);
    catalog_ = {{}, prefer_generated, {"unit", "scaled"}};
    for (const FakePlan& plan : plans_) {
      catalog_.entries.push_back({plan.name, &plan, plan.generated, plan.scaled_ms > 0});
    }
    return Choose(catalog_, {{"down", 2, 99, 99, false}, {"main", 99, 99, 99, true}}, *this);
  }

  ir::Order Probe(const Site& site) override {
    probed_.emplace_back(site.name);
    ir::Order order = ir::Order::OneChain(ir::kTf32Away, 64);
    order.AddChain(67, 99);
    return order;
  }
  const char* Unmet(const Plan& plan, const Orders& orders) override {
    EXPECT_EQ(orders.at(1).chains, 2);
    if (std::ranges::count(started_, Fake(plan).name) < Fake(plan).kernels_to_compile) {
      started_.emplace_back(Fake(plan).name);
      return kCompiling;
    }
    return Fake(plan).lacks;
  }
  Agreement Check(const Plan& plan, const Orders& /*orders*/, size_t family) override {
    checked_.emplace_back(Fake(plan).name);
    return family == 0 ? Fake(plan).agreement : Fake(plan).scaled_agreement;
  }
  double Time(const Plan* plan, const Orders& /*orders*/, size_t family) override {
    timed_.emplace_back(plan != nullptr ? Fake(*plan).name : "reference");
    if (plan != nullptr && family == 1) return Fake(*plan).scaled_ms;
    const double ms = plan != nullptr ? Fake(*plan).ms : reference_ms_;
    return timed_.size() == disturbed_call_ ? 10 * ms : ms;
  }

  static const FakePlan& Fake(const Plan& plan) { return static_cast<const FakePlan&>(plan); }

  double reference_ms_ = 3;
  size_t disturbed_call_ = 0;
  std::vector<std::string> probed_, started_, checked_, timed_;
  std::vector<FakePlan> plans_;
  Catalog catalog_;
};

TEST_F(DispatchTest, KeepsTheFastestPlanThatPassesAndSaysWhy) {
  const Choice choice = ChooseAmong({
      {.name = "aligned", .ms = 0.1, .lacks = "k % 4 == 0"},
      {.name = "merged", .ms = 0.2, .agreement = Agreement::kWrong},
      {.name = "huge", .ms = 0.3, .agreement = Agreement::kNoLaunch},
      {.name = "slow", .ms = 2},
      {.name = "fast", .ms = 1},
  });
  EXPECT_EQ(choice.ToString(),
            "generated (fast): the fastest; self-check: bit-identical; "
            "order of main: tf32_away from 0 64 (seam 67); aligned needs k % 4 == 0; "
            "merged failed the self-check; huge did not launch; the reference took 3.000 ms; "
            "slow took 2.000 ms; fast took 1.000 ms");
  EXPECT_THAT(probed_, ElementsAre("main"));
  EXPECT_THAT(checked_, ElementsAre("merged", "huge", "slow", "fast"));
  EXPECT_EQ(choice.orders.at(1).bounds[3], 67);
}

TEST_F(DispatchTest, StartsAKernelOfEveryPlanBeforeItWaitsForAny) {
  const Choice choice = ChooseAmong({{.name = "split", .kernels_to_compile = 2},
                                     {.name = "plain", .ms = 2, .kernels_to_compile = 1}});
  EXPECT_THAT(started_, ElementsAre("split", "plain", "split"));
  EXPECT_STREQ(choice.entry->name, "split");
}

TEST_F(DispatchTest, AMaskedPlanIsCheckedOnBothFamiliesAndRankedByTheirGeometricMean) {
  reference_ms_ = 10;
  const Choice choice = ChooseAmong({
      {.name = "plain", .ms = 2.1},
      {.name = "loose", .ms = 1, .scaled_ms = 0.1, .scaled_agreement = Agreement::kWrong},
      {.name = "lopsided", .ms = 9, .scaled_ms = 0.5},
      {.name = "split", .ms = 4, .scaled_ms = 1},
  });
  EXPECT_THAT(choice.ToString(),
              AllOf(StartsWith("generated (split): the fastest; self-check: bit-identical on unit "
                               "and within tolerance on scaled;"),
                    HasSubstr("; loose failed the self-check on scaled;"),
                    HasSubstr("; plain took 2.100 ms;"),
                    HasSubstr("; split took 4.000 ms on unit and 1.000 ms on scaled")));
  EXPECT_THAT(checked_,
              ElementsAre("plain", "loose", "loose", "lopsided", "lopsided", "split", "split"));
}

TEST_F(DispatchTest, APlanThatIsSlowerThanTheReferenceOnAnyFamilyIsRuledOut) {
  const Choice choice = ChooseAmong({
      {.name = "first", .ms = 3.2, .scaled_ms = 0.5},
      {.name = "second", .ms = 0.5, .scaled_ms = 3.2},
      {.name = "level", .ms = 3, .scaled_ms = 2},
      {.name = "plain", .ms = 2.9},
  });
  EXPECT_THAT(choice.ToString(),
              AllOf(StartsWith("generated (level): the fastest"),
                    EndsWith("; first is ruled out: slower than the reference on unit"
                             "; second is ruled out: slower than the reference on scaled")));
}

TEST_F(DispatchTest, NoiseDoesNotRuleOutAPlanThatIsLevelOnOneFamilyAndFarAheadOnAnother) {
  EXPECT_THAT(ChooseAmong({{.name = "split", .ms = 3.1, .scaled_ms = 1.5}}).ToString(),
              StartsWith("generated (split)"));
}

TEST_F(DispatchTest, TheReferenceWinsWhenEveryPlanIsRuledOut) {
  const Choice choice = ChooseAmong({{.name = "split", .ms = 3.2, .scaled_ms = 0.5}});
  EXPECT_THAT(choice.ToString(), AllOf(StartsWith("library (the reference's own calls): the fast"),
                                       HasSubstr("; split is ruled out")));
}

TEST_F(DispatchTest, NoPreferredPlanIsRuledOut) {
  const Choice choice =
      ChooseAmong({{.name = "plain", .ms = 2}, {.name = "split", .ms = 4, .scaled_ms = 0.5}},
                  /*prefer_generated=*/true);
  EXPECT_THAT(choice.ToString(), StartsWith("generated (split): the fastest"));
}

TEST_F(DispatchTest, TheReferenceWinsUnlessAPlanIsFaster) {
  const Choice choice = ChooseAmong({{.name = "equal", .ms = 3}, {.name = "slow", .ms = 4}});
  EXPECT_EQ(choice.entry, nullptr);
  EXPECT_THAT(choice.ToString(), StartsWith("library (the reference's own calls): the fastest"));
}

TEST_F(DispatchTest, ALibraryPlanCanWin) {
  EXPECT_THAT(ChooseAmong({{.name = "kernel", .ms = 2},
                           {.name = "mixed", .generated = false, .agreement = Agreement::kClose}})
                  .ToString(),
              StartsWith("library (mixed): the fastest; self-check: within tolerance"));
}

TEST_F(DispatchTest, TimesNothingWhenNoPlanPasses) {
  const Choice choice = ChooseAmong({{.name = "wrong", .agreement = Agreement::kWrong}});
  EXPECT_THAT(choice.ToString(), AllOf(StartsWith("library"), HasSubstr("no plan applies")));
  EXPECT_THAT(timed_, ElementsAre());
}

TEST_F(DispatchTest, APreferredGeneratedPlanWinsUntimed) {
  const Choice choice =
      ChooseAmong({{.name = "mixed", .generated = false}, {.name = "slow", .ms = 9}},
                  /*prefer_generated=*/true);
  EXPECT_THAT(choice.ToString(), StartsWith("generated (slow): the only generated plan"));
  EXPECT_THAT(checked_, ElementsAre("slow"));
  EXPECT_THAT(timed_, ElementsAre());
}

TEST_F(DispatchTest, PreferredPlansRaceOnlyEachOtherInTurns) {
  const Choice choice =
      ChooseAmong({{.name = "b", .ms = 25}, {.name = "a", .ms = 20}}, /*prefer_generated=*/true);
  EXPECT_THAT(choice.ToString(), StartsWith("generated (a)"));
  EXPECT_THAT(timed_, ElementsAre("b", "a", "a", "b", "b", "a"));
}

TEST_F(DispatchTest, AnOutclassedPlanIsTimedOnlyTwice) {
  ChooseAmong({{.name = "b", .ms = 30}, {.name = "a", .ms = 20}}, /*prefer_generated=*/true);
  EXPECT_THAT(timed_, ElementsAre("b", "a", "a", "b", "a"));
}

TEST_F(DispatchTest, ThePreferenceYieldsWhenNoGeneratedPlanPasses) {
  const Choice choice = ChooseAmong(
      {{.name = "wrong", .agreement = Agreement::kWrong}, {.name = "mixed", .generated = false}},
      /*prefer_generated=*/true);
  EXPECT_THAT(choice.ToString(), StartsWith("library (mixed)"));
}

TEST_F(DispatchTest, OneDisturbedCallDecidesNothing) {
  disturbed_call_ = 2;
  EXPECT_THAT(ChooseAmong({{.name = "fast", .ms = 2.9}}).ToString(), StartsWith("generated"));
}

TEST_F(DispatchTest, ShortCallsAreTimedMoreOftenButNotForEver) {
  reference_ms_ = 0.01;
  ChooseAmong({{.name = "fast", .ms = 0.005}});
  EXPECT_EQ(timed_.size(), 2U * dispatch::kMostRounds);
}

TEST(ChoicesTest, ChoosesOnceForEachShapeDeviceAndSetting) {
  Choices choices;
  int made = 0;
  const auto choose = [&] { return Choice{.why = std::to_string(made++)}; };
  const std::vector<Key> keys = {{{8, 8}, 0, {}},
                                 {{8, 9}, 0, {}},
                                 {{8, 8}, 1, {}},
                                 {{8, 8}, 0, {.precision = 1}},
                                 {{8, 8}, 0, {.backend = 2}}};
  for (int pass = 0; pass < 2; ++pass) {
    for (size_t i = 0; i < keys.size(); ++i) {
      EXPECT_EQ(choices.Get(keys[i], choose)->why, std::to_string(i));
    }
  }
}

TEST(ChoicesTest, AFailureTakesTheReferenceAndIsNotRemembered) {
  Choices choices;
  const Key key{{8}, 0, {}};
  const auto fail = []() -> Choice { throw std::runtime_error("out of memory\nframe #0"); };
  EXPECT_EQ(choices.Get(key, fail)->ToString(),
            "library (the reference's own calls): no plan could be tried: out of memory");
  EXPECT_EQ(choices.Get(key, [] { return Choice{.why = "tried"}; })->why, "tried");
  EXPECT_EQ(choices.Get(key, fail)->why, "tried");
}

TEST(ChoicesTest, ThreadsThatChooseAtOnceAgree) {
  Choices choices;
  const Key key{{8}, 0, {}};
  std::string other;
  const auto overtaken = [&] {
    std::thread([&] {
      other = choices.Get(key, [] { return Choice{.why = "first"}; })->why;
    }).join();
    return Choice{.why = "second"};
  };
  EXPECT_EQ(choices.Get(key, overtaken)->why, "first");
  EXPECT_EQ(other, "first");
}

}  // namespace
}  // namespace lora::runtime
