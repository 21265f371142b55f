#include "mcts/subspace.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/strings/strip.h"
#include "ir/status.h"
#include "mcts/files.h"
#include "transforms/move.h"
#include "transforms/registry.h"

namespace lora::mcts {
namespace {

constexpr char kDeclining[] = "no ";

// Spelled as the passes spell it.
absl::StatusOr<std::string> ParseLabel(absl::string_view text) {
  const bool declines = absl::ConsumePrefix(&text, kDeclining);
  LORA_ASSIGN_OR_RETURN(const transforms::Trace trace, transforms::ParseTrace(std::string(text)));
  if (trace.size() != 1) return Invalid("a line holds one choice");
  if (std::ranges::count(transforms::Passes(), trace[0].pass, &transforms::Pass::name) == 0) {
    return Invalid("there is no pass `", trace[0].pass, "`");
  }
  return (declines ? kDeclining : "") + ToString(trace[0]);
}

}  // namespace

absl::StatusOr<Subspace> ParseSubspace(const std::string& text) {
  Subspace subspace;
  for (const auto& [number, line] : ListedLines(text)) {
    absl::StatusOr<std::string> label = ParseLabel(line);
    if (!label.ok()) return Invalid("line ", number, ": ", label.status().message());
    subspace.insert(*std::move(label));
  }
  if (subspace.empty()) return Invalid("it names no choice");
  return subspace;
}

void Narrow(const Subspace& subspace, std::vector<transforms::Choice>& choices) {
  if (subspace.empty() || choices.empty()) return;
  const auto is_open = [&](const transforms::Choice& each) {
    return subspace.contains(each.label);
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
