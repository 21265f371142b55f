#include "emitter/binding.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <fstream>
#include <sstream>

#include "emitter/module.h"
#include "ir/problem/file.h"
#include "ir/scalar.h"
#include "ir/walk.h"
#include "test/support/status.h"

namespace lora::emitter {
namespace {

using ir::Expr;
using test::Must;
using ::testing::HasSubstr;
using ::testing::Not;

// Z = Pᵀ Q + beta c and its rows scaled by s, where Q has 8 columns.
ir::Problem AffineProblem() {
  return Must(ir::ParseProblem(R"(program affine v1 (rows, depth)
    order dot(rows, depth, 8)
    input P[depth, rows]
    input Q[depth, 8]
    input c[rows:0, 8:1]
    input s[rows:1, 8:0]
    input beta[rows:0, 8:0]
    output Z[rows, 8]
    output Scaled[rows, 8]
    scratch PQ[rows, 8]
    step dot {
      matmul PQ = P', Q order dot times 0.5
    }
    step bias {
      map Z = PQ + beta * c
    }
    step scale {
      map Scaled = Z * s
    }
    problem {
      sizes rows = d, depth = 32
      d from 64 to 64 quoted 64
      gemm dot
      inputs hard: P normal / sqrt(depth), Q normal, c uniform, s normal, beta normal
      accept allclose rtol 0.25 atol 1e-6
    })",
                               "affine"));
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
  const at::Tensor WX = W.mm(X);
  const at::Tensor T = B.t().contiguous().mm(X);
  const at::Tensor AT = A.mm(T);
  const at::Tensor Y = WX.add(AT);
  return {Y};
)"));
}

TEST(BindingTest, TakesAllItSaysFromTheProblem) {
  const std::string text = Must(EmitDispatchingBinding(AffineProblem(), {}));
  for (const char* expected : {
           "std::tuple<torch::Tensor, torch::Tensor> forward(torch::Tensor P, torch::Tensor Q,",
           R"(rt::CheckTensors(inputs, {"P", "Q", "c", "s", "beta"}, /*dims=*/{2, 2, 1, 1, 0});)",
           "const int64_t rows = P.size(1);",
           R"(rt::CheckShape(Q, "Q", {depth, 8}, "[P.size(0), 8]");)",
           R"(rt::CheckShape(s, "s", {rows}, "[P.size(1)]");)",
           "PQ = P.t().contiguous().mm(Q).mul(rt::Constant(0.5));",
           "Z = PQ.add(beta.mul(c));",
           "Scaled = Z.mul(s.unsqueeze(1));\n  return {Z, Scaled};",
           "const int64_t rows = sizes[0];\n  return {rt::Shape{rows, 8}, rt::Shape{rows, 8}};",
           "{rt::Shape{depth, rows}, rt::Distribution::kNormal, depth},",
           "{rt::Shape{8}, rt::Distribution::kUniform, 1},",
           "/*rtol=*/0.25, /*atol=*/1e-06",
       }) {
    EXPECT_THAT(text, HasSubstr(expected));
  }
}

TEST(BindingTest, TheReferenceComputesEachSubexpressionOnce) {
  ir::Problem problem = AffineProblem();
  const ir::Scalar shifted =
      ir::Scalar(WholeView(problem.root.outputs[0])) - ir::Float(Expr::Symbol("depth"));
  problem.root.steps[2].body = {
      MapOf(WholeView(problem.root.outputs[1]), Max(shifted * shifted, -INFINITY))};
  EXPECT_THAT(Must(EmitReferenceBinding(problem)), HasSubstr(R"(
  const int64_t depth = P.size(0);
  const at::Tensor Scaled = [&] {
    at::Tensor shared[1];
    shared[0] = Z.sub(rt::Constant(double(depth)));
    return shared[0].mul(shared[0]).fmax(rt::Constant(-INFINITY));
  }();
)"));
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

}  // namespace
}  // namespace lora::emitter
