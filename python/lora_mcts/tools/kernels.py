"""Where a call's time goes, by PyTorch's profiler."""

import collections
import statistics
import warnings

import torch
from torch.profiler import ProfilerActivity, profile

from lora_mcts.tools.grader import TIMED_CALLS, WARM_UP_CALLS, Forward
from lora_mcts.tools.inputs.problem import Inputs


def kernel_times(forward: Forward, inputs: Inputs) -> dict[str, float]:
    """Each kernel's median milliseconds under the grader's protocol, in the order of launch.

    On CPU tensors, PyTorch's operators stand for kernels.
    """
    on_gpu = inputs.W.is_cuda
    for _ in range(WARM_UP_CALLS):
        forward(*inputs)
    activity = ProfilerActivity.CUDA if on_gpu else ProfilerActivity.CPU
    warnings.filterwarnings("ignore", ".*Profiler clears events")  # There is only one cycle.
    with profile(activities=[activity]) as records:
        for _ in range(TIMED_CALLS):
            forward(*inputs)
            if on_gpu:
                torch.cuda.synchronize()
    times = collections.defaultdict(list)
    for event in records.events() or ():
        if event.device_type.name == activity.name:
            name = event.name.removeprefix("void ").replace("(anonymous namespace)::", "")
            times[name.partition("(")[0]].append(event.time_range.elapsed_us() / 1e3)
    return {name: statistics.median(each) for name, each in times.items()}
