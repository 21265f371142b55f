#include "transforms/lowering/maps.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <map>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ir/launch.h"
#include "ir/ops/instruction.h"
#include "ir/status.h"
#include "ir/text/keywords.h"
#include "ir/walk.h"
#include "transforms/lowering/access.h"
#include "transforms/lowering/boxes.h"
#include "transforms/lowering/listed.h"
#include "transforms/lowering/reduce.h"
#include "transforms/support/distribution.h"
#include "transforms/support/edit.h"
#include "transforms/support/gemm.h"

namespace lora::transforms {
namespace {

using ir::Block;
using ir::Call;
using ir::Coordinates;
using ir::Expr;
using ir::kCols;
using ir::kRows;
using ir::Operand;
using ir::View;

// A thread goes through its part of a map in chunks as wide as the widest access.
class MapExpander {
 public:
  MapExpander(const ir::Program& program, ir::Step& kernel, const ir::Map& map, ir::Layout threads)
      : program_(program), kernel_(kernel), map_(map), threads_(std::move(threads)) {
    for (const View& view : ViewsOf(map)) {
      if (view.width <= chunk_) continue;
      chunk_ = view.width;
      along_ = *ir::LayoutOf(BufferOf(view), view).ContiguousDim();
    }
  }

  Block Expand() {
    if (!map_.instruction.empty()) return Matrices();
    Block nest = LoadLines();
    Append(nest, map_.reduce ? Reduction() : Loop(1 - along_, Line()));
    const int64_t warps = threads_.Count(ir::Axis::kWarp);
    if (warps == kernel_.warps || InRegisters(map_.out)) return nest;
    // The other warps would repeat it.
    return {ir::If{ir::Less(Expr::Symbol(kWarpVariable), warps), std::move(nest)}};
  }

 private:
  // The register that holds an operand's `element`th value of the chunk.
  using Registers = std::function<Operand(const Expr& element)>;

  // An operand that is the same all along one dimension is loaded once for each line. The compiler
  // would not merge its guarded loads.
  Block LoadLines() {
    Block loads;
    if (OnlyMoves() || threads_.IsListed()) return loads;
    for (size_t position = 0; position < map_.in.size(); ++position) {
      const View& view = map_.in[position];
      const auto repeats = [&](int dim) {
        return !view.ranges[dim].limit && SharesAddress(BufferOf(view), view, dim);
      };
      if (InRegisters(view) || !(repeats(kRows) || repeats(kCols))) continue;
      const int dim = repeats(kRows) ? kCols : kRows;
      const std::string name = absl::StrCat("broadcast", position);
      ReserveRegisters(kernel_, name, SlotCount(threads_, dim));
      const Registers line = [this, name, dim](const Expr& element) {
        return Operand{name, dim == along_ ? index_[dim] * chunk_ + element : index_[dim]};
      };
      const Block load =
          dim == along_ ? Load(view, line) : Block{LoadOrZero(line(0), AddressOf(view, 0), 1)};
      Append(loads, Loop(dim, load));
      early_[position] = line;
    }
    return loads;
  }

  // An epilogue has too few warps to hide a load's latency, and the compiler would not start a
  // guarded one early. So a batch of chunks loads its inputs before any is used.
  Block Line() {
    constexpr int64_t kBatchWords = 32;
    std::vector<size_t> fetched;
    int64_t bytes = 0;  // Of one chunk.
    for (size_t position = 0; position < map_.in.size(); ++position) {
      const ir::Buffer& buffer = BufferOf(map_.in[position]);
      const bool is_input = std::ranges::count(program_.inputs, buffer.name, &ir::Buffer::name) > 0;
      if (!is_input || early_.contains(position)) continue;
      fetched.push_back(position);
      bytes += chunk_ * ir::BytesOf(buffer.type);
    }
    const bool is_epilogue =
        !Gemms(kernel_).empty() && !threads_.IsListed() &&
        std::ranges::any_of(map_.in, std::bind_front(&MapExpander::InRegisters, this));
    if (!is_epilogue || fetched.empty()) return Loop(along_, Chunk());

    const int64_t batch = std::gcd<int64_t>(
        Chunks(along_), std::bit_floor<uint64_t>(std::max<int64_t>(4 * kBatchWords / bytes, 1)));
    const Expr index = index_[along_];
    Block loads;
    for (const size_t position : fetched) {
      const ir::ElementType type = BufferOf(map_.in[position]).type;
      const std::string name = Reserve(absl::StrCat("fetched", position), batch * chunk_, type);
      early_[position] = [=, this](const Expr& element) {
        return Operand{name, index % batch * chunk_ + element};
      };
      Append(loads, Fetch(map_.in[position], early_[position]));
    }
    const Expr number = Expr::Symbol("batch");
    Block nest;
    for (const Block& body : {loads, Chunk()})
      Append(nest, Loop(along_, ir::Substitute(body, index.name(), number * batch + index), batch));
    return Unrolled(number, Chunks(along_) / batch, std::move(nest));
  }

  Block Chunk() {
    if (map_.async) {
      const Address from = AddressOf(map_.in[0], 0);
      return {Call{ir::VectorName("cp.async", chunk_, BufferOf(map_.out).type),
                   {AddressOf(map_.out, 0).operand, from.operand, {"", from.inside}}}};
    }
    if (OnlyMoves() && InRegisters(map_.out) && !InRegisters(map_.in[0])) {
      return Load(map_.in[0], RegistersOf(map_.out, ""));
    }

    Block block;
    const Registers result = Compute(block);
    if (!InRegisters(map_.out)) Append(block, Store(map_.out, result));
    return block;
  }

  // Appends the loads and the arithmetic of a chunk, and says where they leave its results.
  Registers Compute(Block& block) {
    ir::Assign compute{.formula = AtCoordinates(map_.formula, InTile(element_))};
    Registers result;
    for (const View& view : map_.in) {
      const size_t position = compute.in.size();
      const bool loaded = early_.contains(position);
      result = loaded ? early_.at(position) : RegistersOf(view, absl::StrCat("loaded", position));
      if (!loaded && !InRegisters(view)) Append(block, Load(view, result));
      compute.in.push_back(result(element_));
    }
    if (OnlyMoves() && !InRegisters(map_.out)) return result;
    result = RegistersOf(map_.out, "result");
    compute.out = result(element_);
    Append(block, Unrolled(element_, chunk_, {compute}));
    return result;
  }

  int64_t Chunks(int dim) const { return SlotCount(threads_, dim) / (dim == along_ ? chunk_ : 1); }

  Block Loop(int dim, Block body) const { return Loop(dim, std::move(body), Chunks(dim)); }

  Block Loop(int dim, Block body, int64_t chunks) const {
    // Slots after the end of a list hold nothing that matters, but must not reach memory.
    const std::vector<View> views = ViewsOf(map_);
    const auto in_registers = [this](const View& view) { return InRegisters(view); };
    if (dim == kRows && threads_.IsListed() &&
        !std::all_of(views.begin(), views.end(), in_registers)) {
      body = AtListedRow(threads_, index_[dim], body);
    }
    return Unrolled(index_[dim], chunks, std::move(body));
  }

  CellHolders HoldersOfCell(int dim) const {
    const ir::Buffer& out = BufferOf(map_.out);
    if (SharesAddress(out, map_.out, dim)) return {threads_, dim, TileExtent(map_.out, dim)};
    const int64_t cell = ir::LayoutOf(out, map_.out).CellExtent(dim);
    const bool aligned = map_.out.ranges[dim].step == 1 && TileExtent(map_.out, dim) % cell == 0;
    return {threads_, dim, aligned && cell % chunk_ == 0 ? cell : 1};
  }

  // A thread folds its elements of a cell, and then writes that address once. In a fixed order,
  // they keep a slot each until the butterfly.
  Block Reduction() {
    const ir::Combiner combiner = *map_.reduce;
    const std::array cells = {HoldersOfCell(kRows), HoldersOfCell(kCols)};
    const std::optional<int> axis = ir::AxisOfCells(program_, map_);
    const bool folds_chunk = cells[along_].slots >= chunk_;
    std::array chunks = {cells[kRows].slots, cells[kCols].slots};  // Of one cell.
    chunks[along_] = folds_chunk ? chunks[along_] / chunk_ : 1;
    const int64_t kept = folds_chunk ? 1 : chunk_;  // The cells that a chunk meets.
    const int64_t slots = axis ? cells[*axis].slots : 1;
    const std::string name = combiner == ir::Combiner::kAbsMax ? "greatest" : "folded";
    ReserveRegisters(kernel_, name, std::max(chunk_, kept * slots));
    const Operand first{name, folds_chunk ? 0 : element_ * slots};
    const Operand slot{name, axis ? first.index + Slots(element_)[*axis] % slots : first.index};

    Block fold;
    const Registers result = Compute(fold);
    const Address to = AddressOf(map_.out, element_);
    const ir::Stmt combine = AssignOf(slot, Combine(combiner, slot, result(element_)));
    const bool is_cut = std::ranges::any_of(std::array{kRows, kCols}, [&](int dim) {
      return map_.out.ranges[dim].limit && !cells[dim].bits.empty() &&
             (axis || !SharesAddress(BufferOf(map_.out), map_.out, dim));
    });
    Append(fold, Unrolled(element_, chunk_, {is_cut ? ir::If{to.inside, {combine}} : combine}));
    Block update = Unrolled(element_, kept, Update(cells, first, to));

    Block nest =
        Unrolled(element_, kept * slots, {ir::AssignOf({name, element_}, Identity(combiner))});
    for (int dim : {along_, 1 - along_}) {
      if (chunks[dim] == 1 && Chunks(dim) > 1) continue;
      const Expr start = chunks[dim] == Chunks(dim) ? 0 : cell_[dim] * chunks[dim];
      fold = Loop(dim, ir::Substitute(fold, index_[dim].name(), start + index_[dim]), chunks[dim]);
      update = ir::Substitute(update, index_[dim].name(), start);
    }
    Append(nest, fold);
    Append(nest, update);
    for (int dim : {along_, 1 - along_}) {
      if (chunks[dim] == Chunks(dim)) continue;
      nest = chunks[dim] == 1 ? Loop(dim, nest)
                              : Unrolled(cell_[dim], Chunks(dim) / chunks[dim], nest);
    }
    return nest;
  }

  // The lanes of a scan would queue at each line's address, and so fold theirs first. Flags and
  // marks are seldom set.
  Block Update(const std::array<CellHolders, 2>& cells, const Operand& first, const Address& to) {
    const bool atomic = IsAtomic(*map_.reduce);
    const bool scans = cells[kRows].bits.empty() != cells[kCols].bits.empty() &&
                       ir::FindStep(program_, kernel_.name)->buffers.empty();
    std::vector<int> bits;
    Expr writes = to.inside;
    if (scans || !atomic) {
      const CellHolders& cell = cells[cells[kRows].bits.empty() ? kCols : kRows];
      bits = cell.bits;
      writes = ir::And(writes, cell.is_first_lane);
    }
    if (atomic) std::erase(bits, 0);
    const char* call = map_.reduce == ir::Combiner::kOr ? "atomic.or" : "atomic.max";
    Block block = Butterfly(kernel_, *map_.reduce, first, bits);
    block.push_back(ir::If{writes, {Call{atomic ? call : "store", {to.operand, first}}}});
    return block;
  }

  // Each call fills four words. Lane 8 * q + r names line r of what the q-th of them is to hold.
  Block Matrices() const {
    const Expr lane = Expr::Symbol(kLaneVariable);
    const Expr first = index_[kRows] * chunk_;
    const Expr slot = first + lane / 8 * ir::PerWord(BufferOf(map_.out).type);
    Coordinates at;
    for (int dim : {kRows, kCols}) {
      at[dim] = ThreadCoordinate(threads_, dim, Expr::Symbol(kWarpVariable), 0) +
                (dim == along_ ? 0 : lane % 8) + CoordinateOfSlot(threads_, dim, slot);
    }
    const Call load{
        map_.instruction,
        {{map_.out.buffer, first}, AddressAt(BufferOf(map_.in[0]), map_.in[0], at).operand}};
    return Unrolled(index_[kRows], threads_.Count(ir::Axis::kOffset) / chunk_, {load});
  }

  Block Load(const View& view, const Registers& to) const {
    return EachAccess(view, [&](const Expr& first) {
      return LoadOrZero(to(first), AddressOf(view, first), view.width, BufferOf(view).type);
    });
  }

  // As Load, but where the result is not stored it may repeat the last element inside. Without a
  // guard, a pair of 16 bits need not be unpacked, and so awaited, before the next is asked for.
  Block Fetch(const View& view, const Registers& to) const {
    const auto is_dense = [](const ir::Range& range) { return range.step == 1; };
    if (InRegisters(map_.out) || !std::ranges::all_of(view.ranges, is_dense)) return Load(view, to);
    return EachAccess(view, [&](const Expr& first) {
      Coordinates at = InTile(first);
      for (int dim : {kRows, kCols}) {
        const ir::Range& range = view.ranges[dim];
        if (range.limit)
          at[dim] =
              ir::Min(at[dim], *range.limit - range.origin - (dim == along_ ? view.width : 1));
      }
      return Call{ir::MoveName("load", view.width, BufferOf(view).type),
                  {to(first), AddressAt(BufferOf(view), view, at).operand}};
    });
  }

  Block Store(const View& view, const Registers& from) const {
    return EachAccess(view, [&](const Expr& first) {
      const Address to = AddressOf(view, first);
      return ir::If{to.inside,
                    {Call{ir::MoveName("store", view.width, BufferOf(view).type),
                          {to.operand, from(first)}}}};
    });
  }

  // A view takes a chunk whole, or element by element.
  Block EachAccess(const View& view, const std::function<ir::Stmt(const Expr&)>& access) const {
    return view.width == chunk_ ? Block{access(0)} : Unrolled(element_, chunk_, {access(element_)});
  }

  // An operand in memory passes through the registers `temporary`.
  Registers RegistersOf(const View& view, std::string temporary) {
    if (InRegisters(view)) {
      return [this, view](const Expr& element) { return Slot(kernel_, view, InThread(element)); };
    }
    // A plain copy need not widen its elements only to narrow them again.
    const ir::ElementType type = IsCopy(map_) ? BufferOf(view).type : ir::ElementType::kF32;
    temporary = Reserve(temporary, chunk_, type);
    return [temporary](const Expr& element) { return Operand{temporary, element}; };
  }

  // Returns their name, which tells types apart.
  std::string Reserve(std::string name, int64_t slots, ir::ElementType type) {
    if (ir::Is16Bit(type)) name += absl::StrCat("_", Keyword(type));
    ReserveRegisters(kernel_, name, slots, type);
    return name;
  }

  Coordinates Slots(const Expr& element) const {
    Coordinates slots = index_;
    slots[along_] = slots[along_] * chunk_ + element;
    return slots;
  }

  Coordinates InThread(const Expr& element) const {
    const Coordinates slots = Slots(element);
    return {SlotCoordinate(threads_, kRows, slots[kRows]),
            SlotCoordinate(threads_, kCols, slots[kCols])};
  }

  Coordinates InTile(const Expr& element) const {
    Coordinates at = InThread(element);
    for (int dim : {kRows, kCols}) {
      at[dim] = ThreadCoordinate(threads_, dim, Expr::Symbol(kWarpVariable),
                                 Expr::Symbol(kLaneVariable)) +
                at[dim];
    }
    if (threads_.IsListed()) {
      at = {Expr::Symbol(kListedRow),
            ir::Substitute(at[kCols], kWarpVariable, ColumnWarp(kernel_))};
    }
    return at;
  }

  Address AddressOf(const View& view, const Expr& element) const {
    return AddressAt(BufferOf(view), view, InTile(element));
  }

  // A copy, or a reduction of its input as it is.
  bool OnlyMoves() const { return map_.formula.result().kind == ir::Term::Kind::kInput; }

  const ir::Buffer& BufferOf(const View& view) const {
    return *ir::FindBuffer(program_, kernel_, view.buffer);
  }
  bool InRegisters(const View& view) const { return BufferOf(view).space == ir::Space::kRegister; }

  const ir::Program& program_;
  ir::Step& kernel_;
  const ir::Map& map_;
  const ir::Layout threads_;
  const Coordinates index_ = {Expr::Symbol("i"), Expr::Symbol("j")};
  const Coordinates cell_ = {Expr::Symbol("ci"), Expr::Symbol("cj")};
  const Expr element_ = Expr::Symbol("e");
  int64_t chunk_ = 1;
  int along_ = kCols;
  std::map<size_t, Registers> early_;  // Operands that are loaded ahead, by position.
};

}  // namespace

absl::StatusOr<Block> ExpandMap(const ir::Program& program, ir::Step& kernel, const ir::Map& map) {
  if (const std::optional<int> axis = ir::ReducedAxis(program, map))
    return ExpandAxisReduction(program, kernel, map, *axis);
  if (IsBoxStore(map)) return StoreBoxes(program, kernel, map);
  if (map.async && kernel.producers > 0) {
    ir::Step producers{.warps = kernel.producers, .buffers = kernel.buffers};
    LORA_ASSIGN_OR_RETURN(Block calls, ExpandMap(program, producers, map));
    return ir::Substitute(std::move(calls), kWarpVariable,
                          Expr::Symbol(kWarpVariable) % kernel.producers);
  }
  LORA_ASSIGN_OR_RETURN(const ir::Layout threads, Distribute(program, kernel, map));
  if (const std::optional<int> axis = ir::AxisOfCells(program, map)) {
    const int64_t cell =
        ir::LayoutOf(*ir::FindGlobal(program, map.out.buffer), map.out).CellExtent(*axis);
    if (!CellHolders(threads, *axis, cell).in_one_warp)
      return Refusal("no one warp holds a cell of the reduction to `", map.out.buffer, "`");
  }
  return MapExpander(program, kernel, map, threads).Expand();
}

}  // namespace lora::transforms
