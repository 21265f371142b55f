#include "transforms/memory/pad.h"

#include "transforms/support/tiles.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> Pad(const ir::Program& program, const Place& place, int a, int b) {
  return ChangeSharedTiles(program, place, {a, b}, [](ir::Buffer& tile, int along, int words) {
    ir::Expr& pitch = tile.layout.dims[1 - along][0].stride;
    pitch = pitch + words * ir::PerWord(tile.type);
    return absl::OkStatus();
  });
}

const PassOf<PadArgs> kPadPass(
    {.name = "pad",
     .phase = Phase::kCopies,
     .summary = "lengthen the lines of the shared tiles, against bank conflicts",
     .per_gemm = true,
     .parameters = {Number("a", &PadArgs::a), Number("b", &PadArgs::b)}},
    [](const ir::Program& program, const Place& place, const PadArgs& with, const ir::Target&) {
      return Pad(program, place, *with.a, *with.b);
    });

}  // namespace lora::transforms
