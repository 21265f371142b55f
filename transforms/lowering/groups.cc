#include "transforms/lowering/groups.h"

#include <set>
#include <string>

#include "ir/split.h"
#include "ir/walk.h"
#include "transforms/lowering/access.h"
#include "transforms/lowering/mma.h"
#include "transforms/lowering/synchronise.h"
#include "transforms/support/distribution.h"
#include "transforms/support/edit.h"
#include "transforms/support/gemm.h"

namespace lora::transforms {
namespace {

using ir::Block;
using ir::Expr;
using ir::kCols;
using ir::kRows;

constexpr int kRowsOfGroup = 64;

int Groups(const ir::Step& kernel) { return kernel.warps / ir::kWarpsInGroup; }
Expr Group() { return Expr::Symbol(kWarpVariable) / ir::kWarpsInGroup; }

// Each group has a barrier, where it meets the one before it.
ir::Call PingPong(const char* instruction, const Expr& group) {
  return CallWith(instruction, {group + (kConsumersBarrier + 1), 2 * ir::kWarpGroupSize});
}

// A GEMM that is not split takes a line of k at a time, straight into its sums.
ir::Split Unsplit() {
  return {.planes = {"whole"},
          .steps = ir::kPackedLine / ir::kMmaWords,
          .mmas = {{ir::kSum, "whole", "whole"}}};
}

}  // namespace

Block ExpandGroupMatmul(ir::Step& kernel, const ir::Matmul& matmul) {
  const ir::Split split = matmul.split.value_or(Unsplit());
  const ir::ElementType type = FindLocal(kernel, matmul.a.buffer)->type;
  const Expr i = Expr::Symbol("i");
  const Expr term = Expr::Symbol("term");
  const Expr step = Expr::Symbol("step");
  const Expr element = Expr::Symbol("e");
  const Expr top = i * (kRowsOfGroup * Groups(kernel));
  const int64_t count = TileExtent(matmul.out, kCols) / 2;
  const SplitSums sums(kernel, matmul, split, Slot(kernel, matmul.out, {top, 0}).index, count);

  // Descriptors know nothing of the swizzle, which moves no tile's first word.
  const auto address = [&](const ir::View& view, const ir::Coordinates& at) {
    ir::Buffer unswizzled = *FindLocal(kernel, view.buffer);
    unswizzled.layout.swizzle.reset();
    return AddressAt(unswizzled, view, at).operand;
  };
  const auto run = [&](const ir::View& view, const ir::Coordinates& at) {
    return (address(view, at).index - address(view, {}).index) / ir::PerVector(type);
  };
  const Expr k = (term * split.steps + step) * (StepWords(split) * ir::PerWord(type));
  Block mmas = {ir::Let{"a_run", run(matmul.a, {0, k})}, ir::Let{"b_run", run(matmul.b, {k, 0})}};
  const auto advance = [&](const char* first, const std::string& plane) {
    return ir::Operand{"",
                       Expr::Symbol(first) + ir::IndexOf(split.planes, plane) * ir::kMmaWords / 4};
  };
  std::set<std::string> started;
  Block finish;
  for (const auto& [out, a, b] : split.mmas) {
    const bool first = started.insert(out).second;
    const Expr accumulate = first && out != ir::kSum ? ir::Less(0, step) : 1;
    mmas.push_back(ir::Call{matmul.instruction,
                            {sums.Of(out),
                             address(matmul.a, {top + Group() * kRowsOfGroup, 0}),
                             advance("a_run", a),
                             address(matmul.b, {}),
                             advance("b_run", b),
                             {"", accumulate}}});
    if (first) finish.push_back(ir::Call{"settle", {sums.Of(out, element)}});
  }
  Append(finish, sums.Promote(element));

  Block block = {ir::Call{"wgmma.fence"}};
  Append(block, Unrolled(step, split.steps, mmas));
  block.push_back(ir::Call{"wgmma.commit"});
  if (Groups(kernel) > 1) {
    block.insert(block.begin(), PingPong("barrier.meet", Group()));
    block.push_back(PingPong("barrier.signal", (Group() + 1) % Groups(kernel)));
  }
  block.push_back(CallWith("wgmma.wait", {0}));
  Append(block, Unrolled(element, count, finish));
  block = Unrolled(i, TileExtent(matmul.out, kRows) / kRowsOfGroup / Groups(kernel), block);
  const int depth = IntervalWords(split) * ir::PerWord(type);
  return Unrolled(term, TileExtent(matmul.a, kCols) / depth, block);
}

Block WithPingPong(const ir::Step& kernel, Block consumers) {
  const auto* gemm = ir::FindFirst<ir::Matmul>(consumers);
  if (gemm == nullptr || !IsForWarpGroups(*gemm) || Groups(kernel) == 1) return consumers;
  consumers.insert(consumers.begin(),
                   ir::If{ir::Equal(Group(), Groups(kernel) - 1), {PingPong("barrier.signal", 0)}});
  consumers.push_back(ir::If{ir::Equal(Group(), 0), {PingPong("barrier.meet", 0)}});
  return consumers;
}

}  // namespace lora::transforms
