#include "transforms/lowering/synchronise.h"

#include "absl/strings/str_cat.h"
#include "ir/walk.h"
#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

// The loops around tiles, the copies to shared memory, the GEMMs, and the calls between them.
std::string Outline(const ir::Block& block) {
  std::string text;
  for (const ir::Stmt& stmt : block) {
    if (const auto* loop = stmt.As<ir::For>()) {
      const bool shown = loop->kind != ir::LoopKind::kBlocks && loop->variable != "kk";
      absl::StrAppend(&text, shown ? loop->variable + " { " : "", Outline(loop->body),
                      shown ? "} " : "");
    } else if (const auto* branch = stmt.As<ir::If>()) {
      text += Outline(branch->then);
    } else if (const auto* map = stmt.As<ir::Map>()) {
      if (map->out.buffer.ends_with("_a_tile")) text += "fill ";
    } else if (const auto* call = stmt.As<ir::Call>()) {
      text += call->instruction.substr(call->instruction.rfind('.') + 1);
      for (const ir::Operand& operand : call->operands) text += ir::ToString(operand.index);
      text += " ";
    } else if (stmt.As<ir::Matmul>() != nullptr) {
      text += "use ";
    }
  }
  return text;
}

std::string Synchronised(const ir::Program& program, const std::string& trace = "") {
  return Outline(Synchronise(After(program, trace).steps.back()).body);
}

TEST(Synchronise, ARingOfOneStageNeedsTwoBarriersForEachTile) {
  EXPECT_EQ(Synchronised(GemmUpTo("stage_registers")), "kt { barrier fill barrier use } ");
}

TEST(Synchronise, APipelineNeedsOne) {
  EXPECT_EQ(Synchronised(GemmUpTo("pipeline")),
            "stage { fill commit } kt { wait1 barrier fill use commit } ");
  EXPECT_EQ(Synchronised(GemmUpTo("stage_registers"), "pipeline(main, copies=registers)"),
            "stage { fill } kt { barrier use fill } ");
  EXPECT_EQ(Synchronised(GemmUpTo("pipeline"), "prefetch(main)"),
            "stage { fill commit } wait1 barrier kt { fill use commit wait1 barrier use } ");
}

TEST(Synchronise, TheNextChainWaitsForTheReadersOfTheLast) {
  EXPECT_EQ(Synchronised(GemmUpTo("tile_threads"), R"(
                split_chains(main) tile_reduction(main) stage_shared(main) stage_registers(main)
                pipeline(main))"),
            "chain { barrier stage { fill commit } kt { wait0 barrier fill use commit } } ");
}

TEST(Synchronise, AKernelWithoutSharedMemoryNeedsNone) {
  EXPECT_EQ(Synchronised(GemmUpTo("tile_reduction"), "stage_registers(main)"), "kt { use } ");
}

// One copy of `lowered` for each call of `instruction`, which lacks that call.
std::vector<ir::Program> WithoutEach(const ir::Program& lowered, const std::string& instruction) {
  std::vector<ir::Program> mutants;
  for (int nth = 0;; ++nth) {
    const ir::Program mutant = WithoutCall(lowered, instruction, nth);
    if (mutant == lowered) return mutants;
    mutants.push_back(mutant);
  }
}

TEST(Synchronise, EveryBarrierWaitAndCommitIsNeeded) {
  // The second chain starts where it must refill the stage that the first one read last.
  for (const auto& [overlap, second_chain, calls] :
       {std::tuple{"pipeline(main, stages=3)", 36, 7},
        {"pipeline(main, stages=2) prefetch(main)", 30, 9},
        {"pipeline(main, stages=2, copies=registers)", 36, 4}}) {
    const ir::Case values = WithChains(Ragged(ir::kFma, {{"k", 67}}), "main", {0, second_chain});
    const ir::Program lowered = Lowered(After(Lora(), absl::StrCat(R"(
        fuse(main) fuse(up) tile_blocks(main, m=32, n=32) tile_warps(main, m=16, n=32)
        tile_threads(main, m=4, n=4) split_chains(main, total=shared)
        tile_reduction(main, k=8) stage_shared(main) stage_registers(main)
        tile_reduction(main, product=up, k=8) stage_shared(main, product=up)
        stage_registers(main, product=up))",
                                                                   overlap)));
    ASSERT_TRUE(SameBits(Lora(), lowered, values));
    int mutants = 0;
    for (const char* instruction : {"barrier", "cp.async.wait", "cp.async.commit"}) {
      for (const ir::Program& mutant : WithoutEach(lowered, instruction)) {
        EXPECT_THAT(test::RunOnRandomInputs(mutant, values), FailsWith("race in shared memory"))
            << overlap << " without " << instruction << ", mutant " << mutants;
        ++mutants;
      }
    }
    EXPECT_EQ(mutants, calls) << overlap;
  }
}

}  // namespace
}  // namespace lora::transforms
