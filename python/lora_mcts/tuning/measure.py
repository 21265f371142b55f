"""How a kernel or a layer is judged: by its time, and by its error against float64."""

import contextlib
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from lora_mcts.ops.shape import FEW_TOKENS

MAX_ERROR_RATIO = 1.5

_WARM_UP_CALLS = 3


@contextlib.contextmanager
def undisturbed(device: torch.device) -> Iterator[None]:
    """Apart from the caller's autocast and grad modes, with the same random numbers each time."""
    on_gpu = device.type == "cuda"
    with (
        torch.cuda.device(device if on_gpu else -1),
        torch.random.fork_rng([device] if on_gpu else []),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
    ):
        seed(device)
        yield


def seed(device: torch.device) -> None:
    """Unlike torch.manual_seed, it leaves other GPUs alone."""
    torch.default_generator.manual_seed(0)
    if device.type == "cuda":
        torch.cuda.manual_seed(0)


def draw_weights(
    in_features: int, out_features: int, rank: int, scale: float, device: torch.device
) -> tuple[Tensor, Tensor, Tensor]:
    """W, A and B in float32. They keep x's size, and the adapter's term is half the base's."""
    return (
        torch.randn(out_features, in_features, device=device) / math.sqrt(in_features),
        torch.randn(rank, in_features, device=device) / math.sqrt(in_features),
        torch.randn(out_features, rank, device=device) / (2 * math.sqrt(rank) * (scale or 1)),
    )


def race(
    calls: Sequence[Callable[[], object]],
    device: torch.device,
    rounds: int = 15,
    before: Callable[[], object] = lambda: None,
) -> list[float]:
    """Each call's median milliseconds from an idle stream, and so with its host's work.

    They take turns, since a GPU at its power limit favours whoever goes first. `before` is
    queued ahead of each, and is not timed.
    """
    for call in list(calls) * _WARM_UP_CALLS:
        call()
    clock = _gpu_ms if device.type == "cuda" else _cpu_ms
    times: list[list[float]] = [[] for _ in calls]
    turns = list(zip(calls, times, strict=True))
    for _ in range(rounds):
        for call, own in turns:
            own.append(clock(call, before))
        turns.reverse()
    return [statistics.median(own) for own in times]


def error_ratio(ours: Tensor, theirs: Tensor, exact: Tensor) -> float:
    """Of the errors' Euclidean norms. Infinite if ours is not finite."""
    our_error, their_error = (float((each.double() - exact).norm()) for each in (ours, theirs))
    if our_error == 0:
        return 0.0
    return our_error / their_error if their_error > 0 and our_error < math.inf else math.inf


def least_tokens(tokens: int, wins: Callable[[int], bool]) -> int:
    """Halves a number of tokens that is known to win, for as long as it still does."""
    while tokens // 2 > FEW_TOKENS and wins(tokens // 2):
        tokens //= 2
    return tokens


def _gpu_ms(call: Callable[[], object], before: Callable[[], object]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    stream = torch.cuda.current_stream()
    end.record(stream)  # An event is made when it is first recorded, which is not to be timed.
    torch.cuda.synchronize()
    before()
    start.record(stream)
    call()
    end.record(stream)
    end.synchronize()
    return float(start.elapsed_time(end))


def _cpu_ms(call: Callable[[], object], before: Callable[[], object]) -> float:
    before()
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e3
