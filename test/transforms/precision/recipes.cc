#include "test/transforms/precision/recipes.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "absl/strings/str_cat.h"

namespace lora::transforms {
namespace {

// What an operation may use to compute one element.
struct Ingredients {
  float At(int index) const { return line[(index + line.size()) % line.size()]; }
  float x() const { return line[k]; }
  float y() const { return other[k]; }
  float Progress() const { return static_cast<float>(k) / static_cast<float>(line.size()); }
  float Normal() const { return std::normal_distribution<float>()(dice); }
  float Uniform() const { return std::uniform_real_distribution<float>()(dice); }

  const Factors& line;
  const Factors& other;
  float setting;
  int k;
  std::mt19937& dice;
};

struct Operation {
  std::string name;
  std::vector<float> settings;
  float (*element)(const Ingredients&);
  void (*whole)(Factors&, int) = nullptr;  // In place of `element`.
};

float Flipped(float value, const Ingredients& in) {
  return in.k / static_cast<int>(in.setting) % 2 == 0 ? value : -value;
}

void SortRuns(Factors& line, int run) {
  for (auto first = line.begin(); first < line.end();) {
    const auto last = first + std::min<ptrdiff_t>(run, line.end() - first);
    std::sort(first, last);
    first = last;
  }
}

void Smooth(Factors& line, int width) {
  std::partial_sum(line.begin(), line.end(), line.begin());
  for (auto k = std::ssize(line); k-- > width;) line[k] -= line[k - width];
}

void Centre(Factors& line, int) {
  const float mean = std::reduce(line.begin(), line.end()) / static_cast<float>(line.size());
  for (float& value : line) value -= mean;
}

// Each starts from normal draws.
const std::vector<Operation>& UnaryOperations() {
  using In = const Ingredients&;
  static const std::vector<Operation> table = {
      {"quantise", {0.5, 2, 32}, [](In in) { return std::round(in.x() * in.setting) * 0.37f; }},
      {"sign", {0}, [](In in) { return std::copysign(1.0f, in.x()); }},
      {"threshold", {0, 1}, [](In in) { return in.x() > in.setting ? 1.0f : 0.0f; }},
      {"relu", {0}, [](In in) { return std::max(in.x(), 0.0f); }},
      {"clip", {0.1, 0.7}, [](In in) { return std::clamp(in.x(), -in.setting, in.setting); }},
      {"cube", {0}, [](In in) { return in.x() * in.x() * in.x(); }},
      {"shift", {0.001, 0.03, 3}, [](In in) { return in.x() + in.setting; }},
      {"cosine", {0.01, 1}, [](In in) { return std::cos(in.At(0) * in.setting * in.k); }},
      {"tile",
       {1, 2, 3, 7, 33, 64, 512},
       [](In in) { return in.At(in.k % static_cast<int>(in.setting)); }},
      {"hold", {2, 8, 100}, [](In in) { return in.At(in.k / static_cast<int>(in.setting)); }},
      {"difference",
       {1, 19, 64},
       [](In in) { return in.x() - in.At(in.k - static_cast<int>(in.setting)); }},
      {"mirror",
       {1, -1},
       [](In in) { return in.Progress() < 0.5 ? in.x() : in.setting * in.At(-1 - in.k); }},
      {"flip", {1, 16, 100, 2048}, [](In in) { return Flipped(in.x(), in); }},
      {"fade", {-8, 12, 24}, [](In in) { return in.x() * std::exp2(-in.setting * in.Progress()); }},
      {"spike", {8, 1e4}, [](In in) { return in.x() * (in.Uniform() < 0.01 ? in.setting : 1); }},
      {"mask", {0.01, 0.5}, [](In in) { return in.Uniform() < in.setting ? in.x() : 0; }},
      {"sort", {8, 128, 8192}, nullptr, SortRuns},
      {"smooth", {2, 8, 512}, nullptr, Smooth},
      {"centre", {0}, nullptr, Centre},
  };
  return table;
}

const std::vector<Operation>& Mixtures() {
  using In = const Ingredients&;
  static const std::vector<Operation> table = {
      {"add", {1e-6, 0.01, 1}, [](In in) { return in.x() + in.setting * in.y(); }},
      {"multiply", {0}, [](In in) { return in.x() * in.y(); }},
      {"take_signs", {0}, [](In in) { return std::copysign(in.x(), in.y()); }},
      {"splice",
       {0.02, 0.5, 0.9},
       [](In in) { return in.Progress() < in.setting ? in.x() : in.y(); }},
      {"splice_faint",
       {0.1, 0.5},
       [](In in) { return in.Progress() < in.setting ? in.x() : in.y() / 300; }},
      {"interleave", {1, 32, 600}, [](In in) { return Flipped(1, in) > 0 ? in.x() : in.y(); }},
  };
  return table;
}

// A column from its row, `y`.
const std::vector<Operation>& Relations() {
  using In = const Ingredients&;
  static const std::vector<Operation> table = {
      {"copy_row", {0, 0.1, 4}, [](In in) { return in.y() + in.setting * in.Normal(); }},
      {"row_signs", {0}, [](In in) { return std::copysign(1.0f, in.y()); }},
      {"flip_row", {1, 16, 100, 2048}, [](In in) { return Flipped(in.y(), in); }},
      {"flip_row_signs",
       {1, 16, 100, 2048},
       [](In in) { return Flipped(std::copysign(in.x(), in.y()), in); }},
      {"flip_reciprocal",
       {1, 32, 2048},
       [](In in) { return Flipped(std::clamp(1 / in.y(), -64.0f, 64.0f), in); }},
  };
  return table;
}

class Cook {
 public:
  Cook(int seed, int lines, int terms) : dice_(seed), lines_(lines), terms_(terms) {}

  Cooked Operands() {
    Cooked cooked;
    recipe_ = "rows: ";
    cooked.rows = Lines(3);
    recipe_ += "; columns: ";
    cooked.columns = Lines(3);
    if (dice_() % 4 == 0) Apply(Pick(Relations()), cooked.columns, cooked.rows);
    cooked.recipe = recipe_;
    return cooked;
  }

 private:
  template <typename T>
  const T& Pick(const std::vector<T>& choices) {
    return choices[dice_() % choices.size()];
  }

  std::vector<Factors> Lines(unsigned most_steps) {
    recipe_ += "normal";
    std::vector lines(lines_, Factors(terms_));
    std::normal_distribution<float> normal;
    for (Factors& line : lines) std::ranges::generate(line, [&] { return normal(dice_); });
    for (auto steps = dice_() % (most_steps + 1); steps > 0; --steps) {
      if (most_steps > 2 && dice_() % 4 == 0) {
        recipe_ += " with [";
        const std::vector<Factors> others = Lines(2);
        recipe_ += "]";
        Apply(Pick(Mixtures()), lines, others);
      } else {
        Apply(Pick(UnaryOperations()), lines, lines);
      }
    }
    return lines;
  }

  void Apply(const Operation& operation, std::vector<Factors>& lines,
             const std::vector<Factors>& others) {
    const float setting = Pick(operation.settings);
    absl::StrAppend(&recipe_, ".", operation.name, "(", setting, ")");
    for (int i = 0; i < lines_; ++i) {
      Factors next = lines[i];
      if (operation.whole != nullptr) operation.whole(next, static_cast<int>(setting));
      for (int k = 0; operation.element != nullptr && k < terms_; ++k) {
        next[k] = operation.element({lines[i], others[i], setting, k, dice_});
      }
      lines[i] = next;
    }
  }

  std::mt19937 dice_;
  const int lines_;
  const int terms_;
  std::string recipe_;
};

}  // namespace

Cooked CookOperands(int seed, int lines, int terms) { return Cook(seed, lines, terms).Operands(); }

}  // namespace lora::transforms
