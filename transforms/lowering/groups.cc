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

// Groups that wait for their GEMMs at once would all leave the tensor cores idle together.
bool PlaysPingPong(const ir::Step& kernel) {
  return Groups(kernel) > 1 && !KeepsGemmsInFlight(kernel);
}

// Makes `mmas` one group, for a wait to count.
Block Issue(const ir::Step& kernel, const Block& mmas) {
  Block block = {ir::Call{"wgmma.fence"}};
  Append(block, mmas);
  block.push_back(ir::Call{"wgmma.commit"});
  if (PlaysPingPong(kernel)) {
    block.insert(block.begin(), PingPong("barrier.meet", Group()));
    block.push_back(PingPong("barrier.signal", (Group() + 1) % Groups(kernel)));
  }
  return block;
}

// One step of the group's 64 rows from `top` on, at `k`.
Block StepOf(const ir::Step& kernel, const ir::Matmul& matmul, const ir::Split& split,
             const SplitSums& sums, const Expr& top, const Expr& k) {
  const ir::Buffer& a_buffer = *FindLocal(kernel, matmul.a.buffer);
  const bool a_in_registers = a_buffer.space == ir::Space::kRegister;
  const auto run = [&](const ir::View& view, const ir::Coordinates& at) {
    return (Unswizzled(kernel, view, at).index - Unswizzled(kernel, view, {}).index) /
           ir::PerVector(a_buffer.type);
  };
  const auto word_of = [&](const std::string& plane) {
    return ir::IndexOf(split.planes, plane) * ir::kMmaWords;
  };
  Block mmas = {ir::Let{"b_run", run(matmul.b, {k, 0})}};
  if (!a_in_registers) mmas.insert(mmas.begin(), ir::Let{"a_run", run(matmul.a, {0, k})});
  std::set<std::string> started;
  for (const auto& [out, a, b] : split.mmas) {
    ir::Call mma{matmul.instruction, {sums.Of(out)}};
    if (a_in_registers) {
      mma.operands.push_back(Slot(kernel, matmul.a, {top, k + word_of(a)}));
    } else {
      mma.operands.push_back(Unswizzled(kernel, matmul.a, {top + Group() * kRowsOfGroup, 0}));
      mma.operands.push_back({"", Expr::Symbol("a_run") + word_of(a) / 4});
    }
    const bool starts_partial = started.insert(out).second && out != ir::kSum;
    mma.operands.insert(mma.operands.end(),
                        {Unswizzled(kernel, matmul.b, {}),
                         {"", Expr::Symbol("b_run") + word_of(b) / 4},
                         {"", starts_partial ? ir::Less(0, Expr::Symbol("step")) : 1}});
    mmas.push_back(std::move(mma));
  }
  return mmas;
}

Block WaitAndPromote(const ir::Split& split, const SplitSums& sums, int64_t count) {
  const Expr element = Expr::Symbol("e");
  Block each;
  std::set<std::string> settled;
  for (const ir::Split::Mma& mma : split.mmas) {
    if (settled.insert(mma.out).second)
      each.push_back(ir::Call{"settle", {sums.Of(mma.out, element)}});
  }
  Append(each, sums.Promote(element));
  Block block = {CallWith("wgmma.wait", {0})};
  Append(block, Unrolled(element, count, each));
  return block;
}

}  // namespace

Block ExpandGroupMatmul(ir::Step& kernel, const ir::Matmul& matmul) {
  const ir::Split split = matmul.split.value_or(Unsplit());
  const int per_word = ir::PerWord(FindLocal(kernel, matmul.a.buffer)->type);
  const Expr i = Expr::Symbol("i");
  const Expr term = Expr::Symbol("term");
  const Expr step = Expr::Symbol("step");
  const Expr top = i * (kRowsOfGroup * Groups(kernel));
  const Expr k = (term * split.steps + step) * (StepWords(split) * per_word);
  const int64_t count = TileExtent(matmul.out, kCols) / 2;
  const SplitSums sums(kernel, matmul, split, Slot(kernel, matmul.out, {top, 0}).index, count);

  Block block = Unrolled(step, split.steps, StepOf(kernel, matmul, split, sums, top, k));
  if (matmul.split) {
    block = Issue(kernel, block);
    Append(block, WaitAndPromote(split, sums, count));
  }
  block = Unrolled(i, TileExtent(matmul.out, kRows) / kRowsOfGroup / Groups(kernel), block);
  block = Unrolled(term, TileExtent(matmul.a, kCols) / (IntervalWords(split) * per_word), block);
  return matmul.split ? block : Issue(kernel, block);
}

Block ExpandAwait(const ir::Step& kernel, const ir::Await& await) {
  Block block = {CallWith("wgmma.wait", {await.pending})};
  if (await.pending > 0) return block;
  const Expr slot = Expr::Symbol("e");
  const int64_t slots = *FindLocal(kernel, await.sums)->layout.Span().constant();
  Append(block, Unrolled(slot, slots, {ir::Call{"settle", {{await.sums, slot}}}}));
  return block;
}

bool KeepsGemmsInFlight(const ir::Step& kernel) {
  bool found = false;
  ir::ForEach<ir::Await>(kernel.body, [&](const ir::Await& await) { found |= await.pending > 0; });
  return found;
}

Block WithPingPong(const ir::Step& kernel, Block consumers) {
  const auto* gemm = ir::FindFirst<ir::Matmul>(consumers);
  if (gemm == nullptr || !IsForWarpGroups(*gemm) || !PlaysPingPong(kernel)) return consumers;
  consumers.insert(consumers.begin(),
                   ir::If{ir::Equal(Group(), Groups(kernel) - 1), {PingPong("barrier.signal", 0)}});
  consumers.push_back(ir::If{ir::Equal(Group(), 0), {PingPong("barrier.meet", 0)}});
  return consumers;
}

}  // namespace lora::transforms
