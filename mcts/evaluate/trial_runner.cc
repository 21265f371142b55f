#include "mcts/evaluate/trial_runner.h"

#include <set>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "ir/status.h"
#include "mcts/evaluate/entry.h"
#include "mcts/evaluate/reward.h"
#include "mcts/evaluate/schedule_state.h"
#include "mcts/store/journal.h"

namespace lora::mcts {
namespace {

// A legal schedule compiles, so if this many fail from the start, the toolkit is at fault.
constexpr size_t kMostFailedCompiles = 8;

Contender ContenderOf(const Proposal& proposal) {
  const auto& state = dynamic_cast<const ScheduleState&>(*proposal.state);
  return {.trace = ToString(state.trace()), .hash = proposal.key, .lowered = state.lowered()};
}

double BestOf(const Ranking& tree) {
  return tree.shortlist.empty() ? 0 : Reward(tree.shortlist[0].result);
}

}  // namespace

std::optional<profiler::Result> ResultOf(const JournalEntry& entry,
                                         const std::vector<int64_t>& workload) {
  const std::optional<profiler::Verdict> verdict = profiler::ParseVerdict(entry.verdict);
  // A compile may have failed for want of disk or memory, and is cheap to try again.
  if (!verdict || verdict == profiler::Verdict::kCompileError) return std::nullopt;
  std::set<int64_t> timed;
  for (const profiler::Timing& timing : entry.timings) timed.insert(timing.d);
  if (verdict == profiler::Verdict::kPassed &&
      timed != std::set(workload.begin(), workload.end())) {
    return std::nullopt;
  }
  return profiler::Result{.verdict = *verdict,
                          .detail = entry.detail,
                          .bit_identical = entry.bit_identical,
                          .timings = entry.timings,
                          .counters = entry.counters};
}

TrialRunner::TrialRunner(profiler::Profiler& profiler, std::vector<Ranking>& trees,
                         const Clock& clock, RunSettings settings, std::ostream& log)
    : profiler_(profiler),
      trees_(trees),
      clock_(clock),
      settings_(std::move(settings)),
      log_(log),
      run_(OpenRun(profiler.platform(), settings_.problem, settings_.seed)) {
  run_.command = settings_.command;
}

absl::StatusOr<int> TrialRunner::Resume(Forest& forest) {
  LORA_ASSIGN_OR_RETURN(const Entries entries,
                        ReadUnfinishedRun(settings_.work_dir, settings_.command, log_));
  int count = 0;
  for (const JournalEntry& entry : entries) {
    const auto tree =
        absl::c_find_if(trees_, [&](const Ranking& each) { return each.Name() == entry.tree; });
    if (entry.is_final || tree == trees_.end()) continue;
    const std::optional<profiler::Result> result = ResultOf(entry, tree->size_class.workload);
    if (!result) continue;
    const auto index = static_cast<int>(tree - trees_.begin());
    forest.Dictate(index, entry.line);
    ++count;
    // Another release's paths are measured again, in a run of their own.
    if (entry.revision != kRevision) continue;
    stored_[{index, entry.hash}] = *result;
    run_.run = entry.run;
  }
  return count;
}

absl::Status TrialRunner::End() const {
  return AppendToJournal(
      settings_.work_dir,
      {.run = run(), .command = settings_.command, .is_final = true, .verdict = kEndedVerdict});
}

void TrialRunner::Submit(int64_t ticket, int tree, const Proposal& trial) {
  // A build that emits other text for the path has it measured again.
  if (const auto stored = stored_.find({tree, trial.key}); stored != stored_.end()) {
    Contender contender = ContenderOf(trial);
    contender.result = stored->second;
    settings_.listener(EntryOf(tree, trial, contender));
    known_.push_back({ticket, FeedbackOf(tree, contender.result)});
    trees_[tree].AddTrial(std::move(contender));
    ++recalled_;
    return;
  }
  const Flight& flight = flights_[ticket] = {tree, trial, ContenderOf(trial)};
  if (first_tickets_.size() < kMostFailedCompiles) first_tickets_.insert(ticket);
  const SizeClass& size_class = trees_[tree].size_class;
  const double counters_from =
      counters_denied_ ? 0 : settings_.rules.CountersFrom(BestOf(trees_[tree]));
  profiler_.Submit(ticket, *flight.contender.lowered,
                   {size_class.mode, size_class.workload, counters_from});
}

absl::Status TrialRunner::Skip(int tree, const Proposal& proposal) {
  JournalEntry entry = EntryOf(tree, proposal, ContenderOf(proposal));
  entry.verdict = proposal.kind == Proposal::Kind::kMerged ? kMergedVerdict : kDeadEndVerdict;
  entry.detail = proposal.cause;
  settings_.listener(entry);
  return AppendToJournal(settings_.work_dir, entry);
}

absl::StatusOr<std::optional<Evaluation>> TrialRunner::Await(absl::Duration timeout) {
  if (!known_.empty()) {
    Evaluation evaluation = known_.front();
    known_.pop_front();
    return evaluation;
  }
  LORA_ASSIGN_OR_RETURN(std::optional<profiler::Finished> finished, profiler_.Await(timeout));
  if (!finished) return std::nullopt;
  const int64_t ticket = finished->ticket;
  if (!Land(ticket, flights_.at(ticket), std::move(finished->result))) return std::nullopt;
  Flight flight = std::move(flights_.extract(ticket).mapped());

  const JournalEntry entry = EntryOf(flight.tree, flight.proposal, flight.contender);
  settings_.listener(entry);
  Evaluation evaluation{ticket, FeedbackOf(flight.tree, flight.contender.result)};
  trees_[flight.tree].AddTrial(std::move(flight.contender));
  LORA_RETURN_IF_ERROR(AppendToJournal(settings_.work_dir, entry));
  LORA_RETURN_IF_ERROR(Tally(ticket, entry));
  return evaluation;
}

absl::Status TrialRunner::Tally(int64_t ticket, const JournalEntry& trial) {
  if (trial.reward == 0 && first_failure_.empty()) {
    first_failure_ = absl::StrCat(trial.verdict, ": ", trial.detail);
  }
  any_compiled_ |= trial.verdict != ToString(profiler::Verdict::kCompileError);
  // Failures come back soonest, so the first to arrive say nothing of those still compiling.
  failed_compiles_ += first_tickets_.count(ticket);
  if (any_compiled_ || failed_compiles_ < kMostFailedCompiles) return absl::OkStatus();
  return Refusal("none of the first ", failed_compiles_, " candidates compiled: ", trial.detail);
}

// The best of many timings is likely a lucky one, and the search would follow it for long. So a new
// record is measured again, and the worse result stands.
bool TrialRunner::Land(int64_t ticket, Flight& flight, profiler::Result result) {
  profiler::Result& kept = flight.contender.result;
  if (flight.confirming) {
    result.counters = kept.counters;
    if (Reward(result) < Reward(kept)) kept = std::move(result);
    return true;
  }
  kept = std::move(result);
  if (profiler_.platform().gpu.empty()) return true;
  if (Reward(kept) > 0 && !kept.detail.empty() && !std::exchange(counters_denied_, true)) {
    log_ << "Going on with activity records, and " << kept.detail << "\n";
  }
  const Ranking& tree = trees_[flight.tree];
  if (BestOf(tree) == 0 || Reward(kept) <= BestOf(tree)) return true;
  flight.confirming = true;
  profiler_.Submit(ticket, *flight.contender.lowered,
                   {tree.size_class.mode, tree.size_class.workload});
  return false;
}

Feedback TrialRunner::FeedbackOf(int tree, const profiler::Result& result) const {
  return Assess(result, settings_.rules.ScoringIn(trees_[tree].size_class.mode));
}

absl::Status TrialRunner::RetimeFinalists(const SizeClass& size_class, absl::Duration timeout) {
  std::vector<Ranking*> rivals;
  std::vector<ir::Program> finalists;
  for (Ranking& tree : trees_) {
    if (tree.size_class.name != size_class.name || tree.shortlist.empty()) continue;
    rivals.push_back(&tree);
    for (const Contender& contender : tree.shortlist) finalists.push_back(*contender.lowered);
  }
  // The workload holds every quoted size of a class that has few.
  const bool many_quoted = size_class.quoted.size() > size_class.workload.size();
  const profiler::Workload workload{size_class.mode,
                                    many_quoted ? size_class.quoted : size_class.workload};
  LORA_ASSIGN_OR_RETURN(const std::vector<profiler::Result> results,
                        profiler_.Compare(finalists, workload, timeout));

  auto result = results.begin();
  for (Ranking* tree : rivals) {
    for (Contender& contender : tree->shortlist) {
      contender.result = *result++;
      JournalEntry entry = EntryFor(run_, clock_, *tree, contender);
      entry.is_final = true;
      LORA_RETURN_IF_ERROR(AppendToJournal(settings_.work_dir, entry));
    }
    tree->Rank();
    tree->retimed = true;
  }
  return absl::OkStatus();
}

JournalEntry TrialRunner::EntryOf(int tree, const Proposal& proposal,
                                  const Contender& contender) const {
  JournalEntry entry = EntryFor(run_, clock_, trees_[tree], contender);
  entry.line = proposal.path;
  if (settings_.records_priors) entry.priors = proposal.priors;
  entry.proposed = proposal.proposed;
  return entry;
}

}  // namespace lora::mcts
