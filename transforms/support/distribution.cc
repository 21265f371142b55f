#include "transforms/support/distribution.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

using ir::Axis;
using ir::Layout;
using ir::Mode;

// Slot modes come out with a stride of 0, and neighbouring ones as one.
std::vector<Mode> ThreadPattern(const std::vector<Mode>& modes) {
  std::vector<Mode> pattern;
  for (const Mode& mode : modes) {
    if (mode.axis != Axis::kOffset) {
      pattern.push_back(mode);
    } else if (!pattern.empty() && pattern.back().axis == Axis::kOffset) {
      pattern.back().extent = pattern.back().extent * mode.extent;
    } else {
      pattern.push_back({mode.extent, 0});
    }
  }
  return pattern;
}

// The inverse of Layout::Locate. `position` is a slot, a lane and a warp, in the order of Axis.
ir::Expr Coordinate(const std::vector<Mode>& modes, const std::array<ir::Expr, 4>& position) {
  ir::Expr coordinate = 0;
  int64_t weight = 1;
  for (const Mode& mode : modes) {
    coordinate =
        position[static_cast<int>(mode.axis)] / mode.stride % mode.extent * weight + coordinate;
    weight *= ExtentOf(mode);
  }
  return coordinate;
}

// A warp reads `reach` elements of each of several lines. A thread's further accesses go along the
// line, where their addresses differ by constants.
absl::StatusOr<Layout> SideBySide(const ir::View& source, int along, int64_t reach, int warps) {
  const int across = 1 - along;
  const int64_t vectors = TileExtent(source, along) / source.width;
  const int64_t lines = TileExtent(source, across);

  int64_t lanes_along = std::gcd(std::gcd(vectors, reach / source.width), ir::kWarpSize);
  lanes_along = std::max(lanes_along, ir::kWarpSize / std::gcd<int64_t>(lines, ir::kWarpSize));
  const int64_t lanes_across = ir::kWarpSize / lanes_along;
  if (vectors == 0 || lines == 0 || vectors % lanes_along != 0) {
    return Refusal("cannot distribute a tile of `", source.buffer, "` with ", lines, " lines of ",
                   vectors, " accesses to 32 lanes");
  }
  const int64_t warps_across = std::gcd<int64_t>(warps, lines / lanes_across);
  const int64_t warps_along = std::gcd(warps / warps_across, vectors / lanes_along);

  std::array<std::vector<Mode>, 2> modes;
  modes[along] = {{source.width, 0},
                  {lanes_along, 1, Axis::kLane},
                  {warps_along, warps_across, Axis::kWarp},
                  {vectors / lanes_along / warps_along, 0}};
  modes[across] = {{lanes_across, lanes_along, Axis::kLane},
                   {warps_across, 1, Axis::kWarp},
                   {lines / lanes_across / warps_across, 0}};
  return Repeat({}, modes, along);
}

}  // namespace

Layout Tidy(Layout layout) {
  for (auto& modes : layout.dims) {
    std::erase_if(modes, [](const Mode& mode) { return mode.extent == 1; });
  }
  return layout;
}

absl::StatusOr<Layout> Truncate(Layout layout, int dim, int64_t extent) {
  const int64_t whole = *layout.Extent(dim).constant();
  if (extent == whole) return layout;
  Mode& last = layout.dims[dim].back();
  const int64_t period = last.axis == Axis::kOffset ? whole / ExtentOf(last) : whole;
  if (extent == 0 || extent % period != 0) {
    return Refusal("threads repeat every ", period, dim == ir::kRows ? " rows" : " columns",
                   ", which does not divide ", extent);
  }
  last.extent = extent / period;
  return Tidy(layout);
}

absl::StatusOr<Layout> LayoutOfPart(const ir::Buffer& buffer, const ir::View& view) {
  Layout layout = ir::LayoutOf(buffer, view);
  for (int dim : {ir::kRows, ir::kCols}) {
    LORA_ASSIGN_OR_RETURN(layout, Truncate(layout, dim, TileExtent(view, dim)));
  }
  return layout;
}

std::vector<Mode> Beyond(const std::vector<Mode>& modes, int64_t extent) {
  auto rest = modes.begin();
  for (int64_t covered = 1; covered < extent; ++rest) covered *= ExtentOf(*rest);
  return {rest, modes.end()};
}

Layout Repeat(Layout atom, const std::array<std::vector<Mode>, 2>& outer, int first_dim) {
  int64_t slots = atom.Count(Axis::kOffset);
  for (int dim : {first_dim, 1 - first_dim}) {
    for (Mode mode : outer[dim]) {
      if (mode.axis == Axis::kOffset) {
        mode.stride = slots;
        slots *= ExtentOf(mode);
      }
      atom.dims[dim].push_back(mode);
    }
  }
  return Tidy(atom);
}

bool SameThreads(const Layout& a, const Layout& b) {
  return ThreadPattern(a.dims[ir::kRows]) == ThreadPattern(b.dims[ir::kRows]) &&
         ThreadPattern(a.dims[ir::kCols]) == ThreadPattern(b.dims[ir::kCols]);
}

int64_t SlotCount(const Layout& layout, int dim) {
  int64_t count = 1;
  for (const Mode& mode : layout.dims[dim])
    count *= mode.axis == Axis::kOffset ? ExtentOf(mode) : 1;
  return count;
}

ir::Expr SlotCoordinate(const Layout& layout, int dim, const ir::Expr& index) {
  ir::Expr coordinate = 0;
  ir::Expr rest = index;
  int64_t weight = 1;
  for (const Mode& mode : layout.dims[dim]) {
    if (mode.axis == Axis::kOffset) {
      coordinate = rest % mode.extent * weight + coordinate;
      rest = rest / mode.extent;
    }
    weight *= ExtentOf(mode);
  }
  return coordinate;
}

ir::Expr CoordinateOfSlot(const Layout& layout, int dim, const ir::Expr& slot) {
  return Coordinate(layout.dims[dim], {slot, 0, 0});
}

ir::Expr ThreadCoordinate(const Layout& layout, int dim, const ir::Expr& warp,
                          const ir::Expr& lane) {
  return Coordinate(layout.dims[dim], {0, lane, warp});
}

absl::StatusOr<Layout> Distribute(const ir::Program& program, const ir::Step& kernel,
                                  const ir::Map& map) {
  std::optional<Layout> held;
  for (const ir::View& view : ViewsOf(map)) {
    const ir::Buffer& buffer = *ir::FindBuffer(program, kernel, view.buffer);
    if (buffer.space != ir::Space::kRegister) continue;
    LORA_ASSIGN_OR_RETURN(const Layout layout, LayoutOfPart(buffer, view));
    if (held && !SameThreads(*held, layout)) {
      return Refusal("other threads hold `", view.buffer, "` than the rest of its map");
    }
    held = layout;
  }
  if (held) return *held;

  const auto contiguous_dim = [&](const ir::View& view) {
    return ContiguousDim(program, kernel, view).value_or(ir::kCols);
  };
  const ir::View& source = map.in.empty() ? map.out : map.in[0];
  const int along = contiguous_dim(source);
  constexpr int64_t kSector = 8;
  const ir::Buffer& out = *ir::FindBuffer(program, kernel, map.out.buffer);
  if (map.out.width > source.width) {
    return SideBySide(map.out, contiguous_dim(map.out), kSector, kernel.warps);
  }
  int64_t reach = ir::PerLine(TypeOf(program, kernel, source));
  if (map.reduce) {
    // Every lane along a line would update its reduction.
    if (SharesAddress(out, map.out, along)) reach = kSector * source.width;
  } else if (contiguous_dim(map.out) != along) {
    // Transposed stores spread over the banks only so far, and should fill sectors in global
    // memory.
    reach = out.space == ir::Space::kShared ? kSector : kSector / 2;
  }
  return SideBySide(source, along, reach, kernel.warps);
}

int SourceDim(const ir::Program& program, const ir::Step& step) {
  std::optional<int> along;
  ir::ForEach<ir::Map>(step.body, [&](const ir::Map& map) {
    if (along || map.in.empty() || !IsIn(ir::Space::kGlobal, program, step, map.in[0])) return;
    along = ContiguousDim(program, step, map.in[0]);
  });
  return along.value_or(ir::kCols);
}

absl::StatusOr<Layout> LanesAlong(int along, int m, int n) {
  const int width = std::gcd(std::gcd(m * n / ir::kWarpSize, 4), along == ir::kRows ? m : n);
  const ir::View tile{.buffer = "registers", .ranges = {{{0, m}, {0, n}}}, .width = width};
  return SideBySide(tile, along, int64_t{ir::kWarpSize} * width, /*warps=*/1);
}

std::vector<ir::View> ViewsOf(const ir::Map& map) {
  std::vector<ir::View> views = map.in;
  views.insert(views.begin(), map.out);
  return views;
}

}  // namespace lora::transforms
