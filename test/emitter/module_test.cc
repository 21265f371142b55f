#include "emitter/module.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "test/support/status.h"

namespace lora::emitter {
namespace {

using test::FailsWith;
using test::Must;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

ModulePlan LibraryPlan(const std::string& name) {
  ModulePlan plan{.name = name, .mode = "tf32", .lowered = ir::LoraProblem().root};
  for (ir::Step& step : plan.lowered.steps) step.executor = ir::Executor::kLibrary;
  return plan;
}

absl::StatusOr<std::string> Emit(std::vector<ModulePlan> plans) {
  return EmitModule(ir::LoraProblem(), {.notes = {"GPU: none"}, .plans = std::move(plans)});
}

TEST(ModuleTest, ACandidateIsFreeOfPyTorch) {
  EXPECT_THAT(Must(EmitCandidate(LibraryPlan("any").lowered)),
              AllOf(HasSubstr("lora_plan()"), HasSubstr("struct Order {"), Not(HasSubstr("ATen")),
                    Not(HasSubstr("#include \""))));
}

TEST(ModuleTest, DevicePassesSeeThePlansButNoPyTorch) {
  const std::string text = Must(Emit({LibraryPlan("first"), LibraryPlan("second")}));
  const size_t host_only = text.find("#ifndef __CUDA_ARCH__");
  ASSERT_NE(host_only, std::string::npos);
  EXPECT_THAT(text.substr(0, host_only),
              AllOf(HasSubstr("namespace first {"), HasSubstr("namespace second {"),
                    Not(HasSubstr("ATen"))));
  EXPECT_EQ(text.find("struct Order {"), text.rfind("struct Order {"));
}

TEST(ModuleTest, TheHeadTellsWhereEachPlanComesFrom) {
  ModulePlan plan = LibraryPlan("best");
  for (int i = 0; i < 4; ++i) plan.trace += "tile(main, rows=128, cols=256) ";
  plan.notes = {"d = 4096:\n2.5 ms", "ends in \\"};
  EXPECT_THAT(Must(Emit({plan})), HasSubstr(R"(
// GPU: none
//
// Plan best (library), found in tf32 mode
//   trace: tile(main, rows=128, cols=256) tile(main, rows=128, cols=256)
//          tile(main, rows=128, cols=256) tile(main, rows=128, cols=256)
//   - d = 4096: 2.5 ms
//   - ends in \.
)"));
}

TEST(ModuleTest, TheHeadTellsTheAccuracy) {
  ir::Problem problem = ir::LoraProblem();
  problem.rtol = 0;
  EXPECT_THAT(Must(EmitModule(problem, {})), HasSubstr("with rtol 0 and atol 0.0001."));
  problem.atol = 0;
  EXPECT_THAT(Must(EmitModule(problem, {})), HasSubstr("// Accuracy: exact."));
}

TEST(ModuleTest, RefusesPlansThatWouldNotCompileOrFit) {
  EXPECT_THAT(Emit({LibraryPlan("a-b")}), FailsWith("\"a-b\" is not an identifier"));
  EXPECT_THAT(Emit({LibraryPlan("forward")}), FailsWith("\"forward\" is taken"));
  EXPECT_THAT(Emit({LibraryPlan("twin"), LibraryPlan("twin")}), FailsWith("\"twin\" is taken"));
  ModulePlan swapped = LibraryPlan("swapped");
  std::swap(swapped.lowered.inputs[0], swapped.lowered.inputs[1]);
  EXPECT_THAT(Emit({swapped}), FailsWith("plan swapped differs from lora"));
}

}  // namespace
}  // namespace lora::emitter
