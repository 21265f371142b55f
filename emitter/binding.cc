#include "emitter/binding.h"

#include <algorithm>
#include <set>
#include <span>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "emitter/embedded.h"
#include "emitter/reference.h"
#include "emitter/scratch.h"
#include "ir/status.h"
#include "ir/walk.h"

namespace lora::emitter {
namespace {

constexpr size_t kCheckedFamilies = 2;

// $0: the runtime; $1: what the exports need; $2: their parameters; $3, $4: their bodies; $5: the
// names of their arguments.
constexpr char kFrame[] =
    R"(// nvcc parses a file once for each architecture. What follows is for the host alone.
#ifndef __CUDA_ARCH__

#include <ATen/ops/add.h>
#include <ATen/ops/mm.h>
#include <torch/csrc/utils/pybind.h>

$0// The operator.

namespace torch {
using at::Tensor;
}  // namespace torch

namespace {

namespace rt = lora::runtime;

$1}  // namespace

// Computes in float32, under autocast too, and follows PyTorch's math mode as the reference does.
torch::Tensor forward($2) {
$3}

// "generated" or "library", for who computes the main product of such a call; then how, and why.
std::string plan($2) {
$4}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  using pybind11::arg;
  module.def("forward", &forward, $5);
  module.def("plan", &plan, $5);
}

#endif  // __CUDA_ARCH__
)";

// `pattern` for each input, with its name as $0 and its position as $1.
std::string EachInput(const ir::Program& root, const char* pattern, const char* separator = ", ") {
  std::vector<std::string> parts;
  parts.reserve(root.inputs.size());
  for (const ir::Buffer& input : root.inputs) {
    parts.push_back(absl::Substitute(pattern, input.name, parts.size()));
  }
  return absl::StrJoin(parts, separator);
}

std::string Frame(const ir::Program& root, const char* runtime, const std::string& support,
                  const std::string& forward, const std::string& plan) {
  return absl::Substitute(kFrame, runtime, support, EachInput(root, "torch::Tensor $0"), forward,
                          plan, EachInput(root, "arg(\"$0\")"));
}

// `SizesOf` and `Reference`.
absl::StatusOr<std::string> TensorFunctions(const ir::Program& root) {
  LORA_ASSIGN_OR_RETURN(const std::string checks, EmitShapeChecks(root));
  LORA_ASSIGN_OR_RETURN(const std::string calls, EmitReferenceCalls(root));
  return absl::Substitute(R"(rt::Sizes SizesOf(rt::Tensors inputs) {
  rt::CheckMatrices(inputs, {$0});
  const at::Tensor $1;
$2}

at::Tensor Reference(rt::Tensors inputs) {
  const at::Tensor $1;
$3}

)",
                          EachInput(root, "\"$0\""), EachInput(root, "&$0 = inputs[$1]"), checks,
                          calls);
}

// A function that returns `value`, in which `exprs` occur. It names the sizes that they mention.
std::string SizeFunction(const ir::Program& root, const std::string& declarator,
                         const std::vector<ir::Expr>& exprs, const std::string& value) {
  std::set<std::string> mentioned;
  for (const ir::Expr& expr : exprs) mentioned.merge(ir::Names(expr));
  std::vector<std::string> sizes;
  for (size_t i = 0; i < root.sizes.size(); ++i) {
    if (mentioned.contains(root.sizes[i])) {
      sizes.push_back(absl::StrCat(root.sizes[i], " = sizes[", i, "]"));
    }
  }
  const std::string names =
      sizes.empty() ? "" : absl::StrCat("  const int64_t ", absl::StrJoin(sizes, ", "), ";\n");
  return absl::StrCat(declarator, "(const rt::Sizes& sizes) {\n", names, "  return ", value,
                      ";\n}\n\n");
}

std::string ShapeOf(const ir::Buffer& buffer, std::vector<ir::Expr>& exprs) {
  const std::string rows = ir::ToString(exprs.emplace_back(buffer.layout.Extent(ir::kRows)));
  const std::string cols = ir::ToString(exprs.emplace_back(buffer.layout.Extent(ir::kCols)));
  return absl::StrCat("{", rows, ", ", cols, "}");
}

std::string OutputShapeFunction(const ir::Program& root) {
  std::vector<ir::Expr> exprs;
  const std::string shape = ShapeOf(root.outputs[0], exprs);
  return SizeFunction(root, "rt::Shape OutputShape", exprs, shape);
}

// The symbols and tables in the program's expressions.
std::set<std::string> NamesIn(ir::Program program) {
  std::set<std::string> names;
  const auto look = [&](const ir::Expr& expr) { names.merge(ir::Names(expr)); };
  for (const ir::Expr& assumption : program.assumptions) look(assumption);
  for (ir::Step& step : program.steps) {
    ir::ForEach<ir::Stmt>(step.body, [&](ir::Stmt& stmt) { ir::ForEachOwnExpr(stmt, look); });
  }
  return names;
}

bool ReadsOrder(const ir::Program& program, const std::string& order) {
  return absl::c_any_of(NamesIn(program), [&](const std::string& name) {
    return absl::StartsWith(name, order + ".");
  });
}

// In a kernel, a lowered mask is a condition that loads from scratch memory.
bool HasMasks(const ir::Program& lowered) {
  for (const ir::Step& step : lowered.steps) {
    if (LibraryMask(lowered, step) != nullptr) return true;
  }
  const std::set<std::string> names = NamesIn(lowered);
  return absl::c_any_of(lowered.scratch,
                        [&](const ir::Buffer& buffer) { return names.contains(buffer.name); });
}

std::string SitesFunction(const ir::Program& root, const Module& module) {
  std::vector<ir::Expr> exprs;
  std::string rows;
  for (const ir::OrderSite& site : root.orders) {
    bool read = false;
    for (const ModulePlan& plan : module.plans) read = read || ReadsOrder(plan.lowered, site.name);
    exprs.insert(exprs.end(), {site.rows, site.depth, site.cols});
    absl::SubstituteAndAppend(&rows, "      {\"$0\", $1, $2, $3, /*read=*/$4},\n", site.name,
                              ir::ToString(site.rows), ir::ToString(site.depth),
                              ir::ToString(site.cols), read);
  }
  return SizeFunction(root, "std::vector<rt::Site> Sites", exprs, "{\n" + rows + "  }");
}

std::span<const ir::Family> CheckedFamilies(const ir::Problem& problem) {
  return {problem.families.data(), std::min(problem.families.size(), kCheckedFamilies)};
}

absl::StatusOr<std::string> DrawsFunction(const ir::Problem& problem) {
  const ir::Program& root = problem.root;
  if (problem.families.empty()) return Invalid("the self-check needs a first family of inputs");
  std::vector<ir::Expr> exprs;
  std::string rows;
  for (const ir::Family& family : CheckedFamilies(problem)) {
    if (family.draws.size() != root.inputs.size()) {
      return Invalid("the family ", family.name, " needs a draw for each input of ", root.name);
    }
    absl::StrAppend(&rows, "      {  // ", family.name, "\n");
    for (size_t i = 0; i < root.inputs.size(); ++i) {
      const ir::Draw& draw = family.draws[i];
      exprs.push_back(draw.variance_divisor);
      absl::SubstituteAndAppend(
          &rows, "          rt::Draw{$0, rt::Distribution::$1, $2},  // $3\n",
          ShapeOf(root.inputs[i], exprs),
          draw.distribution == ir::Distribution::kNormal ? "kNormal" : "kUniform",
          ir::ToString(draw.variance_divisor), root.inputs[i].name);
    }
    rows += "      },\n";
  }
  return SizeFunction(root, "std::vector<std::vector<rt::Draw>> Draws", exprs,
                      "{\n" + rows + "  }");
}

std::string DispatcherObject(const ir::Problem& problem, const Module& module) {
  std::string entries;
  for (const ModulePlan& plan : module.plans) {
    absl::SubstituteAndAppend(
        &entries, "        {\"$0\", &$0::kPlan, /*generated=*/$1, /*masked=*/$2},\n", plan.name,
        ir::GeneratesMainProduct(problem, plan.lowered), HasMasks(plan.lowered));
  }
  const std::string families =
      absl::StrJoin(CheckedFamilies(problem), ", ", [](std::string* out, const ir::Family& family) {
        absl::StrAppend(out, "\"", family.name, "\"");
      });
  return absl::StrFormat(R"(const rt::Operator kOperator = {
    SizesOf, Reference, OutputShape, Sites, Draws, /*rtol=*/%.15g, /*atol=*/%.15g};

const rt::Catalog kCatalog = {
    {
%s    },
    /*prefer_generated=*/%s,
    /*families=*/{%s}};

rt::Dispatcher dispatcher(kOperator, kCatalog);

)",
                         problem.rtol, problem.atol, entries,
                         module.prefer_generated ? "true" : "false", families);
}

}  // namespace

absl::StatusOr<std::string> EmitDispatchingBinding(const ir::Problem& problem,
                                                   const Module& module) {
  const ir::Program& root = problem.root;
  LORA_ASSIGN_OR_RETURN(const std::string functions, TensorFunctions(root));
  LORA_ASSIGN_OR_RETURN(const std::string draws, DrawsFunction(problem));
  const std::string inputs = EachInput(root, "$0");
  return Frame(root, kDispatchText,
               absl::StrCat(functions, OutputShapeFunction(root), SitesFunction(root, module),
                            draws, DispatcherObject(problem, module)),
               absl::StrCat("  return dispatcher.Forward({", inputs, "});\n"),
               absl::StrCat("  return dispatcher.Explain({", inputs, "});\n"));
}

absl::StatusOr<std::string> EmitReferenceBinding(const ir::Problem& problem) {
  const ir::Program& root = problem.root;
  LORA_ASSIGN_OR_RETURN(const std::string functions, TensorFunctions(root));
  const std::string inputs = EachInput(root, "$0");
  const std::string check = absl::StrCat("  SizesOf({", inputs, "});\n");
  return Frame(
      root, kArgumentsText, functions,
      absl::StrCat(check, "  const rt::NoAutocast no_autocast;\n  return Reference({", inputs,
                   "});\n"),
      check + "  return \"library (the reference's own calls): this file is the baseline\";\n");
}

}  // namespace lora::emitter
