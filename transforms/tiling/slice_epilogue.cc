#include "transforms/tiling/slice_epilogue.h"

#include <utility>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/priors/estimates.h"
#include "transforms/support/distribution.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

Offer OfferParts(const ir::Program& program, const Place& place, const Context& context) {
  if (WantsWarpGroups(program, place, context)) {
    // A thread has only two rows.
    const auto columns = [](double weight, int parts) {
      return Offer::Option{weight, {{"parts", parts}, {"of", ir::kCols}}};
    };
    const bool wide = TileExtent(FindProduct(program, place)->out, ir::kCols) > 128;
    return {wide ? 0 : 0.7, {columns(1, 2), columns(wide ? 1 : 0.2, 4)}};
  }
  // Two whole accumulators are no burden while they are small.
  const bool small = AccumulatorRegisters(*ir::FindStep(program, place.step)) <= 32;
  return {small ? 3 : 0.05, {{1, {{"parts", 2}}}, {1, {{"parts", 4}}}}};
}

}  // namespace

absl::StatusOr<ir::Program> SliceEpilogue(ir::Program program, const std::string& step, int parts,
                                          int dim) {
  LORA_ASSIGN_OR_RETURN(const Site site, FindSite(program, {step}));
  ir::Step& kernel = *site.kernel;
  const ir::Matmul first = site.matmul();
  if (Products(kernel).size() < 2) return Refusal("no product follows the first");
  LORA_RETURN_IF_ERROR(RequireLanes(program, *site.kernel, first));
  if (IsListed(kernel, first)) return Refusal("a repair has no fixed rows to slice");
  ir::Block& body = BlockBody(kernel);
  auto [block, index] = site.path.back();
  const auto continues = [&](const ir::Stmt& stmt) {
    return stmt.As<ir::Matmul>() != nullptr && stmt.As<ir::Matmul>()->out == first.out;
  };
  while (index + 1 < block->size() && continues((*block)[index + 1])) ++index;
  ir::Block epilogue(block->begin() + index + 1, block->end());
  bool plain = block == &body;
  for (const ir::Stmt& stmt : epilogue) plain &= stmt.As<ir::Map>() || stmt.As<ir::Matmul>();
  if (!plain) return Refusal("must come before the products are split, tiled or sliced");

  const int64_t extent = TileExtent(first.out, dim);
  if (parts < 2 || extent % parts != 0) {
    return Refusal("cannot cut ", extent, dim == ir::kRows ? " rows in " : " columns in ", parts);
  }
  const auto stays_whole = [&](const std::string& name) {
    return name == first.out.buffer || (first.energy && name == first.energy->buffer);
  };
  for (ir::Buffer& buffer : kernel.buffers) {
    if (stays_whole(buffer.name)) continue;
    LORA_ASSIGN_OR_RETURN(buffer.layout, Truncate(buffer.layout, dim, extent / parts));
  }

  const auto slice = [&](ir::View& view) {
    const bool shrunk = !stays_whole(view.buffer) && FindLocal(kernel, view.buffer) != nullptr;
    Narrow(view.ranges[dim], shrunk ? 0 : ir::Expr::Symbol("slice"), extent / parts);
  };
  ir::ForEach<ir::Matmul>(epilogue, [&](ir::Matmul& matmul) {
    slice(matmul.out);
    slice(dim == ir::kRows ? matmul.a : matmul.b);
  });
  ir::ForEach<ir::Map>(epilogue, [&](ir::Map& map) {
    slice(map.out);
    for (ir::View& view : map.in) slice(view);
  });
  body.resize(body.size() - epilogue.size());
  body.push_back(ir::For{"slice", parts, ir::LoopKind::kUnrolled, 1, std::move(epilogue)});
  return program;
}

Pass SliceEpiloguePass() {
  return {
      .name = "slice_epilogue",
      .phase = Phase::kCompute,
      .summary = "run what follows the first product in slices, to save registers",
      .parameters = {{"parts", "2"}, {"of", "rows", {"rows", "columns"}}},
      .offer = OfferParts,
      .apply = [](const ir::Program& program, const Place& place, const Arguments& with, auto&&) {
        return SliceEpilogue(program, place.step, with.at("parts"), with.at("of"));
      }};
}

}  // namespace lora::transforms
