"""Kinds of matrix that people have, most of them far from noise.

Each is square, with elements of about unit size, and its rows are lines along k: it serves as W, or
as the transpose of X. None comes from a float32 product, whose bits would depend on the math mode.
"""

import dataclasses
import functools
import math
import zlib
from collections.abc import Callable

import torch
from torch import Tensor

# Of a pair of kinds: from the scale of `scaled` to that of `unit`.
FACTORS = (1, 8, 64)


@dataclasses.dataclass(frozen=True)
class Source:
    """Seeded draws, square unless a shape is given."""

    size: int
    generator: torch.Generator

    @classmethod
    def seeded(cls, size: int, name: str, seed: int, device: torch.device) -> "Source":
        key = zlib.crc32(f"{size} {name} {seed}".encode())
        return cls(size, torch.Generator(device).manual_seed(key))

    @property
    def device(self) -> torch.device:
        return self.generator.device

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape or [self.size] * 2, generator=self.generator, device=self.device)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape or [self.size] * 2, generator=self.generator, device=self.device)

    def indices(self) -> Tensor:
        return torch.arange(self.size, device=self.device)

    def permutation(self) -> Tensor:
        return torch.randperm(self.size, generator=self.generator, device=self.device)


def quantise(lines: Tensor, levels: int) -> Tensor:
    """Symmetric, with one step for each line. `levels` is odd."""
    greatest: Tensor = torch.linalg.vector_norm(lines, math.inf, 1, keepdim=True)
    step = greatest.clamp_min(1e-30) / (levels // 2)
    return (lines / step).round_().mul_(step)


def quantise_affine(lines: Tensor, levels: int) -> Tensor:
    low, high = lines.aminmax(dim=1, keepdim=True)
    step = (high - low).clamp_min(1e-30) / (levels - 1)
    return torch.addcmul(low, (lines - low).div_(step).round_(), step)


def tile(lines: Tensor, period: int) -> Tensor:
    size = lines.shape[1]
    return lines[:, :period].repeat(1, -(-size // period))[:, :size].contiguous()


def centre(lines: Tensor) -> Tensor:
    return lines - lines.mean(1, keepdim=True)


def smooth(lines: Tensor, width: int) -> Tensor:
    """A moving sum, over √width."""
    sums = lines.cumsum(1)
    sums[:, width:] -= sums[:, :-width].clone()
    return sums.div_(math.sqrt(width))


def splice(first: Tensor, second: Tensor, share: float) -> Tensor:
    """That share of each line is from `first`, and the rest from `second`."""
    cut = int(first.shape[1] * share)
    return torch.cat([first[:, :cut], second[:, cut:]], 1)


def mirror(lines: Tensor, sign: int) -> Tensor:
    return splice(lines, lines.flip(1).mul_(sign), 0.5)


def _nf4(source: Source) -> Tensor:
    """QLoRA's format: 16 quantiles of the normal distribution, scaled for each block of 64."""
    halves = [torch.special.ndtri(torch.linspace(0.5, 0.9677, count)) for count in (8, 9)]
    levels = torch.cat([-halves[0][1:].flip(0), halves[1]]).to(source.device)
    levels /= levels.max()
    blocks = source.normal(source.size, -(-source.size // 64), 64)
    scales = blocks.abs().amax(2, keepdim=True)
    codes = torch.bucketize(blocks / scales, (levels[1:] + levels[:-1]) / 2)
    return (levels[codes] * scales).flatten(1)[:, : source.size]


def _periodic(period: int, source: Source) -> Tensor:
    """With a mean of zero, so that a sum against a constant stays small."""
    return centre(source.normal(source.size, period))[:, source.indices() % period]


def _dct(source: Source) -> Tensor:
    index = source.indices().double()
    return (torch.outer(index, index + 0.5) * (math.pi / source.size)).cos().float() * math.sqrt(2)


def _hadamard(source: Source) -> Tensor:
    """Sylvester's, cut to size."""
    index = source.indices().int()
    parity = index[:, None] & index
    for shift in (16, 8, 4, 2, 1):
        parity ^= parity >> shift
    return 1 - 2 * (parity & 1).float()


def _orthogonal(source: Source) -> Tensor:
    """Hartley transforms between random signs: as dense as a QR factor, and much cheaper."""
    lines = torch.eye(source.size, device=source.device) * math.sqrt(source.size)
    for _ in range(3):
        spectrum = torch.fft.fft(lines * source.normal(source.size).sign(), norm="ortho")
        lines = spectrum.real - spectrum.imag
    return lines


def _position_codes(source: Source) -> Tensor:
    index = source.indices()
    rates = 1e4 ** (-(index // 2 * 2) / source.size)
    return (index[:, None] * rates + index % 2 * (math.pi / 2)).sin()


def _low_rank(source: Source) -> Tensor:
    left, right = source.normal(source.size, 4), source.normal(4, source.size)
    return (left.double() @ right.double()).float() / 2


def _offsets(source: Source) -> Tensor:
    """Of each element from the diagonal."""
    return source.indices() - source.indices()[:, None]


def _heavy_tails(source: Source) -> Tensor:
    lines = source.normal()
    return lines * lines.abs().exp() / 6


def _massive_channels(source: Source) -> Tensor:
    lines = source.normal()
    lines[:, ::100] *= 200
    return lines


def _half_noise(rest: str, source: Source) -> Tensor:
    return splice(source.normal(), KINDS[rest](source), 0.5)


KINDS: dict[str, Callable[[Source], Tensor]] = {
    "normal": lambda s: s.normal(),
    "uniform": lambda s: s.uniform(),
    "offset": lambda s: s.normal() / 8 + 1,
    "bf16": lambda s: s.normal().bfloat16().float(),
    "int8": lambda s: quantise(s.normal(), 255),
    "int8_affine": lambda s: quantise_affine(s.normal(), 256),
    "int4": lambda s: quantise(s.normal(), 15),
    "int4_affine": lambda s: quantise_affine(s.normal(), 16),
    "nf4": _nf4,
    "ternary": lambda s: s.normal().round().clamp(-1, 1) * (0.5 + s.uniform(s.size, 1)),
    "signs": lambda s: s.normal().sign(),
    "mask": lambda s: (s.uniform() < 0.5).float(),
    "ones": lambda s: torch.ones(s.size, s.size, device=s.device),
    "constant": lambda s: s.normal(s.size, 1).repeat(1, s.size),
    "one_hot": lambda s: (s.permutation()[:, None] == s.indices()).float(),
    "sparse": lambda s: s.normal() * (s.uniform() < 0.05) * 4,
    "relu": lambda s: s.normal().relu(),
    "gelu": lambda s: torch.nn.functional.gelu(s.normal() - 1),
    "softmax": lambda s: (2 * s.normal()).softmax(1) * (s.size / 8),
    **{f"period{period}": functools.partial(_periodic, period) for period in (2, 3, 7, 64)},
    "repeated_noise": lambda s: tile(s.normal(), s.size // 8 + 1),
    "dct": _dct,
    "hadamard": _hadamard,
    "orthogonal": _orthogonal,
    "position_codes": _position_codes,
    "walk": lambda s: s.normal().cumsum(1) * math.sqrt(2 / s.size),
    "smooth": lambda s: smooth(s.normal(), 32),
    "sorted": lambda s: s.normal().sort(1).values,
    "low_rank": _low_rank,
    "toeplitz": lambda s: s.normal(2 * s.size)[_offsets(s) + s.size],
    "triangular": lambda s: s.normal().tril(),
    "banded": lambda s: s.normal() * (_offsets(s).abs() <= 32) * 4,
    "heavy_tails": _heavy_tails,
    "massive_channels": _massive_channels,
    "spikes": lambda s: s.normal() * torch.where(s.uniform() < 3 / s.size, 100, 1),
    "half_constant": functools.partial(_half_noise, "constant"),
    "half_periodic": functools.partial(_half_noise, "period3"),
    "mirrored": lambda s: mirror(s.normal(), 1),
    "antisymmetric": lambda s: mirror(s.normal(), -1),
}


@functools.lru_cache(maxsize=2 * len(KINDS))
def pooled(kind: str, size: int, seed: int, device: torch.device) -> Tensor:
    """Kept for later cases, since some kinds cost more than a product. Never change it in place."""
    return KINDS[kind](Source.seeded(size, kind, seed, device)).contiguous()


def weight_scale(size: int) -> float:
    """The power of two nearest to 1/√size, which leaves a kind's significands as they are."""
    return 2.0 ** -round(math.log2(size) / 2)


def transposed(lines: Tensor) -> Tensor:
    """A copy, even of a 1×1 matrix."""
    return lines.t().clone(memory_format=torch.contiguous_format)


def is_pair(name: str) -> bool:
    w_kind, _, x_kind = name.partition("*")
    return w_kind in KINDS and x_kind in KINDS


def draw_pair(name: str, size: int, seed: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """W and X of `KIND*KIND`, at the scale of `scaled`. Two of one kind are different draws."""
    w_kind, x_kind = name.split("*")
    W = pooled(w_kind, size, 2 * seed, device) * weight_scale(size)
    return W, transposed(pooled(x_kind, size, 2 * seed + 1, device))
