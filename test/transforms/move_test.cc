#include "transforms/move.h"

#include "test/transforms/fixture.h"
#include "transforms/pipelining/pipeline.h"
#include "transforms/registry.h"

namespace lora::transforms {
namespace {

TEST(Move, PrintsJustTheArgumentsThatWereGiven) {
  EXPECT_EQ(ToString(kPipelinePass({"main"})), "pipeline(main)");
  EXPECT_EQ(ToString(kPipelinePass({"main"}, {.stages = 2})), "pipeline(main, stages=2)");
  EXPECT_EQ(ToString(kPipelinePass({"main", "up"}, {.async = false})),
            "pipeline(main, product=up, copies=registers)");
  EXPECT_EQ(ToString(WithAllArguments(kPipelinePass({"main"}, {.stages = 3}))),
            "pipeline(main, stages=3, copies=async)");
}

TEST(Move, IsReadAsTypedArguments) {
  const Move move = Must(ParseTrace("pipeline(main, copies=registers, product=up)"))[0];
  EXPECT_EQ(move.pass, &kPipelinePass);
  EXPECT_EQ(move.place.gemm, "up");
  EXPECT_EQ(*move.As<PipelineArgs>()->stages, 2);
  EXPECT_FALSE(*move.As<PipelineArgs>()->async);
}

TEST(Move, ReadsBackEveryWordOfEveryPass) {
  for (const Pass* pass : Passes()) {
    for (const Parameter& parameter : pass->parameters) {
      for (const std::string& word : parameter.words) {
        const MoveText text{pass->name, "main", {{parameter.name, word}}};
        EXPECT_EQ(Spell(Must(Resolve(text))), text);
      }
    }
  }
}

TEST(Move, OfAPassThatBreaksTheProgramIsAnError) {
  const PassOf<> careless({.name = "careless"}, [](ir::Program program, auto&&...) {
    program.inputs.pop_back();
    return program;
  });
  const absl::Status status = Apply(Gemm(), careless({"main"}), Sm(86)).status();
  EXPECT_TRUE(absl::IsInternal(status));
  EXPECT_THAT(std::string(status.message()),
              HasSubstr("careless(main): the pass broke the program: "));
}

}  // namespace
}  // namespace lora::transforms
