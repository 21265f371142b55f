#include "ir/tensor_map.h"

#include <optional>

#include "ir/ops/instruction.h"
#include "ir/status.h"

namespace lora::ir {

absl::StatusOr<TensorMap> MapTensor(const Buffer& global, const Buffer& shared) {
  constexpr int64_t kLongestSide = 256;
  const std::optional<int> from = global.layout.ContiguousDim();
  const std::optional<int> to = shared.layout.ContiguousDim();
  if (!from || global.layout.dims[kRows].size() != 1 || global.layout.dims[kCols].size() != 1 ||
      global.layout.IsBroadcast(1 - *from)) {
    return Refusal("`", global.name, "` is not a plain strided matrix");
  }
  if (global.type != shared.type) return Refusal("TMA cannot convert `", global.name, "`");
  if (!to || shared.layout.dims[1 - *to].empty()) {
    return Refusal("`", shared.name, "` has no lines");
  }
  const Mode& lines = shared.layout.dims[1 - *to][0];
  const std::array box = {*shared.layout.dims[*to][0].extent.constant(), *lines.extent.constant()};
  if (lines.stride != box[0] || box[0] % PerVector(shared.type) != 0 || box[0] > kLongestSide ||
      box[1] > kLongestSide) {
    return Refusal("`", shared.name, "` is not made of dense boxes, with sides of up to ",
                   kLongestSide);
  }
  const std::optional<Swizzle>& swizzle = shared.layout.swizzle;
  if (swizzle && (swizzle != LineSwizzle(shared.type) || box[0] != PerLine(shared.type))) {
    return Refusal("TMA swizzles only lines of ", kBanks, " words, in runs of 4");
  }
  return TensorMap{{global.layout.Extent(*from), global.layout.Extent(1 - *from)},
                   global.layout.dims[1 - *from][0].stride,
                   box,
                   swizzle.has_value()};
}

std::optional<BoxOperands> BoxOf(const Call& call) {
  const std::vector<OperandSpec>& specs = FindInstruction(call.instruction)->operands;
  for (size_t i = 1; i < specs.size(); ++i) {
    if (specs[i].kind == OperandKind::kTensor) {
      return BoxOperands{call.operands[i - 1].buffer, call.operands[i].buffer};
    }
  }
  return std::nullopt;
}

}  // namespace lora::ir
