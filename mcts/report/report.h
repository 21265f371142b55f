// A run as people read it, from its entries in the journal alone: so a killed run can be shown too.
// docs/report.md describes output.md and report.html.

#ifndef MCTS_REPORT_REPORT_H_
#define MCTS_REPORT_REPORT_H_

#include "ir/problem/problem.h"
#include "mcts/report/findings.h"

namespace lora::mcts {

enum class TreeFormat { kText, kDot, kJson };

// `entries` are those of one run, and at least one. Only the text leaves nodes out.
std::string DumpTrees(const Entries& entries, TreeFormat format);

std::string AsMarkdown(const Findings& findings);
// Replays each winner's moves on `problem`, for the IR.
std::string AsPage(const ir::Problem& problem, const Findings& findings);

// Writes both to the work folder, for the journal's last run, and tells `out` where.
absl::Status ReportLastRun(const ir::Problem& problem, const std::filesystem::path& work_dir,
                           std::ostream& out);

// The same for the search of that name. One that failed gives none, so then for the last run, if
// there is any. A search's file is worth more than its report, so a failure only warns `log`.
void ReportSearch(const ir::Problem& problem, const std::filesystem::path& work_dir,
                  const std::optional<std::string>& run, std::ostream& out, std::ostream& log);

}  // namespace lora::mcts

#endif  // MCTS_REPORT_REPORT_H_
