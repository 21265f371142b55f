// Walking a program, launching it on a target, and the problem that it solves.

#include <string>
#include <vector>

#include "ir/launch.h"
#include "ir/problem/problem.h"
#include "ir/target.h"
#include "ir/walk.h"
#include "test/support/programs.h"

namespace lora::ir {
namespace {

using test::FailsWith;
using test::Must;
using testing::ElementsAre;

Program Kernel(const std::string& body) {
  return Must(Parse("program p v1 (m, n)\ninput X[m, n]\noutput Y[m, n]\nkernel k warps 4 {\n" +
                    body + "\n}"));
}

Block Body(const std::string& text) { return Kernel(text).steps[0].body; }

TEST(Walk, VisitsViewsInProgramOrder) {
  const Block body = Body("if m {\ncopy Y <- X'\n} else {\nmatmul Y' = X, Y order o\n}");
  std::vector<std::string> seen;
  ForEachView(
      body, [&](const View& view) { seen.push_back(view.buffer + (view.transposed ? "'" : "")); });
  EXPECT_THAT(seen, ElementsAre("Y", "X'", "Y'", "X", "Y"));
}

TEST(Walk, SubstitutesInEveryKindOfStatement) {
  const auto with = [](const std::string& x) {
    const std::string view = "Y@(" + x + ")[" + x + " +: " + x + " < " + x + ", 0 +: 1]";
    return Body("for i < " + x + " {\nif " + x + " {\nlet a = " + x + "\n} else {\nzero(Y[" + x +
                "])\n}\ncopy " + view + " <- " + view + "\nmatmul " + view + " = " + view + ", " +
                view + " order o\n}");
  };
  EXPECT_EQ(Substitute(with("x"), "x", 3), with("3"));
}

TEST(Walk, RewritesInnerStatementsFirst) {
  const auto twice = [](const Stmt& stmt) {
    const For* loop = stmt.As<For>();
    return loop != nullptr ? loop->body : Block{stmt, stmt};
  };
  EXPECT_EQ(RewriteStmts(Body("for i < 2 {\nzero Y\n}"), twice), Body("zero Y\nzero Y"));
}

TEST(Walk, FindsByName) {
  const Program program = Kernel("register r[1, 1]");
  const Step& step = program.steps[0];
  EXPECT_EQ(FindStep(program, "k"), &step);
  EXPECT_EQ(FindStep(program, "X"), nullptr);
  EXPECT_EQ(FindBuffer(program, step, "r"), step.buffers.data());
  EXPECT_EQ(FindBuffer(program, step, "Y"), program.outputs.data());
  EXPECT_EQ(FindGlobal(program, "r"), nullptr);
  EXPECT_EQ(ToString(WholeView(program.inputs[0], true)), "X'[0 +: n, 0 +: m]");
}

TEST(Launch, FollowsFromTheKernel) {
  const Step kernel = Kernel(R"(shared late[3, 11] stages 2 at 1024
    shared early[4, 8] at 0
    for i < m blocks {
      for j < n blocks {
        barrier()
        cp.async.commit()
      }
    })")
                          .steps[0];
  EXPECT_THAT(Grid(kernel), ElementsAre(Expr::Symbol("n"), Expr::Symbol("m")));
  EXPECT_EQ(Threads(kernel), 128);
  EXPECT_EQ(StageStride(kernel.buffers[0]), 64);
  EXPECT_EQ(SharedBytes(kernel), 1024 + 2 * 64 * 4);
  EXPECT_EQ(LeastArch(kernel), 80);
  EXPECT_EQ(LeastArch(Kernel("barrier()").steps[0]), 0);
}

TEST(Target, IsFoundByName) {
  EXPECT_EQ(Must(FindTarget("sm_86")).shared_bytes_per_block, 101376);
  EXPECT_EQ(Must(FindTarget("sm_90")).Name(), "sm_90");
  EXPECT_THAT(FindTarget("86"), FailsWith("unknown architecture `86`; known are sm_70, "));
}

TEST(Target, TheScarcestResourceLimitsResidentBlocks) {
  const Target target = Must(FindTarget("sm_86"));
  EXPECT_EQ(ResidentBlocks(target, 32, 16, 0), 16);
  EXPECT_EQ(ResidentBlocks(target, 512, 16, 0), 3);
  EXPECT_EQ(ResidentBlocks(target, 256, 128, 0), 2);
  EXPECT_EQ(ResidentBlocks(target, 256, 129, 0), 1);
  EXPECT_EQ(ResidentBlocks(target, 32, 16, 49 << 10), 2);
  EXPECT_EQ(ResidentBlocks(target, 32, 16, 50 << 10), 1);
  EXPECT_EQ(ResidentBlocks(target, 32, 16, 100 << 10), 0);
}

TEST(Problem, NamesItsShapesByOneNumber) {
  const Problem problem = LoraProblem();
  EXPECT_EQ(problem.SizesAt(3601), (Sizes{{"m", 3601}, {"n", 3601}, {"k", 3601}, {"r", 16}}));
  for (const Family& family : problem.families) {
    EXPECT_EQ(family.draws.size(), problem.root.inputs.size()) << family.name;
  }
}

TEST(Problem, OnlyTheMainGemmMakesAPlanGenerated) {
  const Problem problem = LoraProblem();
  for (size_t i = 0; i < problem.root.steps.size(); ++i) {
    Program program = problem.root;
    program.steps[i].executor = Executor::kKernel;
    EXPECT_EQ(GeneratesMainGemm(problem, program), program.steps[i].name == "main");
  }
}

}  // namespace
}  // namespace lora::ir
