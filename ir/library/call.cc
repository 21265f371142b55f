#include "ir/library/call.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <optional>
#include <span>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "ir/library/table.h"
#include "ir/ops/operation.h"
#include "ir/scalar.h"
#include "ir/status.h"
#include "ir/text/keywords.h"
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

using Terms = std::vector<LibraryTerm>;

const Row* FindRow(const LibraryTerm& term) {
  const Row* found = std::ranges::find_if(kTable, [&](const Row& row) {
    return row.operation == term.operation && row.operands == term.value;
  });
  return found == std::end(kTable) ? nullptr : found;
}

// A coordinate takes its extent from an input that is a whole matrix.
absl::StatusOr<Terms> TranslateInteger(const Program& program, const Map& map,
                                       const std::string& name) {
  if (std::ranges::count(program.sizes, name) > 0) return Terms{{"constant", 0, name}};
  if (std::ranges::count(kCoordinates, name) == 0)
    return Refusal("the library's only integers are sizes, `row` and `col`, and ", name,
                   " is none");
  const auto matrix = std::ranges::find_if(map.in, [&](const View& view) {
    const Layout& layout = FindGlobal(program, view.buffer)->layout;
    return !layout.IsBroadcast(kRows) && !layout.IsBroadcast(kCols);
  });
  if (matrix == map.in.end())
    return Refusal("a map that reads `", name, "` must read a matrix too");
  return Terms{{"load", double(matrix - map.in.begin())}, {name, 1}};
}

// The term alone, without its operands.
absl::StatusOr<Terms> Translate(const Program& program, const Map& map, const Term& term) {
  if (term.type == ScalarType::kUint) return Refusal("the library has no operations on words");
  if (term.kind == Term::Kind::kInput) return Terms{{"load", double(term.leaf)}};
  if (term.kind == Term::Kind::kConstant) {
    return Terms{{"constant", std::bit_cast<float>(term.leaf)}};
  }
  if (term.kind == Term::Kind::kInteger) {
    return TranslateInteger(program, map, ToString(map.formula.integers[term.leaf]));
  }
  LibraryTerm call{std::string(term.operation->name), double(term.operation->operands.size())};
  if (FindRow(call) == nullptr) return Refusal("the library has no `", call.operation, "`");
  return Terms{call};
}

absl::StatusOr<Terms> Postfix(const Program& program, const Map& map) {
  const std::vector<Term>& terms = map.formula.terms;
  const auto operands = [&](const Term& term) {
    return std::span(term.operands.data(), term.operation ? term.operation->operands.size() : 0);
  };
  std::vector<int> uses(terms.size());
  for (const Term& term : terms) {
    for (const int operand : operands(term)) ++uses[operand];
  }
  Terms formula;
  std::vector<Terms> pushes;  // How to push each term's value.
  double kept = map.in.size();
  for (const Term& term : terms) {
    Terms push;
    for (const int operand : operands(term)) {
      push.insert(push.end(), pushes[operand].begin(), pushes[operand].end());
    }
    LORA_ASSIGN_OR_RETURN(const Terms own, Translate(program, map, term));
    push.insert(push.end(), own.begin(), own.end());
    if (push.size() > 1 && uses[pushes.size()] > 1) {
      formula.insert(formula.end(), push.begin(), push.end());
      push = {{"load", kept++}};
    }
    pushes.push_back(std::move(push));
  }
  formula.insert(formula.end(), pushes.back().begin(), pushes.back().end());
  if (terms.back().type == ScalarType::kBool) formula.push_back({"to_float", 1});
  return formula;
}

absl::StatusOr<LibraryCall> CallOf(const Program& program, const Stmt& stmt) {
  if (const auto* gemm = stmt.As<Matmul>();
      gemm != nullptr && !gemm->accumulate && !gemm->packed && gemm->instruction.empty()) {
    const char* product = program.batch.empty() ? "matmul" : "batched matmul";
    LibraryCall call{gemm->out, {gemm->a, gemm->b}, {{"load", 0}, {"load", 1}, {product, 2}}};
    if (gemm->scale != 1) {
      call.formula.insert(call.formula.end(), {{"constant", gemm->scale}, {"*", 2}});
    }
    return call;
  }
  const auto* map = stmt.As<Map>();
  if (map == nullptr || map->in.empty() || (map->reduce && !ReducedAxis(program, *map))) {
    return Refusal("the library runs `matmul =`, maps of buffers, and reductions of a whole axis");
  }
  if (!program.batch.empty() && (map->reduce || ReadsCoordinates(map->formula)))
    return Refusal("the library has no reductions or coordinates for a batch");
  LibraryCall call{map->out, map->in};
  LORA_ASSIGN_OR_RETURN(call.formula, Postfix(program, *map));
  if (IsCopy(*map)) call.formula.push_back({"copy", 1});
  if (const std::optional<int> axis = ReducedAxis(program, *map)) {
    call.formula.push_back({absl::StrCat("reduce ", Keyword(*map->reduce), " ", *axis), 1});
  }
  return call;
}

}  // namespace

absl::StatusOr<LibraryCall> LibraryCallOf(const Program& program, const Stmt& stmt) {
  bool whole = true;
  const Block alone = {stmt};
  ForEachView(alone, [&](const View& view) {
    const Buffer* buffer = FindGlobal(program, view.buffer);
    whole &= buffer != nullptr && view == WholeView(*buffer, view.transposed);
  });
  if (!whole) return Refusal("the library takes only whole global buffers");
  return CallOf(program, stmt);
}

std::string ValueText(const LibraryTerm& term) {
  if (!term.size.empty()) return absl::StrCat("double(", term.size, ")");
  if (term.value == 0 && std::signbit(term.value)) return "-0.0";
  return absl::StrReplaceAll(absl::StrFormat("%.9g", term.value),
                             {{"nan", "NAN"}, {"inf", "INFINITY"}});
}

std::string ToAten(const std::vector<LibraryTerm>& formula,
                   const std::vector<std::string>& inputs) {
  const auto name = [&](size_t entry) {
    return entry < inputs.size() ? inputs[entry]
                                 : absl::StrCat("shared[", entry - inputs.size(), "]");
  };
  std::vector<std::string> stack;  // Above the inputs.
  for (const LibraryTerm& term : formula) {
    if (term.operation == "load") {
      stack.push_back(name(static_cast<size_t>(term.value)));
    } else if (term.operation == "constant") {
      stack.push_back(absl::StrCat("rt::Constant(", ValueText(term), ")"));
    } else {
      const Row& row = *FindRow(term);
      std::map<std::string, std::string> operands;
      for (int i = row.operands - 1; i >= 0; --i, stack.pop_back()) {
        operands[absl::StrCat("x[", i, "]")] = stack.back();
      }
      stack.push_back(absl::StrReplaceAll(row.call, operands));
    }
  }
  const size_t shared = stack.size() - 1;
  if (shared == 0) return stack.back();
  std::string text = absl::StrCat("[&] {\n    at::Tensor shared[", shared, "];\n");
  for (size_t i = 0; i < shared; ++i) {
    absl::StrAppend(&text, "    ", name(inputs.size() + i), " = ", stack[i], ";\n");
  }
  return absl::StrCat(text, "    return ", stack.back(), ";\n  }()");
}

}  // namespace lora::ir
