// Traces as people type, save and paste them.

#include "mcts/store/listing.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "emitter/module.h"
#include "mcts/store/files.h"
#include "test/mcts/support.h"
#include "test/support/status.h"
#include "transforms/lowering/lower.h"
#include "transforms/registry.h"

namespace lora::mcts {
namespace {

using test::FailsWith;
using test::Must;
using testing::ElementsAre;

class GivenTracesTest : public testing::Test {
 protected:
  absl::StatusOr<std::vector<GivenTrace>> FromFile(const std::string& text) const {
    EXPECT_THAT(ReplaceFile(folder_ / "file", text), test::IsOk());
    return ReadGivenTraces("@" + (folder_ / "file").string());
  }

  static std::vector<std::string> Texts(absl::StatusOr<std::vector<GivenTrace>> traces) {
    std::vector<std::string> texts;
    for (const GivenTrace& trace : Must(std::move(traces))) texts.push_back(ToString(trace.moves));
    return texts;
  }

  test::TemporaryFolder folder_;
};

TEST_F(GivenTracesTest, OneTraceInManyForms) {
  for (const char* text : {
           "\ufeffa(x); b(y, k=1)\r\n",
           "a(x);\u00a0b(y,\u00a0k=1)\u00a0\n",
           "# Title\r\ra(x); b(y, k=1)\r",
           "\n\t a(x) ;b( y , k = 1 ); \n\n",
           "a(x); b(y, k=1) # best; not c(z)\n",
           "// A note.\na(x); b(y, k=1);  // best\n// Another (2x).\n",
           "a(x);  # First.\n  # Then:\n  b(y,\n    k=1)\n",
           "//   trace: a(x);\n//          b(y, k=1)\n//   - d = 4096, unit: 1 ms\n",
           "// trace: a(x);\r\n// b(y,\r\n\r\n// k=1)",
           "trace: a(x);\n//          b(y, k=1)\n",
           "trace: a(x);\n       b(y, k=1)\n",
           "a(x);\n//          b(y, k=1)\n",
       }) {
    EXPECT_THAT(Texts(FromFile(text)), ElementsAre("a(x); b(y, k=1)")) << text;
    EXPECT_THAT(Texts(ReadGivenTraces(text)), ElementsAre("a(x); b(y, k=1)")) << text;
  }
}

TEST_F(GivenTracesTest, ALineOfAFileIsATraceButAnArgumentIsOnlyOne) {
  const std::string text = "  a(x);\n  b(y)\n// c(z)\n";
  EXPECT_THAT(Texts(FromFile(text)), ElementsAre("a(x)", "b(y)"));
  EXPECT_THAT(Texts(ReadGivenTraces(text)), ElementsAre("a(x); b(y)"));
}

TEST_F(GivenTracesTest, AnEmittedFileOrItsHeadGivesEachOfItsTracesOnce) {
  std::string lengthy = "a(x)";
  for (int i = 0; i < 30; ++i) absl::StrAppend(&lengthy, "; tile(main, m=", i, ", n=128)");
  const ir::Problem problem = ir::LoraProblem();
  emitter::Module module{.notes = {"Measured on a GPU (sm_90);"}};
  for (const std::string& trace : {lengthy, std::string("b(y)"), std::string(), lengthy}) {
    module.plans.push_back({.name = absl::StrCat("plan", module.plans.size()),
                            .mode = "fp32",
                            .lowered = problem.root,
                            .trace = trace,
                            .notes = {"d = 4096, unit: 1 ms"}});
  }
  const std::string file = Must(emitter::EmitModule(problem, module));
  const std::string head = file.substr(0, file.find("\n\n"));
  for (const std::string& text : {file, head, absl::StrReplaceAll(file, {{"\n", "\r\n"}})}) {
    EXPECT_THAT(Texts(FromFile(text)), ElementsAre(lengthy, "b(y)", ""));
  }
  EXPECT_THAT(Texts(FromFile(head + "\nc(z)")), ElementsAre(lengthy, "b(y)", "", "c(z)"));
}

// Its code starts with another line than other files' does.
TEST_F(GivenTracesTest, SoDoesAFileForHopper) {
  const std::string trace =
      "library(down); fuse(main); fuse(up); transpose(main); tile_blocks(main, m=128, n=64); "
      "tile_warps(main, m=16, n=64); tensor_cores(main); tile_reduction(main, k=32); "
      "tile_reduction(main, product=up); stage_shared(main, a=m, b=k); warp_groups(main); "
      "stage_registers(main); stage_registers(main, product=up); vectorize(main); specialise(main)";
  const ir::Problem problem = ir::LoraProblem();
  const ir::Target hopper = Must(ir::FindTarget("sm_90a"));
  const ir::Program scheduled =
      Must(transforms::Apply(problem.root, Must(transforms::ParseTrace(trace)), hopper));
  const std::string file = Must(emitter::EmitModule(
      problem, {.plans = {{"hopper", "tf32", Must(transforms::Lower(scheduled, hopper)), trace}}}));
  EXPECT_THAT(Texts(FromFile(file)), ElementsAre(trace));
}

TEST_F(GivenTracesTest, WhatIsWrongOrAmbiguousIsNamedByFileAndLine) {
  std::string semicolons;
  while (semicolons.size() < 4'000'000) semicolons += ";\n";
  const std::pair<std::string, const char*> mistakes[] = {
      {"a(x)\r\n\r\nb(y", "file:3: trace: expected"},
      {"a(x)\n;\n", "file:2: the trace has no move"},
      {"\n//   trace: a(x);\n", "file:2: the trace is cut short"},
      {"//   trace: a(x);\n//   trace: b(y)", "file:1: the trace is cut short"},
      {"//   trace: a(x); //   b(y)", "file:1: the trace is cut short"},
      {"a(x);\n// b(y)", "file:2: these moves may be a comment"},
      {"//          b(y)\n", "file holds no trace"},
      {std::string("\xFF\xFE"
                   "a\0(\0",
                   6),
       "file is not text in UTF-8"},
      {semicolons, "file:4097: more entries than the limit of 4096"},
      {std::string(100'000, ';'), "file:1: trace: it has 100000 bytes"}};
  for (const auto& [text, words] : mistakes) EXPECT_THAT(FromFile(text), FailsWith(words));
  EXPECT_THAT(ReadGivenTraces("// a(x)"), FailsWith("only a comment"));
}

}  // namespace
}  // namespace lora::mcts
