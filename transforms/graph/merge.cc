#include "transforms/graph/merge.h"

#include <algorithm>
#include <utility>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

// The open step that is nothing but the GEMM `result`, if only one operation reads that.
const ir::Step* SoleProducer(const ir::Program& program, const ir::View& result) {
  const ir::Step* producer = nullptr;
  int mentions = 0;
  for (const ir::Step& step : program.steps) {
    ir::ForEachView(step.body,
                    [&](const ir::View& view) { mentions += view.buffer == result.buffer; });
    const auto* gemm = step.body[0].As<ir::Matmul>();
    const bool alone = step.executor == ir::Executor::kOpen && step.body.size() == 1;
    if (alone && gemm != nullptr && gemm->out == result && !gemm->packed) producer = &step;
  }
  const bool scratch =
      std::any_of(program.scratch.begin(), program.scratch.end(),
                  [&](const ir::Buffer& buffer) { return buffer.name == result.buffer; });
  return scratch && mentions == 2 ? producer : nullptr;
}

ir::Matmul& GemmOf(ir::Step& step) { return *step.body[0].As<ir::Matmul>(); }

// Gives the scratch buffer behind `view` the shape of `like`, and returns all of it.
ir::View Reshape(ir::Program& program, const ir::View& view, const ir::View& like) {
  ir::Buffer& buffer =
      *std::find_if(program.scratch.begin(), program.scratch.end(),
                    [&](const ir::Buffer& each) { return each.name == view.buffer; });
  buffer.layout =
      ir::Layout::RowMajor(like.ranges[ir::kRows].extent, like.ranges[ir::kCols].extent);
  return ir::WholeView(buffer);
}

}  // namespace

absl::StatusOr<ir::Program> Merge(ir::Program program, const std::string& step) {
  LORA_ASSIGN_OR_RETURN(ir::Step * sum, FindOpenStep(program, step));
  absl::Status mismatch = Refusal("`", step, "` is not P X + A (Q X) in open steps");
  const auto* add = sum->body[0].As<ir::Map>();
  if (sum->body.size() != 1 || add == nullptr || !IsSum(*add)) return mismatch;
  const ir::Step* full_step = SoleProducer(program, add->in[0]);
  const ir::Step* outer_step = SoleProducer(program, add->in[1]);
  if (full_step == nullptr || outer_step == nullptr) return mismatch;
  ir::Step full = *full_step;
  ir::Step outer = *outer_step;
  const ir::Step* inner_step = SoleProducer(program, GemmOf(outer).b);
  if (inner_step == nullptr) return mismatch;
  ir::Step inner = *inner_step;
  if (GemmOf(inner).b != GemmOf(full).b) return mismatch;

  const ir::View p = GemmOf(full).a;
  const ir::View low_rank = Reshape(program, GemmOf(outer).out, p);
  const ir::View merged = Reshape(program, GemmOf(full).out, p);
  GemmOf(outer).out = low_rank;
  GemmOf(outer).b = GemmOf(inner).a;
  GemmOf(full).out = add->out;
  GemmOf(full).a = merged;
  sum->body = {MapOf(merged, p + low_rank)};

  std::vector<ir::Step> steps;
  for (const ir::Step& each : program.steps) {
    if (each.name == step) {
      steps.insert(steps.end(), {outer, each, full});
    } else if (each.name != full.name && each.name != outer.name && each.name != inner.name) {
      steps.push_back(each);
    }
  }
  program.steps = std::move(steps);
  std::erase_if(program.scratch,
                [&](const ir::Buffer& buffer) { return buffer.name == GemmOf(inner).out.buffer; });
  return program;
}

const PassOf<> kMergePass({.name = "merge",
                           .phase = Phase::kAlgebra,
                           .summary = "rewrite P X + A (Q X) as (P + A Q) X",
                           .preserves_bits = false},
                          [](const ir::Program& program, const Place& place, NoArgs,
                             const ir::Target&) { return Merge(program, place.step); });

}  // namespace lora::transforms
