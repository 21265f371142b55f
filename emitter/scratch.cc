#include "emitter/scratch.h"

#include <algorithm>
#include <set>
#include <string>

#include "absl/algorithm/container.h"
#include "ir/scalar.h"
#include "ir/walk.h"

namespace lora::emitter {
namespace {

constexpr int kAlignedElements = 4;  // Global buffers start on 16-byte boundaries.

// The buffers that `body` touches, among other names.
std::set<std::string> NamesIn(ir::Block body) {
  std::set<std::string> names;
  ir::ForEachView(body, [&](const ir::View& view) { names.insert(view.buffer); });
  ir::ForEach<ir::Call>(body, [&](const ir::Call& call) {
    for (const ir::Operand& operand : call.operands) names.insert(operand.buffer);
  });
  ir::ForEach<ir::Stmt>(body, [&](ir::Stmt& stmt) {
    ir::ForEachOwnExpr(stmt, [&](const ir::Expr& expr) { names.merge(ir::Names(expr)); });
  });
  return names;
}

// Many of its coordinates share an address, as in the result of a reduction.
bool IsSmall(const ir::Buffer& buffer) {
  return absl::c_any_of(buffer.layout.dims, [](const std::vector<ir::Mode>& modes) {
    return absl::c_any_of(modes, [](const ir::Mode& mode) { return mode.stride == 0; });
  });
}

ir::Expr Words(const ir::Buffer& buffer) {
  return ir::CeilDiv(buffer.layout.Span(), ir::PerWord(buffer.type));
}

bool OnlyZeroes(const ir::Step& step) {
  return step.executor != ir::Executor::kKernel &&
         absl::c_all_of(step.body, [](const ir::Stmt& stmt) {
           const auto* map = stmt.As<ir::Map>();
           return map != nullptr && IsZero(*map);
         });
}

}  // namespace

ir::Expr Allocation::Elements() const {
  ir::Expr elements = 0;
  for (const ir::Buffer* buffer : buffers) {
    elements = elements + (buffer == buffers.back() ? Words(*buffer) : PaddedSpan(*buffer));
  }
  return elements;
}

std::vector<Allocation> PlanScratch(const ir::Program& lowered) {
  std::vector<Allocation> allocations;
  for (const ir::Step& step : lowered.steps) {
    const std::set<std::string> touched = NamesIn(step.body);
    const ir::Buffer* mask = LibraryMask(lowered, step);
    // The second stream waits only for what came before the fork, so memory that was released
    // after it may still be in use when this step starts.
    const ir::Step* start = &step - step.beside;
    for (const ir::Buffer& buffer : lowered.scratch) {
      if (!touched.contains(buffer.name)) continue;
      auto home = absl::c_find_if(allocations, [&](const Allocation& allocation) {
        return absl::c_linear_search(allocation.buffers, &buffer);
      });
      if (home == allocations.end()) {
        const ir::Step* zeroed_by = IsSmall(buffer) && OnlyZeroes(step) ? &step : nullptr;
        home = absl::c_find_if(allocations, [&](const Allocation& allocation) {
          return zeroed_by != nullptr && allocation.zeroed_by == zeroed_by;
        });
        if (home == allocations.end()) {
          home = allocations.insert(home, {.zeroed_by = zeroed_by, .first = start});
        }
        home->buffers.push_back(&buffer);
      }
      home->first = std::min(home->first, start);
      home->last = &step;
      home->under_mask = mask != nullptr && mask != &buffer && home->first == &step;
    }
  }
  return allocations;
}

ir::Expr PaddedSpan(const ir::Buffer& buffer) {
  return ir::CeilDiv(Words(buffer), kAlignedElements) * kAlignedElements;
}

const ir::Buffer* LibraryMask(const ir::Program& lowered, const ir::Step& step) {
  if (step.executor == ir::Executor::kKernel || step.body.empty()) return nullptr;
  const auto* mask = step.body.front().As<ir::Mask>();
  return mask != nullptr ? ir::FindGlobal(lowered, mask->view.buffer) : nullptr;
}

}  // namespace lora::emitter
