#include "mcts/evaluate/ranking.h"

#include "absl/algorithm/container.h"
#include "ir/ops/instruction.h"
#include "ir/walk.h"

namespace lora::mcts {
namespace {

constexpr size_t kGeneratedFinalists = 4;
constexpr size_t kLibraryFinalists = 2;
constexpr size_t kFirstTrials = 20;

bool MultipliesIntegers(const Contender& plan) {
  bool found = false;
  for (const ir::Step& step : plan.lowered->steps) {
    ir::ForEach<ir::Call>(step.body, [&](const ir::Call& call) {
      found |= ir::FindInstruction(call.instruction)->factor == ir::Factor::kS8;
    });
  }
  return found;
}

}  // namespace

std::string Ranking::Name() const {
  std::string name = size_class.name;
  if (main != MainGemm::kGenerated) name += main == MainGemm::kLibrary ? "_library" : "_split";
  return specific ? name + "_sm90a" : name;
}

void Ranking::AddTrial(Contender contender) {
  rewards.push_back(Reward(contender.result));
  shortlist.push_back(std::move(contender));
  Rank();

  const auto is_best_at_a_size = [&](const Contender& one) {
    return absl::c_any_of(size_class.workload, [&](int64_t d) {
      return absl::c_all_of(shortlist, [&](const Contender& other) {
        return &other == &one || Speedup(other.result, d) < Speedup(one.result, d);
      });
    });
  };
  const size_t few = main == MainGemm::kLibrary ? kLibraryFinalists : kGeneratedFinalists;
  for (size_t i = shortlist.size(); i-- > few;) {
    if (is_best_at_a_size(shortlist[i]) || &shortlist[i] == IntegerPlan()) continue;
    shortlist.erase(shortlist.begin() + i);
  }
}

void Ranking::Rank() {
  std::erase_if(shortlist, [](const Contender& c) { return Reward(c.result) == 0; });
  std::ranges::stable_sort(shortlist, std::greater(), [](auto& c) { return Reward(c.result); });
}

const Contender* Ranking::IntegerPlan() const {
  if (!keeps_integer_plan) return nullptr;
  const auto found = absl::c_find_if(shortlist, MultipliesIntegers);
  return found == shortlist.end() ? nullptr : &*found;
}

double Ranking::GainOverFirstTrials() const {
  std::vector<double> first = rewards;
  std::erase(first, 0.0);
  if (first.size() < kFirstTrials) return 0;
  first.resize(kFirstTrials);
  absl::c_sort(first);
  const double median = (first[kFirstTrials / 2 - 1] + first[kFirstTrials / 2]) / 2;
  return *absl::c_max_element(rewards) / median;
}

absl::StatusOr<transforms::Schedule> SearchSpace::Start() const {
  return transforms::Start(problem.root,
                           {.target = target, .tolerance = ToleranceOf(problem), .prefix = prefix});
}

transforms::SpaceOptions SearchSpace::OptionsFor(const SizeClass& size_class) const {
  const bool generated = no_library && !size_class.library_only;
  return {target, ForMembersOnly(size_class).cases, generated ? problem.main_order : "",
          ToleranceOf(problem), prefix};
}

std::unique_ptr<ScheduleState> SearchSpace::RootOf(const Ranking& tree) const {
  ir::Target of_tree = target;
  of_tree.specific = tree.specific;
  return std::make_unique<ScheduleState>(problem, of_tree, tree.size_class.cases, tree.main, *this);
}

}  // namespace lora::mcts
