#include "mcts/tuner/variants.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "emitter/runtime/level.h"
#include "ir/status.h"
#include "transforms/lowering/offsets.h"

namespace lora::mcts {
namespace {

constexpr int kMostKernels = 14;  // Of plain plans.
constexpr int kMostSplitPlans = 6;
constexpr double kMayWin = 0.9;        // This close to its rival, a plan may win at other sizes.
constexpr double kSplitMayWin = 0.98;  // One that takes a thousand lines has to be closer.
constexpr double kClearWin = 1.02;     // What a second plan must gain at some size.
constexpr double kSecondPlanWeight = 0.1;  // Of its class's weight.
constexpr double kUntimedDiscount = 0.9;   // On a speedup that is carried over from other sizes.

struct Applicant {
  Pick pick;
  bool required = false;  // It ships even if the file is full.
  double weight = 0;
};

bool IsSplit(const Ranking& tree) { return tree.main == MainGemm::kSplit; }

// The greatest ratio of `a`'s speed to `b`'s at any one size.
double GreatestLead(const Contender& a, const Contender& b) {
  double lead = 0;
  for (const profiler::Timing& timing : a.result.timings) {
    const std::optional<double> ours = Speedup(a.result, timing.d);
    const std::optional<double> theirs = Speedup(b.result, timing.d);
    if (ours && theirs) lead = std::max(lead, *ours / *theirs);
  }
  return lead;
}

// The file will not choose a split plan that clearly loses to the reference on some family: at `d`
// if it was timed there, and otherwise at any size.
bool IsLopsided(const Pick& pick, int64_t d = kAnySize) {
  const profiler::Result& result = pick.plan->result;
  const bool timed = d != kAnySize && Speedup(result, d);
  return IsSplit(*pick.tree) && absl::c_any_of(result.timings, [&](const profiler::Timing& timing) {
           return (!timed || timing.d == d) &&
                  runtime::IsClearlySlower(timing.ms, timing.reference_ms);
         });
}

bool MayWin(const Contender& plan, const Ranking& tree, const std::vector<Ranking>& trees) {
  return absl::c_none_of(trees, [&](const Ranking& rival) {
    return rival.size_class.name == tree.size_class.name && !rival.shortlist.empty() &&
           !IsLopsided({&rival, &rival.shortlist[0]}) &&
           GreatestLead(plan, rival.shortlist[0]) < (IsSplit(tree) ? kSplitMayWin : kMayWin);
  });
}

const Contender* SecondPlan(const Ranking& tree) {
  const auto lead = [&](const Contender& plan) { return GreatestLead(plan, tree.shortlist[0]); };
  const Contender& second = *std::ranges::max_element(tree.shortlist, {}, lead);
  return lead(second) > kClearWin ? &second : nullptr;
}

bool Holds(const Variants& variants, const Pick& pick) {
  return absl::c_any_of(variants, [&](const Pick& other) {
    return other.plan->hash == pick.plan->hash &&
           other.tree->size_class.mode == pick.tree->size_class.mode;
  });
}

// Whether another class's plan of the same kind takes all the sizes of `tree`'s.
bool Serves(const Variants& variants, const Ranking& tree) {
  return absl::c_any_of(variants, [&](const Pick& other) {
    return other.tree != &tree && other.tree->main == tree.main &&
           other.tree->size_class.mode == tree.size_class.mode &&
           absl::c_all_of(tree.size_class.members, [&](const auto& member) {
             return ir::CheckAssumptions(*other.plan->lowered, member.second).ok();
           });
  });
}

}  // namespace

Variants SelectVariants(const std::vector<Ranking>& trees, bool measured) {
  std::vector<Applicant> applicants;
  for (const Ranking& tree : trees) {
    if (tree.shortlist.empty()) continue;
    const SizeClass& size_class = tree.size_class;
    if (tree.IsEssential() || !measured || MayWin(tree.shortlist[0], tree, trees)) {
      const bool required =
          tree.IsEssential() || (IsSplit(tree) && size_class.general) || !size_class.quoted.empty();
      applicants.push_back({{&tree, &tree.shortlist[0]}, required, size_class.weight});
    }
    if (const Contender* integer = tree.IntegerPlan()) {
      applicants.push_back({{&tree, integer}, size_class.general, size_class.weight});
    }
    const Contender* second = tree.retimed && !IsSplit(tree) ? SecondPlan(tree) : nullptr;
    if (second != nullptr && MayWin(*second, tree, trees)) {
      applicants.push_back({{&tree, second}, false, kSecondPlanWeight * size_class.weight});
    }
  }
  absl::c_stable_sort(applicants, [](const Applicant& a, const Applicant& b) {
    return std::pair(a.required, a.weight) > std::pair(b.required, b.weight);
  });

  Variants variants;
  int kernels_left = kMostKernels;
  int split_plans_left = kMostSplitPlans;
  for (const auto& [pick, required, weight] : applicants) {
    const Ranking& tree = *pick.tree;
    int& room = IsSplit(tree) ? split_plans_left : kernels_left;
    const int needed = IsSplit(tree)
                           ? 1
                           : std::ranges::count(pick.plan->lowered->steps, ir::Executor::kKernel,
                                                &ir::Step::executor);
    if (Holds(variants, pick)) continue;
    if (!required &&
        (needed > room || (tree.size_class.quoted.empty() && Serves(variants, tree)))) {
      continue;
    }
    room -= needed;
    variants.push_back(pick);
  }
  return variants;
}

Variants ChooseFastest(const std::vector<Ranking>& trees, bool /*measured*/) {
  const auto best = std::ranges::max_element(trees, {}, &Ranking::BestSpeedup);
  if (best == trees.end() || best->shortlist.empty()) return {};
  return {{&*best, best->shortlist.data()}};
}

std::vector<Variants> ChooseFallbacks(const Variants& chosen) {
  Variants plain = chosen;
  std::erase_if(plain, [](const Pick& pick) { return IsSplit(*pick.tree) || pick.tree->specific; });
  Variants runners_up;
  Variants general;
  for (const Pick& pick : plain) {
    const std::vector<Contender>& shortlist = pick.tree->shortlist;
    const auto spare = absl::c_find_if(shortlist, [&](const Contender& plan) {
      return !Holds(chosen, {pick.tree, &plan});
    });
    if (spare == shortlist.end() || Holds(runners_up, {pick.tree, &*spare})) continue;
    runners_up.push_back({pick.tree, &*spare});
    if (pick.tree->IsEssential()) general.push_back(runners_up.back());
  }
  std::vector<Variants> fallbacks;
  if (!plain.empty() && plain.size() < chosen.size()) fallbacks.push_back(plain);
  if (!runners_up.empty()) fallbacks.push_back(runners_up);
  if (!general.empty() && general.size() < runners_up.size()) fallbacks.push_back(general);
  return fallbacks;
}

std::map<std::string, double> ExpectedSpeedups(const Variants& variants,
                                               const std::vector<Ranking>& trees,
                                               bool races_reference) {
  std::map<std::string, double> speedups;
  for (const Ranking& tree : trees) {
    const SizeClass& size_class = tree.size_class;
    for (const int64_t d : size_class.quoted) {
      std::optional<double> timed;
      std::optional<double> guessed;
      for (const Pick& pick : variants) {
        if (pick.tree->size_class.mode != size_class.mode ||
            (races_reference && IsLopsided(pick, d)) ||
            !ir::CheckAssumptions(*pick.plan->lowered, size_class.members.at(d)).ok()) {
          continue;
        }
        timed = std::max(timed, Speedup(pick.plan->result, d));
        guessed = std::max(guessed.value_or(0), kUntimedDiscount * Reward(pick.plan->result));
      }
      if (guessed) speedups[SpeedupKey(size_class.mode, d)] = timed.value_or(*guessed);
    }
  }
  return speedups;
}

std::vector<emitter::ModulePlan> PlansOf(const Variants& variants, bool measured) {
  std::vector<emitter::ModulePlan> plans;
  std::map<const Ranking*, int> taken;
  for (const Pick& pick : variants) {
    const int nth = ++taken[pick.tree];
    plans.push_back({.name = pick.tree->Name() + (nth > 1 ? absl::StrCat("_", nth) : ""),
                     .mode = ToString(pick.tree->size_class.mode),
                     .lowered = *pick.plan->lowered,
                     .trace = pick.plan->trace,
                     .notes = DescribeTimings(pick.plan->result, measured)});
  }
  const auto general =
      absl::c_find_if(variants, [](const Pick& pick) { return pick.tree->IsEssential(); });
  if (general != variants.end()) {
    emitter::ModulePlan wide = plans[general - variants.begin()];
    wide.name += "_wide";
    wide.lowered = transforms::WidenOffsets(std::move(wide.lowered));
    wide.notes = {"With 64-bit offsets, for matrices of over 2^30 elements. Not timed."};
    plans.push_back(std::move(wide));
  }
  return plans;
}

absl::StatusOr<std::string> EmitWithRecord(const ir::Problem& problem,
                                           std::vector<std::string> notes,
                                           std::vector<emitter::ModulePlan> plans,
                                           const Merit& merit) {
  LORA_ASSIGN_OR_RETURN(const std::string text,
                        emitter::EmitModule(problem, {.notes = std::move(notes),
                                                      .plans = std::move(plans),
                                                      .prefer_generated = merit.no_library}));
  return WithRecord(text, merit);
}

std::vector<std::string> DescribeTimings(const profiler::Result& result, bool measured) {
  std::vector<std::string> lines;
  lines.reserve(result.timings.size());
  for (const profiler::Timing& timing : result.timings) {
    lines.push_back(absl::StrFormat("d = %d, %s: %.3f ms, reference %.3f ms (%.2fx)%s", timing.d,
                                    timing.family, timing.ms, timing.reference_ms,
                                    timing.reference_ms / timing.ms,
                                    measured ? "" : ", estimated by a model"));
  }
  if (measured && result.bit_identical) lines.emplace_back("Bit-identical to the reference.");
  return lines;
}

}  // namespace lora::mcts
