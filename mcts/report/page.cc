// report.html: the files of page/, and the findings as JSON for their script to draw.

#include <cmath>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "ir/status.h"
#include "ir/text/print.h"
#include "mcts/report/plain_text.h"
#include "mcts/report/report.h"
#include "mcts/report/tables.h"
#include "profiler/wire.h"
#include "transforms/registry.h"

namespace lora::mcts {

extern const char kPageTemplate[];  // Holds `@DATA@` once, where the run's JSON goes.

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Table, columns, rows)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Reading, name, rival, winner, weight)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Evidence, kernel, family, has_both_counters, readings)

namespace {

using Json = nlohmann::json;

constexpr size_t kCauseWidthOnPage = 500;

template <typename Range, typename Convert>
Json Each(const Range& range, const Convert& convert) {
  Json array = Json::array();
  for (const auto& element : range) array.push_back(convert(element));
  return array;
}

// All 17 digits would be much of the page's size.
double Rounded(double value) { return std::round(value * 1e5) / 1e5; }

// The journal holds only moves, so this build's passes make the IR again, as far as they can.
absl::Status AddPrograms(ir::Program program, const JournalEntry& trial,
                         std::vector<std::string>& texts) {
  texts.push_back(ir::ToString(program));
  LORA_ASSIGN_OR_RETURN(const ir::Target target, ir::FindTarget(trial.arch));
  for (const Answer& answer : trial.line) {
    LORA_ASSIGN_OR_RETURN(const auto move,
                          transforms::ParseTrace(IsMove(answer) ? answer.label : ""));
    LORA_ASSIGN_OR_RETURN(program, transforms::Apply(program, move, target));
    texts.push_back(move.empty() ? texts.back() : ir::ToString(program));
  }
  return absl::OkStatus();
}

// Moves, causes and lines of IR repeat thousands of times, so they travel as indices into `texts`.
struct PageData {
  const ir::Problem& problem;
  const Findings& findings;
  std::vector<std::string> texts;
  std::unordered_map<std::string, size_t> indices;

  size_t Index(const std::string& text) {
    const auto [known, is_new] = indices.try_emplace(text, texts.size());
    if (is_new) texts.push_back(text);
    return known->second;
  }

  Json Indices(const std::vector<std::string>& some) {
    return Each(some, [&](const std::string& text) { return Index(text); });
  }

  size_t CauseOf(const JournalEntry& entry) {
    return Index(OneLine(entry.Cause(), kCauseWidthOnPage));
  }

  // An array, since there are thousands: page.js names its elements.
  Json Of(const Attempt& attempt) {
    return {Rounded(attempt.seconds), Rounded(attempt.outcome->reward), attempt.entry->WasRun(),
            CauseOf(*attempt.outcome),
            Each(attempt.entry->line, [&](const Answer& answer) { return Index(answer.label); })};
  }

  Json Of(const Rival& rival, const Winner& winner) {
    return {{"label", Index(rival.answer.label)},
            {"gain", rival.gain ? Json(Rounded(*rival.gain)) : Json()},
            {"speedup", Rounded(rival.outcome->reward)},
            {"cause", CauseOf(*rival.outcome)},
            {"sameCode", rival.outcome == rival.base},
            {"baseSpeedup", Rounded(rival.base->reward)},
            {"otherPair", rival.base != winner.trial},
            {"others", Indices(rival.other_differences)}};
  }

  Json Of(const Step& step, const Winner& winner) {
    return {{"label", Index(step.answer.label)},
            {"isMove", IsMove(step.answer)},
            {"rivals", Each(step.rivals, [&](const Rival& rival) { return Of(rival, winner); })},
            {"highlights", step.evidence.Highlights()},
            {"evidence", step.evidence}};
  }

  Json Of(const Winner& winner) {
    std::vector<std::string> programs;
    const absl::Status replay = AddPrograms(problem.root, *winner.trial, programs);
    const auto lines = [&](auto& text) {
      return Indices(absl::StrSplit(text, '\n', absl::SkipEmpty()));
    };
    return {{"speedup", winner.result->reward},
            {"searchSpeedup", winner.trial->reward},
            {"retimed", winner.result->is_final},
            {"bitIdentical", winner.result->bit_identical},
            {"description", DescribePlan(*winner.trial)},
            {"trace", winner.trial->trace},
            {"timings", TimingsTable(findings, winner)},
            {"limit", DistanceToLimit(findings, winner)},
            {"kernels", KernelsTable(winner)},
            {"steps", Each(winner.steps, [&](const Step& step) { return Of(step, winner); })},
            {"programs", Each(programs, lines)},
            {"replayError", std::string(replay.message())}};
  }

  Json Of(const TreeFindings& tree) {
    return {{"name", tree.first().tree},
            {"mode", tree.first().mode},
            {"sizeClass", tree.first().size_class},
            {"firstSpeedup", tree.first_speedup},
            {"leads", tree.leads},
            {"winner", tree.winner ? Of(*tree.winner) : Json()},
            {"attempts", Each(tree.attempts, [&](const Attempt& attempt) { return Of(attempt); })}};
  }
};

}  // namespace

std::string AsPage(const ir::Problem& problem, const Findings& findings) {
  PageData page{problem, findings};
  const auto failures = [](const FailureKind& kind) {
    return Json{kind.verdict, kind.meaning, kind.count, CausesTable(kind, SIZE_MAX)};
  };
  const JournalEntry* run = findings.run;
  Json data = {{"run", run ? absl::StrCat("Run ", run->run, ", seed ", run->seed, ".") : ""},
               {"provenance", findings.Provenance()},
               {"measured", findings.measured()},
               {"whyNoCounters", findings.WhyNoCounters()},
               {"howToReadGains", HowToReadGains(findings)},
               {"counts", {findings.trials, findings.failed, findings.dead_ends, findings.merged}},
               {"seconds", findings.seconds},
               {"overview", TreesTable(findings)},
               {"trees", Each(findings.trees, [&](auto& tree) { return page.Of(tree); })},
               {"failures", Each(findings.failures, failures)}};
  data["texts"] = page.texts;
  // With no `<`, nothing can end the script element that holds it.
  const std::string json =
      absl::StrReplaceAll(profiler::protocol::ToLine(data), {{"<", "\\u003c"}});
  return absl::StrReplaceAll(kPageTemplate, {{"@DATA@", json}});
}

}  // namespace lora::mcts
