// The small analytic model behind the weights of offers.

#ifndef TRANSFORMS_PRIORS_ESTIMATES_H_
#define TRANSFORMS_PRIORS_ESTIMATES_H_

#include <array>
#include <cstdint>
#include <string>

#include "ir/program.h"
#include "transforms/priors/prior.h"

namespace lora::transforms {

inline constexpr std::array kTf32Roundings = {ir::kTf32Even, ir::kTf32Away, ir::kTf32Truncate};

// The greatest length of the place's reduction among the cases; 0 for a step without a GEMM.
int64_t Depth(const ir::Program& program, const Place& place, const Context& context);

// Whether the place's time goes to arithmetic rather than to moving its output.
inline bool IsDeep(const ir::Program& program, const Place& place, const Context& context) {
  return Depth(program, place, context) >= 128;
}

// Whether a split GEMM with a free order is likely to take `mma.sync`, and not `wgmma`. Its blocks
// share an SM, and one stores its tile while another multiplies.
inline bool PrefersMmaSync(const ir::Program& program, const Place& place, const Context& context) {
  return !context.target.specific || Depth(program, place, context) <= 128;
}

inline constexpr int kSkinnyColumns = 32;

// Whether the place's step is one deep GEMM of 16 bits with at most so many columns. Its time
// then goes to reading a.
bool IsSkinny(const ir::Program& program, const Place& place, const Context& context);

inline constexpr int kFlatRows = 16;  // Those of one MMA.

// Whether it is one deep GEMM of plain operands that follows the reference, with at most so many
// rows and more columns.
bool IsFlat(const ir::Program& program, const Place& place, const Context& context);

// Whether the reference computes the place's GEMM on tensor cores.
bool UsesTensorCores(const ir::Program& program, const Place& place, const Context& context);

// The condition under which TMA can move the buffer. A value for each row is not moved by it.
ir::Expr HasWholeVectors(const ir::Buffer& buffer);

// Whether the place's GEMM is one for `wgmma`, on a target that has it. Offers then keep to the
// choices that lead there.
bool WantsWarpGroups(const ir::Program& program, const Place& place, const Context& context);

// Whether `transpose` would let TMA and `wgmma` take the operands of the place's GEMM where they
// lie.
bool CanDoWithoutPacking(const ir::Program& program, const Place& place, const Context& context);

// Whether the place's step is one split GEMM, of a problem that leaves its order free.
bool IsLoneSplit(const ir::Program& program, const Place& place, const Context& context);

// Whether it is the only GEMM of such a problem, and has operands of 16 bits.
bool IsLone16Bit(const ir::Program& program, const Place& place, const Context& context);

// Whether TMA could fetch the matrix that is packed into `a`, for a kernel to split by itself.
bool CanSplitInKernel(const ir::Program& program, const ir::View& a, const Context& context);

// The weight of packing such an operand, beside 1 for splitting it again in every tile along the
// result's other `extent`.
double PackingWeight(const ir::Expr& extent, const Context& context);

// Whether `condition` is true in every case.
bool HoldsAlways(const ir::Expr& condition, const Context& context);

// Whether `order` is so in every case.
bool IsOneChain(const std::string& order, const Context& context);
bool IsSeamless(const std::string& order, const Context& context);

// The arithmetic that `order` has in every case. Unknown if they differ, or the target lacks it.
ir::Arithmetic CommonArithmetic(const std::string& order, const Context& context);

// Over the cases.
double Mean(const ir::Expr& value, const Context& context);

// The share of the SMs' time that `blocks` equal blocks fill, averaged over the cases.
double WaveEfficiency(const ir::Expr& blocks, const Context& context);

// The weight of an m x n tile that does m * n multiplications for m + n loads, each of which costs
// as much as `load_cost` of them.
double ReuseWeight(int64_t m, int64_t n, double load_cost);

// The weight of a program by how few bank conflicts the shared tiles of the place's GEMM have:
// 1 for none.
double BankWeight(const ir::Program& program, const Place& place);

}  // namespace lora::transforms

#endif  // TRANSFORMS_PRIORS_ESTIMATES_H_
