#include "emitter/reference.h"

#include <map>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "ir/status.h"
#include "ir/walk.h"

namespace lora::emitter {
namespace {

absl::Status CheckRowMajor(const ir::Buffer& buffer) {
  const ir::Layout& layout = buffer.layout;
  if (layout == ir::Layout::RowMajor(layout.Extent(ir::kRows), layout.Extent(ir::kCols))) {
    return absl::OkStatus();
  }
  return Refusal(buffer.name, " is not row-major, and an extension takes only dense matrices");
}

// One step of the root: `out = function(in...)`.
struct LibraryCall {
  std::string function;
  ir::View out;
  std::vector<ir::View> in;
};

absl::StatusOr<LibraryCall> AsLibraryCall(const ir::Program& root, const ir::Step& step) {
  LibraryCall call;
  if (step.body.size() == 1) {
    if (const auto* matmul = step.body[0].As<ir::Matmul>(); matmul && !matmul->accumulate) {
      call = {"at::mm", matmul->out, {matmul->a, matmul->b}};
    } else if (const auto* map = step.body[0].As<ir::Map>(); map && map->function == "add") {
      call = {"at::add", map->out, map->in};
    }
  }
  bool whole = !call.out.transposed;
  ir::ForEachView(step.body, [&](const ir::View& view) {
    const ir::Buffer* buffer = ir::FindGlobal(root, view.buffer);
    whole = whole && buffer != nullptr && view == ir::WholeView(*buffer, view.transposed);
  });
  if (call.function.empty() || !whole) {
    return Refusal("step ", step.name, " is not one product or sum of whole matrices");
  }
  return call;
}

// Prints each call after those that it needs, left operand first, as Python would make them. The
// order matters for speed: a long product that goes first hides the launches of the others.
class CallPrinter {
 public:
  explicit CallPrinter(const ir::Program& root) {
    for (const ir::Buffer& input : root.inputs) known_.insert(input.name);
  }

  absl::Status Add(const LibraryCall& call) {
    if (known_.contains(call.out.buffer) || !calls_.emplace(call.out.buffer, call).second) {
      return Refusal(call.out.buffer, " is overwritten, which the reference's calls cannot do");
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> Return(const std::string& buffer) {
    LORA_ASSIGN_OR_RETURN(const std::string value, Compute(buffer));
    return absl::StrCat(statements_, "  return ", value, ";\n");
  }

 private:
  absl::StatusOr<std::string> Compute(const std::string& buffer) {
    const auto node = calls_.extract(buffer);
    if (node.empty()) return Invalid("no step computes ", buffer, " before it is needed");
    std::vector<std::string> operands;
    for (const ir::View& view : node.mapped().in) {
      if (!known_.contains(view.buffer)) {
        LORA_ASSIGN_OR_RETURN(const std::string value, Compute(view.buffer));
        absl::StrAppend(&statements_, "  const at::Tensor ", view.buffer, " = ", value, ";\n");
        known_.insert(view.buffer);
      }
      operands.push_back(view.transposed ? view.buffer + ".t().contiguous()" : view.buffer);
    }
    return absl::StrCat(node.mapped().function, "(", absl::StrJoin(operands, ", "), ")");
  }

  std::map<std::string, LibraryCall> calls_;
  std::set<std::string> known_;
  std::string statements_;
};

}  // namespace

absl::StatusOr<std::string> EmitShapeChecks(const ir::Program& root) {
  std::map<std::string, std::string> origins;  // The first extent that equals each size.
  for (const ir::Buffer& input : root.inputs) {
    LORA_RETURN_IF_ERROR(CheckRowMajor(input));
    for (const int dim : {ir::kRows, ir::kCols}) {
      if (const ir::Expr extent = input.layout.Extent(dim); extent.op() == ir::Op::kSymbol) {
        origins.emplace(extent.name(), absl::StrCat(input.name, ".size(", dim, ")"));
      }
    }
  }
  std::string text;
  for (const std::string& size : root.sizes) {
    if (!origins.contains(size)) return Refusal("size ", size, " is the extent of no input");
    absl::StrAppend(&text, "  const int64_t ", size, " = ", origins[size], ";\n");
  }

  const auto trace_back = [&](const ir::Expr& node) {
    return node.op() == ir::Op::kSymbol ? ir::Expr::Symbol(origins[node.name()]) : node;
  };
  for (const ir::Buffer& input : root.inputs) {
    const ir::Expr rows = input.layout.Extent(ir::kRows);
    const ir::Expr cols = input.layout.Extent(ir::kCols);
    const std::string origin = absl::StrCat("[", ir::ToString(ir::Rewrite(rows, trace_back)), ", ",
                                            ir::ToString(ir::Rewrite(cols, trace_back)), "]");
    if (origin == absl::Substitute("[$0.size(0), $0.size(1)]", input.name)) continue;
    absl::SubstituteAndAppend(&text, "  rt::CheckShape($0, \"$0\", $1, $2, \"$3\");\n", input.name,
                              ir::ToString(rows), ir::ToString(cols), origin);
  }
  return absl::StrCat(text, "  return {", absl::StrJoin(root.sizes, ", "), "};\n");
}

absl::StatusOr<std::string> EmitReferenceCalls(const ir::Program& root) {
  if (root.outputs.size() != 1) {
    return Refusal(root.name, " has ", root.outputs.size(), " outputs, but `forward` returns one");
  }
  LORA_RETURN_IF_ERROR(CheckRowMajor(root.outputs[0]));
  CallPrinter printer(root);
  for (const ir::Step& step : root.steps) {
    LORA_ASSIGN_OR_RETURN(const LibraryCall call, AsLibraryCall(root, step));
    LORA_RETURN_IF_ERROR(printer.Add(call));
  }
  return printer.Return(root.outputs[0].name);
}

}  // namespace lora::emitter
