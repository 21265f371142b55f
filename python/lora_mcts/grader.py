"""The grader's two measurements: whether a result passes, and how long a call takes."""

import dataclasses
import math
import statistics
import time
from collections.abc import Callable

import torch

from lora_mcts.problem import Inputs

RTOL = 1e-4
ATOL = 1e-4
WARM_UP_CALLS = 10
TIMED_CALLS = 50

Forward = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


@dataclasses.dataclass(frozen=True)
class Verdict:
    correct: bool
    bit_identical: bool = False
    max_abs_err: float = math.nan
    rel_l2_err: float = math.nan
    fault: str = ""  # Why it is not correct.


def judge(result: object, expected: torch.Tensor) -> Verdict:
    if not isinstance(result, torch.Tensor):
        return Verdict(False, fault=f"returned a {type(result).__name__}, not a tensor")
    if _describe(result) != _describe(expected):
        return Verdict(False, fault=f"returned {_describe(result)}, not {_describe(expected)}")
    if torch.equal(result, expected):
        # Equal values can still differ in the sign of a zero.
        same_bits = torch.equal(result.view(torch.int32), expected.view(torch.int32))
        return Verdict(True, same_bits, 0.0, 0.0)
    failing = int(torch.isclose(result, expected, rtol=RTOL, atol=ATOL).logical_not().sum())
    error = result - expected
    return Verdict(
        correct=failing == 0,
        max_abs_err=float(error.abs().max()),
        rel_l2_err=float(error.norm() / expected.norm()),
        fault=f"{failing} of {expected.numel()} elements fail allclose" if failing else "",
    )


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
