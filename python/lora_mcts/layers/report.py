"""The table that `accelerate` returns."""

import dataclasses

from lora_mcts.layers.kind import Kind
from lora_mcts.layers.verdict import Verdict
from lora_mcts.tuning.table import format_columns, format_ratio


@dataclasses.dataclass(frozen=True)
class Row:
    layers: tuple[str, ...]  # Their names in the model.
    swapped: bool
    reason: str  # Why they were left; if they were swapped, why a kernel goes unused.
    kind: Kind | None = None
    verdict: Verdict | None = None


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    rows: tuple[Row, ...]

    @property
    def swapped(self) -> list[str]:
        return [name for row in self.rows if row.swapped for name in row.layers]

    def __repr__(self) -> str:
        head = ["layers", "shape", "tokens", "forward", "with backward", "error", "outcome"]
        table = format_columns([head, *map(_cells, self.rows)])
        total = sum(len(row.layers) for row in self.rows)
        return f"{table}\n{len(self.swapped)} of {total} LoRA layers are swapped."


def _cells(row: Row) -> list[str]:
    endings = dict.fromkeys(name.rpartition(".")[2] for name in row.layers)
    cells = [f"{len(row.layers)} × {', '.join(endings)}", str(row.kind or "-")]
    if verdict := row.verdict:
        ratios = (verdict.forward_speedup, verdict.step_speedup, verdict.error_ratio)
        cells += [str(verdict.tokens), *map(format_ratio, ratios)]
    else:
        cells += ["-"] * 4
    outcome = "swapped" if row.swapped else "left"
    if verdict and verdict.least_tokens:
        outcome += f", from {verdict.least_tokens} tokens"
    return [*cells, f"{outcome}: {row.reason}" if row.reason else outcome]
