#include "transforms/support/distribution.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "ir/walk.h"
#include "test/transforms/fixture.h"

namespace lora::transforms {
namespace {

ir::Layout RegisterLayout(const std::string& text) {
  return Must(ir::Parse("program p v1 (m)\nkernel main {\nregister r" + text + "\n}\n"))
      .steps[0]
      .buffers[0]
      .layout;
}

// Goes through every thread's slots, and expects each element once, where Locate puts it.
void ExpectEachElementOnce(const ir::Layout& layout, int64_t rows, int64_t cols) {
  std::set<std::pair<int64_t, int64_t>> seen;
  const int64_t slot_cols = SlotCount(layout, ir::kCols);
  for (int thread = 0; thread < layout.Count(ir::Axis::kWarp) * ir::kWarpSize; ++thread) {
    const int warp = thread / ir::kWarpSize;
    const int lane = thread % ir::kWarpSize;
    for (int64_t slot = 0; slot < SlotCount(layout, ir::kRows) * slot_cols; ++slot) {
      const ir::Expr row = ThreadCoordinate(layout, ir::kRows, warp, lane) +
                           SlotCoordinate(layout, ir::kRows, slot / slot_cols);
      const ir::Expr col = ThreadCoordinate(layout, ir::kCols, warp, lane) +
                           SlotCoordinate(layout, ir::kCols, slot % slot_cols);
      ASSERT_EQ(layout.Locate({row, col}, ir::Axis::kWarp), warp);
      ASSERT_EQ(layout.Locate({row, col}, ir::Axis::kLane), lane);
      ASSERT_TRUE(*row.constant() < rows && *col.constant() < cols);
      ASSERT_TRUE(seen.emplace(*row.constant(), *col.constant()).second);
    }
  }
  EXPECT_EQ(seen.size(), rows * cols);
}

// Who copies the tile of a to shared memory, in blocks of m x 32 with warps of 16 x 32.
ir::Layout CopiersOfA(int m, int k, const std::string& along, const std::string& global) {
  const ir::Program program =
      After(Gemm(), absl::StrCat("tile_blocks(main, n=32, m=", m, ") tile_warps(main, m=16, n=32)",
                                 "tile_threads(main, m=4, n=4) tile_reduction(main, k=", k, ")",
                                 "stage_shared(main, a=", along, ") stage_registers(main)",
                                 "vectorize(main, global=", global, ")"));
  ir::Layout layout;
  ir::ForEach<ir::Map>(program.steps[0].body, [&](const ir::Map& map) {
    if (map.out.buffer == "main_a_tile") layout = Must(Distribute(program, program.steps[0], map));
  });
  return layout;
}

TEST(Distribution, LanesCopySideBySide) {
  EXPECT_EQ(ir::ToString(CopiersOfA(32, 32, "k", "all")),
            "[{4:8 lane, 2:1 warp, 4:4}, {4:1, 8:1 lane}]");
  // A transposing copy keeps to 8 elements of a line.
  EXPECT_EQ(ir::ToString(CopiersOfA(32, 32, "m", "none")),
            "[{4:8 lane, 2:1 warp, 4:4}, {8:1 lane, 4:1}]");
}

TEST(Distribution, ACopyCoversItsTileOnce) {
  for (const int m : {16, 48, 64}) {
    for (const int k : {8, 24, 64}) {
      for (const char* global : {"none", "all"}) {
        ExpectEachElementOnce(CopiersOfA(m, k, "k", global), m, k);
        ExpectEachElementOnce(CopiersOfA(m, k, "m", global), m, k);
      }
    }
  }
}

TEST(Distribution, AnAccumulatorCoversItsTileOnce) {
  for (const std::string lanes : {"tile_threads(main, m=8, n=4)", "tensor_cores(main)"}) {
    const ir::Program program =
        After(Gemm(), "tile_blocks(main, m=64, n=96) tile_warps(main, m=32, n=32)" + lanes);
    ExpectEachElementOnce(program.steps[0].buffers[0].layout, 64, 96);
  }
}

TEST(Distribution, RepeatNumbersNewSlotsAfterTheAtoms) {
  const ir::Layout atom = RegisterLayout("[8:4 lane, {2:1, 4:1 lane}]");
  const std::array<std::vector<ir::Mode>, 2> outer = {{{{2, 0}, {1, 0}}, {{3, 0}}}};
  EXPECT_EQ(ir::ToString(Repeat(atom, outer, ir::kCols)),
            "[{8:4 lane, 2:6}, {2:1, 4:1 lane, 3:2}]");
  EXPECT_EQ(ir::ToString(Repeat(atom, outer, ir::kRows)),
            "[{8:4 lane, 2:2}, {2:1, 4:1 lane, 3:4}]");
}

TEST(Distribution, TruncateCutsOnlyTheOutermostSlots) {
  const ir::Layout layout = RegisterLayout("[{8:4 lane, 4:1}, 4:1 lane]");
  EXPECT_EQ(ir::ToString(Must(Truncate(layout, ir::kRows, 16))), "[{8:4 lane, 2:1}, 4:1 lane]");
  EXPECT_THAT(Truncate(layout, ir::kRows, 12), FailsWith("threads repeat every 8 rows"));
  EXPECT_THAT(Truncate(layout, ir::kCols, 2), FailsWith("threads repeat every 4 columns"));
}

TEST(Distribution, SameThreadsIgnoresHowSlotsAreNumbered) {
  const ir::Layout layout = RegisterLayout("[{4:1, 8:4 lane}, 4:1 lane]");
  EXPECT_TRUE(SameThreads(layout, RegisterLayout("[{2:2, 2:1, 8:4 lane}, 4:1 lane]")));
  EXPECT_FALSE(SameThreads(layout, RegisterLayout("[{8:4 lane, 4:1}, 4:1 lane]")));
  EXPECT_FALSE(SameThreads(layout, RegisterLayout("[{4:1, 8:1 lane}, 4:8 lane]")));
}

}  // namespace
}  // namespace lora::transforms
