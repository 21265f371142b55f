"""Which of PyTorch's transforms and modes a call runs under. No public API tells."""

import sys

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor
from torch.autograd import forward_ad

ORDINARY_TENSORS = frozenset((Tensor, torch.nn.Parameter))


def under_torch_func() -> bool:
    return torch._C._are_functorch_transforms_active()


def under_forward_ad() -> bool:
    return forward_ad._current_level >= 0


def is_traced() -> bool:
    """Whether calls have to go through the dispatcher, to be seen."""
    if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() > 0:
        return True
    return bool(torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


def needs_dispatcher(*tensors: Tensor) -> bool:
    """Its trips through Python would delay a launch, so it is left out where nothing looks on."""
    return is_traced() or not ORDINARY_TENSORS.issuperset(map(type, tensors))


def compiles_only_backward() -> bool:
    """Whether compiled autograd is on for an eager call. It cannot be before Dynamo is imported."""
    config = None if torch.compiler.is_compiling() else sys.modules.get("torch._dynamo.config")
    return bool(config and config.compiled_autograd)


def is_batched(gradient: Tensor) -> bool:
    """As under vmap or `is_grads_batched`."""
    return under_torch_func() or is_legacy_batchedtensor(gradient)
