#include "transforms/memory/stage_shared.h"

#include <utility>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"
#include "transforms/support/gemm.h"

namespace lora::transforms {
namespace {

ir::Layout TileLayout(const ir::View& operand, int along) {
  const int64_t rows = TileExtent(operand, ir::kRows);
  const int64_t cols = TileExtent(operand, ir::kCols);
  return along == ir::kCols ? ir::Layout::RowMajor(rows, cols)
                            : ir::Layout::RowMajor(cols, rows).Transposed();
}

absl::StatusOr<Site> FindUnstaged(ir::Program& program, const Place& place) {
  LORA_ASSIGN_OR_RETURN(Site site, FindSite(program, place));
  const ir::Matmul& gemm = site.matmul();
  LORA_RETURN_IF_ERROR(RequireLanes(program, *site.kernel, gemm));
  if (!IsTiled(gemm)) return Refusal("needs tile_reduction first");
  if (!IsIn(ir::Space::kGlobal, program, *site.kernel, gemm.a))
    return Refusal("the operands are already staged");
  return site;
}

void StageThrough(const Site& site, const ir::View& a, const ir::View& b) {
  ir::Matmul gemm = site.matmul();
  const ir::Map copy_a = Copy(a, std::exchange(gemm.a, a));
  const ir::Map copy_b = Copy(b, std::exchange(gemm.b, b));
  const auto sync = [&](ir::SyncKind kind) { return ir::Sync{kind, {a.buffer, b.buffer}}; };
  site.path.back().Replace({sync(ir::SyncKind::kAcquire), copy_a, copy_b,
                            sync(ir::SyncKind::kCommit), sync(ir::SyncKind::kWait), gemm});
  site.path.back().block->push_back(sync(ir::SyncKind::kRelease));
}

}  // namespace

absl::StatusOr<ir::Program> StageShared(ir::Program program, const Place& place, int a_along,
                                        int b_along) {
  LORA_ASSIGN_OR_RETURN(const Site site, FindUnstaged(program, place));
  const ir::Matmul& gemm = site.matmul();
  const auto tile = [&](const ir::View& operand, const char* suffix, int along) {
    return Declare(program, *site.kernel,
                   {gemm.order + suffix, ir::Space::kShared, TileLayout(operand, along),
                    TypeOf(program, *site.kernel, operand)});
  };
  const ir::View a = tile(gemm.a, "_a_tile", a_along);
  StageThrough(site, a, tile(gemm.b, "_b_tile", b_along));
  return program;
}

absl::StatusOr<ir::Program> StageInFirstTiles(ir::Program program, const Place& place) {
  LORA_ASSIGN_OR_RETURN(const Site site, FindUnstaged(program, place));
  const ir::Step& kernel = *site.kernel;
  const ir::Matmul& first = *FindGemm(program, {place.step});
  const ir::Matmul& gemm = site.matmul();
  if (!IsIn(ir::Space::kShared, program, kernel, first.a) ||
      FindLocal(kernel, first.a.buffer)->layout.swizzle) {
    return Refusal("must come right after stage_shared of the first GEMM");
  }
  if (gemm.out != first.out || gemm.instruction != first.instruction || Results(first).size() > 1) {
    return Refusal("the GEMM does not continue the first one's sums; see accumulate");
  }
  if (const int64_t depth = TileExtent(first.a, ir::kCols);
      TileExtent(gemm.a, ir::kCols) != depth) {
    return Refusal("the first GEMM's tiles have a depth of ", depth);
  }
  StageThrough(site, first.a, first.b);
  return program;
}

const PassOf<StageSharedArgs> kStageSharedPass(
    {.name = "stage_shared",
     .phase = Phase::kMemory,
     .summary = "copy the operand tiles to shared memory, each contiguous along m, n or k",
     .per_gemm = true,
     .parameters = {Word("a", &StageSharedArgs::a_along, {{"m", ir::kRows}, {"k", ir::kCols}}),
                    Word("b", &StageSharedArgs::b_along, {{"k", ir::kRows}, {"n", ir::kCols}}),
                    Word("tiles", &StageSharedArgs::in_first_tiles,
                         {{"own", false}, {"first", true}})}},
    [](const ir::Program& program, const Place& place, const StageSharedArgs& with,
       const ir::Target&) {
      if (*with.in_first_tiles) return StageInFirstTiles(program, place);
      return StageShared(program, place, *with.a_along, *with.b_along);
    });

}  // namespace lora::transforms
