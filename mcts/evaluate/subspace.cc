#include "mcts/evaluate/subspace.h"

#include <algorithm>
#include <functional>
#include <random>
#include <set>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "ir/status.h"
#include "mcts/store/listing.h"
#include "transforms/move.h"
#include "transforms/registry.h"

namespace lora::mcts {
namespace {

using transforms::Move;

constexpr char kDeclining[] = "no ";
// More than a subspace has that can be measured in an hour.
constexpr int kMostDecisionsWalked = 50000;

struct Label {
  bool declines = false;
  Move move;

  std::string Text() const { return (declines ? kDeclining : "") + ToString(move); }
};

absl::StatusOr<std::vector<Label>> ParseLabels(absl::string_view text) {
  const bool declines = absl::ConsumePrefix(&text, kDeclining);
  LORA_ASSIGN_OR_RETURN(const transforms::Trace trace, transforms::ParseTrace(std::string(text)));
  if (trace.empty()) return Invalid("the line names no choice");
  if (declines && trace.size() > 1) return Invalid("a line that starts with `no` holds one choice");
  std::vector<Label> labels;
  for (const Move& move : trace) labels.push_back({declines, move});
  return labels;
}

// Past the last pass if there is none of that name.
size_t PositionOfPass(const std::string& name) {
  const auto passes = transforms::Passes();
  return std::ranges::find(passes, name, &transforms::Pass::name) - passes.begin();
}

absl::StatusOr<std::string> KeyOf(const Label& label) {
  const Move& move = label.move;
  const size_t position = PositionOfPass(move.pass);
  if (position == transforms::Passes().size()) return Invalid("there is no pass `", move.pass, "`");
  const transforms::Pass& pass = transforms::Passes()[position];
  std::map<std::string, std::string> arguments;
  for (const auto& [name, value] : move.arguments) {
    const bool is_place = pass.per_product && name == "product";
    if (!is_place && std::ranges::count(pass.parameters, name, &transforms::Parameter::name) == 0) {
      return Invalid(pass.name, " has no argument `", name, "`");
    }
    if (!is_place && label.declines) {
      return Invalid("`no` declines a pass whatever its `", name, "`");
    }
    if (!arguments.emplace(name, value).second) return Invalid("`", name, "` is given twice");
  }
  for (const transforms::Parameter& parameter : pass.parameters) {
    std::string& value = arguments.emplace(parameter.name, parameter.fallback).first->second;
    if (int number = 0; parameter.words.empty()) {
      if (!absl::SimpleAtoi(value, &number)) return Invalid(parameter.name, " is a number");
      value = absl::StrCat(number);
    } else if (std::ranges::count(parameter.words, value) == 0) {
      return Invalid(parameter.name, " is one of ", absl::StrJoin(parameter.words, ", "));
    }
  }
  return Label{label.declines, {move.pass, move.step, {arguments.begin(), arguments.end()}}}.Text();
}

// For a label that the passes wrote, or a key, which always parse.
Label Parsed(const std::string& text) { return ParseLabels(text).value()[0]; }
std::string KeyOf(const std::string& text) { return KeyOf(Parsed(text)).value(); }

struct Walk {
  Subspace unseen;
  std::set<std::string> steps;  // Those that were met.
  bool whole = false;           // Nothing was left that could offer more.
};

// Goes down at random, again and again, each time from the highest choice that it has passed over.
Walk LookFor(const Subspace& subspace, std::vector<std::unique_ptr<State>> roots) {
  Walk walk{subspace};
  std::multimap<int, std::unique_ptr<State>> passed_over;  // By depth.
  for (std::unique_ptr<State>& root : roots) passed_over.emplace(0, std::move(root));
  std::minstd_rand random;
  int decisions = 0;
  while (!walk.unseen.empty() && !passed_over.empty() && decisions < kMostDecisionsWalked) {
    size_t last_pass = 0;  // Decisions come in the order of the passes.
    for (const auto& [key, choice] : walk.unseen) {
      last_pass = std::max(last_pass, PositionOfPass(Parsed(key).move.pass));
    }
    auto start = passed_over.extract(passed_over.begin());
    std::unique_ptr<State> state = std::move(start.mapped());
    for (int depth = start.key() + 1;; ++depth, ++decisions) {
      Decision decision = state->Next();
      if (decision.choices.empty()) break;
      const Move place = Parsed(decision.name).move;
      walk.steps.insert(place.step);
      if (PositionOfPass(place.pass) > last_pass) break;
      for (const Choice& choice : decision.choices) walk.unseen.erase(KeyOf(choice.label));
      state = std::move(decision.choices[random() % decision.choices.size()].next);
      for (Choice& choice : decision.choices) {
        if (choice.next) passed_over.emplace(depth, std::move(choice.next));
      }
    }
  }
  walk.whole = passed_over.empty();
  return walk;
}

}  // namespace

absl::StatusOr<Subspace> ParseSubspace(const std::string& text, const std::string& name) {
  LORA_ASSIGN_OR_RETURN(const std::vector<Listed> entries, ParseListing(text, name));
  Subspace subspace;
  for (const Listed& entry : entries) {
    const absl::StatusOr<std::vector<Label>> labels = ParseLabels(entry.text);
    if (!labels.ok()) return Invalid(entry.place, ": ", labels.status().message());
    for (const Label& label : *labels) {
      const absl::StatusOr<std::string> key = KeyOf(label);
      if (!key.ok()) return Invalid(entry.place, ": ", key.status().message());
      subspace.insert({*key, {label.Text(), entry.place}});
      if (subspace.size() > kMaxListed) {
        return Invalid(entry.place, ": more choices than the limit of ", kMaxListed);
      }
    }
  }
  if (subspace.empty()) return Invalid(name, " names no choice");
  return subspace;
}

absl::Status CheckOffered(const Subspace& subspace, std::vector<std::unique_ptr<State>> roots) {
  const Walk walk = LookFor(subspace, std::move(roots));
  std::vector<std::string> faults;
  for (const auto& [key, choice] : walk.unseen) {
    const std::string step = Parsed(key).move.step;
    if (!walk.steps.contains(step)) {
      faults.push_back(absl::StrCat(choice.place, ": this search has no step `", step, "`"));
    } else if (walk.whole) {
      faults.push_back(
          absl::StrCat(choice.place, ": this search never offers `", choice.label, "`"));
    } else {
      faults.push_back(absl::StrCat(choice.place, ": none of the first ", kMostDecisionsWalked,
                                    " decisions offers `", choice.label, "`"));
    }
  }
  return faults.empty() ? absl::OkStatus() : Invalid("--subspace: ", absl::StrJoin(faults, "; "));
}

void Narrow(const Subspace& subspace, std::vector<transforms::Choice>& choices) {
  if (subspace.empty() || choices.empty()) return;
  const auto is_open = [&](const transforms::Choice& each) {
    return subspace.contains(KeyOf(each.label));
  };
  if (std::ranges::any_of(choices, is_open)) {
    std::erase_if(choices, std::not_fn(is_open));
    return;
  }
  std::iter_swap(choices.begin(),
                 std::ranges::max_element(choices, {}, &transforms::Choice::prior));
  choices.resize(1);
}

}  // namespace lora::mcts
