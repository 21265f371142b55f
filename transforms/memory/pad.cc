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

Pass PadPass() {
  return {.name = "pad",
          .phase = Phase::kCopies,
          .summary = "lengthen the lines of the shared tiles, against bank conflicts",
          .per_product = true,
          .parameters = {{"a", "0"}, {"b", "0"}},
          .offer = [](const ir::Program& program, const Place& place,
                      const Context&) { return OfferAgainstConflicts(program, place, 1, Pad); },
          .apply = [](const ir::Program& program, const Place& place, const Arguments& with,
                      auto&&) { return Pad(program, place, with.at("a"), with.at("b")); }};
}

}  // namespace lora::transforms
