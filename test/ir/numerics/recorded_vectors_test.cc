// The tensor cores' model against results recorded on real GPUs. docs/ir.md says where to get them.

#include <gtest/gtest.h>

#include <bit>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <tuple>
#include <vector>

#include "ir/numerics/arithmetic.h"
#include "ir/target.h"

namespace lora::ir {
namespace {

// A line for each case, with the bits of its floats in `base`.
std::vector<std::vector<float>> ReadCases(const std::filesystem::path& path, int base) {
  std::vector<std::vector<float>> cases;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::vector<float>& values = cases.emplace_back();
    std::istringstream words(line);
    for (std::string word; words >> word;) {
      values.push_back(
          std::bit_cast<float>(static_cast<uint32_t>(std::stoul(word, nullptr, base))));
    }
  }
  return cases;
}

using RecordedVectors = testing::TestWithParam<std::tuple<std::string, std::string>>;

TEST_P(RecordedVectors, AreMatchedBitForBit) {
  const char* root = std::getenv("LORA_TENSOR_CORE_VECTORS");
  if (root == nullptr) GTEST_SKIP() << "LORA_TENSOR_CORE_VECTORS is not set";
  const auto& [gpu, format] = GetParam();
  const TensorCores cores = FindTarget(gpu == "A2" ? "sm_86" : "sm_90")->Cores();
  const Factor factor = format == "tf32"   ? Factor::kTf32
                        : format == "fp16" ? Factor::kF16
                                           : Factor::kBf16;
  const std::filesystem::path folder = std::filesystem::path(root) / gpu / format;
  const auto a = ReadCases(folder / ("a_" + gpu + "_" + format + ".txt"), 16);
  const auto b = ReadCases(folder / ("b_" + gpu + "_" + format + ".txt"), 16);
  const auto c = ReadCases(folder / ("c_" + gpu + "_fp32.txt"), 2);
  const auto d = ReadCases(folder / ("d_" + gpu + "_fp32.txt"), 2);
  ASSERT_FALSE(d.empty()) << "no results in " << folder;

  int wrong = 0;
  for (size_t i = 0; i < d.size(); ++i) {
    const float sum = MmaStep(cores, factor, c.at(i).at(0), a.at(i), b.at(i));
    wrong += std::bit_cast<uint32_t>(sum) != std::bit_cast<uint32_t>(d[i].at(0));
  }
  EXPECT_EQ(wrong, 0) << "of " << d.size();
}

INSTANTIATE_TEST_SUITE_P(OnEach, RecordedVectors,
                         testing::Combine(testing::Values("A2", "H100"),
                                          testing::Values("tf32", "fp16", "bf16")));

}  // namespace
}  // namespace lora::ir
