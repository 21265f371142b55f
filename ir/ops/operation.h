// The operations of scalar expressions: one row for each hardware instruction or CUDA intrinsic.

#ifndef IR_OPS_OPERATION_H_
#define IR_OPS_OPERATION_H_

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "ir/formula.h"

namespace lora::ir {

struct Operation {
  // Each is one of C's operators or the name of a function. Those of one name differ in `operands`.
  std::string_view name;
  std::string_view cuda;
  std::vector<ScalarType> operands;
  ScalarType result = ScalarType::kFloat;
  uint32_t (*meaning)(uint32_t, uint32_t, uint32_t) = nullptr;  // On the values' bits.
  std::string_view support;  // The definition of `cuda`, unless CUDA has it.
  int least_arch = 0;
};

std::span<const Operation> Operations();

// Null if there is no such operation.
const Operation* FindOperation(std::string_view name, const std::vector<ScalarType>& operands);

}  // namespace lora::ir

#endif  // IR_OPS_OPERATION_H_
