// The rules of a root program: one that PyTorch's tensors can feed, and its calls can run.

#ifndef IR_PROBLEM_ROOT_H_
#define IR_PROBLEM_ROOT_H_

#include <vector>

#include "absl/status/status.h"
#include "ir/program.h"

namespace lora::ir {

// The buffer's dimensions as its dense tensor has them: {kRows, kCols} if it is row-major, the
// reverse if it is column-major, and one alone for a broadcast vector. Empty for a scalar, and for
// any other layout.
std::vector<int> TensorDims(const Buffer& buffer);

// The extents of those dimensions.
std::vector<Expr> TensorShape(const Buffer& buffer);

// Names the first rule that `root` breaks, the verifier's included. A root that is cut short after
// any declaration or step breaks none, so a reader can tell which of them is at fault.
absl::Status CheckRoot(const Program& root);

// What only a whole root can show: that `buffer` is written if it should be, and read if it must.
absl::Status CheckUse(const Program& root, const Buffer& buffer);

}  // namespace lora::ir

#endif  // IR_PROBLEM_ROOT_H_
