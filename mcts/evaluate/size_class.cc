#include "mcts/evaluate/size_class.h"

#include <tuple>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "ir/problem/layer.h"
#include "mcts/search/random.h"
#include "transforms/priors/estimates.h"

namespace lora::mcts {
namespace {

constexpr int kVectorWidth = 4;
constexpr double kWeightOfRange = 3;  // The whole range counts as this many quoted sizes.

enum class Summation { kOneChain, kChains, kSeams, kUnknown };

// Among traits of one arithmetic, the greater assume less.
struct Traits {
  std::map<std::string, int> arithmetic;  // Of each order.
  bool unaligned = false;
  Summation summation = Summation::kOneChain;

  auto operator<=>(const Traits&) const = default;
};

Traits TraitsOf(const ir::Problem& problem, const ir::Case& values) {
  Traits traits;
  for (const ir::OrderSite& site : problem.root.orders) {
    // The library can always take a flat GEMM, and its order is too erratic to part sizes by.
    const ir::Expr is_flat = ir::And(ir::LessEqual(site.rows, transforms::kFlatRows),
                                     ir::Less(transforms::kFlatRows, site.depth));
    if (ir::Evaluate(is_flat, values).value_or(0) == 0 || site.name == problem.main_order)
      traits.arithmetic[site.name] = values.orders.at(site.name).arithmetic;
  }
  for (const auto& [name, size] : values.sizes) traits.unaligned |= size % kVectorWidth != 0;
  const ir::Order& main = values.orders.at(problem.main_order);
  // Only a lone flat GEMM is offered a kernel that sums in blocks.
  if (main.arithmetic == ir::kUnknownArithmetic || main.arithmetic == ir::kBlockedFma) {
    traits.summation = Summation::kUnknown;
    return traits;
  }
  traits.unaligned |= main.alignment % kVectorWidth != 0;
  if (main.chains > 1) traits.summation = Summation::kChains;
  if (main.seams > 0) traits.summation = Summation::kSeams;
  return traits;
}

// Mentions an order's arithmetic only where it is not the usual one.
std::string NameOf(profiler::MathMode mode, const Traits& traits, const Traits& usual) {
  constexpr const char* kSummations[] = {"one_chain", "chains", "seams", "unknown"};
  constexpr const char* kArithmetics[] = {"unknown",  "fma",    "even",   "away",
                                          "truncate", "16_bit", "blocked"};
  std::string name = absl::StrCat(ToString(mode), traits.unaligned ? "_unaligned_" : "_aligned_",
                                  kSummations[static_cast<int>(traits.summation)]);
  for (const auto& [order, arithmetic] : traits.arithmetic) {
    const auto usual_one = usual.arithmetic.find(order);
    if (usual_one == usual.arithmetic.end() || usual_one->second != arithmetic) {
      absl::StrAppend(&name, "_", order, "_", kArithmetics[arithmetic]);
    }
  }
  return name;
}

// Two sizes well apart: quoted ones where it has them, and otherwise odd ones, the hardest.
std::vector<int64_t> WorkloadOf(const SizeClass& size_class) {
  const std::vector<int64_t>& quoted = size_class.quoted;
  if (quoted.size() >= 2) return {quoted[(quoted.size() - 1) / 4], quoted[quoted.size() * 3 / 4]};
  std::vector<int64_t> workload = quoted;
  while (workload.size() < std::min<size_t>(2, size_class.members.size())) {
    const int64_t other = workload.empty() ? 0 : workload[0];
    std::tuple<int64_t, int64_t, int64_t> best{-1, 0, 0};
    for (const auto& [d, values] : size_class.members) {
      if (d != other) best = std::max(best, {d % 2, std::abs(d - other), d});
    }
    workload.push_back(std::get<2>(best));
  }
  absl::c_sort(workload);
  return workload;
}

// The library sums in blocks only at some sizes, so a plan for every size cannot count on that.
void AddCaseWithoutBlocks(std::vector<ir::Case>& cases) {
  ir::Case other = cases.front();
  bool blocked = false;
  for (auto& [name, order] : other.orders) {
    blocked |= order.arithmetic == ir::kBlockedFma;
    if (order.arithmetic == ir::kBlockedFma) order = {};
  }
  if (blocked) cases.push_back(std::move(other));
}

// Makes the last class of each arithmetic, which assumes the least, serve the others' sizes too.
void MarkGeneral(std::map<Traits, SizeClass>& classes) {
  std::map<std::map<std::string, int>, SizeClass*> general;
  for (auto entry = classes.rbegin(); entry != classes.rend(); ++entry) {
    SizeClass& size_class = entry->second;
    if (size_class.library_only) continue;
    const auto [weakest, is_first] = general.try_emplace(entry->first.arithmetic, &size_class);
    size_class.general = is_first;
    if (is_first) AddCaseWithoutBlocks(size_class.cases);
    if (!is_first) absl::c_copy(size_class.cases, std::back_inserter(weakest->second->cases));
  }
}

void AddMember(int64_t d, const Survey& survey, const std::vector<int64_t>& quoted,
               SizeClass& size_class) {
  size_class.members[d] = survey.at(d);
  size_class.cases.push_back(survey.at(d));
  size_class.weight += kWeightOfRange / survey.size();
  if (absl::c_linear_search(quoted, d)) {
    size_class.quoted.push_back(d);
    size_class.weight += 1;
  }
}

}  // namespace

std::vector<int64_t> SampleSizes(const ir::Problem& problem, int count, uint64_t seed) {
  std::vector<int64_t> pool;
  for (int64_t d = problem.least_d; d <= problem.greatest_d; ++d) {
    if (!absl::c_linear_search(problem.quoted_d, d)) pool.push_back(d);
  }
  Random random(seed);
  std::vector<int64_t> sample;
  while (std::ssize(sample) < count && !pool.empty()) {
    std::swap(pool[random.Below(pool.size())], pool.back());
    sample.push_back(pool.back());
    pool.pop_back();
  }
  return sample;
}

std::vector<SizeClass> Classify(const ir::Problem& problem, profiler::MathMode mode,
                                const Survey& survey, const std::vector<int64_t>& quoted) {
  std::map<Traits, SizeClass> by_traits;
  for (const auto& [d, values] : survey) {
    const Traits traits = TraitsOf(problem, values);
    SizeClass& size_class = by_traits[traits];
    size_class.mode = mode;
    size_class.library_only = traits.summation == Summation::kUnknown;
    AddMember(d, survey, quoted, size_class);
  }
  if (mode == profiler::MathMode::kFp32) MarkGeneral(by_traits);

  std::vector<std::pair<Traits, SizeClass>> sorted(by_traits.begin(), by_traits.end());
  absl::c_stable_sort(
      sorted, [](const auto& a, const auto& b) { return a.second.weight > b.second.weight; });
  const auto known =
      absl::c_find_if(sorted, [](const auto& entry) { return !entry.second.library_only; });
  const auto commonest = known != sorted.end() ? known : sorted.begin();
  std::vector<SizeClass> classes;
  for (auto& [traits, size_class] : sorted) {
    Traits usual = commonest->first;
    // "unknown" is in the name already.
    if (size_class.library_only)
      usual.arithmetic[problem.main_order] = traits.arithmetic.at(problem.main_order);
    size_class.name = NameOf(mode, traits, usual);
    size_class.workload = WorkloadOf(size_class);
    classes.push_back(std::move(size_class));
  }
  return classes;
}

SizeClass ForMembersOnly(SizeClass size_class) {
  // The members' cases come first.
  if (std::exchange(size_class.general, false)) size_class.cases.resize(size_class.members.size());
  return size_class;
}

std::vector<SizeClass> ClassOfEverySize(const ir::Problem& problem, profiler::MathMode mode,
                                        const Survey& survey, const std::vector<int64_t>& quoted) {
  SizeClass size_class;
  size_class.mode = mode;
  for (const auto& [d, values] : survey) AddMember(d, survey, quoted, size_class);
  const ir::ElementType type = problem.root.outputs.front().type;
  size_class.name =
      (ir::Is16Bit(type) ? ir::DtypeName(type) : ToString(mode)) + ("_" + problem.root.name);
  size_class.workload = WorkloadOf(size_class);
  // An odd size among its cases keeps plans from assuming anything of d.
  ir::Case odd = size_class.cases.back();
  odd.sizes = problem.SizesAt((survey.rbegin()->first - 1) | 1);
  // But at a fixed size, lines of 16 bits may stay whole vectors: `wgmma` is fed no others.
  const auto cuts_vectors = [&](const ir::Buffer& input) {
    const ir::Expr whole = transforms::HasWholeVectors(input);
    return ir::Is16Bit(input.type) &&
           ir::Evaluate(whole, size_class.cases.back()).value_or(0) != 0 &&
           ir::Evaluate(whole, odd).value_or(1) == 0;
  };
  if (problem.least_d < problem.greatest_d || !problem.flags.empty() ||
      absl::c_none_of(problem.root.inputs, cuts_vectors))
    size_class.cases.push_back(odd);
  return {size_class};
}

}  // namespace lora::mcts
