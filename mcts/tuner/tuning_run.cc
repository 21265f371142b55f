#include "mcts/tuner/tuning_run.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "ir/problem/layer.h"
#include "ir/status.h"
#include "mcts/advice/adviser.h"
#include "mcts/evaluate/trial_runner.h"
#include "mcts/evaluate/warm_start.h"
#include "mcts/store/files.h"
#include "mcts/store/publisher.h"
#include "mcts/tuner/file_kind.h"

namespace lora::mcts {
namespace {

constexpr size_t kSurveyBatch = 10;

// Parts of the budget.
constexpr double kSurveyPart = 0.12;  // Sampling ends here, however far it got.
constexpr double kRemeasurementPart = 0.12;
constexpr absl::Duration kLongestRemeasurement = absl::Seconds(90);
constexpr absl::Duration kClosingTime = absl::Seconds(1);  // For writing the files.

constexpr absl::Duration kProgressInterval = absl::Seconds(5);
constexpr absl::Duration kPublishingInterval = absl::Seconds(10);

// A library plan's kernels do a small part of the work, so there is less to gain by tuning them.
constexpr double kLibraryTreeWeight = 0.2;

// Most callers never change the math mode.
constexpr double kSecondModeWeight = 0.5;

constexpr const char* kEndings[] = {"the budget was spent", "the trials were spent",
                                    "it stopped gaining"};  // For each Stop.

Role RoleOf(const std::vector<Ranking>& trees, const Ranking& tree, const TuningOptions& options) {
  const profiler::MathMode mode = tree.size_class.mode;
  Role role{.weight = tree.size_class.weight,
            .family = 6 * static_cast<int>(mode) + 2 * static_cast<int>(tree.main) +
                      (tree.specific ? 1 : 0),
            .essential = tree.IsEssential()};
  if (tree.main == MainGemm::kLibrary) role.weight *= kLibraryTreeWeight;
  if (options.modes.size() > 1 && mode != options.first_mode) role.weight *= kSecondModeWeight;
  if (tree.main == MainGemm::kSplit) {
    const auto base = absl::c_find_if(trees, [&](const Ranking& other) {
      return other.size_class.name == tree.size_class.name && other.main == MainGemm::kGenerated;
    });
    if (base != trees.end()) role.base = base - trees.begin();
  }
  return role;
}

// The limits are no part of it, so a run may be resumed with others.
std::string CommandOf(const ir::Problem& problem, const TuningOptions& options,
                      const profiler::Platform& platform) {
  std::string text = absl::StrFormat(
      "%s|%s|%s|%s|%d|%s|%d|%d|%a|%a", platform.gpu, platform.target.Name(), platform.toolchain,
      platform.timer, options.search.seed, absl::StrJoin(options.sizes, ","), options.no_library,
      options.search.use_priors, problem.rtol, problem.atol);
  for (const profiler::MathMode mode : options.modes) absl::StrAppend(&text, "|", ToString(mode));
  // Defaults add nothing, so that a flag which is new does not stop older runs from resuming.
  const int choices[] = {
      static_cast<int>(options.search.strategy), static_cast<int>(options.search.backup),
      static_cast<int>(options.rules.reward), static_cast<int>(options.rules.counters)};
  if (absl::c_any_of(choices, [](int choice) { return choice != 0; })) {
    absl::StrAppend(&text, "|", absl::StrJoin(choices, ","));
  }
  std::set<std::string> labels;
  for (const auto& [key, choice] : options.subspace) labels.insert(ToString(choice.label));
  for (const std::string& label : labels) absl::StrAppend(&text, "|", label);
  return HashOf(text + IdOf(problem) + ToString(options.prefix));
}

class TuningRun {
 public:
  TuningRun(const ir::Problem& problem, const TuningOptions& options, profiler::Profiler& profiler,
            const Clock& clock, std::ostream& log, std::string baseline)
      : problem_(problem),
        options_(options),
        profiler_(profiler),
        clock_(clock),
        log_(log),
        baseline_(std::move(baseline)) {}

  absl::StatusOr<TuningReport> Run() {
    const absl::Status start = space_.Start().status();
    if (!start.ok()) return Invalid("--from: ", start.message());
    LORA_ASSIGN_OR_RETURN(auto earlier, ReadTrials(options_.warm_start, log_));
    // An experiment must not depend on earlier ones.
    const bool is_experiment = options_.search != SearchOptions{options_.search.seed} ||
                               options_.rules.reward != RewardKind::kTime ||
                               !options_.subspace.empty();
    if (earlier.empty() && !options_.cold_start && !is_experiment)
      earlier = ReadOwnTrials(options_.work_dir, IdOf(problem_));
    // The survey may yet refuse given moves, and that must not cost the last run its files.
    const bool is_given = !options_.prefix.empty();
    if (is_given) LORA_RETURN_IF_ERROR(SurveySizes());
    LORA_RETURN_IF_ERROR(publisher_.SetFallbacks({}));
    // Leaves a valid output from the start, and finds a bad path before the budget is spent.
    LORA_RETURN_IF_ERROR(Publish(Progress::kOnTheWay));
    if (!is_given) LORA_RETURN_IF_ERROR(SurveySizes());
    LORA_RETURN_IF_ERROR(CheckSubspace());
    // A subspace is measured in full, and nothing beside it.
    if (options_.chat && options_.subspace.empty()) {
      adviser_.emplace(options_.chat, space_, report_.trees, log_);
    }
    absl::Status status = Search(earlier);
    if (adviser_) report_.advice = adviser_->Summary();
    adviser_.reset();
    profiler_.Abandon();
    if (status.ok()) status = Remeasure();
    const bool finished = status.ok() && !options_.interrupted();
    if (finished) status = CheckAnyPassed();
    LORA_RETURN_IF_ERROR(
        Publish(finished && status.ok() ? Progress::kFinished : Progress::kCutShort));
    if (finished && !subspace_left_ && report_.CountTrials() > 0) {
      LORA_RETURN_IF_ERROR(runner_.End());
    }
    if (!status.ok() && !options_.interrupted()) {
      log_ << publisher_.outcome() << "\n";
      return status;
    }
    if (report_.CountTrials() > 0) report_.run = runner_.run();
    report_.publication = publisher_.outcome();
    return std::move(report_);
  }

 private:
  absl::Status SurveySizes() {
    const std::vector<int64_t>& quoted = options_.QuotedSizes(problem_);
    std::vector<std::vector<int64_t>> batches = {quoted};
    if (options_.sizes.empty()) {
      for (const int64_t d : SampleSizes(problem_, kind_.sampled_sizes, options_.search.seed)) {
        if (batches.size() == 1 || batches.back().size() == kSurveyBatch) batches.emplace_back();
        batches.back().push_back(d);
      }
    }
    const absl::Duration deadline = clock_() + options_.budget * kSurveyPart;
    std::map<profiler::MathMode, Survey> surveys;
    for (const std::vector<int64_t>& batch : batches) {
      for (const profiler::MathMode mode : options_.modes) {
        LORA_RETURN_IF_ERROR(Extend(surveys[mode], profiler_, {mode, batch}));
      }
      if (clock_() > deadline || options_.interrupted()) break;
    }
    absl::Status refusal;
    for (const auto& [mode, survey] : surveys) {
      for (const SizeClass& size_class : kind_.classify(problem_, mode, survey, quoted)) {
        absl::StatusOr<std::vector<Ranking>> trees = TreesOf(space_, size_class);
        log_ << absl::StrFormat("Class %s: %d of %d sizes, ", size_class.name,
                                size_class.members.size(), survey.size());
        if (trees.ok()) {
          log_ << "timed at " << absl::StrJoin(size_class.workload, " and ") << "\n";
          absl::c_move(*trees, std::back_inserter(report_.trees));
        } else {
          log_ << "left out: " << trees.status().message() << "\n";
          refusal.Update(Invalid("--from: the moves suit no class of sizes; in ", size_class.name,
                                 ", ", trees.status().message()));
        }
      }
    }
    return report_.trees.empty() ? refusal : absl::OkStatus();
  }

  absl::Status CheckSubspace() const {
    std::vector<Offers> trees;
    trees.reserve(report_.trees.size());
    for (const Ranking& tree : report_.trees)
      trees.emplace_back(std::bind_front(&ScheduleState::Offered, *space_.RootOf(tree)));
    return CheckOffered(options_.subspace, problem_.root, trees);
  }

  absl::Status CheckAnyPassed() const {
    const auto passed = [](auto& tree) {
      return absl::c_count(tree.rewards, 0) < std::ssize(tree.rewards);
    };
    if (runner_.first_failure().empty() || absl::c_any_of(report_.trees, passed)) return {};
    return Refusal("no candidate passed; the first got ", runner_.first_failure());
  }

  void Plant(Forest& forest, const Entries& earlier) {
    for (int i = 0; i < std::ssize(report_.trees); ++i) {
      const Ranking& ranking = report_.trees[i];
      SearchOptions search = options_.search;
      search.seed = (search.seed << 16) + i;
      Tree tree(space_.RootOf(ranking), search);
      const Experience experience = ExperienceFor(earlier, EntryFor({}, ranking, {}));
      tree.WarmStart(experience);
      warm_trees_ += experience.favourites.empty() ? 0 : 1;
      forest.Add(std::move(tree), RoleOf(report_.trees, ranking, options_));
    }
    if (earlier.empty()) return;
    log_ << absl::StrFormat("%d earlier trials give %d of %d trees a warm start\n", earlier.size(),
                            warm_trees_, report_.trees.size());
  }

  absl::Status Search(const Entries& earlier) {
    const absl::Duration remeasuring =
        std::min(options_.budget * kRemeasurementPart, kLongestRemeasurement);
    Forest forest(runner_, clock_,
                  {options_.budget - remeasuring, options_.trials, !options_.subspace.empty()});
    Plant(forest, earlier);
    LORA_ASSIGN_OR_RETURN(const int stored, runner_.Resume(forest));
    if (stored > 0) log_ << "Resuming the " << stored << " trials of a run that was cut short\n";

    const absl::Duration began = clock_();
    absl::Duration next_progress = began + kProgressInterval;
    absl::Duration next_publishing = began + kProgressInterval;
    report_.ending = "it was interrupted";
    while (!options_.interrupted()) {
      LORA_ASSIGN_OR_RETURN(const std::optional<Stop> stop, forest.Step());
      const absl::Duration now = clock_();
      report_.search_time = now - began;
      report_.recalled = runner_.recalled();
      if (stop) {
        subspace_left_ = !options_.subspace.empty() && stop != Stop::kNoGain;
        report_.ending = kEndings[static_cast<int>(*stop)];
        break;
      }
      if (adviser_) adviser_->Poll(forest);
      if (now >= next_progress) {
        log_ << ProgressLine(report_, now) << "\n";
        next_progress = now + kProgressInterval;
      }
      if (now >= next_publishing) {
        LORA_RETURN_IF_ERROR(Publish(Progress::kOnTheWay));
        next_publishing = clock_() + kPublishingInterval;
      }
    }
    return absl::OkStatus();
  }

  // Heavy classes go first. One that runs out of time keeps the order that the search gave it.
  absl::Status Remeasure() {
    LORA_RETURN_IF_ERROR(Publish(Progress::kOnTheWay));
    std::vector<const Ranking*> trees;
    trees.reserve(report_.trees.size());
    for (const Ranking& tree : report_.trees) trees.push_back(&tree);
    std::ranges::stable_sort(trees, std::greater(),
                             [](auto* tree) { return tree->size_class.weight; });
    for (const Ranking* tree : trees) {
      const absl::Duration left = options_.budget - kClosingTime - clock_();
      if (left <= absl::ZeroDuration() || options_.interrupted()) break;
      if (tree->retimed || tree->shortlist.empty()) continue;
      log_ << "Retiming the finalists of " << tree->size_class.name << "\n";
      const absl::Status status =
          runner_.RetimeFinalists(tree->size_class, std::min(left, kLongestRemeasurement));
      if (absl::IsDeadlineExceeded(status)) break;
      LORA_RETURN_IF_ERROR(status);
    }
    return absl::OkStatus();
  }

  absl::Status Publish(Progress progress) {
    const Variants variants = kind_.select(report_.trees, report_.measured);
    const Merit merit = MeritOf(variants);
    LORA_ASSIGN_OR_RETURN(const std::string text, Emit(variants, merit));
    LORA_RETURN_IF_ERROR(publisher_.Offer(text, merit, progress));
    if (progress == Progress::kOnTheWay) return absl::OkStatus();

    report_.plans = PlansOf(variants, report_.measured);
    report_.expectation = ExpectationOf(merit);
    std::vector<std::string> fallbacks;
    for (const Variants& fallback : ChooseFallbacks(variants)) {
      LORA_ASSIGN_OR_RETURN(fallbacks.emplace_back(), Emit(fallback, MeritOf(fallback)));
    }
    return publisher_.SetFallbacks(std::move(fallbacks));
  }

  absl::StatusOr<std::string> Emit(const Variants& variants, const Merit& merit) const {
    if (variants.empty()) return baseline_;
    const size_t given = options_.prefix.size();
    const std::string origin =
        absl::StrCat("Found by mcts_cli in ", report_.CountTrials(), " trials, with --seed ",
                     options_.search.seed, options_.no_library ? " --no-library" : "",
                     options_.search.use_priors ? "" : " --no-priors",
                     warm_trees_ > 0 ? ", from a warm start" : "",
                     given > 0 ? absl::StrCat(", after ", given, " given moves.") : ".");
    const std::vector notes = {
        DescribePlatform(profiler_.platform()), origin,
        "Expect " + DescribeExpectation(ExpectationOf(merit), report_.measured)};
    return EmitWithRecord(problem_, notes, PlansOf(variants, report_.measured), merit);
  }

  Merit MeritOf(const Variants& variants) const {
    Merit merit = MeritOn(profiler_.platform(), problem_, options_.no_library);
    merit.speedups = ExpectedSpeedups(variants, report_.trees, report_.races_reference);
    return merit;
  }

  // A size that no plan serves is left to the reference.
  Expectation ExpectationOf(const Merit& merit) const {
    const ir::ElementType type = problem_.root.outputs.front().type;
    Expectation expectation;
    for (const profiler::MathMode mode : options_.modes) {
      const std::string name = ir::Is16Bit(type) ? ir::DtypeName(type) : ToString(mode) + " mode";
      for (const int64_t d : options_.QuotedSizes(problem_)) {
        const auto plan = merit.speedups.find(SpeedupKey(mode, d));
        const double speedup = plan == merit.speedups.end() ? 1 : plan->second;
        expectation[name].push_back(report_.races_reference ? std::max(speedup, 1.0) : speedup);
      }
    }
    return expectation;
  }

  RunSettings SettingsOfRunner() {
    JournalEntry run = OpenRun(profiler_.platform(), problem_, options_.search.seed);
    run.command = CommandOf(problem_, options_, profiler_.platform());
    const auto listener = [this](const JournalEntry& entry) {
      if (adviser_) adviser_->Hear(entry);
    };
    return {options_.work_dir, run, options_.rules, !options_.subspace.empty(), listener};
  }

  const ir::Problem& problem_;
  const TuningOptions& options_;
  profiler::Profiler& profiler_;
  Clock clock_;
  std::ostream& log_;
  const std::string baseline_;
  const FileKind& kind_ = FileKindOf(problem_);
  const SearchSpace space_{options_, problem_, profiler_.platform().target};
  TuningReport report_{.no_library = options_.no_library,
                       .races_reference = kind_.races_reference && !options_.no_library,
                       .measured = !profiler_.platform().gpu.empty()};
  Publisher publisher_{options_.out, options_.work_dir, baseline_, log_};
  TrialRunner runner_{profiler_, report_.trees, clock_, SettingsOfRunner(), log_};
  std::optional<Adviser> adviser_;  // During the search.
  int warm_trees_ = 0;
  bool subspace_left_ = false;  // The run stays open, so that the next one measures the rest.
};

}  // namespace

absl::StatusOr<TuningReport> Tune(const ir::Problem& problem, const TuningOptions& options,
                                  profiler::Profiler& profiler, const Clock& clock,
                                  std::ostream& log) {
  LORA_ASSIGN_OR_RETURN(std::string baseline, emitter::EmitBaseline(problem));
  return TuningRun(problem, options, profiler, clock, log, std::move(baseline)).Run();
}

}  // namespace lora::mcts
