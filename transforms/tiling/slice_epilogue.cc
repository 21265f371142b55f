#include "transforms/tiling/slice_epilogue.h"

#include <utility>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/distribution.h"
#include "transforms/support/edit.h"
#include "transforms/support/gemm.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> SliceEpilogue(ir::Program program, const std::string& step, int parts,
                                          int dim) {
  LORA_ASSIGN_OR_RETURN(const Site site, FindSite(program, {step}));
  ir::Step& kernel = *site.kernel;
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the edit moves the original.
  const ir::Matmul first = site.matmul();
  if (Gemms(kernel).size() < 2) return Refusal("no GEMM follows the first");
  LORA_RETURN_IF_ERROR(RequireLanes(program, *site.kernel, first));
  ir::Block& body = BlockBody(kernel);
  auto [block, index] = site.path.back();
  const auto continues = [&](const ir::Stmt& stmt) {
    return stmt.As<ir::Matmul>() != nullptr && stmt.As<ir::Matmul>()->out == first.out;
  };
  while (index + 1 < block->size() && continues((*block)[index + 1])) ++index;
  ir::Block epilogue(block->begin() + index + 1, block->end());
  bool plain = block == &body;
  for (const ir::Stmt& stmt : epilogue) plain &= stmt.As<ir::Map>() || stmt.As<ir::Matmul>();
  if (!plain) return Refusal("must come before the GEMMs are split, tiled or sliced");

  const int64_t extent = TileExtent(first.out, dim);
  if (parts < 2 || extent % parts != 0) {
    return Refusal("cannot cut ", extent, dim == ir::kRows ? " rows in " : " columns in ", parts);
  }
  const auto stays_whole = [&](const std::string& name) {
    return std::ranges::count(Results(first), name, &ir::View::buffer) > 0;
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
  NarrowCoordinates(epilogue, dim, ir::Expr::Symbol("slice"), extent / parts);
  body.resize(body.size() - epilogue.size());
  body.push_back(ir::For{"slice", parts, ir::LoopKind::kUnrolled, 1, std::move(epilogue)});
  return program;
}

const PassOf<SliceEpilogueArgs> kSliceEpiloguePass(
    {.name = "slice_epilogue",
     .phase = Phase::kCompute,
     .summary = "run what follows the first GEMM in slices, to save registers",
     .serves = Serves::kDenseSteps,
     .parameters = {Number("parts", &SliceEpilogueArgs::parts),
                    Word("of", &SliceEpilogueArgs::of,
                         {{"rows", ir::kRows}, {"columns", ir::kCols}})}},
    [](const ir::Program& program, const Place& place, const SliceEpilogueArgs& with,
       const ir::Target&) { return SliceEpilogue(program, place.step, *with.parts, *with.of); });

}  // namespace lora::transforms
