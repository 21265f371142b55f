#include "transforms/memory/swizzle.h"

#include <algorithm>
#include <bit>

#include "ir/status.h"
#include "transforms/support/distribution.h"
#include "transforms/support/tiles.h"

namespace lora::transforms {
namespace {

constexpr int kBankBits = 5;

absl::Status SwizzleTile(ir::Buffer& tile, int along, int run) {
  const auto line =
      static_cast<uint64_t>(ExtentOf(tile.layout.dims[along][0]) / ir::PerWord(tile.type));
  if (!std::has_single_bit(line) || !std::has_single_bit(static_cast<uint64_t>(run))) {
    return Refusal("lines of ", line, " and runs of ", run, " must be powers of two");
  }
  const int line_bits = std::countr_zero(line);
  const int run_bits = std::countr_zero(static_cast<uint64_t>(run));
  const int bits = std::min(line_bits, kBankBits) - run_bits;
  if (bits < 1) return Refusal("runs of ", run, " leave nothing to permute in lines of ", line);
  // Short lines share a sweep of the banks, and with it their permutation.
  const int word_bits = ir::Is16Bit(tile.type) ? 1 : 0;
  tile.layout.swizzle = {.bits = bits,
                         .base = word_bits + run_bits,
                         .source = word_bits + std::max(line_bits, kBankBits)};
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ir::Program> Swizzle(const ir::Program& program, const Place& place, int a, int b) {
  return ChangeSharedTiles(program, place, {a, b}, SwizzleTile);
}

const PassOf<SwizzleArgs> kSwizzlePass(
    {.name = "swizzle",
     .phase = Phase::kCopies,
     .summary = "permute runs of so many words in the shared tiles, against bank conflicts",
     .per_gemm = true,
     .parameters = {Number("a", &SwizzleArgs::a), Number("b", &SwizzleArgs::b)}},
    [](const ir::Program& program, const Place& place, const SwizzleArgs& with, const ir::Target&) {
      return Swizzle(program, place, *with.a, *with.b);
    });

}  // namespace lora::transforms
