// All that the library computes, as ATen calls. The reference of an emitted file is printed from
// these rows, and the worker's reference and a plan's library steps run them. Emitted files embed
// this header.

#ifndef IR_LIBRARY_TABLE_H_
#define IR_LIBRARY_TABLE_H_

// ROW(operation, its number of operands, the call on the tensors x[0], x[1]...)
#define LORA_LIBRARY_TABLE(ROW)   \
  ROW("matmul", 2, x[0].mm(x[1])) \
  ROW("copy", 1, x[0].clone())    \
  ROW("add", 2, x[0].add(x[1]))   \
  ROW("multiply", 2, x[0].mul(x[1]))

#endif  // IR_LIBRARY_TABLE_H_
