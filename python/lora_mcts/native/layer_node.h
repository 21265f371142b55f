// The autograd node of layer.h's calls, for a frozen base.

#ifndef PYTHON_LORA_MCTS_NATIVE_LAYER_NODE_H_
#define PYTHON_LORA_MCTS_NATIVE_LAYER_NODE_H_

#include <ATen/TensorOperators.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/custom_function.h>

#include <functional>
#include <optional>
#include <utility>

#include "layer.h"

namespace lora::runtime {

// What a call has, beside the tensors that take gradients.
struct LayerCall {
  const Forward* forward;
  const Backward* backward;
  at::Tensor weight;
  std::optional<at::Tensor> bias;
  std::optional<at::Tensor> copy;  // Of x, to be kept in its place.
  double inner;
  double outer;
  Mask mask;
  std::function<at::Tensor()> remake_weight;  // If given, no weight is kept.

  // Y and T, then A and B in T's dtype.
  std::array<at::Tensor, 4> Run(const at::Tensor& x, const at::Tensor& lora_a,
                                const at::Tensor& lora_b) const {
    const PlainCalls plain(x.device());
    const at::ScalarType dtype = forward->up ? at::kFloat : x.scalar_type();
    const at::Tensor a = lora_a.scalar_type() == dtype ? lora_a : lora_a.to(dtype);
    const at::Tensor b = lora_b.scalar_type() == dtype ? lora_b : lora_b.to(dtype);
    const auto [y, t] = forward->Run(x, weight, a, outer == 1 ? b : b * outer, bias, inner, mask);
    return {y, t, a, b};
  }
};

class LayerNode : public torch::autograd::Function<LayerNode> {
 public:
  using Context = torch::autograd::AutogradContext;
  using Variables = torch::autograd::variable_list;

  // All that is made here and kept is an output, so that second derivatives reach the inputs.
  static Variables forward(Context* context, const at::Tensor& x, const at::Tensor& lora_a,
                           const at::Tensor& lora_b, const LayerCall& call) {
    const auto [y, t, a, b] = call.Run(x, lora_a, lora_b);
    // Only what PEFT keeps: the rest may be changed before backward, or come from inference mode.
    // The node in Python keeps the same, since a checkpoint may be recomputed by the other.
    const at::Tensor none;
    const bool for_x = x.requires_grad();
    context->save_for_backward({for_x && !call.remake_weight ? call.weight : none, for_x ? a : none,
                                for_x || lora_a.requires_grad() ? b : none,
                                lora_a.requires_grad() ? call.copy.value_or(x) : none,
                                lora_b.requires_grad() ? t : none,
                                call.mask ? call.mask->first : none});
    context->saved_data["kept"] = c10::IValue::make_capsule(c10::make_intrusive<Kept>(call, y));
    context->set_materialize_grads(false);
    return {y, t, a, b};
  }

  static Variables backward(Context* context, const Variables& gradients) {
    const auto capsule = context->saved_data["kept"].toCapsule();
    const auto& kept = static_cast<const Kept&>(*capsule);
    const Variables tensors = context->get_saved_variables();
    Saved saved = {{}, tensors[1], tensors[2], {}, {}, {}};
    if (saved.b.defined() && kept.outer != 1) saved.b = saved.b * kept.outer;
    if (context->needs_input_grad(0))
      saved.weight = kept.remake_weight ? kept.remake_weight() : tensors[0];
    if (context->needs_input_grad(1)) saved.x = tensors[3];
    if (context->needs_input_grad(2)) saved.t = tensors[4];
    if (tensors[5].defined()) saved.mask.emplace(tensors[5], kept.threshold);

    const at::Tensor& dy = gradients[0];
    const bool is_first = dy.defined() && !gradients[1].defined() && !gradients[2].defined() &&
                          !gradients[3].defined();
    const bool is_plain = is_first && !at::isTensorSubclassLike(dy) && !dy._fw_grad(0).defined();
    const auto [dx, da, db] =
        is_plain && !at::GradMode::is_enabled()
            ? kept.backward.Run(dy.contiguous(), saved.weight, saved.a, saved.b, saved.x, saved.t,
                                kept.inner, kept.outer, saved.mask)
            : ByAutogradsCalls(kept, saved, gradients);
    return {dx, da, db, {}};
  }

 private:
  struct Kept : torch::CustomClassHolder {
    Kept(const LayerCall& call, const at::Tensor& y)
        : backward(*call.backward),
          inner(call.inner),
          outer(call.outer),
          threshold(call.mask ? call.mask->second : 0),
          remake_weight(call.remake_weight),
          y_sizes(y.sizes()),
          options(y.options()) {}

    Backward backward;
    double inner;
    double outer;
    int64_t threshold;
    std::function<at::Tensor()> remake_weight;
    at::DimVector y_sizes;
    at::TensorOptions options;
  };

  // As Backward::Run takes them.
  struct Saved {
    Backward::IfNeeded weight;
    at::Tensor a;
    at::Tensor b;
    Backward::IfNeeded x;
    Backward::IfNeeded t;
    Mask mask;
  };

  // These have derivatives of their own, and rules for a batch of gradients.
  static std::array<at::Tensor, 3> ByAutogradsCalls(const Kept& kept, const Saved& saved,
                                                    const Variables& gradients) {
    const at::TensorOptions adapters =
        kept.backward.up ? kept.options.dtype(at::kFloat) : kept.options;
    const auto rows = [&](const at::Tensor& tensor) { return Rows(tensor).to(adapters.dtype()); };
    const auto masked = [&](const at::Tensor& matrix) {
      if (!saved.mask) return matrix;
      const at::Tensor ones = at::ones(matrix.sizes(), kept.options);
      const at::Tensor dropped = kept.backward.dropout.value().Dropout(ones, saved.mask) == 0;
      return (matrix * Growth(saved.mask)).masked_fill(dropped, 0);
    };
    // The factor applies to the sums, where no range is lost.
    const auto product = [&](const at::Tensor& left, const at::Tensor& right, double factor) {
      return at::addmm(at::zeros({}, adapters), left, right, 0, factor);
    };
    const auto plus = [&](const at::Tensor& sum, int output, double factor) {
      return gradients[output].defined() ? sum + gradients[output] * factor : sum;
    };
    const at::Tensor dy =
        gradients[0].defined() ? gradients[0] : at::zeros(kept.y_sizes, kept.options);
    at::Tensor u;
    at::Tensor dx;
    if (saved.weight || saved.x) u = plus(product(rows(dy), saved.b, kept.inner), 1, kept.inner);
    if (saved.weight) {
      dx = dy.matmul(*saved.weight);
      dx = (dx + masked(u.mm(saved.a)).view(dx.sizes())).to(dx.dtype());
    }
    return {dx, saved.x ? plus(u.t().mm(masked(rows(*saved.x))), 2, 1) : at::Tensor(),
            saved.t ? plus(product(rows(dy).t(), *saved.t, kept.outer), 3, 1) : at::Tensor()};
  }
};

// Y. Without a `backward`, it has no gradients.
inline at::Tensor LayerOutput(const Forward* forward, const Backward* backward, const at::Tensor& x,
                              const at::Tensor& weight, const at::Tensor& lora_a,
                              const at::Tensor& lora_b, const std::optional<at::Tensor>& bias,
                              const std::optional<at::Tensor>& copy, double inner, double outer,
                              const Mask& mask, const std::function<at::Tensor()>& remake_weight) {
  const LayerCall call = {forward, backward, weight, bias, copy, inner, outer, mask, remake_weight};
  return backward == nullptr ? call.Run(x, lora_a, lora_b)[0]
                             : LayerNode::apply(x, lora_a, lora_b, call)[0];
}

}  // namespace lora::runtime

#endif  // PYTHON_LORA_MCTS_NATIVE_LAYER_NODE_H_
