// What Hopper's TMA has to be told of a global buffer, to copy boxes between it and a
// shared one. All of it follows from the two layouts.

#ifndef IR_TENSOR_MAP_H_
#define IR_TENSOR_MAP_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"

namespace lora::ir {

// Each pair is along the contiguous dimension, and across it. Outside the extents lie zeros.
struct TensorMap {
  std::array<Expr, 2> extents;
  Expr stride;  // Between lines. It has to be whole vectors, as has a box's first coordinate.
  std::array<int64_t, 2> box;  // The first mode of each of the shared buffer's dimensions.
  bool swizzled;
};

// Refuses layouts that TMA cannot read or make.
absl::StatusOr<TensorMap> MapTensor(const Buffer& global, const Buffer& shared);

// The buffers of a TMA copy.
struct BoxOperands {
  std::string shared;
  std::string global;
};

// Nothing for any other call.
std::optional<BoxOperands> BoxOf(const Call& call);

}  // namespace lora::ir

#endif  // IR_TENSOR_MAP_H_
