// Makes any bytes, such as a compiler's message, fit to be shown.

#ifndef MCTS_REPORT_PLAIN_TEXT_H_
#define MCTS_REPORT_PLAIN_TEXT_H_

#include <string>

namespace lora::mcts {

// Valid UTF-8 in which control characters have become spaces. Whatever follows the first `width`
// characters becomes "...".
std::string OneLine(const std::string& text, size_t width = std::string::npos);

}  // namespace lora::mcts

#endif  // MCTS_REPORT_PLAIN_TEXT_H_
