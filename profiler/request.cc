#include "profiler/request.h"

#include <cmath>

#include "ir/library/call.h"
#include "ir/problem/root.h"
#include "ir/status.h"

namespace lora::profiler {
namespace {

absl::Status AddShapes(const std::vector<ir::Buffer>& buffers, const ir::Case& values,
                       int64_t items, std::vector<protocol::Matrix>& shapes) {
  for (const ir::Buffer& buffer : buffers) {
    const std::vector<ir::Expr> shape = ir::TensorShape(buffer);
    LORA_ASSIGN_OR_RETURN(const int64_t rows,
                          ir::Evaluate(shape.size() > 1 ? shape[0] : 1, values));
    LORA_ASSIGN_OR_RETURN(const int64_t cols,
                          ir::Evaluate(shape.empty() ? 1 : shape.back(), values));
    shapes.push_back({buffer.name, items * rows, cols, buffer.type,
                      !shape.empty() && ir::TensorDims(buffer).back() == ir::kRows});
  }
  return absl::OkStatus();
}

absl::StatusOr<protocol::LibraryCall> CallOf(const ir::Program& root, const ir::Step& step,
                                             const ir::Sizes& sizes) {
  LORA_ASSIGN_OR_RETURN(const ir::LibraryCall call, ir::LibraryCallOf(root, step.body[0]));
  protocol::LibraryCall sent{call.out.buffer};
  for (const ir::View& view : call.in) sent.in.push_back({view.buffer, view.transposed});
  for (const auto& [operation, value, size] : call.formula) {
    sent.formula.push_back({operation, size.empty() ? value : static_cast<double>(sizes.at(size))});
  }
  return sent;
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
  LORA_ASSIGN_OR_RETURN(const int64_t items, ir::Evaluate(problem.root.Items(), values));
  if (!problem.root.batch.empty()) instance.batch = items;
  LORA_RETURN_IF_ERROR(AddShapes(problem.root.inputs, values, items, instance.inputs));
  LORA_RETURN_IF_ERROR(AddShapes(problem.root.outputs, values, items, instance.outputs));
  LORA_RETURN_IF_ERROR(AddShapes(problem.root.scratch, values, items, instance.scratch));
  for (const ir::Family& family : problem.families) {
    instance.families.push_back({family.name});
    for (const ir::Draw& draw : family.draws) {
      LORA_ASSIGN_OR_RETURN(const int64_t divisor, ir::Evaluate(draw.variance_divisor, values));
      instance.families.back().draws.push_back(
          {draw.distribution == ir::Distribution::kUniform, 1 / std::sqrt(divisor)});
    }
  }
  for (const ir::Step& step : problem.root.steps) {
    LORA_ASSIGN_OR_RETURN(instance.reference.emplace_back(), CallOf(problem.root, step, sizes));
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
