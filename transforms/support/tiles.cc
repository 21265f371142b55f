#include "transforms/support/tiles.h"

#include <algorithm>

#include "ir/ops/instruction.h"
#include "ir/status.h"
#include "ir/tensor_map.h"
#include "ir/walk.h"
#include "transforms/support/distribution.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

absl::Status CheckTmaCanFill(const ir::Program& program, const ir::Step& kernel,
                             const ir::Buffer& tile) {
  absl::Status status;
  ir::ForEach<ir::Map>(kernel.body, [&](const ir::Map& copy) {
    const ir::Instruction* op = ir::FindInstruction(copy.instruction);
    if (copy.out.buffer == tile.name && op != nullptr && op->effect == ir::Effect::kTensorCopy)
      status.Update(ir::MapTensor(*ir::FindGlobal(program, copy.in[0].buffer), tile).status());
  });
  return status;
}

// The only statement that writes `buffer`, if that is a copy which no later pass has touched.
ir::Map* PlainCopyTo(ir::Step& kernel, const std::string& buffer) {
  std::vector<ir::Map*> writers;
  ir::ForEach<ir::Map>(kernel.body, [&](ir::Map& map) {
    if (map.out.buffer == buffer) writers.push_back(&map);
  });
  if (writers.size() != 1 || FindLocal(kernel, buffer)->stages > 1) return nullptr;
  ir::Map* copy = writers[0];
  return IsCopy(*copy) && copy->instruction.empty() && copy->in[0].width == 1 ? copy : nullptr;
}

}  // namespace

absl::Status LayOutAccumulators(
    ir::Step& kernel,
    const std::function<absl::StatusOr<ir::Layout>(const ir::Layout&)>& distribute) {
  // Until threads are chosen, a kernel has no other buffers in registers.
  for (ir::Buffer& buffer : kernel.buffers) {
    if (buffer.space != ir::Space::kRegister) continue;
    LORA_ASSIGN_OR_RETURN(buffer.layout, distribute(buffer.layout));
  }
  return absl::OkStatus();
}

bool HasHeavyElements(const ir::Step& step) { return Gemms(step).empty() && !step.buffers.empty(); }

void ShrinkTile(int& m, int& n, int most) {
  while (int64_t{m} * n > most) (m > n ? m : n) /= 2;
}

absl::StatusOr<std::array<WarpTiling, 2>> FindWarpTiling(const ir::Layout& accumulator) {
  if (accumulator.Count(ir::Axis::kLane) > 1) return Refusal("the lanes are already chosen");
  std::array<WarpTiling, 2> tiling;
  for (int dim : {ir::kRows, ir::kCols}) {
    const std::vector<ir::Mode>& modes = accumulator.dims[dim];
    if (modes.back().axis != ir::Axis::kWarp) return Refusal("needs tile_warps first");
    tiling[dim] = {ExtentOf(modes.front()), modes.back()};
  }
  return tiling;
}

std::array<std::string, 2> SharedTiles(const ir::Program& program, const Place& place) {
  const ir::Matmul* gemm = FindGemm(program, place);
  if (gemm == nullptr) return {};
  const ir::Step& kernel = *ir::FindStep(program, place.step);
  const auto source_of = [&](ir::View view) {
    for (bool moved = true; moved && IsIn(ir::Space::kRegister, program, kernel, view);) {
      moved = false;
      ir::ForEach<ir::Map>(kernel.body, [&](const ir::Map& map) {
        for (const ir::View& in : map.in) {
          if (moved || map.out.buffer != view.buffer) return;
          moved = IsCopy(map) || IsIn(ir::Space::kShared, program, kernel, in);
          if (moved) view = in;
        }
      });
    }
    return IsIn(ir::Space::kShared, program, kernel, view) ? view.buffer : "";
  };
  return {source_of(gemm->a), source_of(gemm->b)};
}

absl::StatusOr<WayToRegisters> FindWayOfA(const ir::Program& program, const Site& site) {
  ir::Step& kernel = *site.kernel;
  const ir::View& a = site.matmul().a;
  if (!IsIn(ir::Space::kRegister, program, kernel, a))
    return Refusal("needs stage_registers first");
  const ir::Map* load = PlainCopyTo(kernel, a.buffer);
  if (load != nullptr && IsIn(ir::Space::kGlobal, program, kernel, load->in[0]))
    return Refusal("needs stage_shared first");
  ir::Map* fetch = load == nullptr ? nullptr : PlainCopyTo(kernel, load->in[0].buffer);
  if (fetch == nullptr || !IsIn(ir::Space::kGlobal, program, kernel, fetch->in[0]))
    return Refusal("must come right after stage_registers");
  ir::Block& body = *site.path.back().block;
  const auto loading =
      std::ranges::find(body, load, [](const ir::Stmt& stmt) { return stmt.As<ir::Map>(); });
  return WayToRegisters{fetch, load, {&body, static_cast<size_t>(loading - body.begin())}};
}

std::vector<std::string> GemmsOfRing(const ir::Program& program, const Place& place) {
  std::vector<std::string> orders = Gemms(*ir::FindStep(program, place.step));
  std::erase_if(orders, [&](const std::string& order) {
    return SharedTiles(program, {place.step, order}) != SharedTiles(program, place);
  });
  return orders;
}

ir::Layout SwizzledBoxes(int64_t lines, int64_t length, ir::ElementType type) {
  const int line = ir::PerLine(type);
  ir::Layout layout = ir::Layout::RowMajor(lines, line);
  if (length > line) layout.dims[ir::kCols].push_back({length / line, lines * line});
  layout.swizzle = ir::LineSwizzle(type);
  return layout;
}

absl::StatusOr<ir::Program> ChangeSharedTiles(
    ir::Program program, const Place& place, std::array<int, 2> amounts,
    const std::function<absl::Status(ir::Buffer& tile, int along, int words)>& change) {
  LORA_ASSIGN_OR_RETURN(const Site site, FindSite(program, place));
  const std::array<std::string, 2> tiles = SharedTiles(program, place);
  for (int operand : {0, 1}) {
    if (tiles[operand].empty()) return Refusal("needs stage_shared first");
    if (amounts[operand] == 0) continue;
    // Otherwise the vectors that the tile is read in would lose their alignment.
    if (amounts[operand] % 4 != 0) return Refusal(amounts[operand], " is not a multiple of 4");
    ir::Buffer& buffer = *FindLocal(*site.kernel, tiles[operand]);
    const ir::Layout& tile = buffer.layout;
    if (tile.swizzle || tile.Span() != tile.Extent(ir::kRows) * tile.Extent(ir::kCols)) {
      return Refusal("`", tiles[operand], "` is already padded or swizzled");
    }
    LORA_RETURN_IF_ERROR(
        change(buffer, tile.ContiguousDim().value_or(ir::kCols), amounts[operand]));
    LORA_RETURN_IF_ERROR(CheckTmaCanFill(program, *site.kernel, buffer));
  }
  return program;
}

int64_t AccumulatorRegisters(const ir::Step& kernel) {
  if (const auto* compact = ir::FindFirst<ir::Compact>(kernel.body)) {
    if (compact->panel == 1)
      return 3 * compact->slots;  // Sums, rows, and about as many terms of b.
    return 3 * compact->slots * compact->panel / ir::kWarpSize / 2;  // A row for every two sums.
  }
  int64_t elements = 0;
  ir::ForEach<ir::Matmul>(kernel.body, [&](const ir::Matmul& matmul) {
    const int64_t tile = TileExtent(matmul.out, ir::kRows) * TileExtent(matmul.out, ir::kCols);
    elements = std::max(elements, tile * std::ssize(Results(matmul)));
  });
  return kernel.warps == 0 ? 0 : elements / kernel.warps / ir::kWarpSize;
}

std::array<int64_t, 2> BlockTile(const ir::Step& kernel) {
  std::array<int64_t, 2> tile{};
  ir::ForEachView(kernel.body, [&](const ir::View& view) {
    if (tile[0] == 0) tile = {TileExtent(view, ir::kRows), TileExtent(view, ir::kCols)};
  });
  return tile;
}

ir::Map LastStore(const ir::Program& program, const ir::Step& kernel) {
  ir::Map last;
  ir::ForEach<ir::Map>(kernel.body, [&](const ir::Map& map) {
    if (!map.reduce && IsIn(ir::Space::kGlobal, program, kernel, map.out)) last = map;
  });
  return last;
}

}  // namespace lora::transforms
