// What a plan's call is checked with: guarded memory, random inputs, the reference, and the rule of
// acceptance. This is a header so that the worker parses LibTorch's only once.

#ifndef PROFILER_WORKER_CHECK_H_
#define PROFILER_WORKER_CHECK_H_

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <optional>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "emitter/runtime/torch_host.h"
#include "emitter/runtime/torch_library.h"
#include "profiler/protocol.h"
#include "profiler/worker/timer.h"

namespace lora::profiler::worker {

// All bits set: a NaN, and not the one that arithmetic makes.
inline constexpr int kPoison = -1;

inline at::Tensor Bits(const at::Tensor& values) {
  return values.view(values.element_size() == 2 ? at::kShort : at::kInt);
}

inline at::ScalarType ScalarTypeOf(ir::ElementType type) {
  if (!ir::Is16Bit(type)) return at::kFloat;
  return type == ir::ElementType::kBf16 ? at::kBFloat16 : at::kHalf;
}

template <typename... Parts>
Result Failure(Verdict verdict, const Parts&... parts) {
  std::ostringstream detail;
  detail.precision(3);
  (detail << ... << parts);
  return {verdict, detail.str()};
}

// Not a kernel, so that it stays out of the list of a plan's.
inline void Poison(const at::Tensor& memory) {
  if (memory.is_cuda()) {
    Require(cudaMemsetAsync(memory.data_ptr(), kPoison, memory.nbytes()), "poisoning memory");
  } else {
    std::memset(memory.data_ptr(), kPoison, memory.nbytes());
  }
}

// Poisoned memory between two poisoned zones that nothing may write to.
class Guarded {
 public:
  Guarded(const protocol::Matrix& shape, at::Device device)
      : name_(shape.name),
        zone_(kZoneWords * ir::PerWord(shape.type)),
        whole_(at::empty({shape.rows * shape.cols + 2 * zone_},
                         at::TensorOptions(ScalarTypeOf(shape.type)).device(device))),
        values_(whole_.slice(0, zone_, -zone_).view({shape.rows, shape.cols})) {
    Poison(whole_);
  }

  const std::string& name() const { return name_; }
  const at::Tensor& values() const { return values_; }
  float* data() const { return static_cast<float*>(values_.data_ptr()); }
  // As bytes.
  at::Tensor before() const { return whole_.slice(0, 0, zone_).view(at::kChar); }
  at::Tensor after() const { return whole_.slice(0, -zone_).view(at::kChar); }

 private:
  // Over a dozen rows. A power of two, since the library picks its kernels by alignment.
  static constexpr int64_t kZoneWords = int64_t{1} << 16;

  std::string name_;
  int64_t zone_;
  at::Tensor whole_;
  at::Tensor values_;
};

// Gives a plan guarded scratch memory. What is released is poisoned again, and kept for the sake
// of its zones.
class GuardingHost : public runtime::TorchHost {
 public:
  explicit GuardingHost(at::Device device) : TorchHost(device), device_(device) {}
  ~GuardingHost() override { AwaitBranch(); }

  float* Allocate(int64_t elements) override {
    held_ += elements;
    peak_ = std::max(peak_, held_);
    const std::string name = "scratch buffer " + std::to_string(scratch_.size());
    return scratch_.emplace_back(protocol::Matrix{name, 1, elements}, device_).data();
  }

  void Release(float* memory) override {
    for (const Guarded& buffer : scratch_) {
      if (buffer.values().data_ptr() != memory) continue;
      Poison(buffer.values());
      held_ -= buffer.values().numel();
    }
  }

  const std::vector<Guarded>& scratch() const { return scratch_; }
  int64_t peak() const { return peak_; }  // The most elements that the plan held at once.

 private:
  at::Device device_;
  std::vector<Guarded> scratch_;
  int64_t held_ = 0;
  int64_t peak_ = 0;
};

inline std::optional<Result> CheckZones(const std::vector<Guarded>& buffers) {
  std::vector<at::Tensor> zones;
  for (const Guarded& buffer : buffers)
    zones.insert(zones.end(), {buffer.before(), buffer.after()});
  const at::Tensor touched = at::stack(zones).ne(kPoison).any(1).cpu();
  for (size_t i = 0; i < zones.size(); ++i) {
    if (!touched.data_ptr<bool>()[i]) continue;
    return Failure(Verdict::kOutOfBounds, "wrote ", i % 2 == 0 ? "before" : "past the end of", ' ',
                   buffers[i / 2].name());
  }
  return std::nullopt;
}

// The root's own scratch is always allowed.
inline std::optional<Result> CheckScratchSize(int64_t peak, const protocol::Instance& instance) {
  constexpr int kMostMatrices = 4;
  const auto words = [](const protocol::Matrix& matrix) {
    return (matrix.rows * matrix.cols + 1) / ir::PerWord(matrix.type);
  };
  int64_t limit = 0;
  for (const protocol::Matrix& each : instance.scratch) limit += words(each);
  for (const auto* matrices : {&instance.inputs, &instance.outputs, &instance.scratch}) {
    for (const protocol::Matrix& each : *matrices)
      limit = std::max(limit, kMostMatrices * words(each));
  }
  if (peak <= limit) return std::nullopt;
  return Failure(Verdict::kRefused, "its scratch memory of ", peak,
                 " words at once is over the limit of ", limit);
}

// The Euclidean one, which spoils `sizes`. Their own squares could overflow or underflow.
inline double NormOf(const at::Tensor& sizes) {
  const at::Tensor top = sizes.max();
  const auto greatest = top.item<double>();
  if (greatest == 0 || !std::isfinite(greatest)) return greatest;
  return greatest * sizes.div_(top).norm().item<double>();
}

// The grader's allclose, and a bound on the error's norm. The latter does not depend on the scale
// of the inputs, whereas atol passes anything that is small enough. With no tolerance at all,
// only the reference's bits pass.
inline Result CheckValues(const at::Tensor& actual, const at::Tensor& expected, double rtol,
                          double atol) {
  if (Bits(actual).equal(Bits(expected))) return {.bit_identical = true};
  const at::Tensor error = actual.sub(expected).abs_();
  const int64_t all = actual.numel();
  // A NaN compares false, so it is not counted as close.
  const at::Tensor close = error.le(expected.abs().mul_(rtol).add_(atol));
  if (!close.all().item<bool>()) {
    if (const auto unwritten = Bits(actual).eq(kPoison).sum().item<int64_t>()) {
      return Failure(Verdict::kWrong, unwritten, " of ", all, " elements were never written");
    }
    return Failure(Verdict::kWrong, all - close.sum().item<int64_t>(), " of ", all,
                   " elements fail allclose, by up to ", error.max().item<double>());
  }
  const double bound = std::max(rtol, atol);  // As if the output were of unit size.
  if (bound == 0) return Failure(Verdict::kWrong, "a zero has the wrong sign");
  const double error_norm = NormOf(error);
  const double norm = NormOf(expected.abs());
  if (error_norm > bound * norm) {
    return Failure(Verdict::kWrong, "the relative error is ", error_norm / norm, ", above ", bound);
  }
  return {};
}

// How far a result lies from the exact one.
struct Error {
  Error(const at::Tensor& values, const at::Tensor& exact) {
    const at::Tensor error = values.to(exact.scalar_type()).sub(exact).abs_();
    greatest = error.max().item<double>();
    norm = NormOf(error);
  }

  double norm;
  double greatest;
};

// What one output has to be.
struct Expected {
  at::Tensor reference;
  at::Tensor exact;  // With the reference's error, if the request bounds the ratio of errors.
  std::optional<Error> error;
};

// A few wrong outputs hardly show in the norm, so the greatest error is bounded too. It varies
// more from draw to draw.
inline Result CheckErrorRatio(const at::Tensor& actual, const Expected& expected, double ratio) {
  constexpr double kSlackOfGreatest = 4;
  if (Bits(actual).equal(Bits(expected.reference))) return {.bit_identical = true};
  const Error error(actual, expected.exact);
  const Error& theirs = *expected.error;
  if (!std::isfinite(theirs.greatest)) {
    return Failure(Verdict::kWrong,
                   "the reference's own result is not finite, so no error can be judged; scale the "
                   "inputs down");
  }
  // A NaN compares false.
  if (error.norm <= ratio * theirs.norm &&
      error.greatest <= kSlackOfGreatest * ratio * theirs.greatest)
    return {};
  return Failure(Verdict::kWrong, "the error is ", error.norm / theirs.norm,
                 " times the reference's, and its greatest ", error.greatest / theirs.greatest,
                 " times");
}

// One fresh draw of an instance's inputs.
class Inputs {
 public:
  using Tensors = std::map<std::string, at::Tensor>;

  Inputs(const protocol::Instance& instance, const protocol::Family& family, at::Device device) {
    for (size_t i = 0; i < instance.inputs.size(); ++i) {
      const at::Tensor& values = buffers_.emplace_back(instance.inputs[i], device).values();
      const protocol::Draw& draw = family.draws.at(i);
      originals_.push_back(
          (draw.uniform ? values.uniform_(0, draw.scale) : values.normal_(0, draw.scale)).clone());
      const at::Tensor stored =
          instance.batch > 0 ? originals_[i].unflatten(0, {instance.batch, -1}) : originals_[i];
      seen_[instance.inputs[i].name] = instance.inputs[i].by_columns ? stored.mT() : stored;
    }
  }

  const std::vector<Guarded>& buffers() const { return buffers_; }

  // Every buffer after `calls`, as the grader's Python makes them.
  Tensors Reference(const std::vector<protocol::LibraryCall>& calls) const {
    return Run(calls, seen_);
  }

  std::vector<Expected> Expect(const protocol::Request& request,
                               const protocol::Instance& instance) const {
    std::vector<Expected> outputs;
    Tensors tensors = Reference(instance.reference);
    const auto stored = [&](const protocol::Matrix& output) {
      return tensors.at(output.name).reshape({output.rows, output.cols});
    };
    outputs.reserve(instance.outputs.size());
    for (const protocol::Matrix& output : instance.outputs) outputs.push_back({stored(output)});
    if (request.error_ratio == 0) return outputs;
    tensors = seen_;
    for (auto& [name, input] : tensors)
      input = input.to(input.element_size() == 2 ? at::kFloat : at::kDouble);
    tensors = Run(instance.reference, std::move(tensors));
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i].exact = stored(instance.outputs[i]);
      outputs[i].error.emplace(outputs[i].reference, outputs[i].exact);
    }
    // ATen rounds each operation of a 16-bit map, and so may overflow where the program does not:
    // in the `exp` of a softplus, say.
    const auto is_finite = [](const Expected& each) { return std::isfinite(each.error->greatest); };
    if (std::ranges::all_of(outputs, is_finite)) return outputs;
    tensors = Run(instance.reference, seen_, /*rounds_once=*/true);
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i].reference = stored(instance.outputs[i]);
      outputs[i].error.emplace(outputs[i].reference, outputs[i].exact);
    }
    return outputs;
  }

  std::optional<Result> CheckUnchanged() const {
    for (size_t i = 0; i < buffers_.size(); ++i) {
      if (Bits(buffers_[i].values()).equal(Bits(originals_[i]))) continue;
      return Failure(Verdict::kOutOfBounds, "changed the input ", buffers_[i].name());
    }
    return std::nullopt;
  }

  // Undoes whatever a failed plan did, for the sake of the next.
  void Restore() const {
    for (size_t i = 0; i < buffers_.size(); ++i) {
      buffers_[i].values().copy_(originals_[i]);
      buffers_[i].before().fill_(kPoison);
      buffers_[i].after().fill_(kPoison);
    }
  }

 private:
  static Tensors Run(const std::vector<protocol::LibraryCall>& calls, Tensors tensors,
                     bool rounds_once = false) {
    for (const protocol::LibraryCall& call : calls) {
      std::vector<at::Tensor> inputs;
      for (const protocol::Operand& operand : call.in) {
        const at::Tensor& tensor = tensors.at(operand.buffer);
        inputs.push_back(operand.transposed ? tensor.mT().contiguous() : tensor);
      }
      const at::ScalarType type = inputs[0].scalar_type();
      for (at::Tensor& input : inputs) input = rounds_once ? input.to(at::kFloat) : input;
      tensors[call.out] = runtime::Evaluate(call.formula, inputs).to(type);
    }
    return tensors;
  }

  std::vector<Guarded> buffers_;
  std::vector<at::Tensor> originals_;
  Tensors seen_;  // The originals, as the program sees them.
};

}  // namespace lora::profiler::worker

#endif  // PROFILER_WORKER_CHECK_H_
