#include "transforms/lowering/reduce.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <string>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/lowering/access.h"
#include "transforms/support/distribution.h"
#include "transforms/support/edit.h"

namespace lora::transforms {

using ir::Expr;

CellHolders::CellHolders(const ir::Layout& threads, int dim, int64_t cell) {
  for (const ir::Mode& mode : threads.dims[dim]) {
    const int64_t within = std::gcd(ExtentOf(mode), cell);
    if (mode.axis == ir::Axis::kOffset) {
      slots *= within;
      bits.insert(bits.begin(), std::countr_zero<uint64_t>(within), 0);
    } else if (mode.axis == ir::Axis::kLane) {
      const auto stride = static_cast<int>(*mode.stride.constant());
      for (int bit = 1; bit < within; bit *= 2) bits.insert(bits.begin(), bit * stride);
      is_first_lane = And(is_first_lane, Equal(Expr::Symbol(kLaneVariable) / stride % within, 0));
    } else {
      in_one_warp &= within == 1;
    }
    cell /= within;
    if (within < ExtentOf(mode)) break;
  }
  in_one_warp &= cell == 1;
}

ir::Block Butterfly(ir::Step& kernel, ir::Combiner combiner, const ir::Operand& first,
                    const std::vector<int>& bits) {
  const Expr slot = Expr::Symbol("slot");
  const ir::Operand own{first.buffer, first.index + slot};
  const ir::Operand other{"other_lanes", 0};
  int64_t slots = int64_t{1} << std::ranges::count(bits, 0);
  ir::Block block;
  for (const int bit : bits) {
    if (bit == 0) {
      slots /= 2;
      const ir::Operand upper{own.buffer, own.index + slots};
      Append(block, Unrolled(slot, slots, {AssignOf(own, Combine(combiner, own, upper))}));
    } else {
      ReserveRegisters(kernel, other.buffer, 1);
      Append(block,
             Unrolled(slot, slots,
                      {Exchange(other, own, bit), AssignOf(own, Combine(combiner, own, other))}));
    }
  }
  return block;
}

absl::StatusOr<ir::Block> ExpandAxisReduction(const ir::Program& program, ir::Step& kernel,
                                              const ir::Map& map, int axis) {
  // A warp's lanes take these lines, and so each has as many of a line's 32 partial results.
  const int64_t lines = TileExtent(map.out, 1 - axis) / kernel.warps;
  if (lines * kernel.warps != TileExtent(map.out, 1 - axis) || lines == 0 ||
      ir::kWarpSize % lines != 0) {
    return Refusal("the lines of the reduction to `", map.out.buffer, "` do not fit its warps");
  }
  const int64_t lanes = ir::kWarpSize / lines;
  const ir::Layout partials{{{{{lanes, lines, ir::Axis::kLane}, {lines, 1}}, {}}}};
  const CellHolders holders(partials, ir::kRows, ir::kWarpSize);

  const auto reserve = [&](const std::string& wanted, int64_t slots = 1) {
    const ir::Operand first{FreeName(program, kernel, wanted), 0};
    ReserveRegisters(kernel, first.buffer, slots);
    return first;
  };
  const Expr lane = Expr::Symbol(kLaneVariable);
  const auto in_tile = [&](const Expr& index) {
    ir::Coordinates at = {index, index};
    at[1 - axis] = Expr::Symbol(kWarpVariable) * lines + lane % lines;
    return at;
  };
  const auto address = [&](const ir::View& view, const Expr& index) {
    Address element = AddressAt(*ir::FindGlobal(program, view.buffer), view, in_tile(index));
    element.inside = And(element.inside, Less(index, view.ranges[axis].extent));
    return element;
  };
  const auto fold = [&](const ir::Operand& into, const ir::Operand& more) {
    return AssignOf(into, Combine(*map.reduce, into, more));
  };
  const Expr part = Expr::Symbol("part");
  const Expr term = Expr::Symbol("term");
  const ir::Operand total = reserve("partial", lines);
  const ir::Operand partial{total.buffer, part};
  const ir::Operand of_round = reserve("folded");
  const ir::Operand result = reserve("result");
  const Expr index = (Expr::Symbol("round") * ir::kTermsOfARound + term) * ir::kWarpSize +
                     part * lanes + lane / lines;

  // A round's loads come first, since the compiler moves none past a formula that may branch.
  ir::Block loads;
  ir::Assign compute{result, {}, AtCoordinates(map.formula, in_tile(index))};
  for (const ir::View& view : map.in) {
    const ir::Operand loaded = reserve("loaded", lines * ir::kTermsOfARound);
    compute.in.push_back({loaded.buffer, part * ir::kTermsOfARound + term});
    loads.push_back(LoadOrZero(compute.in.back(), address(view, index), 1));
  }
  ir::Block round = {AssignOf(of_round, Identity(*map.reduce))};
  Append(round,
         Unrolled(term, ir::kTermsOfARound,
                  {ir::If{address(map.out, index).inside, {compute, fold(of_round, result)}}}));
  round.push_back(fold(partial, of_round));

  ir::Block block = Unrolled(part, lines, {AssignOf(partial, Identity(*map.reduce))});
  const Expr rounds = CeilDiv(map.out.ranges[axis].extent, ir::kTermsOfARound * ir::kWarpSize);
  ir::Block body = Unrolled(part, lines, Unrolled(term, ir::kTermsOfARound, loads));
  Append(body, Unrolled(part, lines, round));
  block.push_back(ir::For{"round", rounds, ir::LoopKind::kSerial, 1, body});
  Append(block, Butterfly(kernel, *map.reduce, total, holders.bits));
  const Address out = address(map.out, 0);
  block.push_back(
      ir::If{And(holders.is_first_lane, out.inside), {ir::Call{"store", {out.operand, total}}}});
  return block;
}

}  // namespace lora::transforms
