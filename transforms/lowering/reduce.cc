#include "transforms/lowering/reduce.h"

#include <string>
#include <vector>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/lowering/access.h"
#include "transforms/support/edit.h"

namespace lora::transforms {

using ir::Expr;

absl::StatusOr<ir::Block> ExpandAxisReduction(const ir::Program& program, ir::Step& kernel,
                                              const ir::Map& map, int axis) {
  if (TileExtent(map.out, 1 - axis) != kernel.warps) {
    return Refusal("the reduction to `", map.out.buffer, "` needs a warp for each line");
  }
  const auto reserve = [&](const std::string& wanted) {
    const ir::Operand slot{FreeName(program, kernel, wanted), 0};
    ReserveRegisters(kernel, slot.buffer, 1);
    return slot;
  };
  const auto in_tile = [&](const Expr& index) {
    ir::Coordinates at = {index, index};
    at[1 - axis] = Expr::Symbol(kWarpVariable);
    return at;
  };
  const auto address = [&](const ir::View& view, const Expr& index) {
    Address element = AddressAt(*ir::FindGlobal(program, view.buffer), view, in_tile(index));
    element.inside = And(element.inside, Less(index, view.ranges[axis].extent));
    return element;
  };
  const ir::Operand partial = reserve("partial");
  const ir::Operand other = reserve("other");
  const ir::Assign combine = AssignOf(partial, Combine(*map.reduce, partial, other));
  const Expr lane = Expr::Symbol(kLaneVariable);
  const Expr index = Expr::Symbol("round") * ir::kWarpSize + lane;

  ir::For rounds{"round", CeilDiv(map.out.ranges[axis].extent, ir::kWarpSize),
                 ir::LoopKind::kSerial, 8};
  ir::Assign compute{other, {}, AtCoordinates(map.formula, in_tile(index))};
  for (const ir::View& view : map.in) {
    rounds.body.push_back(
        LoadOrZero(compute.in.emplace_back(reserve("loaded")), address(view, index), 1));
  }
  rounds.body.push_back(ir::If{address(map.out, index).inside, {compute, combine}});

  ir::Block block = {AssignOf(partial, Identity(*map.reduce)), rounds};
  for (int distance = ir::kWarpSize / 2; distance > 0; distance /= 2) {
    Append(block, {Exchange(other, partial, distance), combine});
  }
  const Address out = address(map.out, 0);
  block.push_back(
      ir::If{And(Equal(lane, 0), out.inside), {ir::Call{"store", {out.operand, partial}}}});
  return block;
}

}  // namespace lora::transforms
