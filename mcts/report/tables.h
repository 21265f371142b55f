// The tables and sentences that output.md and report.html share.

#ifndef MCTS_REPORT_TABLES_H_
#define MCTS_REPORT_TABLES_H_

#include "mcts/report/findings.h"

namespace lora::mcts {

enum class Column {
  kWords,
  kNumber,
  kGauge,    // A number that the page also draws as a bar.
  kLiteral,  // Text from the journal, which may hold anything.
  kLong,     // The same, but folded on the page, and left out of output.md.
};

struct Table {
  std::vector<std::pair<std::string, Column>> columns;
  std::vector<std::vector<std::string>> rows;
};

// "Speedup", or "Speedup (estimate)".
std::string Labelled(const Findings& findings, const std::string& figure);
std::string Multiple(double ratio);  // "1.250×", or a dash for 0.

Table TreesTable(const Findings& findings);
Table TimingsTable(const Findings& findings, const Winner& winner);
Table KernelsTable(const Winner& winner);
Table CausesTable(const FailureKind& kind, size_t most);

std::string HowToReadGains(const Findings& findings);
std::string DistanceToLimit(const Findings& findings, const Winner& winner);

}  // namespace lora::mcts

#endif  // MCTS_REPORT_TABLES_H_
