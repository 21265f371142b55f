"""The benchmark's Triton contender: `W X` as three TF32 products, the rest by PyTorch."""

import torch
import triton
import triton.language as tl

_TILE = 128
_DEPTH = 32
_BAND = 8  # Rows of tiles that are walked together, for L2.


@triton.jit
def _product(
    w: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    m: int,
    n: int,
    k: tl.constexpr,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
    BAND: tl.constexpr,
) -> None:
    down, across = tl.cdiv(m, TILE), tl.cdiv(n, TILE)
    block = tl.program_id(0)
    tile_row, tile_col = tl.swizzle2d(block // across, block % across, down, across, BAND)
    rows = (tile_row * TILE + tl.arange(0, TILE))[:, None]
    cols = (tile_col * TILE + tl.arange(0, TILE))[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for first in range(0, k, DEPTH):
        terms = first + tl.arange(0, DEPTH)
        a = tl.load(w + rows * k + terms[None, :], (rows < m) & (terms[None, :] < k), 0.0)
        b = tl.load(x + terms[:, None] * n + cols, (terms[:, None] < k) & (cols < n), 0.0)
        total = tl.dot(a, b, total, input_precision="tf32x3")
    tl.store(y + rows * n + cols, total, (rows < m) & (cols < n))


def forward(W: torch.Tensor, X: torch.Tensor, A: torch.Tensor, B: torch.Tensor) -> torch.Tensor:
    (m, k), n = W.shape, X.shape[1]
    Y = W.new_empty(m, n)
    blocks = triton.cdiv(m, _TILE) * triton.cdiv(n, _TILE)
    _product[(blocks,)](W, X, Y, m, n, k, _TILE, _DEPTH, _BAND, num_warps=8, num_stages=3)
    return Y.addmm_(A, B.transpose(0, 1).contiguous() @ X)
