// The interpreter on tile operations.

#include "ir/interpreter/interpret.h"

#include <string>

#include "ir/numerics/arithmetic.h"
#include "ir/problem/problem.h"
#include "test/support/programs.h"

namespace lora::ir {
namespace {

using test::FailsWith;
using test::MakeOrder;
using test::Must;
using test::RunOnRandomInputs;
using test::SameBitsAs;
using testing::ElementsAre;
using testing::Not;

Case CaseOf(const Program& program, const Sizes& sizes) {
  return Must(OneChainCase(program, sizes, kFma));
}

// Runs a kernel on X = [[1, 2, 3], [4, 5, 6]], and gives Y, which has the same shape.
absl::StatusOr<std::vector<float>> RunKernel(const std::string& body) {
  const Program program =
      Must(Parse("program p v1 ()\ninput X[2, 3]\noutput Y[2, 3]\nkernel k {\n" + body + "\n}"));
  const absl::StatusOr<Tensors> outputs = Interpret(program, {}, {{"X", {1, 2, 3, 4, 5, 6}}});
  if (!outputs.ok()) return outputs.status();
  return outputs->at("Y");
}

TEST(Interpret, ComputesTheLoraRoot) {
  const Program root = LoraProblem().root;
  const Tensors inputs = {{"W", {1, 2, 3, 4}}, {"X", {5, 6, 7, 8}}, {"A", {1, -1}}, {"B", {2, 1}}};
  // W X = [[19, 22], [43, 50]] and Bᵀ X = [17, 20].
  EXPECT_THAT(Interpret(root, CaseOf(root, {{"m", 2}, {"n", 2}, {"k", 2}, {"r", 1}}), inputs),
              SameBitsAs(Tensors{{"Y", {36, 42, 26, 30}}}));
}

TEST(Interpret, ComputesAChainOfThreeGemms) {
  const Program chain = Must(Parse(test::kChainOfThree));
  const Case values = CaseOf(chain, {{"m", 1}, {"k", 2}, {"p", 1}, {"q", 2}, {"n", 1}});
  EXPECT_THAT(
      Interpret(chain, values, {{"A", {1, 2}}, {"B", {3, 4}}, {"C", {1, 2}}, {"D", {5, 6}}}),
      SameBitsAs(Tensors{{"Y", {187}}}));
}

TEST(Interpret, TransposesAndRepeatsARowOfStrideZero) {
  const Program biased = Must(Parse(test::kTransposedWithBias));
  const Case values = CaseOf(biased, {{"m", 3}, {"n", 2}, {"k", 2}});
  const Tensors inputs = {{"A", {1, 2, 3, 4, 5, 6}}, {"B", {1, 0, 0, 1}}, {"bias", {10, 20}}};
  EXPECT_THAT(Interpret(biased, values, inputs),
              SameBitsAs(Tensors{{"Y", {11, 24, 12, 25, 13, 26}}}));
}

TEST(Interpret, SumsAGemmInItsOrder) {
  const Program gemm = Must(Parse(test::kPlainGemm));
  const auto sum = [&](const Order& order) {
    const Case values{{{"m", 1}, {"n", 1}, {"k", 4}}, {{"main", order}}};
    return Must(Interpret(gemm, values, {{"A", {0x1p24f, 0, 1, 1}}, {"B", {1, 1, 1, 1}}}))["C"];
  };
  EXPECT_THAT(sum(MakeOrder(kFma, 4)), ElementsAre(0x1p24f));
  EXPECT_THAT(sum(MakeOrder(kFma, 4, {0, 2})), ElementsAre(0x1p24f + 2));
}

TEST(Interpret, ARaggedPipelinedKernelKeepsOneChainAndIgnoresOthers) {
  const Program root = Must(Parse(test::kPlainGemm));
  const Program tiled = Must(Parse(R"(program gemm v1 (m, n, k)
    order main(m, k, n)
    input A[m, k]
    input B[k, n]
    output C[m, n]
    kernel main {
      shared a[4, 8] stages 2
      register acc[4, 4]
      for bm < (m + 3) / 4 blocks {
        for bn < (n + 3) / 4 blocks {
          zero acc
          copy a <- A[bm * 4 +: 4 < m, 0 +: 8 < k] async
          commit a
          for kt < (k + 7) / 8 {
            copy a@((kt + 1) % 2) <- A[bm * 4 +: 4 < m, kt * 8 + 8 +: 8 < k] async
            commit a
            wait a pending 1
            matmul acc += a@(kt % 2), B[kt * 8 +: 8 < k, bn * 4 +: 4 < n] order main
          }
          copy C[bm * 4 +: 4 < m, bn * 4 +: 4 < n] <- acc
        }
      }
    })"));
  Case values = CaseOf(root, {{"m", 6}, {"n", 9}, {"k", 21}});
  for (const Arithmetic arithmetic : {kFma, kTf32Even, kTf32Away}) {
    values.orders["main"] = MakeOrder(arithmetic, 21);
    const Tensors one_chain = Must(RunOnRandomInputs(root, values));
    values.orders["main"] = MakeOrder(arithmetic, 21, {0, 10});
    EXPECT_THAT(RunOnRandomInputs(tiled, values), SameBitsAs(one_chain));
    EXPECT_THAT(Must(RunOnRandomInputs(root, values)), Not(SameBitsAs(one_chain)));
  }
}

TEST(Interpret, LimitsZeroReadsAndDropWrites) {
  EXPECT_THAT(Must(RunKernel("copy Y <- X[1 +: 2 < 2, 0 +: 3 < 2]")),
              ElementsAre(4, 5, 0, 0, 0, 0));
  EXPECT_THAT(Must(RunKernel("copy Y <- X\nzero Y[0 +: 9 < 1, 1 +: 9 < 3]")),
              ElementsAre(1, 0, 0, 4, 5, 6));
}

TEST(Interpret, TakesOneBranchOfAnIf) {
  EXPECT_THAT(Must(RunKernel(R"(for i < 2 {
      let other = 1 - i
      if i == 0 {
        copy Y[i +: 1, 0 +: 3] <- X[other +: 1, 0 +: 3]
      } else {
        zero Y[i +: 1, 0 +: 3]
      }
    })")),
              ElementsAre(4, 5, 6, 0, 0, 0));
}

TEST(Interpret, ReportsATileOutOfBounds) {
  EXPECT_THAT(RunKernel("for b < 2 blocks {\ncopy Y <- X[b +: 2, 0 +: 3]\n}"),
              FailsWith("step k, block b = 1: `X[b +: 2, 0 +: 3]` is out of bounds: it takes rows "
                        "1 to 2 of 2"));
  EXPECT_THAT(RunKernel("copy Y <- X[0 +: 2, -1 +: 3 < 3]"), FailsWith("columns -1 to 1 of 3"));
  EXPECT_THAT(RunKernel("shared s[2, 3] stages 2\nfor i < 3 {\nzero s@(i)\n}"),
              FailsWith("i = 2: `s@(i)[0 +: 2, 0 +: 3]` is out of bounds: there is no stage 2"));
}

TEST(Interpret, ReportsAPoisonedOutput) {
  EXPECT_THAT(RunKernel("zero Y[0 +: 2, 0 +: 2]"), FailsWith("the output Y[0, 2] is poisoned"));
  EXPECT_THAT(RunKernel("register r[2, 3]\nmap Y = X + r"), FailsWith("Y[0, 0] is poisoned"));
}

TEST(Interpret, PoisonSurvivesTheTensorCore) {
  const Program program = Must(Parse(R"(program p v1 ()
    order o(1, 8, 1)
    input X[1, 8]
    output Y[1, 1]
    scratch S[8, 1]
    step s {
      matmul Y = X, S order o
    })"));
  EXPECT_THAT(RunOnRandomInputs(program, Must(OneChainCase(program, {}, kTf32Even))),
              FailsWith("poisoned"));
}

TEST(Interpret, BlocksShareNoLocalMemory) {
  EXPECT_THAT(RunKernel(R"(shared s[2, 3]
    for b < 2 blocks {
      if b == 0 {
        copy s <- X
      }
      copy Y <- s
    })"),
              FailsWith("poisoned"));
}

TEST(Interpret, HoldsAnAsyncCopyBackUntilItsWait) {
  const auto after = [](const std::string& syncs) {
    return RunKernel("shared s[2, 3]\nzero s\ncopy s <- X async\n" + syncs + "\ncopy Y <- s");
  };
  for (const char* enough : {"commit s\nwait s", "commit s\ncommit s\nwait s pending 1",
                             "cp.async.commit()\ncp.async.wait(0)\nbarrier()"}) {
    EXPECT_THAT(Must(after(enough)), ElementsAre(1, 2, 3, 4, 5, 6)) << enough;
  }
  for (const char* too_little : {"", "commit s", "wait s", "commit s\nwait s pending 1"}) {
    EXPECT_THAT(after(too_little), FailsWith("poisoned")) << too_little;
  }
}

TEST(Interpret, RefusesABadCall) {
  Program gemm = Must(Parse(test::kPlainGemm));
  const Sizes sizes = {{"m", 2}, {"n", 2}, {"k", 2}};
  const Case values = CaseOf(gemm, sizes);
  const Tensors inputs = test::RandomInputs(gemm, values);
  const auto with_order = [&](const Order& order) {
    return Interpret(gemm, {sizes, {{"main", order}}}, inputs);
  };
  EXPECT_THAT(Interpret(gemm, {}, inputs), FailsWith("the case lacks the size m"));
  EXPECT_THAT(Interpret(gemm, {{{"m", 0}}}, inputs), FailsWith("the size m is 0"));
  EXPECT_THAT(Interpret(gemm, {sizes}, inputs), FailsWith("the case lacks the order main"));
  EXPECT_THAT(with_order(MakeOrder(kFma, 3)), FailsWith("sums 3 terms, but the GEMM has 2"));
  EXPECT_THAT(with_order(MakeOrder(kFma, 2, {0, 5})), FailsWith("do not ascend"));
  EXPECT_THAT(Interpret(gemm, values, {}), FailsWith("the input A is missing"));
  EXPECT_THAT(Interpret(gemm, values, {{"A", {1}}}), FailsWith("its layout spans 4"));

  gemm.assumptions.push_back(Must(ParseExpr("k % 4 == 0")));
  EXPECT_THAT(Interpret(gemm, values, inputs), FailsWith("`k % 4 == 0` does not hold"));
  gemm.outputs.clear();
  EXPECT_THAT(Interpret(gemm, values, inputs), FailsWith("no buffer is named C"));
}

}  // namespace
}  // namespace lora::ir
