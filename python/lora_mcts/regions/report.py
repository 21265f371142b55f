"""What became of each matmul of a compiled model."""

import collections
import dataclasses
import inspect
import traceback
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import CodeType

import torch
from torch import nn

from lora_mcts import UserError
from lora_mcts.tuning.table import format_columns, format_ratio

_Place = tuple[str, str, int]  # Of a function. It holds for Dynamo's rewritten copies too.


@dataclasses.dataclass(frozen=True)
class Row:
    region: str
    backward: bool
    reason: str  # Why it is left to Inductor; empty if a tuned kernel serves it.
    speedup: float | None = None  # Over the library's GEMM, and a pass over Y for an epilogue.
    error_ratio: float | None = None  # Its error against float64, over that of PyTorch's calls.
    folder: Path | None = None
    count: int = 1


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    rows: tuple[Row, ...]

    @property
    def share(self) -> str:
        """Of the matmuls that have tuned kernels."""
        served = sum(row.count for row in self.rows if not row.reason)
        return f"{served} of {sum(row.count for row in self.rows)}"

    def __repr__(self) -> str:
        if not self.rows:
            return "No matmul has been compiled for it. That happens at its first call."
        head = [
            "m×n×k",
            "count",
            "pass",
            "speedup",
            "error",
            "outcome",
            "plan.cu and search/report.html",
        ]
        table = format_columns([head, *map(_cells, self.rows)])
        return f"{table}\n{self.share} matmuls have tuned kernels."


def _cells(row: Row) -> list[str]:
    return [
        row.region,
        str(row.count),
        "backward" if row.backward else "forward",
        *map(format_ratio, (row.speedup, row.error_ratio)),
        f"left: {row.reason}" if row.reason else "tuned",
        str(row.folder or "-"),
    ]


@dataclasses.dataclass(frozen=True)
class _Graph:
    places: frozenset[_Place]
    parameters: frozenset[torch.Size]
    rows: list[Row]


_graphs: list[_Graph] = []


def start_graph(traced: Sequence[CodeType], example_inputs: Iterable[object]) -> list[Row]:
    """The list for the rows of a graph that Dynamo has just traced."""
    # The graph is its first function's, unless that only passes its arguments on.
    if traced and not traced[0].co_flags & inspect.CO_VARARGS:
        traced = traced[:1]
    # After a graph break, the function that it belongs to is further up the stack.
    callers = (frame.f_code for frame, _ in traceback.walk_stack(None))
    parameters = (each.shape for each in example_inputs if isinstance(each, nn.Parameter))
    _graphs.append(_Graph(frozenset(map(_place, [*traced, *callers])), frozenset(parameters), []))
    return _graphs[-1].rows


def _place(code: CodeType) -> _Place:
    return code.co_filename, code.co_name, code.co_firstlineno


def explain(compiled: Callable[..., object]) -> Report:
    """The matmuls of every graph that the backend has compiled for a module or a function.

    Dynamo keeps graphs by their code and shapes, so models that agree in those share a report.
    """
    original = getattr(compiled, "_orig_mod", compiled)
    function = original.forward if isinstance(original, nn.Module) else original
    if (code := getattr(inspect.unwrap(function), "__code__", None)) is None:
        raise UserError(f"explain takes a compiled module or function, not {type(compiled)}")
    graphs = [graph for graph in _graphs if _place(code) in graph.places]
    if isinstance(original, nn.Module):
        shapes = {each.shape for each in original.parameters()}
        graphs = [graph for graph in graphs if graph.parameters <= shapes]
    counts = collections.Counter(row for graph in graphs for row in graph.rows)
    return Report(tuple(dataclasses.replace(row, count=count) for row, count in counts.items()))
