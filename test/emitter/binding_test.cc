#include "emitter/binding.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>
#include <sstream>

#include "emitter/module.h"
#include "ir/walk.h"
#include "test/support/status.h"

namespace lora::emitter {
namespace {

using ir::Expr;
using test::FailsWith;
using test::Must;
using ::testing::HasSubstr;
using ::testing::Not;

// Z = Pᵀ Q + C, where Q has 8 columns.
ir::Problem AffineProblem() {
  const Expr rows = Expr::Symbol("rows");
  const Expr depth = Expr::Symbol("depth");
  const auto matrix = [](const char* name, const Expr& height, const Expr& width) {
    return ir::Buffer{.name = name, .layout = ir::Layout::RowMajor(height, width)};
  };
  const ir::Buffer p = matrix("P", depth, rows);
  const ir::Buffer q = matrix("Q", depth, 8);
  const ir::Buffer c = matrix("C", rows, 8);
  const ir::Buffer pq = matrix("PQ", rows, 8);
  const ir::Buffer z = matrix("Z", rows, 8);
  const ir::Matmul product{WholeView(pq), WholeView(p, true), WholeView(q), "dot"};
  const ir::Map sum{"add", WholeView(z), {WholeView(pq), WholeView(c)}};
  return {
      .root = {.name = "affine",
               .sizes = {"rows", "depth"},
               .orders = {{"dot", rows, depth, 8}},
               .inputs = {p, q, c},
               .outputs = {z},
               .scratch = {pq},
               .steps = {{.name = "dot", .body = {product}}, {.name = "bias", .body = {sum}}}},
      .main_order = "dot",
      .families = {{"hard", {{.variance_divisor = depth}, {}, {ir::Distribution::kUniform}}}},
      .rtol = 0.25,
      .atol = 1e-6,
  };
}

TEST(BaselineTest, TheCommittedFileIsTheEmitters) {
  const std::string emitted = Must(EmitBaseline(ir::LoraProblem()));
  std::ostringstream committed;
  committed << std::ifstream(LORA_SOURCE_DIR "/baseline/optimized_lora.cu").rdbuf();
  if (committed.str() == emitted) return;
  const std::string fresh = testing::TempDir() + "lora_baseline.cu";
  std::ofstream(fresh) << emitted;
  FAIL() << "The baseline is out of date. To regenerate it:\n  cp " << fresh
         << " " LORA_SOURCE_DIR "/baseline/optimized_lora.cu";
}

TEST(BindingTest, MakesTheReferencesCallsInPythonsOrder) {
  EXPECT_THAT(Must(EmitReferenceBinding(ir::LoraProblem())), HasSubstr(R"(
  const at::Tensor WX = at::mm(W, X);
  const at::Tensor T = at::mm(B.t().contiguous(), X);
  const at::Tensor AT = at::mm(A, T);
  return at::add(WX, AT);
)"));
}

TEST(BindingTest, TakesAllItSaysFromTheProblem) {
  const std::string text = Must(EmitDispatchingBinding(AffineProblem(), {}));
  for (const char* expected : {
           "torch::Tensor forward(torch::Tensor P, torch::Tensor Q, torch::Tensor C) {",
           "const int64_t rows = P.size(1);",
           R"(rt::CheckShape(Q, "Q", depth, 8, "[P.size(0), 8]");)",
           "PQ = at::mm(P.t().contiguous(), Q);\n  return at::add(PQ, C);",
           "const int64_t rows = sizes[0];\n  return {rows, 8};",
           "{{depth, rows}, rt::Distribution::kNormal, depth},",
           "{{rows, 8}, rt::Distribution::kUniform, 1},",
           "/*rtol=*/0.25, /*atol=*/1e-06",
       }) {
    EXPECT_THAT(text, HasSubstr(expected));
  }
}

TEST(BindingTest, ProbesOnlyTheOrdersThatPlansRead) {
  const ir::Problem problem = ir::LoraProblem();
  Module module{.plans = {{.name = "assumes", .lowered = problem.root},
                          {.name = "loops", .lowered = problem.root}}};
  module.plans[0].lowered.assumptions = {Equal(Expr::Symbol("up.chains"), 1)};
  module.plans[1].lowered.steps[0] = {
      .executor = ir::Executor::kKernel,
      .body = {ir::For{.extent = 2, .body = {ir::Let{"end", Expr::Load("main.bounds", 2)}}}}};
  const std::string text = Must(EmitDispatchingBinding(problem, module));
  for (const char* expected : {
           R"({"down", r, k, n, /*read=*/false})",
           R"({"main", m, k, n, /*read=*/true})",
           R"({"up", m, r, n, /*read=*/true})",
           R"({"assumes", &assumes::kPlan, /*generated=*/false, /*masked=*/false})",
           R"({"loops", &loops::kPlan, /*generated=*/true, /*masked=*/false})",
       }) {
    EXPECT_THAT(text, HasSubstr(expected));
  }
}

TEST(BindingTest, APlanThatBranchesOnScratchMemoryIsMasked) {
  const ir::Problem problem = ir::LoraProblem();
  Module module{.plans = {{.name = "branches", .lowered = problem.root}}};
  module.plans[0].lowered.steps[0] = {.executor = ir::Executor::kKernel,
                                      .body = {ir::If{Expr::Load("T", 0)}}};
  const std::string text = Must(EmitDispatchingBinding(problem, module));
  EXPECT_THAT(text, HasSubstr("/*masked=*/true"));
  EXPECT_THAT(text, HasSubstr(R"(/*families=*/{"unit", "scaled"})"));
}

TEST(BindingTest, APlanWithAMaskedLibraryStepIsMasked) {
  const ir::Problem problem = ir::LoraProblem();
  Module module{.plans = {{.name = "asks", .lowered = problem.root}}};
  ir::Block& body = module.plans[0].lowered.steps.back().body;
  body.insert(body.begin(), ir::Mask{{.buffer = "T"}});
  EXPECT_THAT(Must(EmitDispatchingBinding(problem, module)), HasSubstr("/*masked=*/true"));
}

TEST(BindingTest, EmbedsTheRuntimeWithoutItsGuardsAndLocalIncludes) {
  const std::string text = Must(EmitDispatchingBinding(ir::LoraProblem(), {}));
  EXPECT_THAT(text, HasSubstr("class TorchHost"));
  EXPECT_THAT(text, Not(HasSubstr("#include \"")));
  EXPECT_THAT(text, Not(HasSubstr("_H_\n")));
}

TEST(BindingTest, RefusesWhatAnExtensionCannotExpress) {
  const auto emit = [](void (*change)(ir::Problem&)) {
    ir::Problem problem = AffineProblem();
    change(problem);
    return EmitDispatchingBinding(problem, {});
  };
  EXPECT_THAT(emit([](ir::Problem& p) { p.root.inputs[2].layout.dims[0][0].stride = 0; }),
              FailsWith("C is not row-major"));
  EXPECT_THAT(emit([](ir::Problem& p) { p.root.sizes.emplace_back("batch"); }),
              FailsWith("size batch is the extent of no input"));
  EXPECT_THAT(emit([](ir::Problem& p) { p.root.outputs.clear(); }), FailsWith("has 0 outputs"));
  EXPECT_THAT(emit([](ir::Problem& p) { p.root.steps[1].body[0].As<ir::Map>()->function = "x"; }),
              FailsWith("step bias is not one product or sum"));
  EXPECT_THAT(emit([](ir::Problem& p) { p.root.steps.push_back(p.root.steps[0]); }),
              FailsWith("PQ is overwritten"));
  EXPECT_THAT(emit([](ir::Problem& p) { p.root.steps.erase(p.root.steps.begin()); }),
              FailsWith("no step computes PQ"));
  EXPECT_THAT(emit([](ir::Problem& p) { p.families.clear(); }), FailsWith("a first family"));
}

}  // namespace
}  // namespace lora::emitter
