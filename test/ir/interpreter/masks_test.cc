// The interpreter on what plans that choose their path are made of: masks, reductions, strided and
// broadcast views, and packed GEMMs.

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "ir/interpreter/interpret.h"
#include "test/support/programs.h"

namespace lora::ir {
namespace {

using test::FailsWith;
using test::IsOk;
using test::Must;
using test::SameBitsAs;
using testing::ElementsAre;
using testing::IsNan;

const std::vector<float> kX = {1, -2, 3, -4, -8, 7, -6, 5};

// Runs `steps` on the 2 by 4 matrix X, with Y zeroed. `flag` has one element for each half of a
// row, `rows` one for each row, and `top` just one.
absl::StatusOr<Tensors> RunSteps(const std::string& steps,
                                 const std::vector<float>& flag = {0, 0, 0, 0},
                                 const std::vector<float>& x = kX) {
  const Program program = Must(Parse(R"(program p v1 (m)
    input X[m, 4]
    input flag[m:2, {2:0, m:1}]
    output Y[m, 4]
    scratch rows[m:1, 1:0]
    scratch top[1:0, 1:0]
    scratch gaps[m:3, 1:0]
    library clear {
      zero Y
    }
    )" + steps));
  return InterpretKeepingScratch(program, {{{"m", 2}}}, {{"X", x}, {"flag", flag}});
}

std::string Open(const std::string& body) { return "step s {\n" + body + "\n}\n"; }
std::string Zeroed(const std::string& name) { return "library z {\nzero " + name + "\n}\n"; }
// Runs `body` as thread t of 32 in block b of 2.
std::string Threads(const std::string& body) {
  return "kernel k warps 1 {\nregister r[1, 1]\nfor b < 2 blocks {\nfor t < 32 threads {\n" + body +
         "\n}\n}\n}\n";
}

TEST(StridedViews, SkipCoordinatesAndStopAtTheLimit) {
  EXPECT_THAT(Must(RunSteps(Open("copy Y <- X[0 +: m, 1 +: 4 by 2 < 4]")))["Y"],
              ElementsAre(-2, -4, 0, 0, 7, 5, 0, 0));
  EXPECT_THAT(Must(RunSteps(Open("copy Y'[0 +: 2 by 3, 0 +: m] <- X'[0 +: 2, 0 +: m]")))["Y"],
              ElementsAre(1, 0, 0, -2, -8, 0, 0, 7));
  EXPECT_THAT(RunSteps(Open("zero Y[0 +: m, 0 +: 3 by 2]")), FailsWith("columns 0 to 4 of 4"));
}

TEST(BroadcastViews, HaveAnyExtentAlongTheBroadcastDimensionOnly) {
  const std::string fill = "copy rows <- X[0 +: m, 1 +: 1]\n";
  EXPECT_THAT(Must(RunSteps(Open(fill + "copy Y <- rows[0 +: m, 9 +: 4 < 12]")))["Y"],
              ElementsAre(-2, -2, -2, 0, 7, 7, 7, 0));
  EXPECT_THAT(RunSteps(Open("zero rows[0 +: 3, 0 +: 4]")), FailsWith("rows 0 to 2 of 2"));
  EXPECT_THAT(Must(RunSteps(Open("register r[m:1, 1:0]\ncopy r <- X[0 +: m, 0 +: 1]\n"
                                 "copy Y <- r[0 +: m, 0 +: 4]")))["Y"],
              ElementsAre(1, 1, 1, 1, -8, -8, -8, -8));
}

TEST(LibraryZero, ClearsTheWholeStorage) {
  EXPECT_THAT(Must(RunSteps(Zeroed("gaps")))["gaps"], ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(Must(RunSteps(Open("zero gaps")))["gaps"], ElementsAre(0, IsNan(), IsNan(), 0));
}

TEST(Reductions, KeepTheGreatestMagnitude) {
  const std::string scan = Open("reduce absmax rows[0 +: m, 0 +: 4] = X");
  EXPECT_THAT(Must(RunSteps(Zeroed("rows") + scan))["rows"], ElementsAre(4, 8));
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  EXPECT_THAT(Must(RunSteps(Zeroed("rows") + scan, {0, 0, 0, 0},
                            {NAN, kInfinity, 0, 0, 1, -kInfinity, 1, 1}))["rows"],
              ElementsAre(IsNan(), kInfinity));
  EXPECT_THAT(RunSteps(scan + "step t {\ncopy Y <- rows[0 +: m, 0 +: 4]\n}"),
              FailsWith("poisoned"));
}

TEST(Masks, ChooseTheOutputsOfAnOpenStep) {
  const std::string step = Open(
      "register r[m, 4]\nonly where flag\nmap r = X + X\ncopy Y <- r\n"
      "reduce absmax top[0 +: m, 0 +: 4] = X");
  Tensors some = Must(RunSteps(Zeroed("top") + step, {1, 0, -0.0f, NAN}));
  EXPECT_THAT(some["Y"], ElementsAre(2, -4, 0, 0, 0, 0, -12, 10));
  EXPECT_THAT(some["top"], ElementsAre(6));

  const std::string misfit = Open("only where flag\nzero Y[0 +: 1, 0 +: 4]");
  EXPECT_THAT(RunSteps(misfit, {1, 0, 0, 0}), FailsWith("not have the shape of the step's mask"));
  EXPECT_THAT(RunSteps(Open("only where flag\nzero Y[9 +: m, 0 +: 4]")), IsOk());
}

TEST(Masks, SkipWholeBlocks) {
  const auto kernel = [](int width) {
    return absl::Substitute(R"(kernel k {
      for i < m blocks {
        for j < 4 / $0 blocks {
          only where flag[i +: 1, j * $0 +: $0]
          copy Y[i +: 1, j * $0 +: $0] <- X[i +: 1, j * $0 +: $0]
        }
      }
    })",
                            width);
  };
  EXPECT_THAT(Must(RunSteps(kernel(2), {0, 1, 2, 0}))["Y"], ElementsAre(0, 0, 3, -4, -8, 7, 0, 0));
  EXPECT_THAT(Must(RunSteps(kernel(4), {0, 0, 1, 2}))["Y"], ElementsAre(0, 0, 0, 0, -8, 7, -6, 5));
  EXPECT_THAT(RunSteps(kernel(4), {0, 1, 0, 0}), FailsWith("varies over the block's tile"));
  EXPECT_THAT(RunSteps(Open("only where top")), FailsWith("is poisoned"));
}

TEST(LoadedConditions, TellZeroFromTheRest) {
  EXPECT_THAT(Must(RunSteps(Threads("let i = b * 4 + t\nif t < 4 && flag[i / 2] {\n"
                                    "load(r[0], X[i])\nstore(Y[i], r[0])\n}"),
                            {0.5, 0, -0.0f, NAN}))["Y"],
              ElementsAre(1, -2, 0, 0, 0, 0, -6, 5));
  EXPECT_THAT(RunSteps(Threads("let set = top[0]")), FailsWith("tests top[0], which is poisoned"));
  EXPECT_THAT(RunSteps(Threads("let set = flag[t]")),
              FailsWith("out of bounds: thread 4 tests flag[4]"));
  EXPECT_THAT(RunSteps(Threads("if Y[0] == 0 && t == 1 {\nr[0] = 0\nstore(Y[0], r[0])\n}")),
              FailsWith("thread 1 writes Y[0], which thread 0 read"));
}

TEST(Atomics, RaceOnlyWithPlainAccesses) {
  const auto run = [](const std::string& before, const std::string& after) {
    return RunSteps(Zeroed("top") + Threads("load(r[0], X[b * 4 + t % 4])\n" + before +
                                            "\natomic.max(top[0], r[0])\n" + after));
  };
  EXPECT_THAT(Must(run("", ""))["top"], ElementsAre(8));
  EXPECT_THAT(run("", "let set = top[0]"),
              FailsWith("thread 1 atomically updates top[0], which thread 0 read"));
  EXPECT_THAT(run("if t == 0 {\nstore(top[0], r[0])\n}", ""),
              FailsWith("thread 1 atomically updates top[0], which thread 0 wrote"));
  const std::string last = "barrier()\nif b == 1 && t == 0 {\n";
  EXPECT_THAT(run("", last + "load(r[0], top[0])\n}"),
              FailsWith("reads top[0], which thread 30 of block 0 updated atomically"));
  EXPECT_THAT(run("", last + "store(top[0], r[0])\n}"),
              FailsWith("writes top[0], which thread 30 of block 0 updated atomically"));
}

TEST(Formulas, GetTheirInputsAndIntegersInOrderAtBothLevels) {
  const auto formula = [](const char* a, const char* b) {
    return absl::StrCat(" = ", a, " * float(m * 50) - ", b, " * float(m + 1)\n");
  };
  const std::string threads =
      "kernel k warps 1 {\nregister r[1, 2]\nfor t < 32 threads {\nload.b64(r[0], X[0])\nr[0]" +
      formula("r[1]", "r[0]") + "if t == 0 {\nstore(top[0], r[0])\n}\n}\n}\n";
  for (const std::string& step :
       {Open("map top" + formula("X[0 +: 1, 1 +: 1]", "X[0 +: 1, 0 +: 1]")), threads}) {
    EXPECT_THAT(Must(RunSteps(step))["top"], ElementsAre(-203)) << step;
  }
}

TEST(SplitGemms, RunTheirStatementsOnceInEachInterval) {
  const Program program = Must(Parse(R"(program p v1 (k)
    order o(1, k, 1)
    input A[1, k]
    output sum[1, 1]
    output squares[1, 1]
    step s {
      zero sum
      zero squares
      matmul sum += A, A' order o packed split f16 planes high, low steps 1 sumsq squares {
        mma crossed += high, low
        mma straight += high, high
        sum = sum + straight - crossed
        sumsq = fma(sum, sum, sumsq)
      }
    })"));
  // High parts of 2 and low parts of 1. The second interval lacks its last word.
  std::vector<float> a(31);
  for (size_t i = 0; i < a.size(); ++i)
    a[i] = std::bit_cast<float>(i % 16 < 8 ? 0x40004000 : 0x3c003c00);
  EXPECT_THAT(Interpret(program, Must(OneChainCase(program, {{"k", 31}}, kFma)), {{"A", a}}),
              SameBitsAs(Tensors{{"sum", {68}}, {"squares", {32 * 32 + 68 * 68}}}));
}

TEST(SplitGemms, StartEachChainAtTheNextWholeLine) {
  const Program program = Must(Parse(R"(program p v1 ()
    order o(1, 96, 1)
    input A[1, 96]
    output sum[1, 1]
    output squares[1, 1]
    step s {
      zero squares
      matmul sum = A, A' order o packed split tf32 planes whole steps 4 sumsq squares {
        mma sum += whole, whole
        sumsq = fma(sum, sum, sumsq)
      }
    })"));
  const auto run = [&](const Order& order) {
    return Interpret(program, {.orders = {{"o", order}}}, {{"A", std::vector<float>(96, 1)}});
  };
  const auto sums = [](float a, float b, float c) {
    return Tensors{{"sum", {96}}, {"squares", {a * a + b * b + c * c}}};
  };
  EXPECT_THAT(run(test::MakeOrder(kFma, 96)), SameBitsAs(sums(32, 64, 96)));
  EXPECT_THAT(run(test::MakeOrder(kFma, 96, {0, 32})), SameBitsAs(sums(32, 32, 64)));
  EXPECT_THAT(run(test::MakeOrder(kFma, 96, {0, 33, 40})), SameBitsAs(sums(32, 64, 32)));
  EXPECT_THAT(run(Order()), FailsWith("no chains to follow"));
}

TEST(LibraryMasks, LetTheWholeStepRunIfAnyElementIsSet) {
  const std::string step = "library s {\nonly where flag\nmap Y = X + Y\nmap Y = X + Y\n}\n";
  EXPECT_THAT(Must(RunSteps(step))["Y"], testing::Each(0));
  EXPECT_THAT(Must(RunSteps(step, {0, 0, 1, 0}))["Y"], ElementsAre(2, -4, 6, -8, -16, 14, -12, 10));
}

// Only a move of bits leaves these as they are.
std::vector<float> SignallingNans() {
  std::vector<float> nans(128);
  for (uint32_t i = 0; i < nans.size(); ++i) nans[i] = std::bit_cast<float>(0x7f800001 + i);
  return nans;
}

absl::StatusOr<Tensors> RunWarp(const std::string& body) {
  return Interpret(
      Must(Parse("program p v1 ()\ninput X[32, 4]\noutput Y[32, 4]\nkernel k warps 1 {\n"
                 "shared s[32, 4] at 0\nregister r[32:1 lane, 4:1]\n" +
                 body + "\n}")),
      {}, {{"X", SignallingNans()}});
}

TEST(WarpWideMoves, AreACopyOfTilesAndAnExchangeAmongLanes) {
  const Tensors same = {{"Y", SignallingNans()}};
  EXPECT_THAT(RunWarp("copy s <- X\ncopy r <- s using ldmatrix.x4\ncopy Y <- r"), SameBitsAs(same));

  // Slot i of lane t is word t % 4 of row t / 4 of matrix i.
  const auto threads = [](const char* condition) {
    return absl::Substitute(R"(for t < 32 threads {
      load.b128(r[0], X[t * 4])
      store.b128(s[t * 4], r[0])
      barrier()
      if $0 {
        ldmatrix.x4(r[0], s[t * 4])
      }
      for i < 4 unrolled {
        store(Y[i * 32 + t], r[i])
      }
    })",
                            condition);
  };
  EXPECT_THAT(RunWarp(threads("1")), SameBitsAs(same));
  EXPECT_THAT(RunWarp(threads("t < 16")), FailsWith("deadlock"));
}

}  // namespace
}  // namespace lora::ir
