"""Finds a model's LoRA layers, and runs an example to see what each is given."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import peft
import torch
from packaging.version import Version
from peft.tuners import lora
from torch import Tensor, nn

from lora_mcts import UserError
from lora_mcts.layers import swapped
from lora_mcts.layers.kind import Kind
from lora_mcts.native import toolchain
from lora_mcts.ops import linear
from lora_mcts.ops.shape import DTYPE_NAMES, FEW_TOKENS

ExampleInputs = Tensor | tuple[Any, ...] | list[Any] | Mapping[str, Any]

_OLDEST_PEFT = Version("0.18")  # A swapped layer reads what PEFT keeps in its own.


@dataclasses.dataclass(frozen=True)
class _Call:
    tokens: int
    dtype: torch.dtype
    autocast: torch.dtype | None


def survey(model: nn.Module, example_inputs: ExampleInputs) -> dict[str, Kind | str]:
    """Each LoRA layer's kind, or why it cannot be served."""
    if Version(peft.__version__) < _OLDEST_PEFT:
        raise UserError(f"accelerate needs PEFT {_OLDEST_PEFT} or newer, not {peft.__version__}")
    layers = _lora_layers(model)
    calls = _largest_calls(model, list(layers.values()), example_inputs)
    return {name: _kind(layer, calls.get(layer)) for name, layer in layers.items()}


def _lora_layers(model: nn.Module) -> dict[str, nn.Module]:
    if not isinstance(model, nn.Module):
        raise UserError(f"the model must be a torch.nn.Module, not a {type(model).__name__}")
    layers: dict[str, Any] = {
        name: each for name, each in model.named_modules() if isinstance(each, lora.LoraLayer)
    }
    if not layers:
        raise UserError("the model has no LoRA layer: pass what peft.get_peft_model returns")
    return layers


def _largest_calls(
    model: nn.Module, layers: list[nn.Module], example_inputs: ExampleInputs
) -> dict[nn.Module, _Call]:
    calls: dict[nn.Module, _Call] = {}

    def note(layer: nn.Module, args: tuple[Any, ...]) -> None:
        if args and isinstance(x := args[0], Tensor) and not x.is_nested:
            call = _Call(math.prod(x.shape[:-1]), x.dtype, linear.autocast_dtype(x))
            calls[layer] = max(calls.get(layer, call), call, key=lambda each: each.tokens)

    args, kwargs = _arguments(example_inputs)
    modes = {module: module.training for module in model.modules()}
    gpus = {parameter.device for parameter in model.parameters() if parameter.is_cuda}
    hooks = [layer.register_forward_pre_hook(note) for layer in layers]
    try:
        model.eval()  # Or the example would change running statistics.
        # Eagerly, since code that is already compiled would not see the hooks.
        with torch.no_grad(), torch.random.fork_rng(gpus), torch.compiler.set_stance("force_eager"):
            model(*args, **kwargs)
    except Exception as error:
        raise UserError(f"the model failed on example_inputs: {error!r}") from error
    finally:
        for hook in hooks:
            hook.remove()
        for module, training in modes.items():
            module.training = training
        # The caller's autocast would go on using weights that were cast without their gradients.
        torch.clear_autocast_cache()
    return calls


def _arguments(example_inputs: object) -> tuple[tuple[Any, ...], Mapping[str, Any]]:
    if isinstance(example_inputs, Tensor):
        return (example_inputs,), {}
    if isinstance(example_inputs, tuple | list):
        return tuple(example_inputs), {}
    if isinstance(example_inputs, Mapping):
        return (), example_inputs
    found = type(example_inputs).__name__
    raise UserError(f"example_inputs must be a tensor, a tuple or a dict, not a {found}")


def _kind(layer: nn.Module, call: _Call | None) -> Kind | str:
    if type(layer) not in (lora.Linear, swapped.TunedLinear):
        name = f"{type(layer).__module__.rpartition('.')[2]}.{type(layer).__name__}"
        return f"it is quantised or otherwise not PEFT's plain Linear ({name})"
    if "forward" in vars(layer):
        return "its forward has been replaced, as device_map does"
    found = swapped.operands(layer)
    if isinstance(found, str):
        return found
    weight, lora_a, lora_b, scale, bias, dropout = found
    if call is None:
        return "the example does not reach it"
    for dtype in (call.dtype, weight.dtype, lora_a.dtype):
        if dtype not in DTYPE_NAMES:
            return f"there are no kernels for {dtype}"
    if not call.autocast and not linear.dtypes_fit(call.dtype, weight, lora_a, lora_b, bias):
        return f"there are no kernels for {lora_a.dtype} adapters on a {weight.dtype} base"
    if call.tokens <= FEW_TOKENS:
        return f"too few tokens ({call.tokens})"
    if not toolchain.gpu_of(weight.device):
        return f"it is on {weight.device}, not on an NVIDIA GPU"
    return Kind(
        device=weight.device,
        in_features=weight.shape[1],
        out_features=weight.shape[0],
        tokens=call.tokens,
        rank=lora_a.shape[0],
        scale=float(scale),
        input_dtype=call.dtype,
        base_dtype=weight.dtype,
        adapter_dtype=lora_a.dtype,
        autocast=call.autocast,
        bias=bias is not None,
        dropout=dropout.p if isinstance(dropout, nn.Dropout) else 0.0,
        conv1d=not isinstance(layer.base_layer, nn.Linear),
        trains=lora_a.requires_grad or lora_b.requires_grad,
    )
