// All that the library computes, as ATen calls. The reference of an emitted file is printed from
// these rows, and the worker's reference and a plan's library steps run them. Emitted files embed
// this header.

#ifndef IR_LIBRARY_TABLE_H_
#define IR_LIBRARY_TABLE_H_

// ROW(operation, its number of operands, the call on the tensors x[0], x[1]...). Operations have
// the names and meanings of ir/ops/operation.h, so the greater of NaN and a number is the number.
#define LORA_LIBRARY_TABLE(ROW)                                                         \
  ROW("matmul", 2, x[0].mm(x[1]))                                                       \
  ROW("batched matmul", 2, x[0].bmm(x[1]))                                              \
  ROW("copy", 1, x[0].clone())                                                          \
  ROW("+", 2, x[0].add(x[1]))                                                           \
  ROW("-", 2, x[0].sub(x[1]))                                                           \
  ROW("*", 2, x[0].mul(x[1]))                                                           \
  ROW("/", 2, x[0].div(x[1]))                                                           \
  ROW("fma", 3, x[0].mul(x[1]).add(x[2]))                                               \
  ROW("-", 1, x[0].neg())                                                               \
  ROW("abs", 1, x[0].abs())                                                             \
  ROW("min", 2, x[0].fmin(x[1]))                                                        \
  ROW("max", 2, x[0].fmax(x[1]))                                                        \
  ROW("sqrt", 1, x[0].sqrt())                                                           \
  ROW("rsqrt", 1, x[0].rsqrt())                                                         \
  ROW("exp", 1, x[0].exp())                                                             \
  ROW("log", 1, x[0].log())                                                             \
  ROW("expm1", 1, x[0].expm1())                                                         \
  ROW("log1p", 1, x[0].log1p())                                                         \
  ROW("tanh", 1, x[0].tanh())                                                           \
  ROW("erf", 1, x[0].erf())                                                             \
  ROW("<", 2, x[0].lt(x[1]))                                                            \
  ROW("<=", 2, x[0].le(x[1]))                                                           \
  ROW(">", 2, x[0].gt(x[1]))                                                            \
  ROW(">=", 2, x[0].ge(x[1]))                                                           \
  ROW("==", 2, x[0].eq(x[1]))                                                           \
  ROW("!=", 2, x[0].ne(x[1]))                                                           \
  ROW("isnan", 1, x[0].isnan())                                                         \
  ROW("isfinite", 1, x[0].isfinite())                                                   \
  ROW("!", 1, x[0].logical_not())                                                       \
  ROW("&&", 2, x[0].logical_and(x[1]))                                                  \
  ROW("||", 2, x[0].logical_or(x[1]))                                                   \
  ROW("select", 3, lora::runtime::Select({x[0], x[1], x[2]}))                           \
  ROW("to_float", 1, x[0].to(at::kFloat))                                               \
  ROW("row", 1, x[0].new_ones({x[0].size(0), 1}, at::kFloat).cumsum(0).sub(1))          \
  ROW("col", 1, x[0].new_ones({1, x[0].size(1)}, at::kFloat).cumsum(1).sub(1))          \
  ROW("reduce add 0", 1, x[0].sum(0, true))                                             \
  ROW("reduce add 1", 1, x[0].sum(1, true))                                             \
  ROW("reduce max.nan 0", 1, x[0].amax(0, true))                                        \
  ROW("reduce max.nan 1", 1, x[0].amax(1, true))                                        \
  ROW("reduce max 0", 1, x[0].nan_to_num(-INFINITY, INFINITY, -INFINITY).amax(0, true)) \
  ROW("reduce max 1", 1, x[0].nan_to_num(-INFINITY, INFINITY, -INFINITY).amax(1, true))

#endif  // IR_LIBRARY_TABLE_H_
