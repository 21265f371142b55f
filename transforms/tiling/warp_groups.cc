#include "transforms/tiling/warp_groups.h"

#include <bit>

#include "ir/ops/instruction.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/distribution.h"
#include "transforms/support/edit.h"
#include "transforms/support/gemm.h"
#include "transforms/support/tiles.h"

namespace lora::transforms {
namespace {

// Lays `tile` out as copies of the instruction's operand, back to back.
absl::Status TileWith(const ir::Layout& operand, ir::Layout& tile) {
  if (tile.ContiguousDim() != operand.ContiguousDim())
    return Refusal("`wgmma` reads words of b only along k");
  std::array<std::vector<ir::Mode>, 2> copies;
  for (const int dim : {ir::kRows, ir::kCols}) {
    const int64_t whole = *tile.Extent(dim).constant();
    const int64_t part = *operand.Extent(dim).constant();
    if (whole % part != 0)
      return Refusal("a tile's ", whole, " elements are not a multiple of ", part);
    copies[dim] = {{whole / part, 0}};
  }
  tile = Repeat(operand, copies, ir::kRows);
  return absl::OkStatus();
}

// TMA, which will make the copies to the GEMM's tiles, can round only to nearest even.
void RoundAsTheyAreCopied(const ir::Program& program, ir::Step& kernel, const ir::Matmul& gemm) {
  if (AssumedArithmetic(program, gemm.order) != ir::kTf32Even) return;
  for (const ir::View& tile : {gemm.a, gemm.b}) {
    if (!LacksRounding(program, kernel, gemm, tile)) continue;
    ir::ForEach<ir::Map>(kernel.body, [&](ir::Map& copy) {
      if (copy.out.buffer == tile.buffer)
        copy.formula = Rounded(copy.in[0], ir::kTf32Even).formula();
    });
  }
}

}  // namespace

int MostGroupColumns(const GemmTraits& traits) {
  constexpr int kRegisters = 192;
  return static_cast<int>(std::bit_floor<unsigned>(2 * kRegisters / traits.sums));
}

absl::StatusOr<ir::Program> UseWarpGroups(ir::Program program, const std::string& step,
                                          const ir::Target& target) {
  LORA_ASSIGN_OR_RETURN(const Site site, FindSite(program, {step}));
  ir::Step& kernel = *site.kernel;
  ir::Matmul& gemm = site.matmul();
  const std::vector<std::string> orders = GemmsOfRing(program, {step});
  for (const std::string& order : orders) {
    if (!IsIn(ir::Space::kShared, program, kernel, FindGemm(program, {step, order})->a)) {
      return Refusal("needs stage_shared first, and must come before stage_registers");
    }
    if (AssumedArithmetic(program, order) != AssumedArithmetic(program, gemm.order))
      return Refusal("GEMMs that share tiles must round alike");
  }
  if (IsForWarpGroups(gemm)) return Refusal("the GEMM is already the warp groups'");
  const ir::Instruction* mma = ir::FindInstruction(gemm.instruction);
  if (mma == nullptr || mma->threads == 1) return Refusal("needs tensor_cores first");
  const GemmTraits traits = TraitsOf(program, kernel, gemm);
  if (traits.needs_registers) {
    return Refusal("`wgmma` cannot split its operands on their way");
  }
  const int64_t n = TileExtent(gemm.out, ir::kCols);
  const ir::ElementType type = TypeOf(program, kernel, gemm.b);
  // Only operands of 16 bits need not lie along k.
  const auto along = [&](const ir::View& tile, int k) {
    return ir::Is16Bit(type) ? ContiguousDim(program, kernel, tile).value_or(k) : k;
  };
  const int a_along = along(gemm.a, ir::kCols);
  const ir::Instruction* op = ir::FindWgmma(mma->factor, n, along(gemm.b, ir::kRows), a_along);
  if (op == nullptr) return Refusal("no `wgmma` computes ", n, " columns");
  if (n > MostGroupColumns(traits)) {
    return Refusal("a thread's registers hold the sums of at most ", MostGroupColumns(traits),
                   " columns");
  }
  if (!target.Has(*op)) return Refusal(target.Name(), " has no `wgmma`; sm_90a has");

  const ir::Layout& accumulator = FindLocal(kernel, gemm.out.buffer)->layout;
  if (kernel.warps % ir::kWarpsInGroup != 0 || SlotCount(accumulator, ir::kCols) * 4 != n) {
    return Refusal("the warps must come in fours, and each take whole rows");
  }
  RoundAsTheyAreCopied(program, kernel, gemm);
  if (LacksRounding(program, kernel, gemm, gemm.b))
    return Refusal("neither `wgmma` nor TMA can round b that way, so it needs pack_operands to");
  LORA_RETURN_IF_ERROR(
      TileWith(FragmentOf(*op, 2, type), FindLocal(kernel, gemm.b.buffer)->layout));
  ir::Layout& a_tile = FindLocal(kernel, gemm.a.buffer)->layout;
  if (a_tile.ContiguousDim() == a_along) {
    LORA_RETURN_IF_ERROR(TileWith(FragmentOf(*op, 1, type), a_tile));
  } else {
    a_tile = SwizzledBoxes(TileExtent(gemm.a, ir::kCols), TileExtent(gemm.a, ir::kRows), type)
                 .Transposed();
  }
  for (const std::string& order : orders) {
    LORA_ASSIGN_OR_RETURN(const Site sharing, FindSite(program, {step, order}));
    ir::Matmul started = sharing.matmul();
    started.instruction = op->name;
    ir::Block replacement = {started};
    if (!traits.own_arithmetic) replacement.push_back(ir::Await{started.out.buffer});
    sharing.path.back().Replace(replacement);
  }
  return program;
}

const PassOf<> kWarpGroupsPass({.name = "warp_groups",
                                .phase = Phase::kMemory,
                                .summary = "compute by wgmma, from swizzled shared tiles (sm_90a)"},
                               [](const ir::Program& program, const Place& place, NoArgs,
                                  const ir::Target& target) {
                                 return UseWarpGroups(program, place.step, target);
                               });

}  // namespace lora::transforms
