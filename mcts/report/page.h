// report.html: the files of page/, and the findings as JSON for their script to draw.

#ifndef MCTS_REPORT_PAGE_H_
#define MCTS_REPORT_PAGE_H_

#include <string>

#include "ir/problem/problem.h"
#include "mcts/report/findings.h"

namespace lora::mcts {

// Replays each winner's moves on `problem`, for the IR.
std::string AsPage(const ir::Problem& problem, const Findings& findings);

}  // namespace lora::mcts

#endif  // MCTS_REPORT_PAGE_H_
