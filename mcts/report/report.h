// Writes a run's output.md and report.html to its work folder, from its journal entries alone.
// docs/report.md describes them.

#ifndef MCTS_REPORT_REPORT_H_
#define MCTS_REPORT_REPORT_H_

#include <filesystem>
#include <ostream>
#include <string>

#include "absl/status/status.h"
#include "ir/problem/problem.h"

namespace lora::mcts {

// Reports the run that wrote to the journal last, and tells `out` where.
absl::Status ReportLastRun(const ir::Problem& problem, const std::filesystem::path& work_dir,
                           std::ostream& out);

// Reports the search of that name. Its file is worth more than its report, so a failure is
// only a warning to `log`.
void ReportSearch(const ir::Problem& problem, const std::filesystem::path& work_dir,
                  const std::string& run, std::ostream& out, std::ostream& log);

// A search that failed does not give its name, so this reports the last run, if it can.
void ReportFailedSearch(const ir::Problem& problem, const std::filesystem::path& work_dir,
                        std::ostream& log);

}  // namespace lora::mcts

#endif  // MCTS_REPORT_REPORT_H_
