#include "transforms/graph/accumulate.h"

#include <vector>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> Accumulate(ir::Program program, const std::string& step) {
  LORA_ASSIGN_OR_RETURN(ir::Step * found, FindOpenStep(program, step));
  ir::Block& body = found->body;
  absl::Status mismatch = Refusal("`", step, "` does not start by adding two products; see fuse");
  if (body.size() < 3) return mismatch;
  const auto* first = body[0].As<ir::Matmul>();
  auto* second = body[1].As<ir::Matmul>();
  auto* sum = body[2].As<ir::Map>();
  if (first == nullptr || second == nullptr || sum == nullptr || sum->function != "add" ||
      sum->in != std::vector{first->out, second->out}) {
    return mismatch;
  }
  if (first->scale != 1 || second->scale != 1) return Refusal("a scaled product shares no sums");

  std::erase_if(found->buffers,
                [&](const ir::Buffer& each) { return each.name == second->out.buffer; });
  second->out = first->out;
  second->accumulate = true;
  *sum = Copy(sum->out, first->out);
  return program;
}

const PassOf<> kAccumulatePass({.name = "accumulate",
                                .phase = Phase::kAlgebra,
                                .summary = "have the second product continue the first one's sums",
                                .preserves_bits = false},
                               [](const ir::Program& program, const Place& place, NoArgs,
                                  const ir::Target&) { return Accumulate(program, place.step); });

}  // namespace lora::transforms
