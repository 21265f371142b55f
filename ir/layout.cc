#include "ir/layout.h"

#include <utility>

namespace lora::ir {
namespace {

// Written with quotients and remainders, which the simplifier can see through, rather than masks.
Expr Swizzled(const Expr& offset, const Swizzle& swizzle) {
  const int64_t span = int64_t{1} << (swizzle.base + swizzle.bits);
  const Expr key = offset / (int64_t{1} << swizzle.source) % (int64_t{1} << swizzle.bits);
  return offset / span * span + Xor(offset % span, key * (int64_t{1} << swizzle.base));
}

}  // namespace

Layout Layout::Strided(Mode rows, Mode cols) {
  Layout layout;
  layout.dims[kRows].push_back(std::move(rows));
  layout.dims[kCols].push_back(std::move(cols));
  return layout;
}

Layout Layout::RowMajor(const Expr& rows, const Expr& cols) {
  return Strided({rows, cols}, {cols, 1});
}

Expr Layout::Extent(int dim) const {
  Expr extent = 1;
  for (const Mode& mode : dims[dim]) extent = extent * mode.extent;
  return extent;
}

Expr Layout::Locate(const Coordinates& coordinates, Axis axis) const {
  Expr position = 0;
  for (int dim : {kRows, kCols}) {
    Expr rest = coordinates[dim];
    for (const Mode& mode : dims[dim]) {
      const bool last = &mode == &dims[dim].back();
      if (mode.axis == axis) position = position + (last ? rest : rest % mode.extent) * mode.stride;
      rest = rest / mode.extent;
    }
  }
  return swizzle && axis == Axis::kOffset ? Swizzled(position, *swizzle) : position;
}

Expr Layout::Span() const {
  if (*this == RowMajor(Extent(kRows), Extent(kCols))) return Extent(kRows) * Extent(kCols);
  Expr span = 1;
  const int inner = ContiguousDim().value_or(kCols);
  for (const int dim : {inner, 1 - inner}) {
    for (const Mode& mode : dims[dim]) {
      if (mode.axis != Axis::kOffset) continue;
      // A mode that starts where the others end just multiplies their span.
      span = span == mode.stride ? mode.extent * span : span + (mode.extent - 1) * mode.stride;
    }
  }
  return span;
}

int64_t Layout::Count(Axis axis) const {
  int64_t count = 1;
  for (const auto& modes : dims) {
    for (const Mode& mode : modes) {
      if (mode.axis == axis) count *= mode.extent.constant().value_or(1);
    }
  }
  return count;
}

std::optional<int> Layout::ContiguousDim() const {
  for (int dim : {kCols, kRows}) {
    if (dims[dim].empty()) continue;
    const Mode& first = dims[dim].front();
    if (first.axis == Axis::kOffset && first.stride == 1 && first.extent != 1) return dim;
  }
  return std::nullopt;
}

bool Layout::IsBroadcast(int dim) const {
  return dims[dim].size() == 1 && dims[dim][0].stride == 0;
}

int64_t Layout::CellExtent(int dim) const {
  const std::vector<Mode>& modes = dims[dim];
  return modes.size() > 1 && modes[0].stride == 0 ? modes[0].extent.constant().value_or(1) : 1;
}

Layout Layout::Transposed() const { return {{dims[kCols], dims[kRows]}, swizzle}; }

}  // namespace lora::ir
