"""Checks and times KernelBench problems under the lora_mcts backend, beside torch.compile's own.

A problem is a Python file with Model, get_init_inputs and get_inputs, and is run as it stands.
Those that the results file has for this GPU are not run again, so a run may be cut short.
Exits with 0 if all pass, 1 if not, and 2 if they could not be tried.
"""

import argparse
import copy
import dataclasses
import functools
import json
import re
import runpy
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lora_mcts import UserError
from lora_mcts.native import cache
from lora_mcts.regions.report import explain
from lora_mcts.tools import command
from lora_mcts.tuning import measure, search
from lora_mcts.tuning.table import format_columns, format_ratio

# KernelBench's protocol.
_CHECKS = 5
_TOLERANCE = 1e-4
BYTES_THAT_CLEAR_L2 = 256 << 20


@dataclasses.dataclass(frozen=True)
class _Result:
    key: str  # Of the problem's text, the device, PyTorch and the flags.
    problem: str
    failure: str
    ms: Sequence[float] = ()  # Eager, Inductor and ours.
    peak_mib: Sequence[float] = ()
    tuned: str = ""

    @property
    def speedup(self) -> float:
        return self.ms[1] / self.ms[2]


def main(argv: Sequence[str] | None = None) -> int:
    def run() -> bool:
        flags = _parser().parse_args(argv)
        device, name = command.measuring_device(flags.device)
        paths = problem_files(flags.problems)
        command.require_writable(flags.results)
        known = _read_results(flags.results)
        results = []
        for path in paths:
            settings = (flags.budget, flags.rounds, flags.move_sums)
            key = cache.digest((path.read_bytes(), name, torch.__version__, settings))
            if key not in known:
                known[key] = _benchmark(key, path, device, flags)
                with flags.results.open("a") as file:
                    print(json.dumps(dataclasses.asdict(known[key])), file=file)
            results.append(known[key])
            print(*_cells(known[key]), sep="  ", flush=True)
        print(f"\n{_table(results)}")
        return not any(result.failure for result in results)

    return command.exit_status(run)


def _parser() -> argparse.ArgumentParser:
    parser = command.PlainParser(__doc__)
    add = parser.add_argument
    add("problems", nargs="+", type=Path, help="files, or folders of them")
    add("--results", type=Path, default="kernelbench.jsonl", help="is added to, a line a problem")
    add("--budget", type=search.parse_budget, default="20s", help="for each new region")
    add("--rounds", type=command.parse_size, default=100, help="timed calls of each contender")
    add("--move-sums", action="store_true", help="give the backend that option")
    add("--device", choices=("cuda", "cpu"), default="cuda", help="the CPU has no kernels")
    return parser


def problem_files(given: Sequence[Path]) -> list[Path]:
    def by_number(path: Path) -> list[str]:
        return [part.zfill(8) for part in re.split(r"(\d+)", str(path))]

    files = []
    for path in given:
        found = [path] if path.is_file() else sorted(path.rglob("*.py"), key=by_number)
        if not found:
            raise UserError(f"{path} is neither a problem's file nor a folder of them")
        files += found
    return list(dict.fromkeys(files))


def read_problem(path: Path) -> dict[str, Any]:
    problem = runpy.run_path(str(path))
    if missing := {"Model", "get_init_inputs", "get_inputs"} - problem.keys():
        raise UserError(f"{path} is no problem: it lacks {', '.join(sorted(missing))}")
    return problem


def _read_results(path: Path) -> dict[str, _Result]:
    lines = path.read_bytes().splitlines() if path.exists() else []
    try:
        results = [_Result(**json.loads(line)) for line in lines if line.strip()]
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is not a file of this benchmark's results: {error}") from error
    return {result.key: result for result in results}


def _benchmark(key: str, path: Path, device: torch.device, flags: argparse.Namespace) -> _Result:
    name = f"{path.resolve().parent.name}/{path.stem}"
    problem = read_problem(path)

    def draw(seed: int) -> list[Any]:
        torch.manual_seed(seed)
        with device:
            return list(problem["get_inputs"]())

    torch.compiler.reset()
    torch.manual_seed(0)
    with device:
        model = problem["Model"](*problem["get_init_inputs"]()).to(device)
    inputs = draw(0)
    # A model that draws random numbers is compiled to draw the same as eager does.
    options: dict[str, Any] = {"fallback_random": not torch.equal(model(*inputs), model(*inputs))}
    own = {"budget": flags.budget, "move_sums": flags.move_sums}
    ours = torch.compile(model, backend="lora_mcts", options=options | own)
    inductor = torch.compile(model, options=options)
    failure = ""
    for seed in range(1, 1 + _CHECKS):
        inputs = draw(seed)
        found, expected = _seeded(ours, inputs), _seeded(model, inputs)
        if found.shape != expected.shape:
            return _Result(key, name, f"its shape is {tuple(found.shape)}")
        if not _is_close(found, expected):
            failure = failure or _describe_miss(found, expected, model, inductor, inputs)
        del found, expected

    calls = [functools.partial(each, *inputs) for each in (model, inductor, ours)]
    cache_lines = torch.empty(BYTES_THAT_CLEAR_L2, dtype=torch.uint8, device=device)
    ms = measure.race(calls, device, flags.rounds, before=cache_lines.zero_)
    peaks = [_peak_mib(call, device) for call in calls]
    return _Result(key, name, failure, ms, peaks, explain(ours).share)


def _seeded(contender: Callable[..., Any], inputs: Sequence[Any]) -> Tensor:
    torch.manual_seed(0)
    result: Tensor = contender(*inputs)
    return result


def _is_close(found: Tensor, expected: Tensor) -> bool:
    return torch.allclose(found, expected, _TOLERANCE, _TOLERANCE)


def _describe_miss(
    found: Tensor,
    expected: Tensor,
    model: torch.nn.Module,
    inductor: Callable[..., Any],
    inputs: Sequence[Any],
) -> str:
    """Where a result cancels, eager's own error may exceed the tolerance. This shows if it does."""
    wide = [x.double() if torch.is_tensor(x) and x.is_floating_point() else x for x in inputs]
    exact = _seeded(copy.deepcopy(model).double(), wide)

    def misses(result: Tensor, reference: Tensor) -> int:
        return int((~result.double().isclose(reference.double(), _TOLERANCE, _TOLERANCE)).sum())

    return (
        f"{misses(found, expected)} of {found.numel()} are off, by up to"
        f" {float((found - expected).abs().max()):.2g}, and"
        f" {misses(_seeded(inductor, inputs), expected)} of Inductor's."
        f" Against float64, {misses(found, exact)} are off and {misses(expected, exact)} of"
        f" eager's, and the error is {measure.error_ratio(found, expected, exact):.2g} of eager's"
    )


def _peak_mib(call: Callable[[], object], device: torch.device) -> float:
    if device.type != "cuda":
        return 0.0
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


def _cells(result: _Result) -> list[str]:
    verdict = f"FAILS: {result.failure}" if result.failure else "passes"
    if not result.ms:
        return [result.problem, *["-"] * 7, verdict]
    eager, _, ours = result.peak_mib
    times = (f"{ms:.3f}" for ms in result.ms)
    figures = [*times, format_ratio(result.speedup), f"{eager:.0f}", f"{ours:.0f}"]
    return [result.problem, *figures, result.tuned, verdict]


def _table(results: Sequence[_Result]) -> str:
    head = [
        "problem",
        "eager ms",
        "Inductor ms",
        "ours ms",
        "over Inductor",
        "eager MiB",
        "ours MiB",
        "matmuls tuned",
        "check",
    ]
    speedups = [result.speedup for result in results if not result.failure]
    summary = f"{len(speedups)} of {len(results)} pass."
    if speedups:
        summary += (
            f" Over those, the geometric mean is {statistics.geometric_mean(speedups):.3f}×,"
            f" and the least {min(speedups):.3f}×."
        )
    return f"{format_columns([head, *map(_cells, results)])}\n{summary}"


if __name__ == "__main__":
    raise SystemExit(main())
