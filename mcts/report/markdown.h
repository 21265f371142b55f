// output.md: what was tried, what won, and why.

#ifndef MCTS_REPORT_MARKDOWN_H_
#define MCTS_REPORT_MARKDOWN_H_

#include <string>

#include "mcts/report/findings.h"

namespace lora::mcts {

std::string AsMarkdown(const Findings& findings);

}  // namespace lora::mcts

#endif  // MCTS_REPORT_MARKDOWN_H_
