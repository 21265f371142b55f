// Parses what ir/text/spell.h prints as IR text.

#ifndef IR_TEXT_READ_FORMULA_H_
#define IR_TEXT_READ_FORMULA_H_

#include <functional>

#include "ir/scalar.h"
#include "ir/text/scanner.h"

namespace lora::ir {

// Reads an expression, or lets and an expression in braces. `read_input` is called at a buffer's
// name, and `read_integer` inside `float(` and `uint(`. Errors are left in the scanner.
Scalar ReadFormula(Scanner& in, const std::function<Scalar()>& read_input,
                   const std::function<Expr()>& read_integer);

}  // namespace lora::ir

#endif  // IR_TEXT_READ_FORMULA_H_
