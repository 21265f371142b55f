"""The parts of a layer (ir/problem/adapter.h) whose kernels are made from a trace, with no search.

Most only stream x or y, so one schedule serves every shape.
"""

from typing import NamedTuple

import torch

from lora_mcts.ops.shape import DTYPE_NAMES

GREATEST_RANK = 128  # Beyond it the GEMMs are no longer skinny, and cuBLAS has the better tiles.

_UP = (
    "tile_blocks(up, m=32, n=128); tile_warps(up, m=4, n=128); tile_threads(up, m=4, n=4); "
    "tile_reduction(up, k=16); stage_shared(up, a=m); stage_registers(up); "
    "vectorize(up, global=straight); pad(up, a=4); unroll(up)"
)


class Part(NamedTuple):
    name: str
    dtype: torch.dtype
    trace: str
    transposed: bool = False
    masked: bool = False
    float32: bool = False  # Of A, B and T, beside a 16-bit x.

    @property
    def flags(self) -> list[str]:
        """Its plan takes the sizes from each call."""
        flags = ["--adapter", self.name, "--dtype", DTYPE_NAMES[self.dtype]]
        flags += ["--in-features", "4096", "--out-features", "4096"]
        flags += ["--layout", "transposed" if self.transposed else "linear"]
        flags += ["--float32-adapters"] * (self.float32 and self.name != "up")
        return flags + ["--dropout"] * (self.masked and self.name != "dropout")


def serves(dtype: torch.dtype, in_features: int, out_features: int, rank: int) -> bool:
    """Whether the adapters of such a base have kernels."""
    aligned = in_features % 8 == 0 and out_features % 8 == 0
    return aligned and dtype.itemsize == 2 and 0 < rank <= GREATEST_RANK


class Adapters(NamedTuple):
    """What decides a layer's parts. Each direction lists them as native/layer.h takes them."""

    dtype: torch.dtype  # The base's.
    rank: int
    masked: bool
    float32: bool

    def forward(self) -> list[Part | None]:
        return [self._project(self.masked), self._up(masked=False)]

    def backward(self) -> list[Part | None]:
        return [
            self._gradient(transposed=False, masked=self.masked),
            self._gradient(transposed=True, masked=False),
            dropout(self.dtype) if self.masked else None,
            self._project(masked=False),
            self._up(self.masked),
        ]

    def _project(self, masked: bool) -> Part | None:
        if not masked and not self.float32:
            return None  # The library is faster.
        trace = self._skinny("a=k, b=k", _Waves(64, 3, 792), masked, by_columns=False)
        return Part("project", self.dtype, trace, False, masked, self.float32)

    def _gradient(self, transposed: bool, masked: bool) -> Part:
        waves = _Waves(64, 4, 528) if masked else _Waves(128, 4, 264)
        trace = self._skinny("a=m, b=n", waves, masked, by_columns=not transposed)
        return Part("gradient", self.dtype, trace, transposed, masked, self.float32)

    def _up(self, masked: bool) -> Part | None:
        return Part("up", self.dtype, _UP, False, masked, True) if self.float32 else None

    def _skinny(self, tiles: str, waves: "_Waves", masked: bool, by_columns: bool) -> str:
        if self.float32:
            gemm = _by_fma(tiles, masked)
        else:
            gemm = _on_tensor_cores(self.rank, tiles, waves, masked)
        block, warp = ("m=128, n=1", "m=32, n=1") if by_columns else ("m=8, n=16", "m=2, n=16")
        return (
            f"fuse(skinny); {gemm}; peel_edges(skinny); unroll(skinny); "
            f"tile_blocks(skinny_sum, {block}); tile_warps(skinny_sum, {warp})"
        )


class _Waves(NamedTuple):
    """A block's rows and stages, and how many such blocks Hopper's 132 SMs hold at once."""

    rows: int
    stages: int
    blocks: int


def _on_tensor_cores(rank: int, tiles: str, waves: _Waves, masked: bool) -> str:
    """A warp takes whole rows, so that each element's mask is made once."""
    n = max(16, 1 << (rank - 1).bit_length())
    m, stages, blocks = waves if n <= 32 else _Waves(64, 3, 528)
    return (
        f"tile_split_k(skinny, m={m}, n={n}, slices=16, blocks={blocks}); "
        f"tile_warps(skinny, m=16, n={n}); tensor_cores(skinny); tile_reduction(skinny, k=64); "
        f"stage_shared(skinny, {tiles}); stage_registers(skinny); "
        f"{'fuse_operand(skinny); ' if masked else ''}"
        "vectorize(skinny, global=straight); load_matrices(skinny); pad(skinny, a=4, b=4); "
        f"pipeline(skinny, stages={stages})"
    )


def _by_fma(tiles: str, masked: bool) -> str:
    """No tensor core keeps float32's precision. Padded lines along k would not fit on sm_75."""
    layout = "swizzle" if tiles.startswith("a=k") else "pad"
    return (
        "tile_split_k(skinny, m=256, n=16, slices=16, blocks=396); "
        "tile_warps(skinny, m=64, n=16); tile_threads(skinny, m=4, n=8); "
        f"tile_reduction(skinny, k=32); stage_shared(skinny, {tiles}); "
        f"stage_registers(skinny, k=16); {'fuse_operand(skinny); ' if masked else ''}"
        f"vectorize(skinny, global=straight); {layout}(skinny, a=4, b=4); "
        "pipeline(skinny, stages=3)"
    )


def dropout(dtype: torch.dtype) -> Part:
    trace = "tile_blocks(mask, m=16, n=256); tile_warps(mask, m=16, n=64); vectorize(mask)"
    return Part("dropout", dtype, trace, masked=True)


def dequantise(dtype: torch.dtype, twice: bool) -> Part:
    """A thread loads four words before it stores the first one's 16 bytes."""
    trace = (
        "tile_blocks(dequantise, m=1024, n=8); tile_warps(dequantise, m=128, n=8); "
        "vectorize(dequantise)"
    )
    return Part("dequantise-twice" if twice else "dequantise", dtype, trace)
