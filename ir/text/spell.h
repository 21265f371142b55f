// Prints a formula, as IR text or as CUDA. Both have C's operators.

#ifndef IR_TEXT_SPELL_H_
#define IR_TEXT_SPELL_H_

#include <string>
#include <string_view>
#include <vector>

#include "ir/formula.h"

namespace lora::ir {

enum class Language { kIr, kCuda };

struct Spelling {
  struct Intermediate {
    ScalarType type;
    std::string name;
    std::string value;
  };

  std::vector<Intermediate> intermediates;  // Each may use those before it.
  std::string result;
};

// `inputs` and `integers` are the texts of the formula's own. An intermediate is a term that has a
// name, or is too long to repeat or to nest. It hides no name in those texts, nor in `out`.
Spelling Spell(const Formula& formula, Language language, const std::string& out,
               const std::vector<std::string>& inputs, const std::vector<std::string>& integers);

// Of one of C's binary operators, from 1 for `||` up. 0 for any other text.
int BinaryPrecedence(std::string_view text);

}  // namespace lora::ir

#endif  // IR_TEXT_SPELL_H_
