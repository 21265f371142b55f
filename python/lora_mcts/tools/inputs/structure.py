"""Structure that breaks an estimate of rounding error made for random inputs.

A pattern reshapes a draw of the `scaled` family in place. Its terms stay near that family's size,
or a few stand out by at most 64, so that one of FACTORS brings it onto a plan's approximate path.
"""

import dataclasses
import functools
import math
from collections.abc import Callable

import torch

FACTORS = (1 / 64, 1 / 16, 1 / 4, 1, 4, 64)
_OUTLIER = 64.0


@dataclasses.dataclass(frozen=True)
class Draw:
    W: torch.Tensor
    X: torch.Tensor
    A: torch.Tensor
    B: torch.Tensor
    generator: torch.Generator

    @property
    def size(self) -> int:
        return len(self.X)

    def uniform(self, *shape: int) -> torch.Tensor:
        return torch.rand(shape, generator=self.generator, device=self.W.device)

    def few(self, count: int = 3) -> torch.Tensor:
        """Indices of rows or columns. So few leave most tiles of the output alone."""
        return torch.randperm(self.size, generator=self.generator, device=self.W.device)[:count]


def _positive(draw: Draw) -> None:
    draw.W.abs_()
    draw.X.abs_()


def _constant(draw: Draw) -> None:
    """Each output sums one term over and over, so its rounding errors share their sign."""
    draw.W.copy_((0.5 + draw.uniform(draw.size, 1)) / math.sqrt(draw.size))
    draw.X.copy_(0.5 + draw.uniform(1, draw.size))


def _cancel(terms: Callable[[Draw], None], turn_at: Callable[[int], int], draw: Draw) -> None:
    """Sums grow up to the turn, and then fall back to about zero. The rest of k stays random.

    They fall faster than they rose: taking the same terms away again would undo their rounding too.
    """
    turn = min(turn_at(draw.size), draw.size // 2)
    fall = max(1, turn * 3 // 4)
    end = turn + fall
    rest = draw.W[:, end:].clone(), draw.X[end:].clone()
    terms(draw)
    draw.W[:, turn:end] *= -turn / fall
    draw.W[:, end:], draw.X[end:] = rest


# The second of cuBLAS's three or four chains starts at its share of k, rounded up to 4.
_TURNS: dict[str, Callable[[int], int]] = {
    "half": lambda size: size // 2,
    "third": lambda size: 4 * math.ceil(size / 12),
    "quarter": lambda size: 4 * math.ceil(size / 16),
    "odd": lambda size: size * 2 // 5 | 1,
}


def _pairs(stride: int, gain: float, draw: Draw) -> None:
    """Neighbours that cancel within one step of a tensor core, where no running sum shows them."""
    first, second = slice(0, draw.size - 1, stride), slice(1, draw.size, stride)
    draw.W[:, first] *= gain
    draw.W[:, second] = -draw.W[:, first]
    draw.X[second] = draw.X[first]


def _late_pattern(draw: Draw) -> None:
    """Once random terms have lifted the sums, two tiny ones take turns and round alike."""
    half = draw.size // 2
    draw.X[half:] = 0.1 * (0.5 + draw.uniform(1, draw.size))
    draw.W[:, half:] = 0.01 * (0.5 + draw.uniform(draw.size, 1)) / math.sqrt(draw.size)
    draw.W[:, half::2] *= -0.3


def _in_few_rows(pattern: Callable[[Draw], None], draw: Draw) -> None:
    """No cell then overflows, so the exact kernel cannot hide an estimate that is too low."""
    before = draw.W.clone()
    pattern(draw)
    before[::16] = draw.W[::16]
    draw.W.copy_(before)


def _outlier_rows(draw: Draw) -> None:
    draw.W[draw.few()] *= _OUTLIER


def _outlier_columns(draw: Draw) -> None:
    draw.X[:, draw.few()] *= _OUTLIER


def _channels(w_gain: float, x_gain: float, draw: Draw) -> None:
    channels = draw.few()
    draw.W[:, channels] *= w_gain
    draw.X[channels] *= x_gain


def _heavy_tails(draw: Draw) -> None:
    """Pareto tails of index 3. The greatest element is four times what it was."""
    for matrix in (draw.W, draw.X):
        greatest = matrix.abs().max()
        matrix.mul_((1 - draw.uniform(*matrix.shape)).pow_(-1 / 3))
        matrix.mul_(4 * greatest / matrix.abs().max())


def _extreme(w_gain: float, x_gain: float, draw: Draw) -> None:
    draw.W.mul_(w_gain)
    draw.A.mul_(w_gain)
    draw.X.mul_(x_gain)


def _graded(draw: Draw) -> None:
    """Every row of W and column of X has a scale of its own."""
    draw.W.mul_(torch.exp2(-40 * draw.uniform(draw.size, 1) ** 4))
    draw.X.mul_(torch.exp2(-40 * draw.uniform(1, draw.size) ** 4))


def _sparse(draw: Draw) -> None:
    for matrix in (draw.W, draw.X):
        matrix.mul_(draw.uniform(*matrix.shape) < 0.05)
    draw.W[draw.few()] = 0
    draw.X[:, draw.few()] = 0


def _zero_b(draw: Draw) -> None:
    draw.B.zero_()


def _overflow(draw: Draw) -> None:
    draw.W[draw.few()] *= 1e30
    draw.X[:, draw.few()] *= 1e12


def _non_finite(value: float, names: str, draw: Draw) -> None:
    for name in names:
        matrix = getattr(draw, name)
        # The last element too, where a kernel's padding could spread it.
        matrix[draw.few(1), 0] = value
        matrix[-1, -1] = -value


PATTERNS: dict[str, Callable[[Draw], None]] = {
    **{
        f"cancel_{kind}_{turn}": functools.partial(_cancel, terms, turn_at)
        for kind, terms in (("random", _positive), ("constant", _constant))
        for turn, turn_at in _TURNS.items()
    },
    "cancel_in_few_rows": functools.partial(
        _in_few_rows, functools.partial(_cancel, _constant, _TURNS["quarter"])
    ),
    "late_pattern": _late_pattern,
    "large_pairs": functools.partial(_pairs, 64, _OUTLIER),
    "all_pairs": functools.partial(_pairs, 2, 1),
    "outlier_rows": _outlier_rows,
    "outlier_columns": _outlier_columns,
    "channels": functools.partial(_channels, _OUTLIER, 1),
    "balanced_channels": functools.partial(_channels, _OUTLIER, 1 / _OUTLIER),
    "extreme_channels": functools.partial(_channels, 1e7, 1e-7),
    "heavy_tails": _heavy_tails,
    "tiny_w": functools.partial(_extreme, 1e-30, 1e28),
    "huge_w": functools.partial(_extreme, 1e30, 1e-30),
    "subnormal_w": functools.partial(_extreme, 1e-37, 1e36),
    "graded": _graded,
    "constant": _constant,
    "sparse": _sparse,
    "zero_b": _zero_b,
    "overflow": _overflow,
    "inf": functools.partial(_non_finite, math.inf, "WX"),
    "nan": functools.partial(_non_finite, math.nan, "WX"),
    "inf_a": functools.partial(_non_finite, math.inf, "A"),
}


def _massive_channels(draw: Draw) -> None:
    draw.X[::100] *= 200


def _large(draw: Draw) -> None:
    draw.W.mul_(1e4)
    draw.X.mul_(1e4)


def _exponential_tails(draw: Draw) -> None:
    for matrix in (draw.W, draw.X):
        matrix.mul_(matrix.abs().exp_())


# These reshape a draw of `unit`. They leave many outputs flagged, and so test a plan's speed.
STRESSES: dict[str, Callable[[Draw], None]] = {
    "unit_zero_b": _zero_b,
    "unit_massive_channels": _massive_channels,
    "unit_large": _large,
    "unit_heavy_tails": _exponential_tails,
}
