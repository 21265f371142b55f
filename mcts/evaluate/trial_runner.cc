#include "mcts/evaluate/trial_runner.h"

#include <unistd.h>

#include <set>

#include "absl/algorithm/container.h"
#include "absl/time/clock.h"
#include "ir/status.h"
#include "mcts/store/merit.h"

namespace lora::mcts {
namespace {

// A legal schedule compiles, so if this many fail from the start, the toolkit is at fault.
constexpr int kMostFailedCompiles = 8;

Contender ContenderOf(const Proposal& proposal) {
  const auto& state = dynamic_cast<const ScheduleState&>(*proposal.state);
  return {
      .trace = ToString(state.schedule().trace), .hash = proposal.key, .lowered = state.lowered()};
}

}  // namespace

JournalEntry OpenRun(const profiler::Platform& platform, const ir::Problem& problem,
                     uint64_t seed) {
  const std::string time = absl::FormatTime("%Y%m%dT%H%M%E3SZ", absl::Now(), absl::UTCTimeZone());
  return {.run = absl::StrCat(time, "-", getpid()),
          .seed = seed,
          .gpu = platform.gpu,
          .arch = platform.target.Name(),
          .toolchain = platform.toolchain,
          .timer = platform.timer,
          .problem = IdOf(problem),
          .revision = kRevision};
}

JournalEntry EntryFor(JournalEntry run, const Ranking& tree, const Contender& plan) {
  run.tree = tree.Name();
  run.size_class = tree.size_class.name;
  run.mode = ToString(tree.size_class.mode);
  run.trace = plan.trace;
  run.hash = plan.hash;
  run.verdict = ToString(plan.result.verdict);
  run.detail = plan.result.detail;
  run.bit_identical = plan.result.bit_identical;
  run.reward = Reward(plan.result);
  run.timings = plan.result.timings;
  run.counters = plan.result.counters;
  return run;
}

std::optional<profiler::Result> ResultOf(const JournalEntry& entry) {
  const std::optional<profiler::Verdict> verdict = profiler::ParseVerdict(entry.verdict);
  if (!verdict || entry.is_final) return std::nullopt;
  return {{*verdict, entry.detail, entry.bit_identical, entry.timings, entry.counters}};
}

bool IsReusable(const JournalEntry& entry, const std::vector<int64_t>& workload) {
  const std::optional<profiler::Result> result = ResultOf(entry);
  // A compile may have failed for want of disk or memory, and is cheap to try again.
  if (!result || result->verdict == profiler::Verdict::kCompileError) return false;
  std::set<int64_t> timed;
  for (const profiler::Timing& timing : entry.timings) timed.insert(timing.d);
  return result->verdict != profiler::Verdict::kPassed || std::ranges::equal(timed, workload);
}

absl::StatusOr<int> TrialRunner::Resume(Forest& forest) {
  LORA_ASSIGN_OR_RETURN(const Entries entries,
                        ReadUnfinishedRun(settings_.work_dir, settings_.run.command, log_));
  int count = 0;
  for (const JournalEntry& entry : entries) {
    const int tree = std::ranges::find(trees_, entry.tree, &Ranking::Name) - trees_.begin();
    if (tree == std::ssize(trees_) || !IsReusable(entry, trees_[tree].size_class.workload))
      continue;
    forest.Dictate(tree, entry.line);
    ++count;
    // Another release's paths are measured again, in a run of their own.
    if (entry.revision != kRevision) continue;
    stored_[{tree, entry.hash}] = *ResultOf(entry);
    settings_.run.run = entry.run;
  }
  return count;
}

absl::Status TrialRunner::End() const {
  const JournalEntry end{
      .run = run(), .command = settings_.run.command, .is_final = true, .verdict = kEndedVerdict};
  return AppendToJournal(settings_.work_dir, end);
}

void TrialRunner::Submit(int tree, const Proposal& trial) {
  const int64_t ticket = next_ticket_++;
  Contender& plan = (flights_[ticket] = {tree, trial, ContenderOf(trial)}).plan;
  // A build that emits other text for the path has it measured again.
  if (const auto stored = stored_.find({tree, trial.key}); stored != stored_.end()) {
    plan.result = stored->second;
    answered_.push_back(ticket);
    return;
  }
  const SizeClass& size_class = trees_[tree].size_class;
  const double from =
      counters_denied_ ? 0 : settings_.rules.CountersFrom(trees_[tree].BestSpeedup());
  profiler_.Submit(ticket, *plan.lowered, {size_class.mode, size_class.workload, from});
}

absl::Status TrialRunner::Skip(int tree, const Proposal& proposal) {
  JournalEntry entry = EntryOf(trees_[tree], ContenderOf(proposal), proposal);
  entry.verdict = proposal.kind == Proposal::Kind::kMerged ? kMergedVerdict : kDeadEndVerdict;
  entry.detail = proposal.cause;
  settings_.listener(entry);
  return AppendToJournal(settings_.work_dir, entry);
}

absl::StatusOr<std::optional<Evaluation>> TrialRunner::Await(absl::Duration timeout) {
  const bool is_recalled = !answered_.empty();
  int64_t ticket = 0;
  if (is_recalled) {
    ticket = answered_.front();
    answered_.pop_front();
    ++recalled_;
  } else {
    LORA_ASSIGN_OR_RETURN(std::optional<profiler::Finished> finished, profiler_.Await(timeout));
    if (!finished) return std::nullopt;
    ticket = finished->ticket;
    if (!Land(ticket, flights_.at(ticket), std::move(finished->result))) return std::nullopt;
  }
  const Flight flight = std::move(flights_.extract(ticket).mapped());
  Ranking& tree = trees_[flight.tree];
  const JournalEntry entry = EntryOf(tree, flight.plan, flight.proposal);
  settings_.listener(entry);
  tree.AddTrial(flight.plan);
  if (!is_recalled) LORA_RETURN_IF_ERROR(AppendToJournal(settings_.work_dir, entry));

  if (entry.reward == 0 && first_failure_.empty()) first_failure_ = entry.Cause();
  any_compiled_ |= !is_recalled && flight.plan.result.verdict != profiler::Verdict::kCompileError;
  // Failures come back soonest, so the first to arrive say nothing of those still compiling.
  first_landed_ += !is_recalled && ticket < recalled_ + kMostFailedCompiles;
  if (!any_compiled_ && first_landed_ >= kMostFailedCompiles) {
    return Refusal("none of the first ", first_landed_, " candidates compiled: ", entry.detail);
  }
  return Evaluation{flight.tree, flight.proposal,
                    settings_.rules.Assess(flight.plan.result, tree.size_class.mode)};
}

// The best of many timings is likely a lucky one, and the search would follow it for long. So a new
// record is measured again, and the worse result stands.
bool TrialRunner::Land(int64_t ticket, Flight& flight, profiler::Result result) {
  profiler::Result& kept = flight.plan.result;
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
  if (tree.shortlist.empty() || Reward(kept) <= tree.BestSpeedup()) return true;
  flight.confirming = true;
  profiler_.Submit(ticket, *flight.plan.lowered, {tree.size_class.mode, tree.size_class.workload});
  return false;
}

absl::Status TrialRunner::RetimeFinalists(const SizeClass& size_class, absl::Duration timeout) {
  std::vector<Ranking*> rivals;
  std::vector<ir::Program> finalists;
  for (Ranking& tree : trees_) {
    if (tree.size_class.name != size_class.name || tree.shortlist.empty()) continue;
    rivals.push_back(&tree);
    for (const Contender& plan : tree.shortlist) finalists.push_back(*plan.lowered);
  }
  // The workload holds every quoted size of a class that has few.
  const bool many_quoted = size_class.quoted.size() > size_class.workload.size();
  const std::vector<int64_t>& sizes = many_quoted ? size_class.quoted : size_class.workload;
  LORA_ASSIGN_OR_RETURN(const auto results,
                        profiler_.Compare(finalists, {size_class.mode, sizes}, timeout));

  auto result = results.begin();
  for (Ranking* tree : rivals) {
    for (Contender& plan : tree->shortlist) {
      plan.result = *result++;
      JournalEntry entry = EntryOf(*tree, plan, {});
      entry.is_final = true;
      LORA_RETURN_IF_ERROR(AppendToJournal(settings_.work_dir, entry));
    }
    tree->Rank();
    tree->retimed = true;
  }
  return absl::OkStatus();
}

JournalEntry TrialRunner::EntryOf(const Ranking& tree, const Contender& plan,
                                  const Proposal& proposal) const {
  JournalEntry entry = EntryFor(settings_.run, tree, plan);
  entry.elapsed_s = absl::ToDoubleSeconds(clock_());
  entry.line = proposal.path;
  if (settings_.records_priors) entry.priors = proposal.priors;
  entry.proposed = proposal.proposed;
  return entry;
}

}  // namespace lora::mcts
