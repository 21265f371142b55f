#include "transforms/lowering/boxes.h"

#include <utility>

#include "ir/launch.h"
#include "ir/ops/instruction.h"
#include "ir/tensor_map.h"
#include "ir/walk.h"
#include "transforms/lowering/access.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

using ir::Expr;

// Makes `call` for each box, with the box, its tensor and its coordinates added.
ir::Block EachBox(const ir::Program& program, const ir::Step& kernel, const ir::View& shared,
                  const ir::View& global, ir::Call call) {
  const ir::Buffer& tile = *FindLocal(kernel, shared.buffer);
  const auto box = ir::MapTensor(*ir::FindGlobal(program, global.buffer), tile)->box;
  const int along = *ir::LayoutOf(tile, shared).ContiguousDim();
  const Expr i = Expr::Symbol("i");
  const Expr j = Expr::Symbol("j");
  ir::Coordinates at;
  at[along] = j * box[0];
  at[1 - along] = i * box[1];
  call.operands.insert(call.operands.end(), {Unswizzled(kernel, shared, at),
                                             {global.buffer, 0},
                                             {"", global.ranges[along].At(at[along])},
                                             {"", global.ranges[1 - along].At(at[1 - along])}});
  return Unrolled(i, TileExtent(global, 1 - along) / box[1],
                  Unrolled(j, TileExtent(global, along) / box[0], {std::move(call)}));
}

ir::If ByFirstThread(ir::Block calls) {
  return {ir::Equal(Expr::Symbol(kThreadVariable), 0), std::move(calls)};
}

}  // namespace

ir::Block LoadBoxes(const ir::Program& program, const ir::Step& kernel, const ir::Map& copy,
                    const ir::Operand& mbarrier) {
  return EachBox(program, kernel, copy.out, copy.in[0], {copy.instruction, {mbarrier}});
}

ir::Block StoreBoxes(const ir::Program& program, const ir::Step& kernel, const ir::Map& copy) {
  ir::Block calls = EachBox(program, kernel, copy.in[0], copy.out, {copy.instruction});
  calls.push_back(ir::Call{"tma.commit"});
  return {ByFirstThread(std::move(calls))};
}

ir::Stmt AwaitStores() { return ByFirstThread({CallWith("tma.wait", {0})}); }

bool IsBoxStore(const ir::Map& map) {
  return !map.instruction.empty() &&
         ir::FindInstruction(map.instruction)->effect == ir::Effect::kTensorStore;
}

}  // namespace lora::transforms
