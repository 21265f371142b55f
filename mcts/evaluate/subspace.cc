#include "mcts/evaluate/subspace.h"

#include <algorithm>
#include <random>
#include <set>

#include "absl/strings/str_join.h"
#include "ir/status.h"
#include "mcts/store/listing.h"
#include "transforms/registry.h"

namespace lora::mcts {

absl::StatusOr<Subspace> ParseSubspace(const std::string& text, const std::string& name) {
  LORA_ASSIGN_OR_RETURN(const std::vector<Listed> entries, ParseListing(text, name));
  Subspace subspace;
  for (const Listed& entry : entries) {
    const auto labels = transforms::ParseLabels(entry.text);
    if (!labels.ok()) return Invalid(entry.place, ": ", labels.status().message());
    for (const transforms::Label& label : *labels)
      subspace.insert({KeyOf(label), {label, entry.place}});
    if (subspace.size() <= kMaxListed) continue;
    return Invalid(entry.place, ": more choices than the limit of ", kMaxListed);
  }
  if (subspace.empty()) return Invalid(name, " names no choice");
  return subspace;
}

// Goes down at random, again and again, each time from the highest choice that it has passed over.
absl::Status CheckOffered(Subspace unseen, const ir::Program& root,
                          const std::vector<Offers>& trees) {
  constexpr int kMostDecisions = 50000;  // More than can be measured in an hour.
  std::multimap<int, std::pair<const Offers*, transforms::Schedule>> passed_over;  // By depth.
  for (const Offers& tree : trees) passed_over.insert({0, {&tree, {root}}});
  std::set<std::string> steps;
  std::minstd_rand random;
  for (int decisions = 0; !unseen.empty() && !passed_over.empty() && decisions < kMostDecisions;) {
    auto start = passed_over.extract(passed_over.begin());
    auto& [tree, schedule] = start.mapped();
    for (int depth = start.key() + 1;; ++depth, ++decisions) {
      transforms::Decision decision = (*tree)(schedule);
      if (decision.choices.empty()) break;
      steps.insert(decision.question.place.step);
      // Decisions come in the order of the passes.
      const auto is_past = [&](auto& each) {
        return Precedes(each.second.label.move.pass, decision.question.pass);
      };
      if (std::ranges::all_of(unseen, is_past)) break;
      const transforms::Choice* taken = &decision.choices[random() % decision.choices.size()];
      for (const transforms::Choice& choice : decision.choices) {
        unseen.erase(KeyOf(choice.label));
        if (&choice != taken) passed_over.insert({depth, {tree, choice.next}});
      }
      schedule = taken->next;
    }
  }
  const std::string never = passed_over.empty()
                                ? "this search never"
                                : absl::StrCat("none of the first ", kMostDecisions, " decisions");
  std::vector<std::string> faults;
  for (const auto& [key, choice] : unseen) {
    const std::string& step = choice.label.move.place.step;
    faults.push_back(
        steps.contains(step)
            ? absl::StrCat(choice.place, ": ", never, " offers `", ToString(choice.label), "`")
            : absl::StrCat(choice.place, ": this search has no step `", step, "`"));
  }
  return Require(faults.empty(), "--subspace: ", absl::StrJoin(faults, "; "));
}

void Narrow(const Subspace& subspace, std::vector<transforms::Choice>& choices) {
  if (subspace.empty() || choices.empty()) return;
  const auto is_shut = [&](const auto& choice) { return !subspace.contains(KeyOf(choice.label)); };
  if (std::ranges::all_of(choices, is_shut)) {
    choices = {std::ranges::max(choices, {}, &transforms::Choice::prior)};
  } else {
    std::erase_if(choices, is_shut);
  }
}

}  // namespace lora::mcts
