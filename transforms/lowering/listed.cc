#include "transforms/lowering/listed.h"

#include <numeric>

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

constexpr char kRowsOfList[] = "listed_rows";  // Row 0 fills the slots after the last.
constexpr char kLength[] = "listed";
constexpr char kTally[] = "tally";
constexpr char kFlag[] = "flag";

ir::Let Loaded(const char* variable, const char* buffer, const Expr& slot = 0) {
  return {variable, Expr::Load(buffer, slot)};
}

ir::Assign Set(const char* buffer, const Expr& value) { return AssignOf({buffer, 0}, Uint(value)); }

Address AddressIn(const ir::Program& program, const ir::Step& kernel, const View& view,
                  const ir::Coordinates& at) {
  return AddressAt(*ir::FindBuffer(program, kernel, view.buffer), view, at);
}

// Producers have none, and vote with empty lists.
Expr HasColumn(const ir::Step& kernel) {
  return kernel.producers == 0 ? 1 : ir::Less(Expr::Symbol(kWarpVariable), kernel.warps);
}

// Appends the marked rows of the thread's column to `list`, and counts even those that do not fit.
Block Scan(const ir::Program& program, ir::Step& kernel, const ir::Compact& compact,
           const View& list) {
  const int64_t rows = TileExtent(compact.marks, kRows);
  const int64_t batch = std::gcd<int64_t>(rows, 64);  // Loads that are in flight together.
  ReserveRegisters(kernel, "marks", batch);
  const Expr thread = Expr::Symbol(kThreadVariable);
  const Expr i = Expr::Symbol("i");
  const Expr row = Expr::Symbol("batch") * batch + i;
  const Expr seen = Expr::Symbol("seen");
  const Block append = {
      Loaded("seen", kTally), Set(kTally, seen + 1), Set(kFlag, row),
      ir::If{
          ir::Less(seen, compact.slots),
          {Call{"store", {AddressIn(program, kernel, list, {seen, thread}).operand, {kFlag, 0}}}}}};

  Block body = Unrolled(
      i, batch,
      {LoadOrZero({"marks", i}, AddressIn(program, kernel, compact.marks, {row, thread}), 1)});
  Append(body, Unrolled(i, batch,
                        {AssignOf({kFlag, 0}, IsNan(Operand{"marks", i})),
                         ir::If{Expr::Load(kFlag, 0), append}}));
  return {Set(kTally, 0), ir::If{HasColumn(kernel),
                                 {ir::For{"batch", rows / batch, ir::LoopKind::kSerial, 1, body}}}};
}

}  // namespace

Block ExpandCompact(const ir::Program& program, ir::Step& kernel, const ir::Compact& compact,
                    const Block& rest) {
  ReserveRegisters(kernel, kRowsOfList, compact.slots, ir::ElementType::kI32);
  ReserveRegisters(kernel, kTally, 1, ir::ElementType::kI32);
  ReserveRegisters(kernel, kFlag, 1, ir::ElementType::kI32);
  // Registers cannot be indexed at run time, so a list grows in shared memory. It has been read by
  // the time of the vote, and may lie over any other buffer.
  const View list =
      Declare(program, kernel,
              {.name = "list",
               .space = ir::Space::kShared,
               .layout = ir::Layout::RowMajor(compact.slots, kernel.warps * ir::kWarpSize),
               .byte_offset = 0});
  const Expr thread = Expr::Symbol(kThreadVariable);
  const Expr length = Expr::Symbol(kLength);
  const Expr i = Expr::Symbol("i");
  const Operand flag{kFlag, 0};

  Block block = Scan(program, kernel, compact, list);
  block.push_back(Loaded(kLength, kTally));
  const Address entry{AddressIn(program, kernel, list, {i, thread}).operand, ir::Less(i, length)};
  Append(block, Unrolled(i, compact.slots, {LoadOrZero({kRowsOfList, i}, entry, 1)}));
  const Operand cell = AddressIn(program, kernel, compact.overflow, {0, thread}).operand;
  Append(block, {Set(kFlag, ir::Less(compact.slots, length)),
                 ir::If{HasColumn(kernel), {Call{"atomic.max", {cell, flag}}}},
                 Set(kFlag, ir::LessEqual(length, compact.slots)), Call{"barrier.all", {flag}},
                 ir::If{Expr::Load(kFlag, 0), rest, {}, ir::BranchKind::kMask}});
  return block;
}

Block AtListedRow(const Expr& slot, const Block& body) {
  ir::If listed{ir::Less(slot, Expr::Symbol(kLength)), {Loaded(kListedRow, kRowsOfList, slot)}};
  Append(listed.then, body);
  return {listed};
}

Block ExpandListedMatmul(const ir::Program& program, ir::Step& kernel, const ir::Matmul& matmul) {
  const int64_t depth = TileExtent(matmul.a, kCols);
  const int width = matmul.a.width;
  ReserveRegisters(kernel, "a_terms", width);
  ReserveRegisters(kernel, "b_terms", depth);
  const Expr thread = Expr::Symbol(kThreadVariable);
  const Expr vector = Expr::Symbol("vector");
  const Expr element = Expr::Symbol("e");
  const Expr term = vector * width + element;

  const Expr lead = matmul.stagger == 0
                        ? 0
                        : Expr::Symbol(kLaneVariable) % (depth / matmul.stagger) * matmul.stagger;
  const Expr first = lead + vector * width;
  const auto address = [&](View view, int along, const Expr& line, const Expr& offset) {
    ir::Coordinates at;
    at[1 - along] = line;
    at[along] = (matmul.stagger == 0 ? first : first % depth) + offset;
    if (matmul.stagger > 0) {
      view.stage = (view.stage + first / depth) % FindLocal(kernel, view.buffer)->stages;
    }
    return AddressIn(program, kernel, view, at);
  };
  Block block = Unrolled(
      vector, depth / width,
      Unrolled(element, width,
               {LoadOrZero({"b_terms", term}, address(matmul.b, kRows, thread, element), 1)}));

  const std::vector<ir::Mode>& rows = FindLocal(kernel, matmul.out.buffer)->layout.dims[kRows];
  const Expr group = Expr::Symbol("group");
  const Expr member = Expr::Symbol("member");
  const Expr slot = group * rows[1].extent + member;
  Block sums = {
      Loaded(kListedRow, kRowsOfList, slot),
      LoadOrZero({"a_terms", 0}, address(matmul.a, kCols, Expr::Symbol(kListedRow), 0), width)};
  Append(sums,
         Unrolled(element, width,
                  {Call{matmul.instruction,
                        {{matmul.out.buffer, slot}, {"a_terms", element}, {"b_terms", term}}}}));
  sums = Unrolled(vector, depth / width, Unrolled(member, ExtentOf(rows[1]), sums));
  Append(block, Unrolled(group, ExtentOf(rows[2]),
                         {ir::If{ir::Less(group * rows[1].extent, Expr::Symbol(kLength)), sums}}));
  return block;
}

}  // namespace lora::transforms
