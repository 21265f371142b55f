#include "transforms/memory/load_matrices.h"

#include <algorithm>
#include <vector>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

constexpr int kWords = 4;  // In a row of one matrix, and matrices in one load.

// Whether each lane holds a word along `dim` of every matrix.
bool HoldsMatrices(const ir::Buffer& registers, int dim) {
  const int per_word = ir::PerWord(registers.type);
  std::vector<ir::Mode> line = {{kWords, 1, ir::Axis::kLane}};
  if (per_word > 1) line.insert(line.begin(), {per_word, 1});
  const auto& dims = registers.layout.dims;
  return dims[dim].size() >= line.size() &&
         std::equal(line.begin(), line.end(), dims[dim].begin()) && !dims[1 - dim].empty() &&
         dims[1 - dim][0] == ir::Mode{8, kWords, ir::Axis::kLane} &&
         registers.layout.Count(ir::Axis::kOffset) % (kWords * per_word) == 0;
}

// The instruction that fills `registers` from a tile that is contiguous `along`; null if there is
// none.
const char* InstructionFor(const ir::Buffer& registers, int along) {
  if (HoldsMatrices(registers, along)) return "ldmatrix.x4";
  return ir::Is16Bit(registers.type) && HoldsMatrices(registers, 1 - along) ? "ldmatrix.x4.trans"
                                                                            : nullptr;
}

}  // namespace

absl::StatusOr<ir::Program> LoadMatrices(ir::Program program, const Place& place) {
  LORA_ASSIGN_OR_RETURN(const Site site, FindSite(program, place));
  ir::Step& kernel = *site.kernel;
  if (!IsIn(ir::Space::kRegister, program, kernel, site.matmul().a))
    return Refusal("needs stage_registers first");
  bool found = false;
  for (ir::Stmt& stmt : *site.path.back().block) {
    auto* load = stmt.As<ir::Map>();
    if (load == nullptr || !IsCopy(*load) ||
        !IsIn(ir::Space::kShared, program, kernel, load->in[0]))
      continue;
    const ir::Buffer& tile = *FindLocal(kernel, load->in[0].buffer);
    if (tile.stages > 1) return Refusal("must come before pipeline");
    const char* op = InstructionFor(*FindLocal(kernel, load->out.buffer),
                                    tile.layout.ContiguousDim().value_or(ir::kCols));
    if (op == nullptr) continue;
    load->instruction = op;
    load->in[0].width = ir::PerVector(tile.type);
    found = true;
  }
  if (!found)
    return Refusal("no tensor-core operand comes from a shared tile that is contiguous along k");
  return program;
}

const PassOf<> kLoadMatricesPass(
    {.name = "load_matrices",
     .phase = Phase::kCopies,
     .summary = "load tensor-core operands from shared memory by ldmatrix",
     .per_gemm = true},
    [](const ir::Program& program, const Place& place, NoArgs, const ir::Target&) {
      return LoadMatrices(program, place);
    });

}  // namespace lora::transforms
