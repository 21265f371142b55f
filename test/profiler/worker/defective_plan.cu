// A hand-written plan that makes the reference's calls and then does something wrong. The test puts
// the runtime's core, defects.h and a value for kOnGpu before this text.

#include <cstdio>

__host__ __device__ void Spoil(int d, float* w, float* y, float* t, const float* fresh) {
  volatile float* const nowhere = reinterpret_cast<float*>(16);
  volatile float* const watched = w;
  if (d == kSpoilsOneElement) y[7] += 1;
  if (d == kMovesOneUlp) y[7] *= 1 + 0x1p-22f;
  if (d == kReadsFreshScratch) y[7] += 0 * fresh[0];
  if (d == kOverrunsOutput) y[d * d] = 0;
  if (d == kUnderrunsScratch) t[-1] = 0;
  if (d == kChangesInput) w[3] += 1;
  if (d == kFaults) *nowhere = 0;
  while (d == kHangs && *watched < 1e9f) {
  }
}

__global__ void spoil(int d, float* w, float* y, float* t, const float* fresh) {
  Spoil(d, w, y, t, fresh);
}

const char* Unmet(const lora::runtime::Call& call) {
  return call.sizes[0] == kDeclines ? "m is even" : nullptr;
}

cudaError_t Run(const lora::runtime::Call& call) {
  using lora::runtime::Matrix;
  const int64_t d = call.sizes[0];
  const int64_t r = call.sizes[3];
  std::puts("noise on standard output");
  std::fflush(stdout);
  if (d == kWritesNothing) return cudaSuccess;

  const auto matrix = [](float* data, int64_t rows, int64_t cols) {
    return Matrix{data, rows, cols, cols, 1};
  };
  const Matrix w = matrix(call.buffers[0], d, d);
  const Matrix x = matrix(call.buffers[1], d, d);
  const Matrix y = matrix(call.buffers[4], d, d);
  const Matrix t = matrix(call.host->Allocate(r * d), r, d);
  const Matrix at = matrix(call.host->Allocate(d * d), d, d);
  call.host->Gemm(y, w, x);
  if (d != kDropsLowRankTerm) {
    call.host->Gemm(t, {call.buffers[3], r, d, 1, r}, x);
    call.host->Gemm(at, matrix(call.buffers[2], d, r), t);
    if (d == kReadsReleasedScratch) call.host->Release(at.data);
    call.host->Add(y, y, at);
  }
  // Only what is held at once counts against the limit.
  for (int i = 0; i < 3; ++i) {
    float* const brief = call.host->Allocate(2 * d * d);
    if (d == kOverrunsReleasedScratch) call.host->Add(matrix(brief + d * d + 1, d, d), y, y);
    call.host->Release(brief);
  }

  // Scratch memory that stays unwritten is no defect, but too much of it is.
  call.host->Allocate((d == kHoardsScratch ? 3 : 1) * d * d);
  const float* fresh = call.host->Allocate(1);
  if (!kOnGpu) {
    Spoil(d, w.data, y.data, t.data, fresh);
    return cudaSuccess;
  }
  spoil<<<1, 1, 64, call.stream>>>(d, w.data, y.data, t.data, fresh);
  return cudaGetLastError();
}

extern "C" const lora::runtime::Plan* lora_plan() {
  static const lora::runtime::Plan plan{Unmet, Run};
  return &plan;
}
