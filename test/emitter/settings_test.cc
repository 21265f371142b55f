#include "emitter/runtime/settings.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

namespace lora::runtime {
namespace {

// Stand-ins for `at::Context`, by release.
struct Context23 {
  bool allowTF32CuBLAS() const { return tf32; }
  bool tf32 = false;
};

struct Context29 {
  bool allowTF32CuBLAS() const { throw std::runtime_error("the two APIs were mixed"); }
  std::string float32Precision(const std::string& device, const std::string& op) const {
    return device == "cuda" && op == "matmul" ? mode : "none";
  }
  std::string mode = "none";
};

enum class Backend : int8_t { kDefault, kCublas, kCublasLt };
enum class Mode : int8_t { NONE, IEEE, TF32, BF16X9 };
enum class Device : int8_t { GENERIC, CUDA };
enum class Op : int8_t { ALL, MATMUL };

struct NewestContext {
  Mode float32Precision(Device device, Op op) const {
    return device == Device::CUDA && op == Op::MATMUL ? mode : Mode::NONE;
  }
  Backend blasPreferredBackend() { return library; }
  // NOLINTNEXTLINE(bugprone-reserved-identifier): PyTorch's name.
  std::optional<int32_t> _SMCarveout_EXPERIMENTAL() const { return carveout; }
  Mode mode = Mode::NONE;
  Backend library = Backend::kCublas;
  std::optional<int32_t> carveout = std::nullopt;
};

template <typename Context = NewestContext>
Settings Read(Context context, std::vector<const char*> environment = {}) {
  environment.push_back(nullptr);
  return ReadSettings(context, environment.data());
}

size_t Distinct(const std::set<Settings>& settings) { return settings.size(); }

TEST(SettingsTest, EachOneMakesAnotherKey) {
  EXPECT_EQ(Distinct({
                Read({}),
                Read({.library = Backend::kCublasLt}),
                Read({.carveout = 0}),
                Read({.carveout = 32}),
                Read({.mode = Mode::TF32}),
                Read({.mode = Mode::BF16X9}),
                Read({}, {"CUBLAS_WORKSPACE_CONFIG=:16:8"}),
                Read({}, {"CUBLAS_WORKSPACE_CONFIG=:4096:8"}),
                Read({}, {"CUBLAS_WORKSPACE_CONFIG=:4096:8", "CUBLASLT_WORKSPACE_SIZE=0"}),
                Read({}, {"HOME=/", "NVIDIA_TF32_OVERRIDE=0"}),
            }),
            10U);
  EXPECT_EQ(Distinct({{}, {.workspaces = {1, 0}}, {.workspaces = {0, 1}}}), 3U);
}

TEST(SettingsTest, WhatLeavesTheKernelsAloneDoesNot) {
  NewestContext context;
  EXPECT_EQ(
      Distinct({Read({}), Read({.mode = Mode::IEEE}),
                Read({}, {"CUDA_HOME=/cuda", "NOTE=CUBLAS", ""}), ReadSettings(context, nullptr)}),
      1U);
}

TEST(SettingsTest, OlderReleasesTellTheMathModeTheirOwnWay) {
  EXPECT_EQ(Distinct({Settings(), Read(Context23()), Read(Context29()), Read(Context29{"ieee"})}),
            1U);
  EXPECT_NE(Read(Context23{.tf32 = true}).precision, 0);
  EXPECT_NE(Read(Context29{"tf32"}).precision, 0);
}

}  // namespace
}  // namespace lora::runtime
