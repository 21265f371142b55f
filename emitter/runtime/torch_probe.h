// Probes the order in which PyTorch sums a GEMM.

#ifndef EMITTER_RUNTIME_TORCH_PROBE_H_
#define EMITTER_RUNTIME_TORCH_PROBE_H_

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/mm.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "emitter/runtime/probe.h"
#include "ir/order.h"

namespace lora::runtime {

// The `rows` by `depth` matrix that starts with `crafted` and is zero below. Only a few numbers for
// each row travel to the device.
inline at::Tensor CraftOperand(const std::vector<CraftedRow>& crafted, int64_t rows, int64_t depth,
                               at::Device device) {
  std::vector<float> values(3 * rows);
  std::vector<int64_t> positions(2 * rows);
  for (size_t i = 0; i < crafted.size(); ++i) {
    values[3 * i] = crafted[i].fill;
    values[3 * i + 1] = crafted[i].first;
    values[3 * i + 2] = crafted[i].second;
    positions[2 * i] = crafted[i].position;
    positions[2 * i + 1] = std::min(crafted[i].position + 1, depth - 1);
  }
  const at::Tensor value = at::from_blob(values.data(), {rows, 3}, at::kFloat).to(device);
  const at::Tensor position = at::from_blob(positions.data(), {rows, 2}, at::kLong).to(device);
  at::Tensor operand = at::empty({rows, depth}, value.options());
  operand.copy_(value.narrow(1, 0, 1));
  // `first` goes in last, since it takes the place of a `second` that has no room.
  operand.scatter_(1, position.narrow(1, 1, 1), value.narrow(1, 2, 1));
  operand.scatter_(1, position.narrow(1, 0, 1), value.narrow(1, 1, 1));
  return operand;
}

// The order that the library takes for contiguous operands of these sizes, in the current math
// mode; see FindOrder. Waits for the device's current stream, and throws if memory runs out.
inline ir::Order ProbeOrder(int64_t rows, int64_t depth, int64_t cols, at::Device device) {
  if (std::min(rows, cols) < 1) return {};
  const at::TensorOptions options = at::TensorOptions(at::kFloat).device(device);
  // Crafting the operand that has more lines takes fewer GEMMs.
  const bool by_rows = rows >= cols;
  const int64_t lines = std::max(rows, cols);
  return FindOrder(lines, depth, [&](const std::vector<CraftedRow>& crafted) {
    const at::Tensor operand = CraftOperand(crafted, lines, depth, device);
    const at::Tensor gemm =
        by_rows ? at::mm(operand, at::empty({depth, cols}, options).fill_(1))
                : at::mm(at::empty({rows, depth}, options).fill_(1), operand.t().contiguous()).t();
    const at::Tensor column = gemm.select(1, 0).contiguous().cpu();
    const float* sums = column.data_ptr<float>();
    return std::vector<float>(sums, sums + crafted.size());
  });
}

}  // namespace lora::runtime

#endif  // EMITTER_RUNTIME_TORCH_PROBE_H_
