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
#include "emitter/plan.h"
#include "emitter/reference.h"
#include "emitter/scratch.h"
#include "ir/problem/root.h"
#include "ir/status.h"
#include "ir/walk.h"

namespace lora::emitter {
namespace {

constexpr size_t kCheckedFamilies = 2;

// $0: the runtime; $1: what the exports need; $2: their parameters; $3, $4: their bodies; $5: the
// names of their arguments; $6: what `forward` returns.
constexpr char kFrame[] =
    R"(// nvcc parses a file once for each architecture. What follows is for the host alone.
#ifndef __CUDA_ARCH__

#include <torch/csrc/utils/pybind.h>

$0// The operator.

namespace torch {
using at::Tensor;
}  // namespace torch

namespace {

namespace rt = lora::runtime;

$1}  // namespace

// Computes in float32, under autocast too, and follows PyTorch's math mode as the reference does.
$6 forward($2) {
$3}

// "generated" or "library", for who computes the main GEMM of such a call; then how, and why.
std::string plan($2) {
$4}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  using pybind11::arg;
  module.def("forward", &forward, $5);
  module.def("plan", &plan, $5);
}

#endif  // __CUDA_ARCH__
)";

// `pattern` for each buffer, with its name as $0, its position as $1 and its dimensions as $2.
std::string Each(const std::vector<ir::Buffer>& buffers, const char* pattern) {
  std::vector<std::string> parts;
  parts.reserve(buffers.size());
  for (const ir::Buffer& buffer : buffers) {
    parts.push_back(
        absl::Substitute(pattern, buffer.name, parts.size(), ir::TensorDims(buffer).size()));
  }
  return absl::StrJoin(parts, ", ");
}

// `forward` runs `prologue`, and returns the tensors of the expression `outputs`: one, or a tuple.
std::string Frame(const ir::Program& root, const std::string& runtime, const std::string& support,
                  const std::string& prologue, const std::string& outputs,
                  const std::string& plan) {
  std::string result = "torch::Tensor";
  std::string forward = absl::StrCat(prologue, "  return ", outputs, "[0];\n");
  if (root.outputs.size() > 1) {
    result = absl::StrCat("std::tuple<", Each(root.outputs, "torch::Tensor"), ">");
    forward = absl::StrCat(prologue, "  const rt::Outputs outputs = ", outputs, ";\n  return {",
                           Each(root.outputs, "outputs[$1]"), "};\n");
  }
  return absl::Substitute(kFrame, runtime, support, Each(root.inputs, "torch::Tensor $0"), forward,
                          plan, Each(root.inputs, "arg(\"$0\")"), result);
}

// `SizesOf` and `Reference`.
absl::StatusOr<std::string> TensorFunctions(const ir::Program& root) {
  LORA_ASSIGN_OR_RETURN(const std::string calls, EmitReferenceCalls(root));
  return absl::Substitute(R"(rt::Sizes SizesOf(rt::Tensors inputs) {
  rt::CheckTensors(inputs, {$0}, /*dims=*/{$4});
  const at::Tensor $1;
$2}

rt::Outputs Reference(rt::Tensors inputs) {
  const at::Tensor $1;
$3}

)",
                          Each(root.inputs, "\"$0\""), Each(root.inputs, "&$0 = inputs[$1]"),
                          EmitShapeChecks(root), calls, Each(root.inputs, "$2"));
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
  const std::vector<ir::Expr> shape = ir::TensorShape(buffer);
  exprs.insert(exprs.end(), shape.begin(), shape.end());
  return absl::StrCat("rt::Shape{", List(shape), "}");
}

std::string OutputShapesFunction(const ir::Program& root) {
  std::vector<ir::Expr> exprs;
  const std::string shapes =
      absl::StrJoin(root.outputs, ", ",
                    [&](std::string* out, const auto& each) { *out += ShapeOf(each, exprs); });
  return SizeFunction(root, "rt::Shapes OutputShapes", exprs, "{" + shapes + "}");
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

std::string DrawsFunction(const ir::Problem& problem) {
  const ir::Program& root = problem.root;
  std::vector<ir::Expr> exprs;
  std::string rows;
  for (const ir::Family& family : CheckedFamilies(problem)) {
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
        ir::GeneratesMainGemm(problem, plan.lowered), HasMasks(plan.lowered));
  }
  const std::string families =
      absl::StrJoin(CheckedFamilies(problem), ", ", [](std::string* out, const ir::Family& family) {
        absl::StrAppend(out, "\"", family.name, "\"");
      });
  return absl::StrFormat(R"(const rt::Operator kOperator = {
    SizesOf, Reference, OutputShapes, Sites, Draws, /*rtol=*/%.15g, /*atol=*/%.15g};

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
  const std::string inputs = Each(root.inputs, "$0");
  std::string runtime = kDispatchText;
  if (absl::c_any_of(module.plans,
                     [](const ModulePlan& plan) { return NeedsSm90a(plan.lowered); })) {
    absl::StrAppend(&runtime, kNvrtcText,
                    "[[maybe_unused]] static const bool kUsesNvrtc =\n    "
                    "lora::runtime::UseNvrtc({kDeviceSupportBegin, kDeviceSupportEnd});\n\n");
  }
  return Frame(root, runtime,
               absl::StrCat(functions, OutputShapesFunction(root), SitesFunction(root, module),
                            DrawsFunction(problem), DispatcherObject(problem, module)),
               /*prologue=*/"", absl::StrCat("dispatcher.Forward({", inputs, "})"),
               absl::StrCat("  return dispatcher.Explain({", inputs, "});\n"));
}

absl::StatusOr<std::string> EmitReferenceBinding(const ir::Problem& problem) {
  const ir::Program& root = problem.root;
  LORA_ASSIGN_OR_RETURN(const std::string functions, TensorFunctions(root));
  const std::string inputs = Each(root.inputs, "$0");
  const std::string check = absl::StrCat("  SizesOf({", inputs, "});\n");
  return Frame(
      root, kArgumentsText, functions, check + "  const rt::NoAutocast no_autocast;\n",
      absl::StrCat("Reference({", inputs, "})"),
      check + "  return \"library (the reference's own calls): this file is the baseline\";\n");
}

}  // namespace lora::emitter
