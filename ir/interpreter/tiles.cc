#include "ir/interpreter/tiles.h"

#include <algorithm>
#include <span>

#include "ir/arithmetic.h"
#include "ir/instruction.h"
#include "ir/status.h"
#include "ir/text/print.h"
#include "ir/walk.h"

namespace lora::ir::interpreter {

// A view whose expressions have their values.
struct TileMachine::Tile {
  float* data = nullptr;
  std::array<int64_t, 2> extents = {};
  std::array<std::span<const int64_t>, 2> offsets;  // Of the coordinates below the limit.

  // Calls `visit` on each element inside the limits, with its index in a row-major copy.
  template <typename Visit>
  void ForEachElement(const Visit& visit) const {
    for (size_t i = 0; i < offsets[kRows].size(); ++i) {
      for (size_t j = 0; j < offsets[kCols].size(); ++j) {
        visit(data[offsets[kRows][i] + offsets[kCols][j]], i * extents[kCols] + j);
      }
    }
  }

  std::vector<float> Read() const {
    std::vector<float> copy(extents[kRows] * extents[kCols]);
    ForEachElement([&](float element, size_t index) { copy[index] = element; });
    return copy;
  }

  Tile Transposed() const {
    return {data, {extents[kCols], extents[kRows]}, {offsets[kCols], offsets[kRows]}};
  }
};

absl::StatusOr<Offsets> OffsetsOf(const Layout& layout, const Case& values) {
  Offsets offsets;
  for (const int dim : {kRows, kCols}) {
    offsets[dim] = {0};
    for (const Mode& mode : layout.dims[dim]) {
      LORA_ASSIGN_OR_RETURN(const int64_t extent, Evaluate(mode.extent, values));
      LORA_ASSIGN_OR_RETURN(const int64_t stride, Evaluate(mode.stride, values));
      if (extent < 1 || stride < 0) {
        return Invalid(ToString(layout), " has a mode of extent ", extent, " and stride ", stride);
      }
      const std::vector<int64_t> lower = std::exchange(offsets[dim], {});
      for (int64_t digit = 0; digit < extent; ++digit) {
        for (const int64_t offset : lower) offsets[dim].push_back(digit * stride + offset);
      }
    }
  }
  return offsets;
}

void TileMachine::StartBlock() {
  in_flight_ = {};
  locals_.clear();
}

void TileMachine::Wait(int64_t pending) {
  in_flight_.Wait(pending, [](const auto& write) { *write.first = write.second; });
}

absl::StatusOr<TileMachine::Tile> TileMachine::Resolve(const View& view, const Sizes& variables) {
  const auto value = [&](const Expr& expr) { return Evaluate(expr, values_, variables); };
  const Buffer& buffer = *FindBuffer(program_, step_, view.buffer);
  const bool global = buffer.space == Space::kGlobal;
  if (!offsets_.contains(buffer.name)) {
    const Layout logical =
        Layout::RowMajor(buffer.layout.Extent(kRows), buffer.layout.Extent(kCols));
    LORA_ASSIGN_OR_RETURN(offsets_[buffer.name],
                          OffsetsOf(global ? buffer.layout : logical, values_));
  }
  const Offsets& offsets = offsets_[buffer.name];
  const size_t elements = offsets[kRows].size() * offsets[kCols].size();
  std::vector<float>& storage = (global ? globals_ : locals_)[buffer.name];
  if (storage.empty()) storage.assign(elements * buffer.stages, kPoison);

  LORA_ASSIGN_OR_RETURN(const int64_t stage, value(view.stage));
  if (stage < 0 || stage >= buffer.stages) {
    return Invalid("`", ToString(view), "` is out of bounds: there is no stage ", stage);
  }
  Tile tile{.data = storage.data() + stage * elements};
  for (const int dim : {kRows, kCols}) {
    const Range& range = view.ranges[dim];
    LORA_ASSIGN_OR_RETURN(const int64_t origin, value(range.origin));
    LORA_ASSIGN_OR_RETURN(tile.extents[dim], value(range.extent));
    if (tile.extents[dim] < 0) return Invalid("`", ToString(view), "` has a negative extent");
    int64_t end = origin + tile.extents[dim];
    if (range.limit) {
      LORA_ASSIGN_OR_RETURN(const int64_t limit, value(*range.limit));
      end = std::min(end, limit);
    }
    if (end <= origin) continue;
    const std::span<const int64_t> all = offsets[view.transposed ? 1 - dim : dim];
    if (origin < 0 || end > std::ssize(all)) {
      return Invalid("`", ToString(view), "` is out of bounds: it takes ",
                     dim == kRows ? "rows " : "columns ", origin, " to ", end - 1, " of ",
                     all.size());
    }
    tile.offsets[dim] = all.subspan(origin, end - origin);
  }
  return tile;
}

absl::Status TileMachine::Run(const Map& map, const Sizes& variables) {
  // Inputs are read first, since the output may overlap them.
  std::vector<std::vector<float>> inputs;
  for (const View& view : map.in) {
    LORA_ASSIGN_OR_RETURN(const Tile in, Resolve(view, variables));
    inputs.push_back(in.Read());
  }
  LORA_ASSIGN_OR_RETURN(const Tile out, Resolve(map.out, variables));
  const Instruction& row = *FindInstruction(map.function);
  std::vector<std::span<float>> operands(row.operands.size());
  out.ForEachElement([&](float& element, size_t index) {
    operands[0] = {&element, 1};
    for (size_t i = 0; i < inputs.size(); ++i) operands[i + 1] = {&inputs[i][index], 1};
    row.meaning(operands);
    // Until the wait, neither the old value nor the new can be relied on.
    if (map.async) in_flight_.Issue({&element, std::exchange(element, kPoison)});
  });
  return absl::OkStatus();
}

absl::Status TileMachine::Run(const Matmul& matmul, const Sizes& variables) {
  LORA_ASSIGN_OR_RETURN(const Tile out, Resolve(matmul.out, variables));
  LORA_ASSIGN_OR_RETURN(const Tile a, Resolve(matmul.a, variables));
  LORA_ASSIGN_OR_RETURN(const Tile b, Resolve(matmul.b, variables));
  const Order& order = values_.orders.at(matmul.order);
  const size_t depth = a.extents[kCols];
  const int64_t length = order.bounds[2 * order.chains];
  if (!matmul.accumulate && order.arithmetic != kUnknownArithmetic && length != a.extents[kCols]) {
    return Invalid("the order ", matmul.order, " sums ", length, " terms, but the product has ",
                   depth);
  }
  const std::vector<float> rows = a.Read();
  const std::vector<float> cols = b.Transposed().Read();
  const auto arithmetic = static_cast<Arithmetic>(order.arithmetic);
  out.ForEachElement([&](float& sum, size_t index) {
    const auto row = std::span(rows).subspan(index / out.extents[kCols] * depth, depth);
    const auto col = std::span(cols).subspan(index % out.extents[kCols] * depth, depth);
    sum = matmul.accumulate ? ContinueChain(sum, row, col, arithmetic) : Dot(row, col, order);
  });
  return absl::OkStatus();
}

}  // namespace lora::ir::interpreter
