// Plans that keep the contracts of `mcts_cli` for a layer on the CPU. layers_cli.py puts these
// before them: Element, Adapter, kPart, kBias, kTransposed, kMasked and kError.

#include <cstring>
#include <string_view>

#include "emitter/runtime/core.h"

namespace {

using lora::runtime::Call;

constexpr std::string_view kName = kPart;
constexpr bool kSearched = kName == "main" || kName == "whole";
constexpr int kMostTokens = 1000;

bool prepared = false;

const char* Unmet(const Call& call) {
  if (call.sizes[1] % 4 != 0 && !kSearched) return "n % 4 == 0";
  if (call.sizes[3] % 8 != 0 && kName != "dropout") return "r % 8 == 0";
  if (call.sizes[0] > kMostTokens && kSearched) return "fewer tokens";
  prepared = true;
  return nullptr;
}

// In a matrix that nn.Linear would keep as [rows, cols].
int64_t Offset(int64_t row, int64_t col, int64_t rows, int64_t cols) {
  return kTransposed ? col * rows + row : row * cols + col;
}

class Run {
 public:
  explicit Run(const Call& call) : call_(call) {}

  // Given the positions of its buffers.
  void Main(int w, int t, int b, int y) const {
    float* low_rank = call_.host->Allocate(r_);
    for (int64_t token = 0; token < m_; ++token) {
      for (int64_t j = 0; j < r_; ++j) low_rank[j] = At(t, token * r_ + j);
      for (int64_t out = 0; out < n_; ++out) {
        double sum = 0;
        for (int64_t j = 0; j < r_; ++j) sum += low_rank[j] * At(b, Offset(out, j, n_, r_));
        if (kMasked) sum *= Keeps(b + 1, token, out) * Growth();
        for (int64_t i = 0; i < k_; ++i)
          sum += At(0, token * k_ + i) * At(w, Offset(out, i, n_, k_));
        Set(y, token * n_ + out, sum + (kBias ? At(b + 1, out) : 0));
      }
    }
    call_.host->Release(low_rank);
  }

  void Whole() const {
    for (int64_t at = 0; at < m_ * r_; ++at) {
      double sum = 0;
      for (int64_t i = 0; i < k_; ++i)
        sum += At(1, at / r_ * k_ + i) * At(3, Offset(at % r_, i, r_, k_));
      call_.buffers[6 + kBias][at] = sum;
    }
    Main(2, 6 + kBias, 4, 5 + kBias);
  }

  void Project() const {
    for (int64_t at = 0; at < m_ * r_; ++at) {
      double sum = 0;
      for (int64_t i = 0; i < k_; ++i) sum += X(2, at / r_, i) * At<Adapter>(1, Offset(at % r_, i, r_, k_));
      Set<Adapter>(2 + kMasked, at, Scale() * sum);
    }
  }

  void Gradient() const {
    for (int64_t at = 0; at < k_ * r_; ++at) {
      double sum = 0;
      for (int64_t i = 0; i < m_; ++i) sum += X(2, i, at / r_) * At<Adapter>(1, i * r_ + at % r_);
      call_.buffers[2 + kMasked][Offset(at % r_, at / r_, r_, k_)] = Scale() * sum * (1 + kError);
    }
  }

  void Dropout() const {
    for (int64_t at = 0; at < m_ * k_; ++at) Set(2, at, X(1, at / k_, at % k_) * Growth());
  }

  void Up() const {
    for (int64_t at = 0; at < m_ * n_; ++at) {
      float sum = 0;
      for (int64_t j = 0; j < r_; ++j) {
        sum += call_.buffers[1][at / n_ * r_ + j] * call_.buffers[2][j * n_ + at % n_];
      }
      if (kMasked) sum *= Keeps(3, at / n_, at % n_) * Growth();
      Set(3 + kMasked, at, float(At(0, at)) + sum);
    }
  }

  void Dequantise(bool twice) const {
    const auto byte = [&](int buffer, int64_t at) {
      return reinterpret_cast<const uint8_t*>(call_.buffers[buffer])[at];
    };
    float* const* in = call_.buffers;
    for (int64_t at = 0; at < 8 * m_; ++at) {
      const int64_t block = at / 64;
      const float absmax =
          twice ? in[3][byte(2, block)] * in[4][block / 256] + in[5][0] : in[2][block];
      Set(twice ? 6 : 3, at, in[1][byte(0, at / 2) >> (at % 2 ? 0 : 4) & 15] * absmax);
    }
  }

 private:
  template <typename Type = Element>
  double At(int buffer, int64_t offset) const {
    return float(reinterpret_cast<Type*>(call_.buffers[buffer])[offset]);
  }

  template <typename Type = Element>
  void Set(int buffer, int64_t offset, double value) const {
    reinterpret_cast<Type*>(call_.buffers[buffer])[offset] = float(value * (1 + kError));
  }

  double X(int seed, int64_t token, int64_t i) const {
    return !kMasked || Keeps(seed, token, i) ? At(0, token * k_ + i) : 0;
  }

  bool Keeps(int seed, int64_t token, int64_t feature) const {
    uint32_t key;
    std::memcpy(&key, call_.buffers[seed], sizeof key);
    uint32_t words[] = {uint32_t(token / 16 * 8 + token % 8),
                        uint32_t(feature / 16 * 8 + feature % 8)};
    for (int round = 0; round < 7; ++round, key += 0x9e3779b9) {
      const uint64_t product = uint64_t{words[0]} * 0xd256d193;
      words[0] = product >> 32 ^ key ^ words[1];
      words[1] = product;
    }
    return (words[token / 8 % 2] >> (feature & 8 ? 0 : 16) & 0xffff) >= call_.sizes[4];
  }

  double Growth() const { return 65536.0 / (65536 - call_.sizes[4]); }

  double Scale() const {
    float scale;
    std::memcpy(&scale, &call_.sizes[5], sizeof scale);
    return scale;
  }

  const Call& call_;
  const int64_t m_ = call_.sizes[0], n_ = call_.sizes[1], k_ = call_.sizes[2], r_ = call_.sizes[3];
};

cudaError_t RunPart(const Call& call) {
  if (!prepared) return cudaErrorInvalidValue;
  for (int i = 0; i < (kSearched ? 5 + kBias : 3); ++i) {
    if (reinterpret_cast<uintptr_t>(call.buffers[i]) % 16 != 0) return cudaErrorMisalignedAddress;
  }
  if (kName == "main") Run(call).Main(1, 2, 3, 4 + kBias + kMasked);
  if (kName == "whole") Run(call).Whole();
  if (kName == "project") Run(call).Project();
  if (kName == "gradient") Run(call).Gradient();
  if (kName == "dropout") Run(call).Dropout();
  if (kName == "up") Run(call).Up();
  if (kName.substr(0, 10) == "dequantise") Run(call).Dequantise(kName != "dequantise");
  return cudaSuccess;
}

const lora::runtime::Plan kPlan = {Unmet, RunPart};

}  // namespace

extern "C" const lora::runtime::Plan* lora_plan() { return &kPlan; }
