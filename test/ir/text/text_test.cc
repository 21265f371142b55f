// The printer and the parser.

#include <ctime>
#include <fstream>
#include <random>
#include <sstream>
#include <string>

#include "ir/problem/problem.h"
#include "ir/scalar.h"
#include "ir/text/parse.h"
#include "ir/text/print.h"
#include "ir/verify/verify.h"
#include "ir/walk.h"
#include "test/support/programs.h"

namespace lora::ir {
namespace {

using test::FailsWith;
using test::IsOk;
using test::Must;
using testing::HasSubstr;

constexpr char kEveryConstruct[] = R"(program every v1 (m, k)
order main(m, k, m * 2)
assume k % 4 == 0 && main.chains <= 2
input W[m, k]
input bias[m:0, k:1]
output Y[m, m]
scratch T[m:1, k:m]
library first {
  matmul Y = W, T' order main
}
step second {
}
kernel third warps 8 resident 2 {
  shared tile[128, 16] swizzle(2, 2, 5) stages 3 at 0
  shared padded[16:132, 128:1] at 24576
  register acc[{4:8, 8:4 lane, 2:1 warp}, 4:1 lane]
  register scalar[{}, {}]
  for bm < (m + 127) / 128 blocks {
    let first = main.bounds[2 * bm]
    zero acc
    for kt < k / 16 unroll 2 {
      acquire tile, padded
      copy tile@(kt % 3) x4 <- W[bm * 128 +: 128 < m, kt * 16 +: 16 < k] x4 async
      commit tile
      wait tile pending 1
      if kt == 0 {
        matmul acc += tile@2, padded'[0 +: (k < 3), -1 +: min(k, 2) < m < k] order main using fma
      } else {
        map acc = acc + bias
      }
      release tile
    }
    for t < 256 threads {
      for i < 4 unrolled {
        if (t ^ 1) < 3 {
          cp.async.b128(tile[t * 4], W[first + i], main.bounds[i] < k)
        }
      }
      barrier()
    }
  }
}
step fourth {
  register rows[{8:1 listed, 32:1}, 32:1 lane] int
  only where bias[0 +: 2, 0 +: k]
  reduce max Y = W[0 +: m, 1 +: k / 2 by 2 < k] x2 * float(k) + float(m + 1)
  map Y = 3
  copy Y <- T using ldmatrix.x4
  matmul Y += W, T' order main using mma.m16n8k8.tf32 split tf32 planes whole steps 2 sumsq T[0 +: m, 0 +: m by 3] {
    high = tf32.away(whole)
    mma partial += high, whole
    sum = sum + partial
  }
  if bias[main.bounds[1]] && k < 2 {
  }
  compact Y slots 32 else T
  matmul Y += W, T' order main stagger 4
}
)";

std::string InStep(const std::string& body) {
  return "program p v1 (n)\ninput X[n, n]\nstep s {\n" + body + "\n}\n";
}

std::string Repeat(const std::string& text, int times) {
  std::string result;
  for (int i = 0; i < times; ++i) result += text;
  return result;
}

Expr RandomExpr(std::mt19937& random, int depth) {
  const auto op = static_cast<Op>(random() % (depth == 0 ? 2 : static_cast<int>(Op::kAnd) + 1));
  if (op == Op::kConstant) return static_cast<int64_t>(random() % 7) - 2;
  if (op == Op::kSymbol) return Expr::Symbol(random() % 2 == 0 ? "x4" : "min");
  Expr lhs = RandomExpr(random, depth - 1);
  if (op == Op::kLoad) return Expr::Load("main.bounds", lhs);
  return Expr::Binary(op, lhs, RandomExpr(random, depth - 1));
}

TEST(Text, EveryConstructComesBackAsWritten) {
  EXPECT_EQ(ToString(Must(Parse(kEveryConstruct))), kEveryConstruct);
}

TEST(Text, WordsOfMasksAndReductionsMeanTheirFields) {
  const Block body = Must(Parse(kEveryConstruct)).steps[3].body;
  const Expr k = Expr::Symbol("k");
  EXPECT_EQ(body[0].As<Mask>()->view.buffer, "bias");
  const Map& map = *body[1].As<Map>();
  EXPECT_EQ(map.reduce, Combiner::kMax);
  EXPECT_EQ(map.in[0].ranges[kCols], (Range{1, k / 2, k, 2}));
  EXPECT_EQ(map.formula.integers, (std::vector{k, Expr::Symbol("m") + 1}));
  EXPECT_EQ(body[3].As<Map>()->instruction, "ldmatrix.x4");
  EXPECT_EQ(body[4].As<Matmul>()->split->sumsq->buffer, "T");
  EXPECT_EQ(body[6].As<Compact>()->slots, 32);
  EXPECT_EQ(body[6].As<Compact>()->overflow.buffer, "T");
  EXPECT_EQ(body[7].As<Matmul>()->stagger, 4);
  EXPECT_EQ(body[5].As<If>()->condition.lhs(), Expr::Load("bias", Expr::Load("main.bounds", 1)));
}

TEST(Text, WordsMeanTheirFields) {
  const Program program = Must(Parse(kEveryConstruct));
  const Expr m = Expr::Symbol("m");
  const Expr k = Expr::Symbol("k");
  EXPECT_EQ(program.orders[0], (OrderSite{"main", m, k, m * 2}));
  EXPECT_EQ(program.inputs[1].layout, Layout::Strided({m, 0}, {k, 1}));
  EXPECT_EQ(program.steps[0].executor, Executor::kLibrary);
  EXPECT_EQ(program.steps[1].executor, Executor::kOpen);

  const Step& kernel = program.steps[2];
  EXPECT_EQ(kernel.warps, 8);
  EXPECT_EQ(kernel.resident_blocks, 2);
  const Layout swizzled{Layout::RowMajor(128, 16).dims, Swizzle{.bits = 2, .base = 2, .source = 5}};
  EXPECT_EQ(kernel.buffers[0], (Buffer{"tile", Space::kShared, swizzled, ElementType::kF32, 3, 0}));
  EXPECT_EQ(kernel.buffers[2].layout.dims[kRows],
            (std::vector<Mode>{{4, 8}, {8, 4, Axis::kLane}, {2, 1, Axis::kWarp}}));

  std::vector<LoopKind> loops;
  ForEach<For>(kernel.body, [&](const For& loop) { loops.push_back(loop.kind); });
  EXPECT_EQ(loops, (std::vector{LoopKind::kBlocks, LoopKind::kSerial, LoopKind::kThreads,
                                LoopKind::kUnrolled}));
  std::vector<SyncKind> syncs;
  ForEach<Sync>(kernel.body, [&](const Sync& sync) { syncs.push_back(sync.kind); });
  EXPECT_EQ(syncs, (std::vector{SyncKind::kAcquire, SyncKind::kCommit, SyncKind::kWait,
                                SyncKind::kRelease}));
}

TEST(Text, RootsRoundTrip) {
  const Program root = LoraProblem().root;
  EXPECT_THAT(ToString(root), HasSubstr("step down {\n  matmul T = B', X order down\n}\n"));
  EXPECT_EQ(Must(Parse(ToString(root))), root);
  for (const char* text : {test::kPlainGemm, test::kChainOfThree, test::kTransposedWithBias}) {
    EXPECT_EQ(ToString(Must(Parse(text))), text);
  }
}

TEST(Text, AnyExpressionRoundTripsInAnyPlace) {
  std::mt19937 random(1);
  const auto any = [&] { return RandomExpr(random, 3); };
  for (int i = 0; i < 200; ++i) {
    const View view{"X", {{{any(), any(), any()}, {any(), any()}}}, true, any(), 2};
    const Block body = {For{"i", any(), LoopKind::kUnrolled}, If{any()}, Let{"x", any()},
                        MapOf(view, view), Call{"wait", {{"", any()}, {"X", any()}}}};
    const Program program{
        .name = "p",
        .orders = {{"main", any(), any(), any()}},
        .assumptions = {any()},
        .inputs = {{.name = "X", .layout = Layout::RowMajor(any(), any())},
                   {.name = "Z", .layout = Layout::Strided({any(), any()}, {any(), any()})}},
        .steps = {{.name = "s", .body = body}}};
    ASSERT_EQ(Must(Parse(ToString(program))), program);
  }
}

TEST(Text, APartOnItsOwnSpellsOutWhatItCannotLookUp) {
  const Step step = Must(Parse(InStep("register r[n, n]\ncopy r <- X'"))).steps[0];
  EXPECT_EQ(ToString(step), "step s {\n  register r[n, n]\n  copy r <- X'[0 +: n, 0 +: n]\n}\n");
  EXPECT_EQ(ToString(step.body[0].As<Map>()->out), "r[0 +: n, 0 +: n]");
}

TEST(Text, SpacesCommentsAndBlankLinesAreFree) {
  EXPECT_EQ(Must(Parse("\n// A root.\nprogram p v1(n)\r\n\n\tinput X[n,n]\nstep s{ // Empty.\n}")),
            Must(Parse(InStep(""))));
}

TEST(Text, ErrorsSayWhereAndWhat) {
  const std::pair<std::string, const char*> cases[] = {
      {"", "line 1, column 1: expected `program`, found the end of the text"},
      {"program p v2 ()", "line 1, column 11: expected the format version `v1`, found `v2`"},
      {"program p v1 ()\nbuffer X", "line 2, column 1: expected a declaration or a step"},
      {InStep("") + "input Z[1, 1]", "expected `step`, `library` or `kernel`, found `input`"},
      {"program p v1 ()\nstep s {\n", "expected a statement or `}`, found the end of the text"},
      {InStep("let x = 1 +"),
       "line 4, column 12: expected an expression, found the end of the line"},
      {InStep("let x = 1 2"), "line 4, column 11: expected the end of the line, found `2`"},
      {InStep("let x = 9223372036854775808"), "expected a 64-bit integer"},
      {InStep("let x = \xff"), "found `\\xff`"},
      {InStep("for i < 2 unroll 4294967296 {\n}"), "expected a number from 0 to 2147483647"},
      {InStep("zero Z"), "no buffer is named Z"},
      {InStep("zero X[0, 1]"), "expected `+:`, found `,`"},
      {InStep("zero X xx"), "expected a width such as `x4`"},
      {InStep("matmul X <- X, X"), "expected `=` or `+=`"},
      {InStep("shared s[4:1, 4]"), "expected `:`, found `]`"},
  };
  for (const auto& [text, words] : cases) EXPECT_THAT(Parse(text), FailsWith(words));
  EXPECT_THAT(ParseExpr("a b"), FailsWith("expected the end of the expression"));
}

TEST(Text, ATruncatedStepIsAnError) {
  const std::string text = kEveryConstruct;
  for (size_t length = text.find("kernel") + 1; length < text.size() - 1; length += 3) {
    EXPECT_THAT(Parse(text.substr(0, length)), FailsWith("line ")) << length;
  }
}

TEST(Text, RefusesWhatIsTooLargeOrTooDeep) {
  EXPECT_THAT(Parse(std::string(kMaxTextBytes + 1, ' ')), FailsWith("the limit is 4194304"));
  const auto nested = [](int depth) {
    return std::array{"let x = " + Repeat("(", depth) + "1" + Repeat(")", depth),
                      "let x = 1" + Repeat(" + 1", depth),
                      Repeat("if 1 {\n", depth) + Repeat("}\n", depth)};
  };
  for (const std::string& body : nested(kMaxNesting)) EXPECT_THAT(Parse(InStep(body)), IsOk());
  for (const int depth : {kMaxNesting + 1, 50'000}) {
    for (const std::string& body : nested(depth)) {
      EXPECT_THAT(Parse(InStep(body)), FailsWith("nested more than 200 deep"));
    }
  }
}

TEST(Text, RefusesADimensionThatIsTooLargeOrHasTooManyModes) {
  const auto whole = [](const std::string& modes) {
    return Parse(InStep("shared s[{" + modes + "}, 1:1]\nzero s"));
  };
  EXPECT_THAT(whole("9223372036854775807:1, 2:1"), FailsWith("does not fit in 64 bits"));
  EXPECT_THAT(whole(Repeat("n:1, ", kMaxNesting - 1) + "n:1"), IsOk());
  EXPECT_THAT(whole(Repeat("n:1, ", 400'000) + "n:1"), FailsWith("more than 200 modes"));
}

TEST(Text, ManyViewsOfManyBuffersAreQuickToRead) {
  constexpr int kCount = 100'000;
  std::string body;
  for (int i = 0; i < kCount; ++i) body += "shared s" + std::to_string(100'000 + i) + "[1, 1]\n";
  const std::string text = InStep(body + Repeat("zero s199999\n", kCount));
  const std::clock_t began = std::clock();
  EXPECT_THAT(Parse(text), IsOk());
  EXPECT_LT(std::clock() - began, 5 * CLOCKS_PER_SEC);
}

TEST(Text, AnOperandThatStartsWithALoadStaysAnInteger) {
  const std::string text = InStep("  f((X[n]), (X[n] - 1), X[n], 1 + X[n], o.bounds[n])");
  const Program program = Must(Parse(text));
  EXPECT_EQ(program.steps[0].body[0].As<Call>()->operands[0].buffer, "");
  EXPECT_EQ(ToString(program), text);
}

TEST(Text, TheManualsProgramsAreValidAndPrintedAsShown) {
  std::ostringstream file;
  file << std::ifstream(LORA_SOURCE_DIR "/docs/ir.md").rdbuf();
  const std::string manual = file.str();
  int programs = 0;
  for (size_t at = 0; (at = manual.find("```\nprogram ", at)) != std::string::npos; ++programs) {
    at = manual.find('\n', at) + 1;
    const std::string text = manual.substr(at, manual.find("```", at) - at);
    const Program program = Must(Parse(text));
    EXPECT_THAT(Verify(program), IsOk());
    EXPECT_EQ(ToString(program), text);
  }
  EXPECT_GT(programs, 0);
}

}  // namespace
}  // namespace lora::ir
