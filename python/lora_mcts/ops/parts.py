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

    def forward(self, whole_rows: bool = True) -> list[Part | None]:
        return [self._project(self.masked, whole_rows, transposed=False), self._up(masked=False)]

    def backward(self, whole_rows: bool = True) -> list[Part | None]:
        return [
            self._gradient(transposed=False, masked=self.masked),
            self._gradient(transposed=True, masked=False),
            dropout(self.dtype) if self.masked else None,
            self._project(False, whole_rows, transposed=True),
            self._up(self.masked),
        ]

    def _project(self, masked: bool, whole_rows: bool, transposed: bool) -> Part | None:
        if masked or self.float32:
            trace = self._split_k("a=k, b=k", masked, by_columns=False)
            return Part("project", self.dtype, trace, False, masked, self.float32)
        if not whole_rows or self.rank > 16:
            return None  # The library is faster.
        return Part("project", self.dtype, _by_whole_rows(transposed), transposed)

    def _gradient(self, transposed: bool, masked: bool) -> Part:
        trace = self._split_k("a=m, b=n", masked, by_columns=not transposed)
        return Part("gradient", self.dtype, trace, transposed, masked, self.float32)

    def _up(self, masked: bool) -> Part | None:
        return Part("up", self.dtype, _UP, False, masked, True) if self.float32 else None

    def _split_k(self, tiles: str, masked: bool, by_columns: bool) -> str:
        if self.float32:
            gemm = _by_fma(tiles, masked)
        else:
            gemm = _on_tensor_cores(self.rank, tiles, masked)
        block, warp = ("m=128, n=1", "m=32, n=1") if by_columns else ("m=8, n=16", "m=2, n=16")
        return (
            f"fuse(skinny); {gemm}; peel_edges(skinny); unroll(skinny); "
            f"tile_blocks(skinny_sum, {block}); tile_warps(skinny_sum, {warp})"
        )


def suits_whole_rows(tokens: int, features: int) -> bool:
    """A few long rows keep too few SMs busy, which costs more than the library's slower call."""
    return features <= max(4 * tokens, 8192)


def _by_whole_rows(transposed: bool) -> str:
    """One launch, which the host makes in less than half the time of the library's."""
    along, n = ("n", 16) if transposed else ("k", 8)
    return (
        f"fuse(skinny); tile_blocks(skinny, m=16, n=16); tile_warps(skinny, m=16, n={n}); "
        f"{_through_ring(f'a=k, b={along}', k=256, stages=4, masked=False)}; "
        "prefetch(skinny); peel_edges(skinny); unroll(skinny)"
    )


def _on_tensor_cores(rank: int, tiles: str, masked: bool) -> str:
    """A warp takes all of the rank, so that each element's mask is made once."""
    n = max(16, 1 << (rank - 1).bit_length())
    # `blocks` is how many Hopper's 132 SMs hold at once. A mask needs many warps to hide behind.
    k, blocks = (64, 528) if n > 16 else (64, 924) if masked else (128, 396)
    return (
        f"tile_split_k(skinny, m=64, n={n}, slices=16, blocks={blocks}); "
        f"tile_warps(skinny, m=16, n={n}); {_through_ring(tiles, k, stages=3, masked=masked)}"
    )


def _through_ring(tiles: str, k: int, stages: int, masked: bool) -> str:
    """Padded in place of swizzled, the same tiles take up to twice as long on Hopper."""
    return (
        f"tensor_cores(skinny); tile_reduction(skinny, k={k}); stage_shared(skinny, {tiles}); "
        f"stage_registers(skinny); {'fuse_operand(skinny); ' if masked else ''}"
        "vectorize(skinny, global=straight); load_matrices(skinny); swizzle(skinny, a=4, b=4); "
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
