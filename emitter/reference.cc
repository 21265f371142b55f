#include "emitter/reference.h"

#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "emitter/wrap.h"
#include "ir/library/call.h"
#include "ir/problem/root.h"
#include "ir/status.h"
#include "ir/walk.h"

namespace lora::emitter {
namespace {

// The first extent of an input that equals each size, such as `W.size(1)`.
std::map<std::string, std::string> Origins(const ir::Program& root) {
  std::map<std::string, std::string> origins;
  for (const ir::Buffer& input : root.inputs) {
    const std::vector<ir::Expr> shape = ir::TensorShape(input);
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      origins.emplace(ir::ToString(shape[dim]), absl::StrCat(input.name, ".size(", dim, ")"));
    }
  }
  return origins;
}

std::string Declaration(const ir::Program& root, const std::string& size) {
  return absl::StrCat("  const int64_t ", size, " = ", Origins(root).at(size), ";\n");
}

// A vector is broadcast as PyTorch does it, which takes it for a row.
std::string TensorOf(const ir::Program& root, const ir::View& view) {
  const ir::Layout layout = ir::LayoutOf(*ir::FindGlobal(root, view.buffer), view);
  if (layout.IsBroadcast(ir::kRows)) return view.buffer;
  if (layout.IsBroadcast(ir::kCols)) return view.buffer + ".unsqueeze(1)";
  return view.transposed ? view.buffer + ".t().contiguous()" : view.buffer;
}

}  // namespace

std::string List(const std::vector<ir::Expr>& exprs) {
  return absl::StrJoin(exprs, ", ",
                       [](std::string* out, const ir::Expr& expr) { *out += ir::ToString(expr); });
}

std::string EmitShapeChecks(const ir::Program& root) {
  const std::map<std::string, std::string> origins = Origins(root);
  std::string text;
  for (const std::string& size : root.sizes) text += Declaration(root, size);
  for (const ir::Buffer& input : root.inputs) {
    const std::vector<ir::Expr> shape = ir::TensorShape(input);
    std::vector<std::string> expected;
    bool is_origin = true;  // Of all its own extents, so that there is nothing to check.
    for (const ir::Expr& extent : shape) {
      const std::string own = absl::StrCat(input.name, ".size(", expected.size(), ")");
      expected.push_back(extent.constant() ? ir::ToString(extent) : origins.at(extent.name()));
      is_origin &= expected.back() == own;
    }
    if (is_origin) continue;
    absl::SubstituteAndAppend(&text, "  rt::CheckShape($0, \"$0\", {$1}, \"[$2]\");\n", input.name,
                              List(shape), absl::StrJoin(expected, ", "));
  }
  return absl::StrCat(text, "  return {", absl::StrJoin(root.sizes, ", "), "};\n");
}

absl::StatusOr<std::string> EmitReferenceCalls(const ir::Program& root) {
  std::string text;
  std::set<std::string> declared = {""};
  for (const ir::Step& step : root.steps) {
    LORA_ASSIGN_OR_RETURN(const ir::LibraryCall call, ir::LibraryCallOf(root, step.body[0]));
    for (const ir::LibraryTerm& term : call.formula) {
      if (declared.insert(term.size).second) text += Declaration(root, term.size);
    }
    std::vector<std::string> inputs;
    inputs.reserve(call.in.size());
    for (const ir::View& view : call.in) inputs.push_back(TensorOf(root, view));
    const bool is_vector = ir::TensorDims(*ir::FindGlobal(root, call.out.buffer)).size() == 1;
    absl::StrAppend(&text, "  const at::Tensor ", call.out.buffer, " = ",
                    ir::ToAten(call.formula, inputs), is_vector ? ".flatten()" : "", ";\n");
  }
  const auto name = [](std::string* out, const ir::Buffer& output) { *out += output.name; };
  return absl::StrCat(WrapCode(text), "  return {", absl::StrJoin(root.outputs, ", ", name),
                      "};\n");
}

}  // namespace lora::emitter
