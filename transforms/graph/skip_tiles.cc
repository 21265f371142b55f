#include "transforms/graph/skip_tiles.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "ir/ops/operation.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"
#include "transforms/support/fast_path.h"

namespace lora::transforms {
namespace {

using ir::Scalar;

// The operand at `position` of the map's last operation, as a map of its own.
ir::Map OperandOf(const ir::Map& map, int position) {
  return MapOf(map.out, TermOf(map, map.formula.result().operands[position]));
}

bool IsOneOf(const ir::Term& term, std::initializer_list<std::string_view> operations) {
  return term.operation != nullptr && std::ranges::count(operations, term.operation->name) > 0;
}

// Whether it compares sums of coordinates and constants. It then holds somewhere in a cell only if
// it does at a corner.
bool IsHalfPlane(const ir::Map& condition) {
  const std::vector<ir::Term>& terms = condition.formula.terms;
  return condition.in.empty() && IsOneOf(terms.back(), {"<", "<=", ">", ">="}) &&
         std::all_of(terms.begin(), terms.end() - 1, [](const ir::Term& term) {
           return term.operation == nullptr || IsOneOf(term, {"+", "-"});
         });
}

// For a map with one element for each cell.
Scalar AtAnyCorner(const Scalar& condition, int cell) {
  const auto [row, col] = ir::CoordinateSymbols();
  const auto at = [&](int down, int across) {
    return Substitute(AtCoordinates(condition.formula(), {row * cell + down, col * cell + across}),
                      {});
  };
  return at(0, 0) || at(0, cell - 1) || at(cell - 1, 0) || at(cell - 1, cell - 1);
}

}  // namespace

absl::StatusOr<ir::Program> SkipTiles(ir::Program program, const std::string& step, int cell) {
  LORA_ASSIGN_OR_RETURN(ir::Step * found, FindOpenStep(program, step));
  const auto* last = found->body.back().As<ir::Map>();
  if (Gemms(*found).empty() || last == nullptr || last->reduce ||
      !IsOneOf(last->formula.result(), {"select"}) || !IsHalfPlane(OperandOf(*last, 0))) {
    return Refusal("`", step, "` does not end by masking a GEMM on one side of a line");
  }
  if (found->body[0].As<ir::Mask>() != nullptr) return Refusal("`", step, "` is already masked");
  if (cell < 2) return Refusal("a cell has at least 2 rows");
  const auto needs_gemm = [&](const ir::Map& branch) {
    return std::ranges::any_of(branch.in, [&](const ir::View& view) {
      return IsIn(ir::Space::kRegister, program, *found, view);
    });
  };
  const bool kept_if_true = needs_gemm(OperandOf(*last, 1));
  const ir::Map fill = OperandOf(*last, kept_if_true ? 2 : 1);
  if (needs_gemm(fill)) return Refusal("both sides of the line need the GEMM");

  const Scalar condition = Substitute(OperandOf(*last, 0).formula, {});
  const Scalar any_kept = AtAnyCorner(kept_if_true ? condition : !condition, cell);
  const ir::Coordinates shape = ShapeOf(last->out);
  const ir::Buffer kept = DeclareScratch(program, step + "_kept", CellLayout(shape, {cell, cell}));
  const ir::Buffer discarded = DeclareScratch(program, step + "_discarded", kept.layout);
  found->body.insert(found->body.begin(), ir::Mask{Over(kept, shape)});
  program.steps.insert(
      program.steps.begin() + (found - program.steps.data()),
      {{.name = step + "_cells",
        .body = {MapOf(EachCell(kept), any_kept), MapOf(EachCell(discarded), !any_kept)}},
       {.name = step + "_fill", .body = {ir::Mask{Over(discarded, shape)}, fill}}});
  return program;
}

const PassOf<SkipTilesArgs> kSkipTilesPass(
    {.name = "skip_tiles",
     .phase = Phase::kAlgebra,
     .summary = "compute a GEMM only in the cells of which a triangular mask keeps something",
     .parameters = {Number("cell", &SkipTilesArgs::cell)}},
    [](const ir::Program& program, const Place& place, const SkipTilesArgs& with,
       const ir::Target&) { return SkipTiles(program, place.step, *with.cell); });

}  // namespace lora::transforms
