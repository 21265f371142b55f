"""The grader's two measurements: whether a result passes, and how long a call takes."""

import dataclasses
import math
import statistics
import time
from collections.abc import Callable

import torch

from lora_mcts.tools.inputs.problem import Inputs

WARM_UP_CALLS = 10
TIMED_CALLS = 50

Forward = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


@dataclasses.dataclass(frozen=True)
class Tolerance:
    """With both zero, only the reference's own bits pass."""

    rtol: float
    atol: float


GRADERS_TOLERANCE = Tolerance(rtol=1e-4, atol=1e-4)
EXACT = Tolerance(rtol=0, atol=0)


@dataclasses.dataclass(frozen=True)
class Verdict:
    correct: bool
    bit_identical: bool = False
    max_abs_err: float = math.nan
    rel_l2_err: float = math.nan
    tolerance_share: float = math.nan  # The worst element's error over what it is allowed.
    fault: str = ""  # Why it is not correct.


def judge(
    result: object, expected: torch.Tensor, tolerance: Tolerance = GRADERS_TOLERANCE
) -> Verdict:
    """A right result is non-finite just where `expected` is, and passes allclose elsewhere."""
    if not isinstance(result, torch.Tensor):
        return Verdict(False, fault=f"returned a {type(result).__name__}, not a tensor")
    if _describe(result) != _describe(expected):
        return Verdict(False, fault=f"returned {_describe(result)}, not {_describe(expected)}")
    same = result.view(torch.int32) == expected.view(torch.int32)
    if same.all():
        return Verdict(True, True, 0.0, 0.0, 0.0)
    if verdict := _clear_pass(result, expected, tolerance):
        return verdict

    # An element that is rightly non-finite counts as a right zero, and wrongly finite as infinite.
    finite = expected.isfinite()
    if not finite.all():
        same |= result.isnan() & expected.isnan()
        result = result.where(finite, torch.where(result.isfinite(), math.inf, 0.0))
        expected = expected.where(finite, 0.0)
    error = (result - expected).abs_().nan_to_num_(nan=math.inf, posinf=math.inf)
    allowed = expected.abs().mul_(tolerance.rtol).add_(tolerance.atol)
    failing = int((~same if tolerance == EXACT else error > allowed).sum())
    complaint = "differ from the reference" if tolerance == EXACT else "fail allclose"
    return Verdict(
        correct=failing == 0,
        bit_identical=bool(same.all()),
        max_abs_err=float(error.max()),
        rel_l2_err=float(error.norm() / expected.norm()),
        tolerance_share=float((error / allowed).nan_to_num_(nan=0.0, posinf=math.inf).max()),
        fault=f"{failing} of {expected.numel()} elements {complaint}" if failing else "",
    )


def _clear_pass(
    result: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance
) -> Verdict | None:
    """The usual case of a sweep, finite and within the tolerance, in few passes and one read."""
    error = result - expected
    allowed = expected.abs().mul_(tolerance.rtol).add_(tolerance.atol)
    greatest = [torch.linalg.vector_norm(each, math.inf) for each in (error, error / allowed)]
    max_abs, share, rel_l2 = torch.stack([*greatest, error.norm() / expected.norm()]).tolist()
    return Verdict(True, False, max_abs, rel_l2, share) if share < 1 else None


def median_ms(forward: Forward, inputs: Inputs) -> float:
    for _ in range(WARM_UP_CALLS):
        forward(*inputs)
    time_call = _time_on_cpu
    if inputs.W.is_cuda:
        torch.cuda.synchronize()
        time_call = _time_on_gpu
    return statistics.median(time_call(forward, inputs) for _ in range(TIMED_CALLS))


def _describe(tensor: torch.Tensor) -> str:
    return f"{tensor.dtype} of shape {tuple(tensor.shape)} on {tensor.device}"


def _time_on_gpu(forward: Forward, inputs: Inputs) -> float:
    start = torch.cuda.Event(enable_timing=True)
    end = torch.cuda.Event(enable_timing=True)
    start.record()
    forward(*inputs)
    end.record()
    torch.cuda.synchronize()
    return float(start.elapsed_time(end))


def _time_on_cpu(forward: Forward, inputs: Inputs) -> float:
    start = time.perf_counter()
    forward(*inputs)
    return (time.perf_counter() - start) * 1e3
