#include "transforms/memory/stage_result.h"

#include <utility>

#include "ir/ops/instruction.h"
#include "ir/status.h"
#include "ir/tensor_map.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"
#include "transforms/support/gemm.h"
#include "transforms/support/tiles.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> StageResult(ir::Program program, const std::string& step,
                                        ResultCopies copies, const ir::Target& target) {
  LORA_ASSIGN_OR_RETURN(const Site site, FindSite(program, {step}));
  ir::Step& kernel = *site.kernel;
  bool fed = true;
  ir::ForEach<ir::Matmul>(kernel.body,
                          [&](const ir::Matmul& each) { fed &= IsFed(program, kernel, each); });
  if (!fed) return Refusal("needs stage_registers of every GEMM first");
  const ir::Map last = LastStore(program, kernel);
  if (last.in.empty()) return Refusal("the result is reduced, and not stored");
  if (IsIn(ir::Space::kShared, program, kernel, last.in[0]))
    return Refusal("the result is already staged");
  if (last.out.width > 1) return Refusal("must come before vectorize");
  const ir::Buffer result = *ir::FindGlobal(program, last.out.buffer);
  const int64_t rows = TileExtent(last.out, ir::kRows);
  const int64_t cols = TileExtent(last.out, ir::kCols);
  if (ir::LayoutOf(result, last.out).ContiguousDim() != ir::kCols || rows % 8 != 0 ||
      cols % ir::PerLine(result.type) != 0) {
    return Refusal("needs a row-major result, in multiples of 8 x ", ir::PerLine(result.type));
  }

  ir::Map fill = last;
  fill.out = Declare(program, kernel,
                     {result.name + "_tile", ir::Space::kShared,
                      SwizzledBoxes(rows, cols, result.type), result.type});
  ir::Map store = Copy(last.out, fill.out);
  if (copies != ResultCopies::kThreads) {
    store.instruction = "tma.store";
    if (!target.Has(*ir::FindInstruction(store.instruction)))
      return Refusal(target.Name(), " has no TMA; sm_90a has");
    LORA_ASSIGN_OR_RETURN(const ir::TensorMap map, ir::MapTensor(result, kernel.buffers.back()));
    Assume(program, ir::Equal(map.stride % ir::PerVector(result.type), 0));
  }
  const auto sync = [&](ir::SyncKind kind, int pending = 0) {
    return ir::Sync{kind, {fill.out.buffer}, pending};
  };
  kernel.body = ir::RewriteStmts(kernel.body, [&](const ir::Stmt& stmt) -> ir::Block {
    if (stmt.As<ir::Map>() == nullptr || *stmt.As<ir::Map>() != last) return {stmt};
    return {sync(ir::SyncKind::kAcquire),
            fill,
            sync(ir::SyncKind::kCommit),
            sync(ir::SyncKind::kWait),
            store,
            sync(ir::SyncKind::kRelease, copies == ResultCopies::kTmaLate ? 1 : 0)};
  });
  return program;
}

const PassOf<StageResultArgs> kStageResultPass(
    {.name = "stage_result",
     .phase = Phase::kMemory,
     .summary = "store the result in whole lines, through shared memory",
     .serves = Serves::kDenseSteps,
     .parameters = {Word("copies", &StageResultArgs::copies,
                         {{"threads", ResultCopies::kThreads},
                          {"tma", ResultCopies::kTma},
                          {"tma_late", ResultCopies::kTmaLate}})}},
    [](const ir::Program& program, const Place& place, const StageResultArgs& with,
       const ir::Target& target) {
      return StageResult(program, place.step, *with.copies, target);
    });

}  // namespace lora::transforms
