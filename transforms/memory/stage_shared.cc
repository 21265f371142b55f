#include "transforms/memory/stage_shared.h"

#include <utility>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/priors/estimates.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

ir::Layout TileLayout(const ir::View& operand, int along) {
  const int64_t rows = TileExtent(operand, ir::kRows);
  const int64_t cols = TileExtent(operand, ir::kCols);
  return along == ir::kCols ? ir::Layout::RowMajor(rows, cols)
                            : ir::Layout::RowMajor(cols, rows).Transposed();
}

Offer OfferLayouts(const ir::Program& program, const Place& place, const Context& context) {
  // A thread's FMAs want its rows of a as one vector. A tensor core's lanes take single elements.
  const ir::Matmul& product = *FindProduct(program, place);
  if (IsListed(*ir::FindStep(program, place.step), product)) {
    // A second ring cannot share the memory of one that producers fill.
    const double unstaged = context.target.specific ? 3 : 0.5;
    return {IsDeep(program, place, context) ? 0 : unstaged, {{1, {}}}};
  }
  const auto stored_by_rows = [&](const ir::View& operand) {
    const ir::Buffer* buffer = ir::FindGlobal(program, operand.buffer);
    return buffer != nullptr && ir::LayoutOf(*buffer, operand).ContiguousDim() == ir::kRows;
  };
  const double a_by_rows = stored_by_rows(product.a) ? 50 : product.instruction == "fma" ? 6 : 0.03;
  const int b_along = stored_by_rows(product.b) ? ir::kRows : ir::kCols;
  if (WantsWarpGroups(program, place, context)) {
    return {0, {{1, place.product.empty() ? Arguments{{"b", b_along}} : Arguments{{"tiles", 1}}}}};
  }
  const double unstaged = IsDeep(program, place, context) ? 0.01 : 0.2;
  return {
      unstaged,
      {{1, {{"a", ir::kCols}, {"b", b_along}}}, {a_by_rows, {{"a", ir::kRows}, {"b", b_along}}}}};
}

absl::StatusOr<Site> FindUnstaged(ir::Program& program, const Place& place) {
  LORA_ASSIGN_OR_RETURN(const Site site, FindSite(program, place));
  const ir::Matmul& product = site.matmul();
  LORA_RETURN_IF_ERROR(RequireLanes(program, *site.kernel, product));
  if (!product.accumulate || TileExtent(product.a, ir::kCols) == 0)
    return Refusal("needs tile_reduction first");
  if (!IsIn(ir::Space::kGlobal, program, *site.kernel, product.a))
    return Refusal("the operands are already staged");
  return site;
}

void StageThrough(const Site& site, const ir::View& a, const ir::View& b) {
  ir::Matmul product = site.matmul();
  const ir::Map copy_a = Copy(a, std::exchange(product.a, a));
  const ir::Map copy_b = Copy(b, std::exchange(product.b, b));
  const auto sync = [&](ir::SyncKind kind) { return ir::Sync{kind, {a.buffer, b.buffer}}; };
  site.path.back().Replace({sync(ir::SyncKind::kAcquire), copy_a, copy_b,
                            sync(ir::SyncKind::kCommit), sync(ir::SyncKind::kWait), product,
                            sync(ir::SyncKind::kRelease)});
}

}  // namespace

absl::StatusOr<ir::Program> StageShared(ir::Program program, const Place& place, int a_along,
                                        int b_along) {
  LORA_ASSIGN_OR_RETURN(const Site site, FindUnstaged(program, place));
  const ir::Matmul& product = site.matmul();
  const auto tile = [&](const ir::View& operand, const char* suffix, int along) {
    return Declare(program, *site.kernel,
                   {product.order + suffix, ir::Space::kShared, TileLayout(operand, along),
                    TypeOf(program, *site.kernel, operand)});
  };
  const ir::View a = tile(product.a, "_a_tile", a_along);
  StageThrough(site, a, tile(product.b, "_b_tile", b_along));
  return program;
}

absl::StatusOr<ir::Program> StageInFirstTiles(ir::Program program, const Place& place) {
  LORA_ASSIGN_OR_RETURN(const Site site, FindUnstaged(program, place));
  const ir::Step& kernel = *site.kernel;
  const ir::Matmul& first = *FindProduct(program, {place.step});
  const ir::Matmul& product = site.matmul();
  if (!IsIn(ir::Space::kShared, program, kernel, first.a) ||
      FindLocal(kernel, first.a.buffer)->layout.swizzle) {
    return Refusal("must come right after stage_shared of the first product");
  }
  if (product.out != first.out || product.instruction != first.instruction || first.energy) {
    return Refusal("the product does not continue the first one's sums; see accumulate");
  }
  if (const int64_t depth = TileExtent(first.a, ir::kCols);
      TileExtent(product.a, ir::kCols) != depth) {
    return Refusal("the first product's tiles have a depth of ", depth);
  }
  StageThrough(site, first.a, first.b);
  return program;
}

Pass StageSharedPass() {
  return {
      .name = "stage_shared",
      .phase = Phase::kMemory,
      .summary = "copy the operand tiles to shared memory, each contiguous along m, n or k",
      .per_product = true,
      .parameters = {{"a", "k", {"m", "k"}},
                     {"b", "n", {"k", "n"}},
                     {"tiles", "own", {"own", "first"}}},
      .offer = OfferLayouts,
      .apply = [](const ir::Program& program, const Place& place, const Arguments& with, auto&&) {
        if (with.at("tiles") == 1) return StageInFirstTiles(program, place);
        return StageShared(program, place, with.at("a"), with.at("b"));
      }};
}

}  // namespace lora::transforms
