"""What the benchmark times a file against."""

import torch

from lora_mcts import UserError
from lora_mcts.tools.grader import Forward
from lora_mcts.tools.inputs import problem

EAGER = "eager"  # Always timed: every speedup is over it.
OURS = "ours"
LIMIT = "limit"
TITLES = {
    EAGER: "eager",
    OURS: "ours",
    "addmm": "mm + addmm_",
    "compile": "torch.compile",
    "triton": "Triton tf32x3",
    LIMIT: "fp16 limit",
}

_FP16_PRODUCTS = {"fp32": 3, "tf32": 1}  # The fewest that give a mode's precision.
_ALIGNMENT = 64  # cuBLAS is slower at other sizes, and a split plan pads its parts too.


def rival(name: str) -> Forward:
    """For one size and mode."""
    if name == "compile":
        # After a few shapes, torch.compile would give up on the function and run it eagerly.
        torch.compiler.reset()
        return torch.compile(problem.reference, dynamic=False)
    if name == "triton":
        try:
            from lora_mcts.tools.triton_product import forward
        except ImportError as error:
            raise UserError(f"the contender triton needs Triton: {error}") from error
        return forward
    return {EAGER: problem.reference, "addmm": _addmm}[name]


def _addmm(W: torch.Tensor, X: torch.Tensor, A: torch.Tensor, B: torch.Tensor) -> torch.Tensor:
    return torch.mm(W, X).addmm_(A, torch.mm(B.transpose(0, 1).contiguous(), X))


def limit(size: int, device: torch.device) -> Forward:
    """cuBLAS doing a split plan's fp16 products as one, and nothing else. It ignores the inputs."""
    side = -(-size // _ALIGNMENT) * _ALIGNMENT
    depth = side * _FP16_PRODUCTS[problem.current_mode()]
    # Random values, since zeros draw less power and so run at a higher clock.
    a, b = torch.randn(2, side, depth, dtype=torch.float16, device=device)
    return lambda W, X, A, B: a @ b.T
