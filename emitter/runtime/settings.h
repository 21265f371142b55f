// What, besides the operands, decides which kernel cuBLAS runs for a float32 GEMM.

#ifndef EMITTER_RUNTIME_SETTINGS_H_
#define EMITTER_RUNTIME_SETTINGS_H_

#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>

namespace lora::runtime {

struct Settings {
  int precision =
      0;            // The math mode, 0 for plain fp32. Only a probe tells what cuBLAS makes of it.
  int backend = 0;  // PyTorch's preferred BLAS library.
  int carveout = -1;                      // SMs that cuBLASLt leaves free, if that is set.
  std::array<size_t, 2> workspaces = {};  // Of cuBLAS and cuBLASLt, where a call can set them.
  std::string environment = {};  // NOLINT(readability-redundant-member-init): may be left out.

  auto Fields() const { return std::tie(precision, backend, carveout, workspaces, environment); }
  bool operator<(const Settings& other) const { return Fields() < other.Fields(); }
};

// Each getter is found by its declaration, since vendors' builds of PyTorch lie between releases.
namespace settings {

// It takes strings in 2.9, and enums from 2.10, of which later releases have more than TF32.
template <typename Context, typename Mode, typename Device, typename Op>
int AskPrecision(const Context& context, Mode (Context::*getter)(Device, Op) const) {
  if constexpr (std::is_enum_v<Mode>) {
    const Mode mode = (context.*getter)(Device::CUDA, Op::MATMUL);
    return mode == Mode::NONE || mode == Mode::IEEE ? 0 : 1 + static_cast<int>(mode);
  } else {
    return (context.*getter)("cuda", "matmul") == "tf32";
  }
}

// From 2.9, where the older getter may throw.
template <typename Context>
auto Precision(const Context& context, int /*preferred*/)
    -> decltype(AskPrecision(context, &Context::float32Precision)) {
  return AskPrecision(context, &Context::float32Precision);
}

template <typename Context>
int Precision(const Context& context, ...) {
  return context.allowTF32CuBLAS();
}

// From 2.4.
template <typename Context>
auto Backend(Context& context, int /*preferred*/)
    -> decltype(static_cast<int>(context.blasPreferredBackend())) {
  return static_cast<int>(context.blasPreferredBackend());
}

template <typename Context>
int Backend(Context& /*context*/, ...) {
  return 0;
}

// From 2.7.
template <typename Context>
auto Carveout(Context& context, int /*preferred*/)
    -> decltype(context._SMCarveout_EXPERIMENTAL().value_or(-1)) {
  return context._SMCarveout_EXPERIMENTAL().value_or(-1);
}

template <typename Context>
int Carveout(Context& /*context*/, ...) {
  return -1;
}

// PyTorch may parse the workspaces' variables again for each GEMM. Comparing their text is far
// cheaper, and takes in those that cuBLAS reads itself.
inline std::string OfCublas(const char* const* environment) {
  std::string found;
  for (; environment != nullptr && *environment != nullptr; ++environment) {
    if (**environment != 'C' && **environment != 'N') continue;
    const std::string_view entry = *environment;
    if (entry.rfind("CUBLAS", 0) == 0 || entry.rfind("NVIDIA_TF32_OVERRIDE=", 0) == 0) {
      found.append(entry).push_back('\n');
    }
  }
  return found;
}

}  // namespace settings

// Those that an `at::Context` and a list like `environ` hold.
template <typename Context>
Settings ReadSettings(Context& context, const char* const* environment) {
  Settings read;
  read.precision = settings::Precision(context, 0);
  read.backend = settings::Backend(context, 0);
  read.carveout = settings::Carveout(context, 0);
  read.environment = settings::OfCublas(environment);
  return read;
}

}  // namespace lora::runtime

#endif  // EMITTER_RUNTIME_SETTINGS_H_
