// A problem with the shape of the real one and a known best: 25 decisions of 2 to 15 choices, of
// which 10 matter much; choices that interact, fail, lead nowhere or change nothing; priors that
// are only roughly right.

#ifndef TEST_MCTS_SEARCH_SYNTHETIC_H_
#define TEST_MCTS_SEARCH_SYNTHETIC_H_

#include <cmath>
#include <cstdint>
#include <memory>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "mcts/search/random.h"
#include "mcts/search/state.h"

namespace lora::test {

class Landscape {
 public:
  static constexpr int kDecisions = 25;
  static constexpr int kIdleDecision = 11;  // Its choices all give the same program.

  explicit Landscape(uint64_t seed) {
    mcts::Random random(seed);
    for (int d = 0; d < kDecisions; ++d) {
      const int width = kWidths[d];
      const double stake = d == kIdleDecision ? 0 : MattersMuch(d) ? 0.3 : 0.015;
      best_.push_back(random.Below(width));
      losses_.emplace_back();
      priors_.emplace_back();
      for (int c = 0; c < width; ++c) {
        const double badness = c == best_[d] ? 0 : 0.05 + 0.95 * random.Uniform();
        losses_[d].push_back(stake * badness);
        priors_[d].push_back(std::exp(2.5 * (random.Uniform() - badness)));
      }
    }
    for (const auto& [first, second] : kCoupled) {
      std::vector<double>& table = couplings_.emplace_back();
      for (int i = 0; i < kWidths[first] * kWidths[second]; ++i) {
        table.push_back(0.15 * random.Uniform());
      }
      table[best_[first] * kWidths[second] + best_[second]] = 0;
    }
  }

  const std::vector<int>& best() const { return best_; }

  // Of the decision that follows `choices`.
  std::vector<double> Priors(const std::vector<int>& choices) const {
    const int decision = choices.size();
    std::vector<double> priors = priors_[decision];
    for (size_t i = 0; i < couplings_.size(); ++i) {
      const auto [first, second] = kCoupled[i];
      for (int c = 0; second == decision && c < kWidths[second]; ++c) {
        priors[c] *= std::exp(-8 * couplings_[i][choices[first] * kWidths[second] + c]);
      }
    }
    const double total = std::accumulate(priors.begin(), priors.end(), 0.0);
    for (double& prior : priors) prior /= total;
    return priors;
  }

  bool IsDeadEnd(const std::vector<int>& choices) const {
    return Offset(choices, 1) % 3 == 1 && Offset(choices, 13) >= 2;
  }

  // 1 for the best, and 0 for a failure.
  double Value(const std::vector<int>& choices) const {
    if (Offset(choices, 0) == 1 || (Offset(choices, 4) == 2 && Offset(choices, 17) > 0)) return 0;
    double loss = 0;
    for (int d = 0; d < kDecisions; ++d) loss += losses_[d][choices[d]];
    for (size_t i = 0; i < couplings_.size(); ++i) {
      const auto [first, second] = kCoupled[i];
      loss += couplings_[i][choices[first] * kWidths[second] + choices[second]];
    }
    return std::exp(-loss);
  }

 private:
  static constexpr int kWidths[kDecisions] = {2, 15, 3, 4, 6, 2, 8, 3, 2, 4, 3, 2, 3,
                                              4, 2,  3, 2, 3, 4, 2, 5, 2, 3, 2, 4};
  static constexpr std::pair<int, int> kCoupled[] = {{1, 4}, {4, 6}, {3, 13}, {9, 20}};

  static bool MattersMuch(int d) {
    return d == 1 || d == 3 || d == 4 || d == 6 || d == 9 || d == 13 || d == 15 || d == 17 ||
           d == 20 || d == 24;
  }
  int Offset(const std::vector<int>& choices, int d) const {
    return (choices[d] - best_[d] + kWidths[d]) % kWidths[d];
  }

  std::vector<int> best_;
  std::vector<std::vector<double>> losses_;
  std::vector<std::vector<double>> priors_;
  std::vector<std::vector<double>> couplings_;
};

class SyntheticState final : public mcts::State {
 public:
  explicit SyntheticState(const Landscape& landscape, std::vector<int> choices = {})
      : landscape_(landscape), choices_(std::move(choices)) {}

  mcts::Decision Next() const override {
    const int depth = choices_.size();
    if (depth == Landscape::kDecisions) return {};
    mcts::Decision decision{.name = std::to_string(depth), .kernel = std::to_string(depth)};
    for (const double prior : landscape_.Priors(choices_)) {
      std::vector<int> next = choices_;
      next.push_back(decision.choices.size());
      decision.choices.push_back({std::to_string(next.back()), prior,
                                  std::make_unique<SyntheticState>(landscape_, next),
                                  /*amount=*/1.0 * next.back()});
    }
    return decision;
  }

  absl::StatusOr<std::string> Finish() override {
    if (landscape_.IsDeadEnd(choices_)) return absl::FailedPreconditionError("does not fit");
    std::string key;
    for (const int choice : choices_) key += static_cast<char>('a' + choice);
    return key.erase(Landscape::kIdleDecision, 1);
  }

  double Value() const { return landscape_.Value(choices_); }

 private:
  const Landscape& landscape_;
  std::vector<int> choices_;
};

inline double ValueOf(const mcts::State& state) {
  return dynamic_cast<const SyntheticState&>(state).Value();
}

// A plan like a split GEMM's: one kernel has ten decisions and 70% of the best time, and five
// others have three decisions each. A path is a letter for each decision, and the best is all 'a'.
class Kernels {
 public:
  static constexpr int kDecisions = 25;
  static constexpr int kChoices = 4;

  explicit Kernels(uint64_t seed) {
    mcts::Random random(seed);
    for (int at = 0; at < kDecisions * kChoices; ++at) {
      const double badness = at % kChoices == 0 ? 0 : random.Uniform();
      losses_.push_back(0.25 * badness);
      priors_.push_back(std::exp(2.5 * (random.Uniform() - badness)));
    }
  }

  static std::string KernelOf(int decision) {
    return decision % 5 >= 3 ? "gemm" : "other" + std::to_string(decision / 5);
  }

  double Prior(int decision, int choice) const {
    const auto first = priors_.begin() + std::ptrdiff_t{kChoices} * decision;
    return first[choice] / std::accumulate(first, first + kChoices, 0.0);
  }

  mcts::Feedback Measure(const std::string& path) const {
    mcts::Feedback feedback;
    for (int d = 0; d < kDecisions; ++d)
      feedback.shares[KernelOf(d)] += losses_[d * kChoices + path[d] - 'a'];
    double time = 0;
    for (auto& [kernel, own] : feedback.shares)
      time += own = (kernel == "gemm" ? 0.7 : 0.06) * std::exp(own);
    for (auto& [kernel, own] : feedback.shares) own /= time;
    feedback.value = 1 / time;
    return feedback;
  }

 private:
  std::vector<double> losses_;
  std::vector<double> priors_;
};

class KernelsState final : public mcts::State {
 public:
  explicit KernelsState(const Kernels& kernels, std::string path = "")
      : kernels_(kernels), path_(std::move(path)) {}

  mcts::Decision Next() const override {
    const int depth = path_.size();
    mcts::Decision decision{.name = std::to_string(depth), .kernel = Kernels::KernelOf(depth)};
    for (int c = 0; depth < Kernels::kDecisions && c < Kernels::kChoices; ++c) {
      const std::string label(1, static_cast<char>('a' + c));
      decision.choices.push_back({label, kernels_.Prior(depth, c),
                                  std::make_unique<KernelsState>(kernels_, path_ + label)});
    }
    return decision;
  }

  absl::StatusOr<std::string> Finish() override { return path_; }

 private:
  const Kernels& kernels_;
  std::string path_;
};

}  // namespace lora::test

#endif  // TEST_MCTS_SEARCH_SYNTHETIC_H_
