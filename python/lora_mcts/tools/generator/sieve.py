"""Why a composed problem would teach nothing, or would give a benchmark away."""

import dataclasses
import difflib
import math
from collections.abc import Iterable

import torch

from lora_mcts.regions import tuning
from lora_mcts.regions.region import FAMILIES, Region

_MOST_WORK = 1 << 37  # Multiplications. Beyond it, a trial's time goes into the reference.
_SAMPLE = 48  # Rows and columns. The depth stays, since the sums' size depends on it.
_EXTREMES = 2  # The greatest of all sums is at most about so many times the sample's.

_NEAR_SIZE = 1.5
_NEAR_EPILOGUE = 0.9
_TELLING_OPERATIONS = 4  # A shorter epilogue is anybody's.


def why_dropped(region: Region, benchmarks: Iterable[Region]) -> str:
    if tuning.why_hopeless(region):
        return "it is too small, or has nothing to gain"
    if math.prod(region.sizes) > _MOST_WORK:
        return "it is too large"
    if any(_is_like(region, other) for other in benchmarks):
        return "it is too like a benchmark"
    return _why_unfit_output(region)


def _is_like(region: Region, other: Region) -> bool:
    """Sizes alone decide most of a schedule."""
    ratios = (max(pair) / min(pair) for pair in zip(region.sizes, other.sizes, strict=True))
    if region.dtype == other.dtype and max(ratios) <= _NEAR_SIZE:
        return True
    ours, theirs = _operations(region), _operations(other)
    likeness = difflib.SequenceMatcher(a=ours, b=theirs, autojunk=False).ratio()
    return len(ours) >= _TELLING_OPERATIONS and likeness >= _NEAR_EPILOGUE


def _operations(region: Region) -> list[object]:
    names: list[object] = [each.target.overloadpacket for each in region.epilogue]
    return names + [region.reduction] * (region.reduction is not None)


def _why_unfit_output(region: Region) -> str:
    """A wrong kernel could pass the check of any such output."""
    _, _, k, items = region.sizes
    sample = dataclasses.replace(region, sizes=(_SAMPLE, _SAMPLE, k, min(items, 2)))
    for family in FAMILIES:
        with torch.random.fork_rng(devices=()):
            torch.manual_seed(0)
            inputs, others = (sample.draw(sample.sizes, family) for _ in range(2))
        found = sample.by_pytorch(inputs).double()
        exact = sample.by_pytorch([each.double() for each in inputs])
        with_extremes = sample.by_pytorch([_EXTREMES * inputs[0], *inputs[1:]])
        if not (found.isfinite().all() and with_extremes.isfinite().all()):
            return "its output is not finite"
        with_other_product = sample.by_pytorch([*others[:2], *inputs[2:]]).double()
        signal = (found - with_other_product).norm()
        if signal == 0:
            return "its output does not depend on the product"
        if (found - exact).norm() > signal / 4:
            return "its output is random: mostly rounding errors"
    return ""
