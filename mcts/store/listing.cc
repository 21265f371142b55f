#include "mcts/store/listing.h"

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "ir/status.h"
#include "mcts/store/files.h"

namespace lora::mcts {
namespace {

constexpr char kByteOrderMark[] = "\xEF\xBB\xBF";
constexpr char kNoBreakSpace[] = "\xC2\xA0";  // As copied from a web page.
constexpr char kNoMoves[] = "no moves";       // How a head gives the root program.
constexpr size_t kHeadIndent = 8;  // A head goes on at least this far in, and a remark does not.

struct Row {
  absl::string_view text;  // Without `//` and `trace:` before it, or a comment after it.
  size_t column = 0;
  bool commented = false;
  bool labelled = false;

  // Its end leaves room for more.
  bool IsOpen() const { return absl::EndsWith(text, ";") || absl::EndsWith(text, ","); }
};

Row SplitRow(absl::string_view line) {
  Row row;
  absl::string_view rest = absl::StripLeadingAsciiWhitespace(line);
  row.commented = absl::ConsumePrefix(&rest, "//");
  rest = absl::StripLeadingAsciiWhitespace(rest);
  row.column = line.size() - rest.size();
  row.labelled = absl::ConsumePrefix(&rest, "trace:");
  row.text = absl::StripAsciiWhitespace(rest.substr(0, std::min(rest.find('#'), rest.find("//"))));
  return row;
}

// Whether `row` belongs to the entry that began with `first`, and is still open.
absl::StatusOr<bool> Continues(const Row& first, const Row& row) {
  if (row.labelled || row.text.empty()) return false;
  if (!row.commented) return row.column > first.column;
  if (first.labelled) return true;
  if (!transforms::ParseTraceText(std::string(row.text)).ok()) return false;
  if (row.column >= kHeadIndent) return true;
  return Invalid(
      "these moves may be a comment, or go on from the line above: drop the `//` and "
      "indent them, or drop the `;` above");
}

absl::StatusOr<std::vector<GivenTrace>> TracesOf(const std::vector<Listed>& entries) {
  std::vector<GivenTrace> traces;
  for (const Listed& entry : entries) {
    GivenTrace trace{.place = entry.place};
    if (entry.text != kNoMoves) {
      absl::StatusOr<transforms::TraceText> moves = transforms::ParseTraceText(entry.text);
      if (!moves.ok()) return trace.Locate(moves.status());
      if (moves->empty()) return trace.Locate(Invalid("the trace has no move"));
      trace.moves = *std::move(moves);
    }
    // A head gives a plan's trace again for its twin with wide offsets.
    if (entry.labelled && std::ranges::count(traces, trace.moves, &GivenTrace::moves) > 0) continue;
    traces.push_back(std::move(trace));
  }
  return traces;
}

}  // namespace

absl::StatusOr<std::vector<Listed>> ParseListing(const std::string& text, const std::string& name) {
  if (text.find('\0') != std::string::npos) return Invalid(name, " is not text in UTF-8");
  const std::string plain =
      absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}, {kNoBreakSpace, " "}});
  std::vector<Listed> entries;
  std::optional<Row> open;  // The first row of the last entry, while that may go on.
  const auto is_cut_short = [&] { return open && open->labelled && open->commented; };
  int number = 0;
  for (absl::string_view line : absl::StrSplit(plain, '\n')) {
    const auto place = [&name, here = ++number] { return absl::StrCat(name, ":", here); };
    absl::ConsumePrefix(&line, kByteOrderMark);
    const Row row = SplitRow(line);
    const absl::StatusOr<bool> continues = open ? Continues(*open, row) : false;
    if (!continues.ok()) return Invalid(place(), ": ", continues.status().message());
    if (*continues) {
      absl::StrAppend(&entries.back().text, " ", row.text);
      if (!row.IsOpen()) open.reset();
      continue;
    }
    // The head of a whole emitted file ends here.
    const bool is_code = absl::StartsWith(line, "#include") || absl::StartsWith(line, "#if") ||
                         absl::StartsWith(line, "[[");
    if (is_code && !entries.empty() && entries.back().labelled) break;
    if (!row.commented && !row.labelled && row.text.empty()) continue;
    if (is_cut_short()) break;
    if (row.commented && !row.labelled) continue;
    if (entries.size() == kMaxListed) {
      return Invalid(place(), ": more entries than the limit of ", kMaxListed);
    }
    entries.push_back({place(), std::string(row.text), row.labelled});
    open = row.IsOpen() ? std::optional(row) : std::nullopt;
  }
  if (is_cut_short()) {
    return Invalid(entries.back().place, ": the trace is cut short; copy all of its lines");
  }
  return entries;
}

absl::Status GivenTrace::Locate(const absl::Status& status) const {
  if (status.ok() || place.empty()) return status;
  return {status.code(), absl::StrCat(place, ": ", status.message())};
}

absl::StatusOr<std::vector<GivenTrace>> ReadGivenTraces(const std::string& value) {
  if (value.starts_with('@')) {
    const std::string path = value.substr(1);
    LORA_ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxListingBytes));
    LORA_ASSIGN_OR_RETURN(const std::vector<Listed> entries, ParseListing(text, path));
    if (entries.empty()) return Invalid(path, " holds no trace");
    return TracesOf(entries);
  }
  LORA_ASSIGN_OR_RETURN(const std::vector<Listed> entries, ParseListing(value, "the argument"));
  if (std::ranges::any_of(entries, &Listed::labelled)) return TracesOf(entries);
  std::string text;
  for (const Listed& entry : entries) absl::StrAppend(&text, entry.text, "\n");
  if (entries.empty() && value.find_first_of("#/") != std::string::npos) {
    return Invalid("the argument is only a comment");
  }
  LORA_ASSIGN_OR_RETURN(transforms::TraceText moves, transforms::ParseTraceText(text));
  return std::vector<GivenTrace>{{std::move(moves)}};
}

}  // namespace lora::mcts
