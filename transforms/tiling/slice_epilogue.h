// Runs what follows a kernel's first GEMM on one slice of rows or columns at a time, so that a
// GEMM there needs an accumulator for only that slice. A GEMM that continues the first one's
// sums is no part of the epilogue.
//
//   matmul acc = W X; matmul low = A T; map Y = acc + low
//     =>  matmul acc = W X; for slice { matmul low = A[slice] T; map Y[slice] = acc[slice] + low }
//
// Bit-preserving.

#ifndef TRANSFORMS_TILING_SLICE_EPILOGUE_H_
#define TRANSFORMS_TILING_SLICE_EPILOGUE_H_

#include <string>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "transforms/pass.h"

namespace lora::transforms {

absl::StatusOr<ir::Program> SliceEpilogue(ir::Program program, const std::string& step, int parts,
                                          int dim);

struct SliceEpilogueArgs {
  Default<2> parts;
  Default<ir::kRows> of;
};
extern const PassOf<SliceEpilogueArgs> kSliceEpiloguePass;

}  // namespace lora::transforms

#endif  // TRANSFORMS_TILING_SLICE_EPILOGUE_H_
