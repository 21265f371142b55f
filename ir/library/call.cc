#include "ir/library/call.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "ir/library/table.h"
#include "ir/ops/operation.h"
#include "ir/scalar.h"
#include "ir/status.h"
#include "ir/walk.h"

namespace lora::ir {
namespace {

struct Row {
  const char* operation;
  int operands;
  const char* call;
};

#define LORA_ROW(operation, operands, ...) {operation, operands, #__VA_ARGS__},
constexpr Row kTable[] = {LORA_LIBRARY_TABLE(LORA_ROW)};
#undef LORA_ROW

const Row* FindRow(const std::string& operation) {
  const Row* row = std::ranges::find(kTable, operation, &Row::operation);
  return row == std::end(kTable) ? nullptr : row;
}

absl::StatusOr<LibraryCall> CallOf(const Stmt& stmt) {
  if (const auto* gemm = stmt.As<Matmul>();
      gemm != nullptr && !gemm->accumulate && gemm->instruction.empty()) {
    LibraryCall call{gemm->out, {gemm->a, gemm->b}, {{"input", 0}, {"input", 1}, {"matmul"}}};
    if (gemm->scale != 1) {
      call.formula.insert(call.formula.end(), {{"constant", gemm->scale}, {"multiply"}});
    }
    return call;
  }
  const auto* map = stmt.As<Map>();
  if (map == nullptr || map->reduce) return Refusal("the library runs only `matmul =` and maps");
  if (IsCopy(*map)) return LibraryCall{map->out, map->in, {{"input", 0}, {"copy"}}};
  const Operation* operation = map->formula.result().operation;
  const bool of_inputs = map->formula.terms.size() == map->in.size() + 1;
  if (operation == nullptr || !of_inputs || (operation->name != "+" && operation->name != "*")) {
    return Refusal("the library has no call for this formula");
  }
  const LibraryTerm second{"input", static_cast<double>(map->in.size() - 1)};
  return LibraryCall{
      map->out, map->in, {{"input", 0}, second, {operation->name == "+" ? "add" : "multiply"}}};
}

}  // namespace

absl::StatusOr<LibraryCall> LibraryCallOf(const Program& program, const Stmt& stmt) {
  const auto is_whole = [&](const View& view) {
    const Buffer* buffer = FindGlobal(program, view.buffer);
    return buffer != nullptr && view == WholeView(*buffer, view.transposed);
  };
  LORA_ASSIGN_OR_RETURN(LibraryCall call, CallOf(stmt));
  if (is_whole(call.out) && std::ranges::all_of(call.in, is_whole)) return call;
  return Refusal("the library takes only whole global buffers");
}

std::string ValueText(const LibraryTerm& term) { return absl::StrFormat("%.9g", term.value); }

std::string ToAten(const std::vector<LibraryTerm>& formula,
                   const std::vector<std::string>& inputs) {
  std::vector<std::string> stack;
  for (const LibraryTerm& term : formula) {
    if (term.operation == "input") {
      stack.push_back(inputs[static_cast<size_t>(term.value)]);
    } else if (term.operation == "constant") {
      stack.push_back(absl::StrCat("rt::Constant(", ValueText(term), ")"));
    } else {
      const Row& row = *FindRow(term.operation);
      std::vector<std::pair<std::string, std::string>> operands;
      for (int i = row.operands - 1; i >= 0; --i, stack.pop_back()) {
        operands.emplace_back(absl::StrCat("x[", i, "]"), stack.back());
      }
      stack.push_back(absl::StrReplaceAll(row.call, operands));
    }
  }
  return stack.back();
}

}  // namespace lora::ir
