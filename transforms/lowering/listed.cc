#include "transforms/lowering/listed.h"

#include <algorithm>
#include <numeric>

#include "ir/target.h"
#include "ir/walk.h"
#include "transforms/lowering/access.h"
#include "transforms/support/distribution.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

using ir::Block;
using ir::Call;
using ir::Expr;
using ir::kCols;
using ir::kRows;
using ir::Operand;
using ir::View;

constexpr char kRowsOfList[] = "listed_rows";
constexpr char kLength[] = "listed";
constexpr char kColumnWarp[] = "column_warp";
constexpr char kTally[] = "tally";
constexpr char kFlag[] = "flag";
constexpr int kTradeRows = 2;  // Below the lists, for SortColumns.

ir::Let Loaded(const std::string& variable, const char* buffer, const Expr& slot = 0) {
  return {variable, Expr::Load(buffer, slot)};
}

ir::Assign Set(const char* buffer, const Expr& value) { return AssignOf({buffer, 0}, Uint(value)); }

// Producers have none, and vote with empty lists.
Expr HasPanel(const ir::Step& kernel) {
  return kernel.producers == 0 ? 1 : ir::Less(Expr::Symbol(kWarpVariable), kernel.warps);
}

// Where in its list the thread's `index`th row stands.
Expr PositionOf(ir::Layout sums, const Expr& index) {
  sums.dims[kRows].erase(sums.dims[kRows].begin());
  if (sums.dims[kRows][0].axis == ir::Axis::kOffset) return index;
  return ThreadCoordinate(sums, kRows, 0, Expr::Symbol(kLaneVariable)) +
         SlotCoordinate(sums, kRows, index);
}

// Puts the row that the flag holds in the list `panel`, if `position` is not past its end.
ir::If Enlist(const ir::Step& kernel, const View& list, const Expr& position, const Expr& panel) {
  const Address entry = AddressAt(*FindLocal(kernel, list.buffer), list, {position, panel});
  return {ir::Less(position, list.ranges[kRows].extent),
          {Call{"store", {entry.operand, {kFlag, 0}}}}};
}

// Both scans fill `list`, and count in the tally even the rows that do not fit.
Block ScanColumn(const ir::Program& program, ir::Step& kernel, const View& marks,
                 const View& list) {
  const int64_t rows = TileExtent(marks, kRows);
  const int64_t batch = std::gcd<int64_t>(rows, 64);  // Loads that are in flight together.
  ReserveRegisters(kernel, "marks", batch);
  const Expr thread = Expr::Symbol(kThreadVariable);
  const Expr i = Expr::Symbol("i");
  const Expr row = Expr::Symbol("batch") * batch + i;
  const Expr seen = Expr::Symbol("seen");
  const Block append = {Loaded("seen", kTally), Set(kTally, seen + 1), Set(kFlag, row),
                        Enlist(kernel, list, seen, thread)};
  Block body = Unrolled(
      i, batch, {LoadOrZero({"marks", i}, AddressIn(program, kernel, marks, {row, thread}), 1)});
  Append(body, Unrolled(i, batch,
                        {AssignOf({kFlag, 0}, IsNan(Operand{"marks", i})),
                         ir::If{Expr::Load(kFlag, 0), append}}));
  return {ir::For{"batch", rows / batch, ir::LoopKind::kSerial, 1, body}};
}

// Four lanes share every eighth row, as in an MMA's sums, and note the marked ones in a word. The
// eight words then take turns to list a row, so that neighbours in the list lie in different banks.
Block ScanPanel(const ir::Program& program, ir::Step& kernel, const View& marks, const View& list) {
  constexpr int kQuad = 4;
  constexpr int kQuads = ir::kWarpSize / kQuad;
  const int64_t rows = TileExtent(marks, kRows) / kQuads;
  const Expr warp = Expr::Symbol(kWarpVariable);
  const Expr lane = Expr::Symbol(kLaneVariable);
  const Expr i = Expr::Symbol("i");
  const Expr j = Expr::Symbol("j");
  const Expr row = i * kQuads + lane / kQuad;
  const auto scalar = [&](const char* name) {
    ReserveRegisters(kernel, name, 1);
    return Operand{name, 0};
  };
  const Operand word = scalar("marked_rows");
  const Operand other = scalar("other_lanes");
  const Operand before = scalar("rows_before");
  const Operand total = scalar("rows_in_all");

  ReserveRegisters(kernel, "marks", 2);
  const Address mark =
      AddressIn(program, kernel, marks, {row, (warp * kQuad + lane % kQuad) * 2 + j});
  Block note = Unrolled(j, 2, {LoadOrZero({"marks", j}, mark, 1)});
  const ir::Scalar marked = IsNan(Operand{"marks", 0}) || IsNan(Operand{"marks", 1});
  note.push_back(
      AssignOf(word, FromBits(Bits(word) | Select(marked, ir::Apply("<<", {1U, Uint(i)}), 0U))));
  Block block = {AssignOf(word, 0), ir::For{i.name(), rows, ir::LoopKind::kSerial, 8, note}};
  for (int distance = 1; distance < kQuad; distance *= 2)
    Append(block,
           {Exchange(other, word, distance), AssignOf(word, FromBits(Bits(word) | Bits(other)))});

  const Operand tally{kTally, 0};
  const ir::Scalar lowest =
      Named("lowest", ir::Apply("popc", {Bits(word) ^ (Bits(word) - 1U)}) - 1U);
  Block turn = {AssignOf(total, Min(1, ToFloat(Bits(word)))), AssignOf(before, tally),
                AssignOf({kFlag, 0}, total), Loaded("has_row", kFlag)};
  for (int distance = kQuad; distance < ir::kWarpSize; distance *= 2) {
    Append(turn, {Exchange(other, total, distance),
                  AssignOf(before, Fma(Float(lane / distance % 2), other, before)),
                  AssignOf(total, ir::Scalar(total) + other)});
  }
  const Block append = {
      AssignOf({kFlag, 0}, before), Loaded("position", kFlag),
      AssignOf({kFlag, 0}, ToFloat(lowest * unsigned{kQuads} + Uint(lane / kQuad))),
      Enlist(kernel, list, Expr::Symbol("position"), warp)};
  Append(turn, {ir::If{ir::And(Expr::Symbol("has_row"), ir::Equal(lane % kQuad, 0)), append},
                AssignOf(word, FromBits(Bits(word) & (Bits(word) - 1U))),
                AssignOf(tally, ir::Scalar(tally) + total)});
  block.push_back(ir::For{"turn", rows, ir::LoopKind::kSerial, 1, turn});
  return block;
}

// A warp takes as long as its longest list. So the threads of each lane trade columns, until the
// first warp has the longest lists and the last the shortest. A column keeps its lane, and so its
// bank. The trade passes through the two rows of `list` from `spare` on.
Block SortColumns(const ir::Program& program, ir::Step& kernel, const View& list, int spare) {
  const Expr thread = Expr::Symbol(kThreadVariable);
  const Expr lane = Expr::Symbol(kLaneVariable);
  const Expr key = Expr::Symbol("sort_key");
  const Expr rank = Expr::Symbol("sort_rank");
  const Expr dealt = Expr::Symbol("dealt_key");
  const Expr j = Expr::Symbol("j");
  const auto at = [&](int row, const Expr& column) {
    return AddressIn(program, kernel, list, {spare + row, column}).operand;
  };
  const Operand flag{kFlag, 0};
  ReserveRegisters(kernel, "sort_keys", kernel.warps, ir::ElementType::kI32);

  Expr longer = 0;
  for (int other = 0; other < kernel.warps; ++other)
    longer = longer + ir::Less(key, Expr::Load("sort_keys", other));
  // Every other four go backwards, so that a long and a short list share each scheduler.
  const Expr taker = ir::Xor(rank, rank / ir::kSchedulersPerSm % 2 * (ir::kSchedulersPerSm - 1));
  Block trade = Unrolled(j, kernel.warps,
                         {Call{"load", {{"sort_keys", j}, at(0, j * ir::kWarpSize + lane)}}});
  Append(trade, {ir::Let{rank.name(), longer},
                 Call{"store", {at(1, taker * ir::kWarpSize + lane), flag}}});
  return {ir::Let{key.name(), Expr::Load(kTally, 0) * kernel.warps + Expr::Symbol(kWarpVariable)},
          Set(kFlag, key),
          ir::If{HasPanel(kernel), {Call{"store", {at(0, thread), flag}}}},
          Call{"barrier"},
          ir::If{HasPanel(kernel), trade},
          Call{"barrier"},
          LoadOrZero(flag, {at(1, thread), HasPanel(kernel)}, 1),
          Loaded(dealt.name(), kFlag),
          ir::Let{kColumnWarp, dealt % kernel.warps},
          ir::Let{kLength, dealt / kernel.warps}};
}

}  // namespace

Block ExpandCompact(const ir::Program& program, ir::Step& kernel, const ir::Compact& compact,
                    const Block& rest) {
  const ir::Layout sums = std::ranges::find_if(kernel.buffers, [](const ir::Buffer& buffer) {
                            return buffer.layout.IsListed();
                          })->layout;
  const bool shared = HasPanels(kernel);
  const Expr panel = shared ? Expr::Symbol(kWarpVariable) : DealtColumn();
  ReserveRegisters(kernel, kRowsOfList, SlotCount(sums, kRows), ir::ElementType::kI32);
  ReserveRegisters(kernel, kTally, 1, ir::ElementType::kI32);
  ReserveRegisters(kernel, kFlag, 1, ir::ElementType::kI32);
  // Registers cannot be indexed at run time, so a list grows in shared memory. It has been read by
  // the time of the vote, and may lie over any other buffer.
  const View list =
      Declare(program, kernel,
              {.name = "list",
               .space = ir::Space::kShared,
               .layout = ir::Layout::RowMajor(compact.slots + (shared ? 0 : kTradeRows),
                                              TileExtent(compact.marks, kCols) / compact.panel),
               .byte_offset = 0});
  const Expr length = Expr::Symbol(kLength);
  const Expr i = Expr::Symbol("i");
  const Operand flag{kFlag, 0};

  View slots = list;
  slots.ranges[kRows].extent = compact.slots;
  const Block scan = (shared ? ScanPanel : ScanColumn)(program, kernel, compact.marks, slots);
  Block block = {Set(kTally, 0), ir::If{HasPanel(kernel), scan}};
  Append(block, shared ? Block{Loaded(kLength, kTally), Call{"barrier"}}
                       : SortColumns(program, kernel, list, compact.slots));
  const Expr position = PositionOf(sums, i);
  const Address entry{AddressIn(program, kernel, list, {position, panel}).operand,
                      IsInList(position)};
  Append(block, Unrolled(i, SlotCount(sums, kRows), {LoadOrZero({kRowsOfList, i}, entry, 1)}));
  const Operand cell =
      AddressIn(program, kernel, compact.overflow, {0, panel * compact.panel}).operand;
  Append(block, {Set(kFlag, ir::Less(compact.slots, length)),
                 ir::If{HasPanel(kernel), {Call{"atomic.max", {cell, flag}}}},
                 Set(kFlag, ir::LessEqual(length, compact.slots)), Call{"barrier.all", {flag}},
                 ir::If{Expr::Load(kFlag, 0), rest, {}, ir::BranchKind::kMask}});
  return block;
}

Expr ColumnWarp(const ir::Step& kernel) {
  return Expr::Symbol(HasPanels(kernel) ? kWarpVariable : kColumnWarp);
}

Expr DealtColumn() {
  return Expr::Symbol(kColumnWarp) * ir::kWarpSize + Expr::Symbol(kLaneVariable);
}

ir::Let ListedRow(const Expr& index) { return Loaded(kListedRow, kRowsOfList, index); }

Expr IsInList(const Expr& position) { return ir::Less(position, Expr::Symbol(kLength)); }

Block AtListedRow(const ir::Layout& sums, const Expr& index, const Block& body) {
  ir::If listed{IsInList(PositionOf(sums, index)), {ListedRow(index)}};
  Append(listed.then, body);
  return {listed};
}

}  // namespace lora::transforms
