// A 16-bit LoRA layer with one call for each direction, since from Python the host would set the
// pace of a step. ops/product.py has the formulas.

#ifndef PYTHON_LORA_MCTS_NATIVE_LAYER_H_
#define PYTHON_LORA_MCTS_NATIVE_LAYER_H_

#include <ATen/ops/addmm.h>
#include <ATen/ops/mm.h>

#include <array>
#include <optional>
#include <utility>

#include "plans.h"

namespace lora::runtime {

// Dropout's factor, as in ir/problem/dropout.h.
inline double Growth(const Mask& mask) {
  constexpr double kDraws = 1 << 16;
  return mask ? kDraws / (kDraws - mask->second) : 1;
}

// scale dropout(x) lora_aᵀ. A mask needs a kernel, and so do float32 adapters.
inline at::Tensor Project(const std::optional<AdapterKernel>& kernel, const at::Tensor& x,
                          const at::Tensor& lora_a, double scale, const Mask& mask) {
  if (kernel) return kernel->Project(x, lora_a, scale * Growth(mask), mask);
  return at::empty({CountRows(x), lora_a.size(0)}, x.options())
      .addmm_(Rows(x), lora_a.t(), 0, scale);
}

// x weightᵀ + bias, by the library.
inline at::Tensor Base(const at::Tensor& x, const at::Tensor& weight,
                       const std::optional<at::Tensor>& bias) {
  at::DimVector sizes(x.sizes());
  sizes.back() = weight.size(0);
  at::Tensor y = at::empty(sizes, x.options());
  at::Tensor rows = Rows(y);
  bias ? at::addmm_out(rows, *bias, Rows(x), weight.t()) : at::mm_out(rows, Rows(x), weight.t());
  return y;
}

// In both directions, the library stands in for a missing `main`. Float32 adapters have none: the
// library's product then goes through `up`.
struct Forward {
  std::optional<Kernel> main;
  std::optional<AdapterKernel> project;
  std::optional<AdapterKernel> up;

  // Y and T. Of the scale, `inner` is T's part, and lora_b has the rest.
  std::array<at::Tensor, 2> Run(const at::Tensor& x, const at::Tensor& weight,
                                const at::Tensor& lora_a, const at::Tensor& lora_b,
                                const std::optional<at::Tensor>& bias, double inner,
                                const Mask& mask) const {
    const PlainCalls plain(x.device());
    const at::Tensor t = Project(project, x, lora_a, inner, mask);
    if (main) return {main->RunMain(x, weight, t, lora_b, bias, {}), t};
    const at::Tensor y = Base(x, weight, bias);
    if (up) return {up->Up(y, t, lora_b.t(), {}), t};
    Rows(y).addmm_(t, lora_b.t());
    return {y, t};
  }
};

struct Backward {
  std::optional<Kernel> main;
  AdapterKernel for_a;
  AdapterKernel for_b;
  std::optional<AdapterKernel> dropout;  // For a mask.
  std::optional<AdapterKernel> project;
  std::optional<AdapterKernel> up;

  using IfNeeded = std::optional<at::Tensor>;

  // The gradient for x if `weight` is given, for A if `x` is, and for B if `t` is. The last two are
  // in float32.
  std::array<at::Tensor, 3> Run(const at::Tensor& dy, const IfNeeded& weight,
                                const IfNeeded& lora_a, const IfNeeded& lora_b, const IfNeeded& x,
                                const IfNeeded& t, double inner, double outer,
                                const Mask& mask) const {
    const PlainCalls plain(dy.device());
    CurrentStream(dy.device());  // The library needs its context too.
    // The three that read dy come first, while some of it is in L2.
    const at::Tensor db = t ? for_b.Gradient(dy, *t, outer, {}) : at::Tensor();
    const at::Tensor u =
        weight || x ? Project(project, dy, lora_b.value().t(), inner, {}) : at::Tensor();
    const at::Tensor dx = weight ? ForInput(dy, *weight, u, lora_a.value(), mask) : at::Tensor();
    return {dx, x ? for_a.Gradient(*x, u, Growth(mask), mask) : at::Tensor(), db};
  }

  at::Tensor ForInput(const at::Tensor& dy, const at::Tensor& weight, const at::Tensor& u,
                      const at::Tensor& lora_a, const Mask& mask) const {
    if (main) return main->RunMain(dy, weight.t(), u, lora_a.t(), {}, mask);
    at::Tensor dx = Base(dy, weight.t(), {});
    if (up) return up->Up(dx, u, lora_a, mask);
    mask ? Rows(dx).add_(dropout.value().Dropout(at::mm(u, lora_a), mask))
         : Rows(dx).addmm_(u, lora_a);
    return dx;
  }
};

}  // namespace lora::runtime

#endif  // PYTHON_LORA_MCTS_NATIVE_LAYER_H_
