#include "ir/interpreter/split_gemm.h"

#include <algorithm>
#include <span>
#include <string>

#include "ir/numerics/arithmetic.h"
#include "ir/numerics/words.h"
#include "ir/split.h"

namespace lora::ir::interpreter {
namespace {

std::vector<std::vector<float>> PartsOf(const Split& split, const std::vector<float>& words) {
  std::vector<std::vector<float>> parts(split.planes.size());
  for (size_t word = 0; word < words.size(); ++word) {
    const size_t plane = word % StepWords(split) / kMmaWords;
    for (int i = 0; plane < parts.size() && i < PerWord(split.factor); ++i) {
      parts[plane].push_back(Unpack(split.factor, words[word], i));
    }
  }
  for (const Assign& assign : split.on_load) {
    std::vector<float>& part = parts.emplace_back();
    std::vector<float> inputs;
    for (size_t term = 0; term < parts[0].size(); ++term) {
      inputs.clear();
      for (const Operand& in : assign.in)
        inputs.push_back(parts[IndexOf(split.planes, in.buffer)][term]);
      part.push_back(Evaluate(assign.formula, inputs));
    }
  }
  return parts;
}

}  // namespace

SplitGemm::SplitGemm(const Split& split, TensorCores cores, const std::vector<float>& a,
                     const std::vector<float>& b)
    : split_(split), cores_(cores), parts_{PartsOf(split, a), PartsOf(split, b)} {
  const std::vector<std::string> parts = Parts(split);
  const std::vector<std::string> sums = Sums(split);
  for (const Split::Mma& mma : split.mmas) {
    mmas_.push_back({IndexOf(sums, mma.out), IndexOf(parts, mma.a), IndexOf(parts, mma.b)});
  }
  for (const Assign& update : split.promotion) {
    std::vector<int>& positions = promotion_.emplace_back();
    for (const Operand& in : update.in) positions.push_back(IndexOf(sums, in.buffer));
    positions.push_back(IndexOf(sums, update.out.buffer));
  }
  sums_.resize(sums.size());
}

void SplitGemm::RunInterval(int64_t a_word, int64_t b_word, float& sum, float& sumsq) {
  std::ranges::fill(sums_, 0.0f);
  sums_[0] = sum;
  sums_[1] = sumsq;
  const size_t terms = StepTerms(split_);
  const std::array first = {a_word / StepWords(split_), b_word / StepWords(split_)};
  for (int step = 0; step < split_.steps; ++step) {
    const auto of = [&](int operand, int part) {
      return std::span(parts_[operand][part]).subspan((first[operand] + step) * terms, terms);
    };
    for (const auto& [out, a, b] : mmas_) {
      sums_[out] = MmaStep(cores_, split_.factor, sums_[out], of(0, a), of(1, b));
    }
  }
  for (size_t i = 0; i < promotion_.size(); ++i) {
    inputs_.clear();
    for (const int position : promotion_[i]) inputs_.push_back(sums_[position]);
    sums_[promotion_[i].back()] = Evaluate(split_.promotion[i].formula, inputs_);
  }
  sum = sums_[0];
  sumsq = sums_[1];
}

}  // namespace lora::ir::interpreter
