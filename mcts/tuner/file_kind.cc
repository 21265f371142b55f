#include "mcts/tuner/file_kind.h"

#include "ir/status.h"
#include "mcts/search/tree.h"

namespace lora::mcts {
namespace {

std::vector<Ranking> TreesOfExtension(const SearchSpace& space, const SizeClass& size_class) {
  const MainGemm exact = size_class.library_only ? MainGemm::kLibrary : MainGemm::kGenerated;
  // FMAs gain nothing by sm_90a.
  const int arithmetic = size_class.cases[0].orders.at(space.problem.main_order).arithmetic;
  std::vector<Ranking> trees = {
      {size_class, exact, space.target.specific && ir::OnTensorCores(arithmetic)}};
  const Ranking split{.size_class = size_class,
                      .main = MainGemm::kSplit,
                      .specific = space.target.specific,
                      .keeps_integer_plan = space.target.IsGeForce()};
  if (space.RootOf(split)->CanSplit()) trees.push_back(split);
  if (!size_class.library_only && !space.no_library)
    trees.push_back({size_class, MainGemm::kLibrary});
  return trees;
}

// Nothing has to stand behind a split GEMM.
std::vector<Ranking> TreesOfOnePlan(const SearchSpace& space, const SizeClass& size_class) {
  std::vector<Ranking> trees = {{size_class, MainGemm::kSplit, space.target.specific}};
  if (!space.RootOf(trees[0])->CanSplit()) trees[0].main = MainGemm::kGenerated;
  if (!space.no_library) trees.push_back({size_class, MainGemm::kLibrary});
  return trees;
}

// Given moves may leave nothing but dead ends, which a search would take minutes to give up on.
absl::Status CheckFinishes(std::unique_ptr<ScheduleState> root) {
  constexpr int kRollouts = 16;
  Tree tree(std::move(root), {});
  absl::Status first;
  for (int i = 0; i < kRollouts && !tree.exhausted(); ++i) {
    const Proposal proposal = tree.Propose();
    if (proposal.kind != Proposal::Kind::kDeadEnd) return absl::OkStatus();
    first.Update(Refusal("no schedule could be finished: ", proposal.cause));
  }
  return first;
}

}  // namespace

absl::StatusOr<std::vector<Ranking>> TreesOf(const SearchSpace& space,
                                             const SizeClass& size_class) {
  LORA_RETURN_IF_ERROR(Start(space.problem.root, space.OptionsFor(size_class)).status());
  std::vector<Ranking> trees = FileKindOf(space.problem).trees_of(space, size_class);
  if (space.prefix.empty()) return trees;
  absl::Status dead_end;
  std::erase_if(trees, [&](const Ranking& tree) {
    if (!space.RootOf(tree)->TakesPrefix()) return true;
    const absl::Status finishes = CheckFinishes(space.RootOf(tree));
    dead_end.Update(finishes);
    return !finishes.ok();
  });
  if (!trees.empty()) return trees;
  if (size_class.general) return TreesOf(space, ForMembersOnly(size_class));
  return dead_end.ok() ? Refusal("the given moves start none of its kinds of plan") : dead_end;
}

const FileKind& FileKindOf(const ir::Problem& problem) {
  using enum profiler::MathMode;
  static const FileKind extension{.prefix = "optimized_",
                                  .modes = {kFp32, kTf32},
                                  .sampled_sizes = 100,
                                  .races_reference = true,
                                  .classify = Classify,
                                  .trees_of = TreesOfExtension,
                                  .select = SelectVariants};
  static const FileKind one_plan{.prefix = "lora_",
                                 .modes = {kFp32},
                                 .classify = ClassOfEverySize,
                                 .trees_of = TreesOfOnePlan,
                                 .select = ChooseFastest};
  return problem.FollowsReference() ? extension : one_plan;
}

absl::Status Extend(Survey& survey, profiler::Profiler& profiler, const profiler::Workload& sizes) {
  LORA_ASSIGN_OR_RETURN(const std::vector<ir::Case> cases, profiler.Survey(sizes));
  for (size_t i = 0; i < cases.size(); ++i) survey[sizes.d[i]] = cases[i];
  return absl::OkStatus();
}

absl::StatusOr<std::vector<SizeClass>> SurveyClasses(const ir::Problem& problem,
                                                     profiler::Profiler& profiler,
                                                     const profiler::Workload& sizes) {
  Survey survey;
  LORA_RETURN_IF_ERROR(Extend(survey, profiler, sizes));
  return FileKindOf(problem).classify(problem, sizes.mode, survey, sizes.d);
}

}  // namespace lora::mcts
