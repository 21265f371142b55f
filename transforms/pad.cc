#include "transforms/pad.h"

#include "transforms/support/tiles.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> Pad(const ir::Program& program, const Place& place, int a, int b) {
  return ChangeSharedTiles(program, place, {a, b}, [](ir::Layout& tile, int along, int padding) {
    ir::Expr& pitch = tile.dims[1 - along][0].stride;
    pitch = pitch + padding;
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
