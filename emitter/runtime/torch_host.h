// A plan's memory and library calls, from PyTorch.

#ifndef EMITTER_RUNTIME_TORCH_HOST_H_
#define EMITTER_RUNTIME_TORCH_HOST_H_

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/add.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/mm.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/util/SmallVector.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "emitter/runtime/core.h"
#include "emitter/runtime/torch_library.h"

namespace lora::runtime {

inline bool IsCapturing(cudaStream_t stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  C10_CUDA_CHECK(cudaStreamIsCapturing(stream, &capture));
  return capture != cudaStreamCaptureStatusNone;
}

inline at::ScalarType ScalarTypeOf(Element element) {
  if (element == Element::kF32) return at::kFloat;
  return element == Element::kBf16 ? at::kBFloat16 : at::kHalf;
}

// Works on the device's current stream, which must be the call's. PyTorch's allocator hands memory
// on in that stream's order, so it may be released as soon as the work on it is queued.
class TorchHost : public Host {
 public:
  explicit TorchHost(at::Device device) : options_(at::TensorOptions(at::kFloat).device(device)) {}
  TorchHost(const TorchHost&) = delete;
  ~TorchHost() override { AwaitBranch(); }

  float* Allocate(int64_t elements) override {
    return scratch_.emplace_back(at::empty({elements}, options_)).data_ptr<float>();
  }

  void Release(float* memory) override {
    for (at::Tensor& tensor : scratch_) {
      if (tensor.defined() && tensor.data_ptr() == memory) tensor.reset();
    }
  }

  bool AnySet(const float* data, int64_t elements) override {
    std::vector<float> copy;
    if (options_.device().is_cuda()) {
      const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
      if (IsCapturing(stream)) return true;
      copy.resize(elements);
      C10_CUDA_CHECK(cudaMemcpyAsync(copy.data(), data, elements * sizeof(float),
                                     cudaMemcpyDeviceToHost, stream));
      C10_CUDA_CHECK(cudaStreamSynchronize(stream));
      data = copy.data();
    }
    return std::any_of(data, data + elements, [](float value) { return value != 0; });
  }

  void Gemm(const Matrix& out, const Matrix& a, const Matrix& b) override {
    at::Tensor result = Wrap(out);
    if (out.scale != 1) {
      result.addmm_(Factor(a), Factor(b), /*beta=*/0, out.scale);
    } else if (result.is_contiguous()) {
      at::mm_out(result, Factor(a), Factor(b));
    } else {
      result.copy_(at::mm(Factor(a), Factor(b)));
    }
  }

  void Add(const Matrix& out, const Matrix& a, const Matrix& b) override {
    at::Tensor result = Wrap(out);
    at::add_out(result, Wrap(a), Wrap(b));
  }

  void Map(const Matrix& out, std::initializer_list<Matrix> inputs,
           std::initializer_list<Term> formula) override {
    c10::SmallVector<at::Tensor, 8> tensors;
    for (const Matrix& input : inputs) tensors.push_back(Wrap(input));
    Matrix result = out;  // A reduction's is a vector.
    if (out.row_stride == 0) result.rows = 1;
    if (out.col_stride == 0) result.cols = 1;
    Wrap(result).copy_(Evaluate(formula, tensors));
  }

  // A captured graph keeps to one stream: the second may lack the library's workspace.
  // This delays the call's first launch, so it leaves to Branch all that it can.
  void Fork() override {
    if (!options_.device().is_cuda()) return;
    const c10::cuda::CUDAStream first = c10::cuda::getCurrentCUDAStream();
    if (IsCapturing(first)) return;
    // One for each thread and device, since every stream gets a workspace of its own.
    thread_local std::map<int, SecondStream> streams;
    second_ = &streams[first.device_index()];
    C10_CUDA_CHECK(cudaEventRecord(second_->event, first));
  }

  void Branch() override {
    if (second_ == nullptr) return;
    C10_CUDA_CHECK(cudaStreamWaitEvent(second_->stream, second_->event));
    branch_.emplace(second_->stream);
  }

  void EndBranch() override { branch_.reset(); }

  void Join() override {
    if (second_ == nullptr) return;
    branch_.reset();
    C10_CUDA_CHECK(cudaEventRecord(second_->event, second_->stream));
    C10_CUDA_CHECK(cudaStreamWaitEvent(c10::cuda::getCurrentCUDAStream(), second_->event));
    second_ = nullptr;
  }

 protected:
  // If a plan fails before its Join, the second stream may still be writing to the scratch memory.
  void AwaitBranch() const {
    if (second_ != nullptr) cudaStreamSynchronize(second_->stream);
  }

 private:
  // On the current device. One event serves every fork and join: a wait is for what the event held
  // when the wait was queued.
  struct SecondStream {
    SecondStream() { C10_CUDA_CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming)); }
    SecondStream(const SecondStream&) = delete;
    ~SecondStream() { cudaEventDestroy(event); }

    c10::cuda::CUDAStream stream = c10::cuda::getStreamFromPool(/*isHighPriority=*/true);
    cudaEvent_t event = nullptr;
  };

  // Naming the device saves asking the driver where the memory is.
  at::Tensor Wrap(const Matrix& matrix) const {
    return at::for_blob(matrix.data, {matrix.rows, matrix.cols})
        .strides(at::IntArrayRef({matrix.row_stride, matrix.col_stride}))
        .options(options_.dtype(ScalarTypeOf(matrix.element)))
        .target_device(options_.device())
        .make_tensor();
  }

  at::Tensor Factor(const Matrix& matrix) const {
    return matrix.as_it_lies ? Wrap(matrix) : Wrap(matrix).contiguous();
  }

  at::TensorOptions options_;
  c10::SmallVector<at::Tensor, 8> scratch_;
  const SecondStream* second_ = nullptr;
  std::optional<c10::cuda::CUDAStreamGuard> branch_;
};

}  // namespace lora::runtime

#endif  // EMITTER_RUNTIME_TORCH_HOST_H_
