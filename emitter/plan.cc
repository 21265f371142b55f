#include "emitter/plan.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "emitter/embedded.h"
#include "emitter/kernel.h"
#include "emitter/scratch.h"
#include "emitter/wrap.h"
#include "ir/launch.h"
#include "ir/library/call.h"
#include "ir/ops/instruction.h"
#include "ir/ops/operation.h"
#include "ir/scalar.h"
#include "ir/status.h"
#include "ir/walk.h"

namespace lora::emitter {
namespace {

// The body of a host function, which declares the sizes and orders that it turns out to use.
class HostFunction {
 public:
  explicit HostFunction(const ir::Program& program) : program_(program) {}

  std::string Use(const ir::Expr& expr) {
    used_.merge(Variables(expr));
    // CUDA's own `min` does not take an int beside a size.
    return absl::StrReplaceAll(ir::ToString(expr), {{"min(", "std::min<int64_t>("}});
  }

  template <typename... Parts>
  void Line(const Parts&... parts) {
    absl::StrAppend(&body_, std::string(2 * depth_, ' '), parts..., "\n");
  }

  template <typename... Parts>
  void Begin(const Parts&... head) {
    Line(head..., "{");
    ++depth_;
  }

  template <typename... Parts>
  void BeginIf(const Parts&... condition) {
    Begin("if (", condition..., ") ");
  }

  void End() {
    --depth_;
    Line("}");
  }

  std::string Define(const char* result, const char* name) const {
    std::string declarations;
    for (size_t i = 0; i < program_.sizes.size(); ++i) {
      if (!used_.contains(program_.sizes[i])) continue;
      absl::StrAppend(&declarations, "  const int64_t ", program_.sizes[i], " = call.sizes[", i,
                      "];\n");
    }
    for (size_t i = 0; i < program_.orders.size(); ++i) {
      if (!used_.contains(program_.orders[i].name)) continue;
      absl::StrAppend(&declarations, "  const lora::ir::Order& ", program_.orders[i].name,
                      " = call.orders[", i, "];\n");
    }
    return absl::StrCat(result, " ", name, "(const lora::runtime::Call& call) {\n", declarations,
                        body_, "}\n");
  }

 private:
  const ir::Program& program_;
  std::set<std::string> used_;
  std::string body_;
  size_t depth_ = 1;
};

using Scratch = std::vector<Allocation>;

void BindBuffers(const ir::Program& program, HostFunction& run) {
  int position = 0;
  for (const auto* given : {&program.inputs, &program.outputs}) {
    for (const ir::Buffer& buffer : *given)
      run.Line("float* const ", buffer.name, " = call.buffers[", position++, "];");
  }
}

void Allocate(const Scratch& scratch, const ir::Step& step, bool under_mask, HostFunction& run) {
  for (const Allocation& allocation : scratch) {
    if (allocation.first != &step || allocation.under_mask != under_mask) continue;
    const ir::Buffer* previous = nullptr;
    for (const ir::Buffer* buffer : allocation.buffers) {
      run.Line("float* const ", buffer->name, " = ",
               previous == nullptr ? "call.host->Allocate(" + run.Use(allocation.Elements()) + ")"
                                   : previous->name + " + " + run.Use(PaddedSpan(*previous)),
               ";");
      previous = buffer;
    }
  }
}

void Release(const Scratch& scratch, const ir::Step& step, bool under_mask, HostFunction& run) {
  for (const Allocation& allocation : scratch) {
    if (allocation.last != &step || allocation.under_mask != under_mask) continue;
    run.Line("call.host->Release(", allocation.buffers.front()->name, ");");
  }
}

// The fill of an allocation's first buffer takes in the others.
void Zero(const Scratch& scratch, const ir::Step& step, const ir::Buffer& buffer,
          HostFunction& run) {
  ir::Expr bytes = buffer.layout.Span() * ir::BytesOf(buffer.type);
  for (const Allocation& allocation : scratch) {
    if (allocation.zeroed_by != &step || !absl::c_linear_search(allocation.buffers, &buffer)) {
      continue;
    }
    if (&buffer != allocation.buffers.front()) return;
    bytes = allocation.Elements() * sizeof(float);
  }
  run.Line("if (const cudaError_t error = cudaMemsetAsync(", buffer.name, ", 0, ", run.Use(bytes),
           ", call.stream)) return error;");
}

// A runtime::Matrix. Fields at its end are left out while they have their defaults.
std::string MatrixOf(const ir::Program& program, const ir::View& view, float scale,
                     HostFunction& run) {
  const ir::Buffer& buffer = *ir::FindGlobal(program, view.buffer);
  constexpr std::array kElements = {"kF32", "kF32", "kBf16", "kF16"};
  const ir::Layout layout = ir::LayoutOf(buffer, view);
  const ir::Mode& rows = layout.dims[ir::kRows][0];
  const ir::Mode& cols = layout.dims[ir::kCols][0];
  const bool as_it_lies = !view.transposed && cols.stride != 1;
  std::vector<std::string> fields = {view.buffer, run.Use(rows.extent), run.Use(cols.extent),
                                     run.Use(rows.stride), run.Use(cols.stride)};
  if (ir::Is16Bit(buffer.type) || as_it_lies || scale != 1) {
    fields.push_back(
        absl::StrCat("lora::runtime::Element::", kElements[static_cast<int>(buffer.type)]));
    fields.push_back(absl::StrCat("/*as_it_lies=*/", as_it_lies ? "true" : "false"));
  }
  if (scale != 1) fields.push_back(absl::StrFormat("/*scale=*/%.8ef", scale));
  return absl::StrCat("{", absl::StrJoin(fields, ", "), "}");
}

// The host writes a GEMM and a plain sum in place, where any other formula costs a copy.
absl::Status CallLibrary(const ir::Program& program, const ir::Stmt& stmt, HostFunction& run) {
  LORA_ASSIGN_OR_RETURN(const ir::LibraryCall call, ir::LibraryCallOf(program, stmt));
  const auto* gemm = stmt.As<ir::Matmul>();
  const std::string out = MatrixOf(program, call.out, gemm != nullptr ? gemm->scale : 1, run);
  const std::string in = absl::StrJoin(call.in, ", ", [&](std::string* text, const ir::View& view) {
    *text += MatrixOf(program, view, 1, run);
  });
  if (gemm != nullptr || IsSum(*stmt.As<ir::Map>())) {
    run.Line("call.host->", gemm != nullptr ? "Gemm(" : "Add(", out, ", ", in, ");");
    return absl::OkStatus();
  }
  const auto print = [&](std::string* text, const ir::LibraryTerm& term) {
    if (!term.size.empty()) run.Use(ir::Expr::Symbol(term.size));
    absl::StrAppend(text, "{\"", term.operation, "\", ", ir::ValueText(term), "}");
  };
  run.Line("call.host->Map(", out, ", {", in, "},");
  run.Line("    {", absl::StrJoin(call.formula, ", ", print), "});");
  return absl::OkStatus();
}

absl::Status RunLibraryStep(const ir::Program& program, const Scratch& scratch,
                            const ir::Step& step, HostFunction& run) {
  std::span<const ir::Stmt> calls = step.body;
  const ir::Buffer* mask = LibraryMask(program, step);
  if (mask != nullptr) {
    run.BeginIf("call.host->AnySet(", mask->name, ", ", run.Use(mask->layout.Span()), ")");
    calls = calls.subspan(1);
  }
  Allocate(scratch, step, /*under_mask=*/true, run);
  if (step.beside > 0) run.Line("call.host->Branch();");
  for (const ir::Stmt& stmt : calls) {
    if (const auto* map = stmt.As<ir::Map>(); map != nullptr && IsZero(*map)) {
      Zero(scratch, step, *ir::FindGlobal(program, map->out.buffer), run);
    } else {
      LORA_RETURN_IF_ERROR(CallLibrary(program, stmt, run));
    }
  }
  if (step.beside > 0) run.Line("call.host->EndBranch();");
  Release(scratch, step, /*under_mask=*/true, run);
  if (mask != nullptr) run.End();
  return absl::OkStatus();
}

// Calling the library takes the host as long as several launches, and a skinny GEMM may outlast the
// steps beside it. So it is queued as soon as the GPU has a kernel to work on meanwhile.
const ir::Step* QueuedAfter(const ir::Step& branch) {
  const ir::Step* step = &branch - branch.beside;
  while (step + 1 < &branch && step->executor != ir::Executor::kKernel) ++step;
  return step;
}

// The host knows all memory as words.
std::string Argument(const ir::Program& program, const std::string& name) {
  const ir::Buffer* buffer = ir::FindGlobal(program, name);
  if (buffer == nullptr || !ir::Is16Bit(buffer->type)) return name;
  return absl::StrCat("reinterpret_cast<", TypeName(buffer->type), "*>(", name, ")");
}

void Launch(const ir::Program& program, const ir::Step& kernel, const KernelText& text,
            HostFunction& run) {
  if (!text.tensors.empty()) run.Begin();
  for (const auto& [name, tensor] : text.tensors) {
    const ir::TensorMap& map = tensor.map;
    const char* type = tensor.rounds ? ", CU_TENSOR_MAP_DATA_TYPE_TFLOAT32" : "";
    if (ir::Is16Bit(ir::FindGlobal(program, tensor.buffer)->type))
      type = ", CU_TENSOR_MAP_DATA_TYPE_UINT16";
    run.Line("CUtensorMap ", name, ";");
    run.Line("if (const cudaError_t error = lora::runtime::MapTensor(", name, ", ", tensor.buffer,
             ",");
    run.Line("    {", run.Use(map.extents[0]), ", ", run.Use(map.extents[1]), "}, ",
             run.Use(map.stride), ", {", map.box[0], ", ", map.box[1], "}, /*swizzled=*/",
             map.swizzled ? "true" : "false", type, ")) return error;");
  }
  std::vector<std::string> grid;
  for (const ir::Expr& extent : ir::Grid(kernel)) grid.push_back(run.Use(extent));
  std::vector<std::string> arguments;
  arguments.reserve(text.arguments.size());
  for (const std::string& name : text.arguments)
    arguments.push_back(Argument(program, run.Use(ir::Expr::Symbol(name))));
  const std::string configuration =
      absl::StrCat("dim3(", absl::StrJoin(grid, ", "), "), ", ir::Threads(kernel), ", ",
                   ir::SharedBytes(kernel), ", call.stream");
  if (ir::IsArchSpecific(kernel)) {
    run.Line("if (const cudaError_t error = ", text.name, "_sm90a.Launch(", configuration, ",");
    run.Line("    ", absl::StrJoin(arguments, ", "), ")) return error;");
  } else {
    run.Line(text.name, "<<<", configuration, ">>>(", absl::StrJoin(arguments, ", "), ");");
    run.Line("if (const cudaError_t error = cudaGetLastError()) return error;");
  }
  if (!text.tensors.empty()) run.End();
}

// The compiler notes the lines of a kernel for sm_90a, so that they survive wrapping and edits.
std::string Definition(const ir::Step& kernel, const KernelText& text) {
  if (!ir::IsArchSpecific(kernel)) return text.definition;
  return absl::Substitute(R"(constexpr int $0_begin = __LINE__;
$1constexpr int $0_end = __LINE__;
lora::runtime::Sm90aKernel $0_sm90a($0, {"$0", {$0_begin, $0_end}});
)",
                          text.name, text.definition);
}

// Dozens of them hold buffers and grids to one of two limits, so those share a test.
void RequireAssumptions(const ir::Program& program, HostFunction& unmet) {
  std::map<int64_t, std::vector<std::string>> limited;
  for (const ir::Expr& assumption : program.assumptions) {
    if (assumption.op() == ir::Op::kLessEqual && assumption.rhs().constant() >= ir::kMostGridRows) {
      limited[*assumption.rhs().constant()].push_back(unmet.Use(assumption.lhs()));
      continue;
    }
    const std::string condition = unmet.Use(assumption);
    unmet.Line("if (!(", condition, ")) return \"", condition, "\";");
  }
  for (const auto& [limit, extents] : limited) {
    unmet.Line("if (std::max<int64_t>({", absl::StrJoin(extents, ", "), "}) > ", limit,
               ") return \"smaller sizes, as a buffer or a grid exceeds ", limit, "\";");
  }
}

void RequireDevice(const ir::Step& kernel, const KernelText& text, HostFunction& unmet) {
  if (ir::IsArchSpecific(kernel)) {
    return unmet.Line("if (const char* need = ", text.name, "_sm90a.Unmet(",
                      ir::SharedBytes(kernel), ")) return need;");
  }
  const int arch = ir::LeastArch(kernel);
  unmet.Line("if (!lora::runtime::Prepare(", text.name, ", ", arch, ", ", ir::SharedBytes(kernel),
             ")) return \"",
             arch == 0 ? "" : absl::StrCat("a build for sm_", arch, " or later, and "),
             ir::SharedBytes(kernel), " bytes of shared memory\";");
}

}  // namespace

absl::StatusOr<std::string> EmitPlan(const ir::Program& lowered, const std::string& name,
                                     KernelHomes* homes) {
  HostFunction unmet(lowered);
  RequireAssumptions(lowered, unmet);

  HostFunction run(lowered);
  BindBuffers(lowered, run);
  const Scratch scratch = PlanScratch(lowered);
  std::string borrowed;
  std::string kernels;
  for (const ir::Step& step : lowered.steps) {
    Allocate(scratch, step, /*under_mask=*/false, run);
    for (const ir::Step& later : lowered.steps) {
      if (later.beside > 0 && &later - &step == later.beside) run.Line("call.host->Fork();");
    }
    if (step.executor == ir::Executor::kKernel) {
      LORA_ASSIGN_OR_RETURN(const KernelText text, EmitKernel(lowered, step));
      const std::string home =
          homes == nullptr
              ? name
              : homes->try_emplace({text.definition, ir::SharedBytes(step)}, name).first->second;
      if (home == name) {
        absl::StrAppend(&kernels, Definition(step, text), "\n");
      } else {
        absl::StrAppend(&borrowed, "using ", home, "::", text.name,
                        ir::IsArchSpecific(step) ? "_sm90a" : "", ";\n");
      }
      RequireDevice(step, text, unmet);
      Launch(lowered, step, text, run);
    } else if (step.beside > 0) {
      run.Line("call.host->Join();");
    } else {
      LORA_RETURN_IF_ERROR(RunLibraryStep(lowered, scratch, step, run));
    }
    Release(scratch, step, /*under_mask=*/false, run);
    for (const ir::Step& later : lowered.steps) {
      if (later.beside == 0 || QueuedAfter(later) != &step) continue;
      LORA_RETURN_IF_ERROR(RunLibraryStep(lowered, scratch, later, run));
    }
  }
  unmet.Line("return nullptr;");
  run.Line("return cudaSuccess;");

  return WrapCode(absl::StrCat(
      "namespace ", name, " {\n\n", borrowed, borrowed.empty() ? "" : "\n", kernels,
      unmet.Define("const char*", "Unmet"), "\n", run.Define("cudaError_t", "Run"),
      "\n[[maybe_unused]] const lora::runtime::Plan kPlan = {Unmet, Run};\n\n}  // namespace ",
      name, "\n"));
}

bool NeedsSm90a(const ir::Program& lowered) {
  return absl::c_any_of(lowered.steps, ir::IsArchSpecific);
}

std::string EmitSupport(std::span<const ir::Program> lowered) {
  std::set<std::string> called;
  std::set<const ir::Operation*> applied;
  std::set<ir::ElementType> types;
  for (const ir::Program& program : lowered) {
    for (const ir::Buffer& buffer : ir::Globals(program)) types.insert(buffer.type);
    for (const ir::Step& step : program.steps) {
      ir::ForEach<ir::Call>(step.body,
                            [&](const ir::Call& call) { called.insert(call.instruction); });
      ir::ForEach<ir::Assign>(step.body, [&](const ir::Assign& assign) {
        for (const ir::Term& term : assign.formula.terms) applied.insert(term.operation);
      });
    }
  }
  std::string text = kDeviceText;
  if (types.contains(ir::ElementType::kBf16)) text += "#include <cuda_bf16.h>\n\n";
  if (types.contains(ir::ElementType::kF16)) text += "#include <cuda_fp16.h>\n\n";
  std::set<std::string> defined = {""};
  const auto define = [&](const std::string& function) {
    if (defined.insert(function).second) absl::StrAppend(&text, function, "\n\n");
  };
  for (const ir::Operation& op : ir::Operations()) {
    if (applied.contains(&op)) define(std::string(op.support));
  }
  for (const ir::Instruction& op : ir::Instructions()) {
    if (called.contains(op.name)) std::ranges::for_each(op.support, define);
  }
  if (absl::c_none_of(lowered, NeedsSm90a)) return text + kCoreText;
  return absl::Substitute(R"([[maybe_unused]] constexpr int kDeviceSupportBegin = __LINE__;
$0[[maybe_unused]] constexpr int kDeviceSupportEnd = __LINE__;

$1$2)",
                          text, kCoreText, kHopperText);
}

}  // namespace lora::emitter
