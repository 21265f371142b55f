#include "ir/verify/declarations.h"

#include <algorithm>

#include "ir/status.h"
#include "ir/walk.h"

namespace lora::ir {
namespace {

constexpr int kOffsetBits = 31;

absl::Status CheckMode(const Mode& mode, Space space, const Scope& scope) {
  LORA_RETURN_IF_ERROR(scope.Check(mode.extent));
  LORA_RETURN_IF_ERROR(scope.Check(mode.stride));
  if (mode.extent.constant().value_or(1) < 1) return Invalid("an extent is below 1");
  if (mode.stride.constant().value_or(0) < 0) return Invalid("a stride is negative");
  if (mode.axis != Axis::kOffset && space != Space::kRegister) {
    return Invalid("only registers are distributed to lanes and warps");
  }
  return Require(space != Space::kShared || (mode.extent.constant() && mode.stride.constant()),
                 "a shared buffer's layout must be constant");
}

absl::Status CheckBuffer(const Buffer& buffer, const Scope& scope) {
  for (const auto& modes : buffer.layout.dims) {
    for (const Mode& mode : modes) {
      LORA_RETURN_IF_ERROR(CheckMode(mode, buffer.space, scope));
    }
  }
  const std::optional<Swizzle>& swizzle = buffer.layout.swizzle;
  if (buffer.space != Space::kShared && (buffer.stages != 1 || buffer.byte_offset || swizzle)) {
    return Invalid("only a shared buffer has stages, a byte offset or a swizzle");
  }
  if (buffer.type == ElementType::kI32 && buffer.space != Space::kRegister) {
    return Invalid("only registers hold integers");
  }
  if (buffer.stages < 1) return Invalid("a ring has at least one stage");
  if (swizzle && (std::min({swizzle->bits, swizzle->base, swizzle->source}) < 0 ||
                  std::max(swizzle->base, swizzle->source) > kOffsetBits - swizzle->bits)) {
    return Invalid("the swizzle's bits lie outside an offset");
  }
  if (buffer.layout.Count(Axis::kLane) > kWarpSize) {
    return Invalid("the layout has ", buffer.layout.Count(Axis::kLane), " lanes");
  }
  const int64_t offset = buffer.byte_offset.value_or(0);
  return Require(offset >= 0 && offset % BytesOf(buffer.type) == 0, "no element starts at byte ",
                 offset);
}

}  // namespace

absl::Status Within(const char* what, const std::string& name, const absl::Status& status) {
  return Require(status.ok(), what, " ", name, ": ", status.message());
}

absl::Status DeclareBuffer(const Buffer& buffer, Scope& scope) {
  const bool loadable = buffer.space == Space::kGlobal || buffer.type == ElementType::kI32;
  LORA_RETURN_IF_ERROR(
      scope.Declare(buffer.name, loadable ? Scope::Kind::kLoadableBuffer : Scope::Kind::kBuffer));
  return Within("buffer", buffer.name, CheckBuffer(buffer, scope));
}

absl::StatusOr<Scope> CheckDeclarations(const Program& program) {
  Scope scope;
  LORA_RETURN_IF_ERROR(CheckName(program.name));
  for (const std::string& size : program.sizes) {
    LORA_RETURN_IF_ERROR(scope.Declare(size, Scope::Kind::kVariable));
  }
  const Scope sizes = scope;
  for (const OrderSite& site : program.orders) {
    for (const Expr& extent : {site.rows, site.depth, site.cols}) {
      LORA_RETURN_IF_ERROR(Within("order", site.name, sizes.Check(extent)));
    }
    LORA_RETURN_IF_ERROR(scope.DeclareOrder(site.name));
  }
  for (const Expr& assumption : program.assumptions) {
    LORA_RETURN_IF_ERROR(Within("assumption", ToString(assumption), scope.Check(assumption)));
  }
  for (const Buffer& buffer : Globals(program)) {
    if (buffer.space != Space::kGlobal) return Invalid(buffer.name, " must be in global memory");
    LORA_RETURN_IF_ERROR(DeclareBuffer(buffer, scope));
  }
  return scope;
}

}  // namespace lora::ir
