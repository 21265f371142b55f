"""Gives our search, Helion's tuner and Inductor's max-autotune the same generated problems.

Ours and Helion's have the budget. Inductor's has no limit. Each result is checked against float64,
and timed as a CUDA graph, so that no host's work counts. It needs a GPU, and Helion.
Exits with 0 if ours is accurate and the fastest on all, 1 if not, and 2 if they could not be tried.
"""

import argparse
import dataclasses
import importlib.util
import itertools
import os
import runpy
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from lora_mcts import UserError
from lora_mcts.native import host, toolchain
from lora_mcts.regions import tuning
from lora_mcts.regions.region import FAMILIES, Region
from lora_mcts.tools import command
from lora_mcts.tools.generator import compose
from lora_mcts.tools.kernelbench import BYTES_THAT_CLEAR_L2
from lora_mcts.tools.tuners import helion_kernel
from lora_mcts.tuning import measure, search
from lora_mcts.tuning.table import format_columns

_MOST_DRAWS = 1000

Call = Callable[..., Tensor]


def main(argv: Sequence[str] | None = None) -> int:
    def run() -> bool:
        flags = _parser().parse_args(argv)
        regions = [region_of(path, flags.seed) for path in flags.problems]
        device, _ = command.measuring_device("cuda")
        if importlib.util.find_spec("helion") is None:
            raise UserError("Helion is missing: pip install helion")
        host.module()  # It is built once for a machine, and is no part of a search.
        with tempfile.TemporaryDirectory() as caches:
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = caches  # Helion's too. All start cold.
            wins = [_race(dataclasses.replace(each, device=device), flags) for each in regions]
        return all(wins)

    return command.exit_status(run)


def _parser() -> argparse.ArgumentParser:
    parser = command.PlainParser(__doc__)
    add = parser.add_argument
    add("problems", nargs="+", type=Path, help="files of generate_problems.py, with no reduction")
    add("--seed", type=int, default=0, help="the one that they were generated with")
    add("--budget", type=search.parse_budget, default="30s", help="for each problem and tuner")
    add("--rounds", type=command.parse_size, default=100, help="timed calls of each result")
    return parser


def region_of(path: Path, seed: int) -> Region:
    """The other tuners take PyTorch's calls, which only the generator has."""
    words = path.read_text(encoding="utf-8-sig", errors="replace").split()
    for region in itertools.islice(compose.regions(seed), _MOST_DRAWS):
        if words == compose.text_of(region).split():
            if region.reduction:
                raise UserError(f"{path} ends in a reduction, which the kernel for Helion lacks")
            return region
    raise UserError(f"{path} is none of the first {_MOST_DRAWS} problems of --seed {seed}")


def _ours(region: Region, seconds: float, folder: Path) -> Call:
    flags = [*tuning.problem_flags(region, folder), *tuning.SEARCH_FLAGS]
    source = search.run(flags, region.device, None, seconds, folder, lambda: None)
    kernel = tuning.load(region, toolchain.compile_plan(source, region.device))
    if unmet := kernel.unmet(region.sizes):  # Which also readies it for this GPU.
        raise UserError(f"our kernel for {region} needs {unmet}")
    return lambda *inputs: kernel.run(inputs)


def _helion(region: Region, seconds: float, folder: Path) -> Call:
    path = folder / "helion_region.py"
    path.write_text(helion_kernel.source_of(region, seconds), encoding="utf-8")
    kernel: Call = runpy.run_path(str(path))["kernel"]
    return kernel


def _inductor(region: Region, _seconds: float, _folder: Path) -> Call:
    inputs = region.draw(region.sizes, FAMILIES[0])
    graph = make_fx(lambda *inputs: region.by_pytorch(inputs))(*inputs)
    torch.compiler.reset()
    return torch.compile(graph, mode="max-autotune-no-cudagraphs", dynamic=False)


def _race(region: Region, flags: argparse.Namespace) -> bool:
    tuners = {"ours": _ours, "Helion": _helion, "Inductor": _inductor}
    inputs = region.draw(region.sizes, FAMILIES[0])
    calls, seconds = [], []
    with tempfile.TemporaryDirectory() as folder:
        for name, tune in tuners.items():
            start = time.monotonic()
            try:
                calls.append(tune(region, flags.budget, Path(folder)))
                calls[-1](*inputs)  # The others tune at their first call.
            except Exception as error:
                raise UserError(f"{name} fails on {region}: {error}") from error
            seconds.append(time.monotonic() - start)
        errors = _error_ratios(region, calls)
        graphs = [_captured(call, inputs) for call in calls]
        lines = torch.empty(BYTES_THAT_CLEAR_L2, dtype=torch.uint8, device=region.device)
        ms = measure.race(
            [each.replay for each in graphs], region.device, flags.rounds, lines.zero_
        )
    rows = [[str(region), "seconds to tune", "µs", "over ours", "error over PyTorch's"]]
    for name, took, own, ratio in zip(tuners, seconds, ms, errors, strict=True):
        rows.append([name, f"{took:.0f}", f"{1e3 * own:.1f}", f"{own / ms[0]:.3f}", f"{ratio:.2f}"])
    print(f"\n{format_columns(rows)}", flush=True)
    return errors[0] <= measure.MAX_ERROR_RATIO and ms[0] == min(ms)


def _error_ratios(region: Region, calls: Sequence[Call]) -> list[float]:
    """The worst of each, over the problem's distributions."""
    ratios = []
    for family in FAMILIES:
        inputs = region.draw(region.sizes, family)
        theirs = region.by_pytorch(inputs)
        exact = region.by_pytorch([each.double() for each in inputs])
        ratios.append([measure.error_ratio(call(*inputs), theirs, exact) for call in calls])
    return [max(each) for each in zip(*ratios, strict=True)]


def _captured(call: Call, inputs: Sequence[Tensor]) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call(*inputs)
    return graph
