#include "mcts/report/report.h"

#include <exception>
#include <sstream>

#include "ir/status.h"
#include "mcts/report/plain_text.h"
#include "mcts/store/files.h"
#include "mcts/store/merit.h"

namespace lora::mcts {
namespace {

absl::Status Write(const ir::Problem& problem, const std::filesystem::path& work_dir,
                   const absl::StatusOr<Entries>& entries, std::ostream& out) {
  LORA_RETURN_IF_ERROR(entries.status());
  if (!entries->empty() && entries->front().problem != IdOf(problem)) {
    const std::string& flags = entries->front().problem;
    return Refusal("the last search in ", work_dir.string(), " was for another problem; give ",
                   flags.empty() ? "neither --program nor a layer's flags" : OneLine(flags));
  }
  const Findings findings = Examine(*entries);
  const std::filesystem::path markdown = work_dir / "output.md";
  const std::filesystem::path page = work_dir / "report.html";
  absl::Status status = ReplaceFile(markdown, AsMarkdown(findings));
  status.Update(ReplaceFile(page, AsPage(problem, findings)));
  LORA_RETURN_IF_ERROR(status);
  out << "The report" << (findings.run ? " of run " + OneLine(findings.run->run) : "") << " is in "
      << markdown.string() << " and " << page.string() << ".\n";
  return absl::OkStatus();
}

}  // namespace

absl::Status ReportLastRun(const ir::Problem& problem, const std::filesystem::path& work_dir,
                           std::ostream& out) {
  const auto entries = ReadLastRun(work_dir);
  if (entries.ok() && entries->empty()) {
    return Refusal("there is no trial to report in ", work_dir.string(),
                   "; search first, or name the search's --work-dir");
  }
  return Write(problem, work_dir, entries, out);
}

void ReportSearch(const ir::Problem& problem, const std::filesystem::path& work_dir,
                  const std::optional<std::string>& run, std::ostream& out, std::ostream& log) {
  absl::Status status;
  try {
    std::ostringstream unheard;  // The search has given its warnings.
    const auto entries = run ? ReadNamedRun(work_dir, *run) : ReadLastRun(work_dir, unheard);
    if (run || !entries.ok() || !entries->empty()) status = Write(problem, work_dir, entries, out);
  } catch (const std::exception& error) {  // A long journal may not fit in memory.
    status = absl::InternalError(error.what());
  }
  if (!status.ok())
    log << "warning: the report is missing or out of date: " << status.message() << "\n";
}

}  // namespace lora::mcts
