#include "profiler/request.h"

#include <cmath>

#include "ir/status.h"

namespace lora::profiler {
namespace {

absl::StatusOr<protocol::Matrix> ShapeOf(const ir::Buffer& buffer, const ir::Case& values) {
  protocol::Matrix matrix{.name = buffer.name,
                          .type = buffer.type,
                          .by_columns = buffer.layout.ContiguousDim() == ir::kRows};
  const ir::Layout stored = matrix.by_columns ? buffer.layout.Transposed() : buffer.layout;
  const ir::Expr rows = stored.IsBroadcast(ir::kRows) ? 1 : stored.Extent(ir::kRows);
  LORA_ASSIGN_OR_RETURN(matrix.rows, ir::Evaluate(rows, values));
  LORA_ASSIGN_OR_RETURN(matrix.cols, ir::Evaluate(stored.Extent(ir::kCols), values));
  return matrix;
}

protocol::Operand OperandOf(const ir::View& view) { return {view.buffer, view.transposed}; }

absl::StatusOr<protocol::LibraryCall> CallOf(const ir::Step& step) {
  if (step.body.size() == 1) {
    if (const auto* matmul = step.body[0].As<ir::Matmul>()) {
      return protocol::LibraryCall{true, matmul->out.buffer, OperandOf(matmul->a),
                                   OperandOf(matmul->b), matmul->scale};
    }
    if (const auto* map = step.body[0].As<ir::Map>(); map != nullptr && map->function == "add") {
      return protocol::LibraryCall{false, map->out.buffer, OperandOf(map->in[0]),
                                   OperandOf(map->in[1])};
    }
  }
  return Invalid("the root's step `", step.name, "` is neither one product nor one sum");
}

}  // namespace

absl::StatusOr<protocol::Instance> Instantiate(const ir::Problem& problem, const ir::Sizes& sizes) {
  const ir::Case values{sizes};
  protocol::Instance instance;
  for (const std::string& name : problem.root.sizes) instance.sizes.push_back(sizes.at(name));
  for (const ir::OrderSite& order : problem.root.orders) {
    protocol::Site& site = instance.sites.emplace_back();
    LORA_ASSIGN_OR_RETURN(site.rows, ir::Evaluate(order.rows, values));
    LORA_ASSIGN_OR_RETURN(site.depth, ir::Evaluate(order.depth, values));
    LORA_ASSIGN_OR_RETURN(site.cols, ir::Evaluate(order.cols, values));
  }
  for (const ir::Buffer& input : problem.root.inputs) {
    LORA_ASSIGN_OR_RETURN(instance.inputs.emplace_back(), ShapeOf(input, values));
  }
  for (const ir::Buffer& output : problem.root.outputs) {
    LORA_ASSIGN_OR_RETURN(instance.outputs.emplace_back(), ShapeOf(output, values));
  }
  for (const ir::Family& family : problem.families) {
    instance.families.push_back({family.name});
    for (const ir::Draw& draw : family.draws) {
      LORA_ASSIGN_OR_RETURN(const int64_t divisor, ir::Evaluate(draw.variance_divisor, values));
      instance.families.back().draws.push_back(
          {draw.distribution == ir::Distribution::kUniform, 1 / std::sqrt(divisor)});
    }
  }
  return instance;
}

absl::StatusOr<protocol::Request> MakeRequest(const ir::Problem& problem,
                                              const Workload& workload) {
  if (workload.d.empty()) return Invalid("a workload needs at least one size");
  protocol::Request request{.tf32 = workload.mode == MathMode::kTf32,
                            .rtol = problem.rtol,
                            .atol = problem.atol,
                            .error_ratio = problem.error_ratio,
                            .counters_from = workload.counters_from};
  for (const ir::Step& step : problem.root.steps) {
    LORA_ASSIGN_OR_RETURN(request.reference.emplace_back(), CallOf(step));
  }
  for (const int64_t d : workload.d) {
    if (d < 1) return Invalid("d = ", d, " is not a size");
    LORA_ASSIGN_OR_RETURN(request.instances.emplace_back(),
                          Instantiate(problem, problem.SizesAt(d)));
    protocol::Instance& instance = request.instances.back();
    instance.d = d;
    if (problem.FollowsReference()) continue;
    LORA_ASSIGN_OR_RETURN(const ir::Case stated,
                          problem.FreeCase(problem.SizesAt(d), request.tf32));
    instance.sites.clear();
    for (const ir::OrderSite& site : problem.root.orders)
      instance.orders.push_back(stated.orders.at(site.name));
  }
  return request;
}

}  // namespace lora::profiler
