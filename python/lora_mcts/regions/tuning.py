"""Makes a region's kernel: a search, and then a trial beside PyTorch's calls."""

import functools
import json
import math
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from lora_mcts.native import cache, host, store, toolchain
from lora_mcts.ops import kernels
from lora_mcts.ops.shape import FEW_TOKENS, token_class
from lora_mcts.regions.region import FAMILIES, Region, Sizes
from lora_mcts.tuning import kernel_trial, measure, search
from lora_mcts.tuning.kernel_trial import Trial

# Up to so many multiplications, launching a plan's kernels takes as long as the library's GEMM.
_LITTLE_WORK = 1 << 30

_LEAST_DEPTH = 32  # A line of packed words.

# Those of a problem file.
_GREATEST_SIZE = 1 << 20
_MOST_ELEMENTS = 1 << 30

# The operator's own dispatch is not timed.
_LEAST_SPEEDUP = 1.05

# An epilogue costs a little whatever the schedule.
_NEARLY = 0.9

SEARCH_FLAGS = ("--no-library", "--counters", "none")
_PROGRAM = "region.ir"

_INACCURATE = Trial(0.0, math.inf, "no kernel that was tried comes near enough to PyTorch's error")


def why_hopeless(region: Region) -> str:
    """Why no search is worth its time, if none is."""
    m, n, k, items = region.sizes
    if max(region.sizes) > _GREATEST_SIZE or items * max(m * n, m * k, k * n) > _MOST_ELEMENTS:
        return "a size is above 2^20, or a matrix above 2^30 elements"
    if math.prod(region.sizes) <= _LITTLE_WORK:
        return "it is too small to repay a kernel's launches"
    if min(m, n) <= FEW_TOKENS or k < _LEAST_DEPTH:
        return "it is bound by memory"
    if region.dtype != torch.float32 and not region.epilogue:
        return "in 16 bits only an epilogue can gain, and it has none"
    return ""


def folder_of(region: Region) -> Path:
    size = token_class(region.sizes[region.varying])
    return toolchain.platform_folder(region.device) / region.name / str(size)


def tune(region: Region, seconds: float, each_second: Callable[[], object]) -> None:
    """Afterwards the cache has it."""
    folder = folder_of(region)
    host.module()  # If it cannot be built, no search is worth its time.
    with cache.locked(folder):
        if kernels.read(folder):  # Another process has made it meanwhile.
            return
        flags = problem_flags(region, folder)
        size = region.sizes[region.varying]
        journal = search.latest_journal(region.device, f"{region.gemm_name}-*/{folder.name}")
        if journal and _adopt_winner(region, journal.parents[1], flags, folder):
            return
        flags += SEARCH_FLAGS
        torch.cuda.empty_cache()  # The search measures in a process of its own.
        try:
            source = search.run(flags, region.device, journal, seconds, folder, each_second)
        except toolchain.TuningError:
            if not _all_were_inaccurate(folder / "search" / "journal.jsonl"):
                raise
            # Another search would end alike. Its problem stands in the place of a library.
            kernel_trial.publish(
                region.name, cache.add(folder / _PROGRAM, folder), size, lambda _: _INACCURATE
            )
            return
        library, try_at = _build(region, source)
        kernel_trial.publish(region.name, library, size, try_at)


def problem_flags(region: Region, folder: Path) -> list[str]:
    """For mcts_cli. It writes the file that they name."""
    store.write_file(folder / _PROGRAM, region.problem().encode())
    mode = ["--mode", region.precision] if region.dtype == torch.float32 else []
    return ["--program", str(folder / _PROGRAM), *mode]


def _adopt_winner(region: Region, searched: Path, flags: list[str], folder: Path) -> bool:
    """Publishes the schedule of a region with another epilogue, if it gains about as much here."""
    theirs = kernels.read(searched)
    if theirs is None or theirs.rejection:
        return False
    try:
        source = search.replay(flags, f"@{searched / 'plan.cu'}", region.device, folder / "plan.cu")
        library, try_at = _build(region, source)
    except toolchain.TuningError:
        return False
    size = region.sizes[region.varying]
    if try_at(size).rejection or try_at(size).speedup < _NEARLY * theirs.speedup:
        return False
    kernel_trial.publish(region.name, library, size, try_at)
    return True


def _build(region: Region, source: Path) -> tuple[Path, Callable[[int], Trial]]:
    """The plan's library in the cache, and its trial at any value of the varying size."""
    library = cache.add(toolchain.compile_plan(source, region.device), source.parent)
    kernel = load(region, library)
    return library, functools.cache(lambda size: _try_kernel(kernel, region, region.sizes_at(size)))


def _all_were_inaccurate(journal: Path) -> bool:
    try:
        verdicts = {json.loads(line)["verdict"] for line in journal.read_bytes().splitlines()}
    except (OSError, ValueError):
        return False
    return verdicts - {"dead_end", "merged"} == {"wrong", "ended"}


def load(region: Region, library: Path) -> host.RegionKernel:
    spans = [*region.extras, region.result]
    return host.load_region_kernel(
        library, region.device, region.dtype, region.batched, region.by_columns, spans
    )


def _try_kernel(kernel: host.RegionKernel, region: Region, sizes: Sizes) -> Trial:
    if unmet := kernel.unmet(sizes):
        return Trial(0.0, math.inf, f"the kernel needs {unmet}")
    with measure.undisturbed(region.device):
        checked = [sizes]
        # The error beside the library's depends on k, so the longest that is served is tried too.
        longest = region.sizes_at(kernels.MOST_TIMES_THE_TOKENS * region.sizes[region.varying])
        if sizes == region.sizes and longest[2] > sizes[2] and kernel.unmet(longest) is None:
            checked.append(longest)
        draws = (region.draw(each, family) for each in checked for family in FAMILIES)
        ratio = max(_error_ratio(kernel, region, inputs) for inputs in draws)
        inputs = region.draw(sizes, FAMILIES[0])

        # No more than Inductor has to do: the library's GEMM, and a pass over Y for any epilogue.
        def least_of_inductor() -> None:
            product = region.product(inputs)
            if region.reduction:
                region.reduction(product)
            elif region.epilogue:
                product.neg_()

        theirs, ours = measure.race([least_of_inductor, lambda: kernel.run(inputs)], region.device)
    rejection = ""
    if ratio > measure.MAX_ERROR_RATIO:
        rejection = f"the kernel has {ratio:.3g} times PyTorch's error"
    elif theirs < _LEAST_SPEEDUP * ours:
        rejection = f"the kernel has {theirs / ours:.2f} of the library's speed"
    return Trial(theirs / ours, ratio, rejection)


def _error_ratio(kernel: host.RegionKernel, region: Region, inputs: list[Tensor]) -> float:
    exact = region.by_pytorch([each.double() for each in inputs])
    return measure.error_ratio(kernel.run(inputs), region.by_pytorch(inputs), exact)
