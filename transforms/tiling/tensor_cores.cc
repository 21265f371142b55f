#include "transforms/tiling/tensor_cores.h"

#include <array>

#include "ir/ops/instruction.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/distribution.h"
#include "transforms/support/edit.h"
#include "transforms/support/tiles.h"

namespace lora::transforms {
namespace {

constexpr char kInstruction[] = "mma.m16n8k8.tf32";

// What the words of the two parameters mean, in their order.
constexpr std::array kArithmetics = {ir::kTf32Even, ir::kTf32Away, ir::kTf32Truncate, ir::kFma};
constexpr int kSame = kArithmetics.size();

absl::StatusOr<ir::Layout> DealToFragments(const ir::Layout& accumulator, const ir::Layout& atom) {
  LORA_ASSIGN_OR_RETURN(const auto tiling, FindWarpTiling(accumulator));
  std::array<std::vector<ir::Mode>, 2> outer;
  for (int dim : {ir::kRows, ir::kCols}) {
    const int64_t extent = *atom.Extent(dim).constant();
    if (tiling[dim].extent % extent != 0) {
      return Refusal("the warp's ", tiling[dim].extent, dim == ir::kRows ? " rows" : " columns",
                     " are not a multiple of the instruction's ", extent);
    }
    outer[dim] = {tiling[dim].warps, {tiling[dim].extent / extent, 0}};
  }
  return Repeat(atom, outer, ir::kCols);
}

// The cases leave at most one of these legal.
Offer OfferArithmetics(const ir::Program& program, const Place& place, const Context&) {
  const ir::Step& step = *ir::FindStep(program, place.step);
  const bool several = Products(step).size() > 1;
  const ir::Matmul* product = FindProduct(program, place);
  if (product == nullptr) return {};
  if (ir::IsNarrow(TypeOf(program, step, product->a))) return {0, {{1, {}}}};
  Offer offer;
  if (product->energy) {
    if (!several) return {0, {{1, {}}}};
    for (int rest = 0; rest < kSame; ++rest) offer.options.push_back({1, {{"rest", rest}}});
    return offer;
  }
  for (int first = 0; kArithmetics[first] != ir::kFma; ++first) {
    offer.options.push_back({1, {{"rounding", first}}});
    for (int rest = 0; several && rest < kSame; ++rest) {
      if (rest != first) offer.options.push_back({1, {{"rounding", first}, {"rest", rest}}});
    }
  }
  return offer;
}

}  // namespace

absl::StatusOr<ir::Program> UseTensorCores(ir::Program program, const std::string& step,
                                           ir::Arithmetic first, ir::Arithmetic rest,
                                           const ir::Target& target) {
  LORA_ASSIGN_OR_RETURN(const Site site, FindSite(program, {step}));
  const ir::Instruction& mma = *ir::FindInstruction(kInstruction);
  if (target.arch < mma.least_arch) return Refusal(target.Name(), " has no TF32 tensor cores");
  LORA_RETURN_IF_ERROR(LayOutAccumulators(*site.kernel, [&](const ir::Layout& layout) {
    return DealToFragments(layout, *mma.operands[0].fragment);
  }));
  ir::ForEach<ir::Matmul>(site.kernel->body, [&](ir::Matmul& matmul) {
    if (matmul.energy) return;  // Its form has chosen its instruction, whose accumulator is alike.
    if (const ir::ElementType type = TypeOf(program, *site.kernel, matmul.a); ir::IsNarrow(type)) {
      matmul.instruction =
          type == ir::ElementType::kBf16 ? "mma.m16n8k16.bf16" : "mma.m16n8k16.f16";
      return AssumeArithmetic(program, matmul.order, ir::kNarrow);
    }
    const ir::Arithmetic arithmetic = &matmul == &site.matmul() ? first : rest;
    matmul.instruction = arithmetic == ir::kFma ? "fma" : kInstruction;
    AssumeArithmetic(program, matmul.order, arithmetic);
  });
  return program;
}

Pass TensorCoresPass() {
  return {
      .name = "tensor_cores",
      .phase = Phase::kCompute,
      .summary = "compute by mma.sync; for fp32 operands, rest is the later products' arithmetic",
      .parameters = {{"rounding", "even", {"even", "away", "truncate"}},
                     {"rest", "same", {"even", "away", "truncate", "fma", "same"}}},
      .offer = OfferArithmetics,
      .apply = [](const ir::Program& program, const Place& place, const Arguments& with,
                  const ir::Target& target) {
        const ir::Arithmetic first = kArithmetics[with.at("rounding")];
        const ir::Arithmetic rest =
            with.at("rest") == kSame ? first : kArithmetics[with.at("rest")];
        return UseTensorCores(program, place.step, first, rest, target);
      }};
}

}  // namespace lora::transforms
