"""Random compositions of ordinary operations, in search of inputs that beat an error estimate.

A seed gives a recipe, the same at every size and on every device. Carrying it out takes a few
passes over matrices from the catalogue's pool, and never waits for the GPU.
"""

import dataclasses
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from lora_mcts.tools.inputs import catalogue
from lora_mcts.tools.inputs.catalogue import Source

# So many consecutive seeds start from the same matrices of the pool.
_SEEDS_PER_POOL = 2000
_SHARES = (0.02, 0.1, 0.25, 1 / 3, 0.5, 0.75, 0.9, 0.98)


def _sort(key: Callable[[Tensor], Tensor], lines: Tensor, block: int, source: Source) -> Tensor:
    """Sorts runs of `block` in one line of 16, and repeats those: a full sort is too slow."""
    block = min(block, source.size)
    few = lines[::16].clone()
    runs = few[:, : source.size // block * block].unflatten(1, (-1, block))
    runs.copy_(runs.gather(2, key(runs).argsort(dim=2, stable=True)))
    return few[source.indices() // 16]


def _flip(lines: Tensor, run: float, source: Source) -> Tensor:
    """Changes sign after each run, given as a length or, below 1, as a share of k."""
    length = int(run) if run >= 1 else max(1, int(run * source.size))
    return lines * (1 - 2 * (source.indices() // length % 2)).float()


def _scale_channels(lines: Tensor, gain: float, source: Source) -> Tensor:
    return lines * torch.where(source.uniform(source.size) < 0.01, gain, 1.0)


def _window(lines: Tensor, share: float, source: Source) -> Tensor:
    start = source.uniform(1) * (1 - share)
    place = source.indices() / source.size - start
    return lines * ((place >= 0) & (place < share))


def _interleave(lines: Tensor, other: Tensor, run: int, source: Source) -> Tensor:
    return lines.where(source.indices() // run % 2 == 0, other)


def _in_few_lines(lines: Tensor, other: Tensor, stride: int, source: Source) -> Tensor:
    """Few enough that no tile goes to the exact kernel, which would hide a low estimate."""
    return lines.where(source.indices()[:, None] % stride == 0, other)


def _orthogonalise(lines: Tensor, rows: Tensor) -> Tensor:
    """Each line to the row of its own index."""
    energy = torch.linalg.vector_norm(rows, dim=1, keepdim=True).square().clamp_min(1e-30)
    return torch.addcmul(lines, rows, (lines * rows).sum(1, keepdim=True) / energy, value=-1)


def _normalise(lines: Tensor, rms: float = 1) -> Tensor:
    """To within √2 of `rms`. If that is a power of two, the significands stay as they are."""
    found = (torch.linalg.vector_norm(lines) / len(lines)).clamp_min(1e-15)
    return lines * (torch.exp2(-found.log2().round()) * rms)


@dataclasses.dataclass(frozen=True)
class Operation:
    """`apply` leaves its operands alone, since they may be the pool's."""

    apply: Callable[..., Tensor]
    settings: Sequence[Any] = (None,)


# (lines, setting, source)
_UNARY = {
    "quantise": Operation(lambda m, n, s: catalogue.quantise(m, n), (3, 7, 15, 255)),
    "quantise_affine": Operation(lambda m, n, s: catalogue.quantise_affine(m, n), (2, 4, 16, 256)),
    "bf16": Operation(lambda m, _, s: m.bfloat16().float()),
    "tile": Operation(
        lambda m, n, s: catalogue.tile(m, n), (1, 2, 3, 5, 8, 17, 24, 33, 64, 100, 257, 512, 1000)
    ),
    "hold": Operation(lambda m, n, s: m[:, s.indices() // n], (2, 3, 8, 30, 100)),
    "sort": Operation(lambda m, n, s: _sort(torch.positive, m, n, s), (8, 32, 128, 1024, 8192)),
    "sort_by_magnitude": Operation(lambda m, n, s: _sort(torch.abs, m, n, s), (64, 8192)),
    "shuffle": Operation(lambda m, _, s: m[:, s.permutation()]),
    "smooth": Operation(lambda m, n, s: catalogue.smooth(m, n), (2, 3, 8, 64, 512)),
    "difference": Operation(lambda m, n, s: m - m.roll(n, 1), (1, 2, 19, 64, 300)),
    "mirror": Operation(lambda m, sign, s: catalogue.mirror(m, sign), (1, -1)),
    "flip": Operation(_flip, (1, 2, 16, 32, 100, 0.125, 0.25, 0.5)),
    "centre": Operation(lambda m, _, s: catalogue.centre(m)),
    "shift": Operation(lambda m, by, s: m + by, (0.001, 0.03, 0.3, 3)),
    "abs": Operation(lambda m, _, s: m.abs()),
    "sign": Operation(lambda m, _, s: m.sign()),
    "relu": Operation(lambda m, _, s: m.relu()),
    "clip": Operation(lambda m, at, s: m.clamp(-at, at), (0.1, 0.7)),
    "scale_lines": Operation(lambda m, n, s: m * torch.exp2(-n * s.uniform(s.size, 1)), (1, 4, 12)),
    "scale_channels": Operation(_scale_channels, (8.0, 200.0, 1e4)),
    "fade": Operation(lambda m, n, s: m * torch.exp2(-n * s.indices() / s.size), (-8, 4, 12, 24)),
    "mask": Operation(lambda m, share, s: m * (s.uniform() < share), (0.01, 0.1, 0.5, 0.9)),
    "window": Operation(_window, _SHARES),
}

# (lines, other lines, setting, source)
_BINARY = {
    "add": Operation(lambda m, o, gain, s: m.add(o, alpha=gain), (1e-6, 1e-4, 0.01, 0.3, 1, 30)),
    "multiply": Operation(lambda m, o, _, s: m * o),
    "take_signs": Operation(lambda m, o, _, s: m.copysign(o)),
    "splice": Operation(lambda m, o, share, s: catalogue.splice(m, o, share), _SHARES),
    "splice_faint": Operation(lambda m, o, share, s: catalogue.splice(m, o / 300, share), _SHARES),
    "interleave": Operation(_interleave, (1, 4, 32, 128, 600)),
    "in_few_lines": Operation(_in_few_lines, (16, 64)),
}

# (W's rows, X's own lines, setting, source): X's columns.
_RELATIONS = {
    "transpose": Operation(lambda w, x, _, s: w),
    "sign": Operation(lambda w, x, _, s: w.sign()),
    "permuted_rows": Operation(lambda w, x, _, s: w[s.permutation()]),
    "rolled": Operation(lambda w, x, by, s: w.roll(by, 1), (1, 64)),
    "noisy_copy": Operation(lambda w, x, gain, s: w.add(x, alpha=gain), (1e-3, 0.1, 1, 4)),
    "same_signs": Operation(lambda w, x, _, s: x.copysign(w)),
    "partial_copy": Operation(lambda w, x, share, s: catalogue.splice(w, x, share), _SHARES),
    # Sums on the diagonal rise, and fall back.
    "flipped": Operation(lambda w, x, run, s: _flip(w, run, s), (1, 8, 16, 32, 100, 0.25, 0.5)),
    "flipped_signs": Operation(
        lambda w, x, run, s: _flip(x.copysign(w), run, s), (1, 8, 16, 32, 100, 0.25, 0.5)
    ),
    # Every term on the diagonal is ±1.
    "flipped_reciprocal": Operation(
        lambda w, x, run, s: _flip(w.reciprocal().clamp_(-64, 64), run, s), (1, 32, 0.5)
    ),
    "orthogonalised": Operation(lambda w, x, _, s: _orthogonalise(x, w)),
}


@dataclasses.dataclass(frozen=True)
class Step:
    name: str
    setting: Any = None
    other: "Lines | None" = None

    def __str__(self) -> str:
        setting = f"{self.setting:.3g}" if isinstance(self.setting, float) else self.setting
        arguments = ", ".join(str(each) for each in (self.other, setting) if each is not None)
        return f"{self.name}({arguments})"


@dataclasses.dataclass(frozen=True)
class Lines:
    kind: str
    steps: tuple[Step, ...] = ()

    def __str__(self) -> str:
        return ".".join(map(str, (self.kind, *self.steps)))

    def draw(self, source: Source, pool: int) -> Tensor:
        lines = catalogue.pooled(self.kind, source.size, pool, source.device)
        for step in self.steps:
            if step.other:
                other = step.other.draw(source, pool)
                lines = _BINARY[step.name].apply(lines, other, step.setting, source)
            else:
                lines = _UNARY[step.name].apply(lines, step.setting, source)
        return lines


@dataclasses.dataclass(frozen=True)
class Recipe:
    w: Lines
    x: Lines
    relation: Step | None  # How X depends on W. `inverse` takes an orthogonal W.
    low_rank: str
    gain: float  # 1 is the scale of `scaled`, and √d that of `unit`.

    def __str__(self) -> str:
        relation = f", then from W by {self.relation}" if self.relation else ""
        return (
            f"W = {self.w}; X = {self.x}{relation}; "
            f"low-rank term: {self.low_rank}; gain {self.gain:.3g}"
        )


def _choose_step(choices: random.Random, table: Mapping[str, Operation]) -> Step:
    name = choices.choice(list(table))
    return Step(name, choices.choice(table[name].settings))


def _choose_lines(choices: random.Random, most_steps: int) -> Lines:
    # Noise gets extra weight: what looks like it, and is not quite, is the likeliest to be trusted.
    kind = "normal" if choices.random() < 0.3 else choices.choice(list(catalogue.KINDS))
    steps = []
    for _ in range(choices.randint(0, most_steps)):
        if most_steps > 1 and choices.random() < 0.35:
            step = _choose_step(choices, _BINARY)
            steps.append(dataclasses.replace(step, other=_choose_lines(choices, 1)))
        else:
            steps.append(_choose_step(choices, _UNARY))
    return Lines(kind, tuple(steps))


def recipe(seed: int) -> Recipe:
    choices = random.Random(f"hunt {seed}")
    w, x = _choose_lines(choices, 3), _choose_lines(choices, 3)
    relation = None
    if (chance := choices.random()) < 0.02:
        w = x = Lines("orthogonal")
        relation = Step("inverse", choices.choice((0, 1, 4)))
    elif chance < 0.3:
        x, relation = _choose_lines(choices, 0), _choose_step(choices, _RELATIONS)
    (low_rank,) = choices.choices(("ordinary", "zero", "cancelling"), (9, 8, 3))
    exponent = choices.uniform(-2, 10)
    # A power of two keeps quantised values on their grid, and any other gain fills their low bits.
    gain = 2.0 ** (round(exponent) if choices.random() < 0.5 else exponent)
    return Recipe(w, x, relation, low_rank, gain)


def _operands(recipe: Recipe, source: Source, pool: int) -> tuple[Tensor, Tensor]:
    """W's rows and X's columns."""
    rows, relation = recipe.w.draw(source, 2 * pool), recipe.relation
    if relation and relation.name == "inverse":
        scales = torch.exp2(relation.setting * source.uniform(source.size))
        return rows * scales, rows / scales
    columns = recipe.x.draw(source, 2 * pool + 1)
    if relation:
        columns = _RELATIONS[relation.name].apply(rows, columns, relation.setting, source)
    return rows, columns


def draw(seed: int, rank: int, source: Source) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """W, X, A and B by the seed's recipe."""
    chosen, size = recipe(seed), source.size
    rows, columns = _operands(chosen, source, seed // _SEEDS_PER_POOL)
    W = _normalise(rows, chosen.gain * catalogue.weight_scale(size))
    X = catalogue.transposed(_normalise(columns))
    A = source.normal(size, rank) * (chosen.gain / rank**0.5)
    B = source.normal(size, rank) / size**0.5
    if chosen.low_rank == "zero":
        B.zero_()
    elif chosen.low_rank == "cancelling":
        # Each row of W is nearly a multiple of a column of B, which A takes away again.
        slots = torch.arange(rank, device=source.device)
        B = catalogue.transposed(W[slots * size // rank])
        slot, weights = source.indices() % rank, 0.5 + source.uniform(size, 1)
        W = B.t().contiguous()[slot].mul_(weights).add_(W, alpha=2**-10)
        A = -weights * (slot[:, None] == slots)
    return W, X, A, B
