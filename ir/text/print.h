// The IR as text, which ir/text/parse.h reads back exactly. docs/ir.md has the grammar.

#ifndef IR_TEXT_PRINT_H_
#define IR_TEXT_PRINT_H_

#include <string>

#include "ir/layout.h"
#include "ir/program.h"

namespace lora::ir {

inline constexpr int kTextVersion = 1;

std::string ToString(const Program& program);

// Out of its program, a view is spelled out even where it covers a whole global buffer.
std::string ToString(const Step& step);
std::string ToString(const View& view);

std::string ToString(const Layout& layout);

}  // namespace lora::ir

#endif  // IR_TEXT_PRINT_H_
