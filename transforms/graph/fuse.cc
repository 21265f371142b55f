#include "transforms/graph/fuse.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

// The map in an open step that is the only reader of `result`.
absl::StatusOr<std::pair<ir::Step*, Position>> FindConsumer(ir::Program& program,
                                                            const ir::Step& producer,
                                                            const ir::View& result) {
  std::vector<std::pair<ir::Step*, Position>> maps;
  int readers = 0;
  for (ir::Step& step : program.steps) {
    if (&step == &producer) continue;
    ir::ForEachView(step.body,
                    [&](const ir::View& view) { readers += view.buffer == result.buffer; });
    if (step.executor != ir::Executor::kOpen) continue;
    for (size_t index = 0; index < step.body.size(); ++index) {
      const auto* map = step.body[index].As<ir::Map>();
      if (map != nullptr && std::count(map->in.begin(), map->in.end(), result) > 0) {
        maps.push_back({&step, {&step.body, index}});
      }
    }
  }
  if (readers != 1 || maps.size() != 1) {
    return Refusal("`", result.buffer, "` is not read by just one map in an open step");
  }
  return maps[0];
}

// The map that computes all of `result`, if nothing else in the step touches that.
const ir::Map* SoleMap(const ir::Step& step, const ir::View& result) {
  int mentions = 0;
  ir::ForEachView(step.body,
                  [&](const ir::View& view) { mentions += view.buffer == result.buffer; });
  return mentions == 1 ? step.body.back().As<ir::Map>() : nullptr;
}

// `outer`, with the formula of `inner` wherever it reads that one's output.
ir::Map Compose(const ir::Map& outer, const ir::Map& inner) {
  std::vector<ir::Scalar> inputs(outer.in.begin(), outer.in.end());
  inputs[std::ranges::find(outer.in, inner.out) - outer.in.begin()] =
      Named(inner.out.buffer, Substitute(inner.formula, {inner.in.begin(), inner.in.end()}));
  ir::Map composed = MapOf(outer.out, Substitute(outer.formula, inputs));
  composed.reduce = outer.reduce;
  return composed;
}

}  // namespace

absl::StatusOr<ir::Program> Fuse(ir::Program program, const std::string& step) {
  LORA_ASSIGN_OR_RETURN(ir::Step * producer, FindOpenStep(program, step));
  const ir::View result = ResultOf(*producer);
  const auto scratch =
      std::find_if(program.scratch.begin(), program.scratch.end(),
                   [&](const ir::Buffer& buffer) { return buffer.name == result.buffer; });
  if (scratch == program.scratch.end()) return Refusal("`", result.buffer, "` is an output");
  if (result.transposed) return Refusal("must come before transpose");
  LORA_ASSIGN_OR_RETURN(const auto found, FindConsumer(program, *producer, result));
  const auto [consumer, reader] = found;

  const ir::Map& outer = *reader.stmt().As<ir::Map>();
  const ir::Map* inner = SoleMap(*producer, result);
  if (const auto* last = producer->body.back().As<ir::Map>(); last != nullptr && last->reduce) {
    return Refusal("a reduction must end before `", result.buffer, "` is read");
  }
  if (ReducedAxis(program, outer) && (inner == nullptr || producer->body.size() > 1)) {
    return Refusal("only a lone map fuses into a reduction of a whole axis; see split_reduction");
  }

  if (Gemms(*consumer).empty()) consumer->name = step;
  consumer->buffers.insert(consumer->buffers.end(), producer->buffers.begin(),
                           producer->buffers.end());
  ir::Block moved = producer->body;
  if (inner != nullptr) {
    moved.back() = Compose(outer, *inner);
    if (moved.back().As<ir::Map>()->formula.terms.size() > ir::kMaxTerms) {
      return Refusal("the fused formula would have more than ", ir::kMaxTerms, " terms");
    }
  } else {
    const ir::View kept =
        Declare(program, *consumer, {step + "_acc", ir::Space::kRegister, scratch->layout});
    moved.push_back(outer);
    ir::ForEachView(moved, [&](ir::View& view) {
      if (view == result) view = kept;
    });
  }
  reader.Replace(std::move(moved));

  program.scratch.erase(scratch);
  program.steps.erase(program.steps.begin() + (producer - program.steps.data()));
  return program;
}

const PassOf<> kFusePass({.name = "fuse",
                          .phase = Phase::kAlgebra,
                          .summary = "move the step into the one that maps over its result"},
                         [](const ir::Program& program, const Place& place, NoArgs,
                            const ir::Target&) { return Fuse(program, place.step); });

}  // namespace lora::transforms
