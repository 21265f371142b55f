"""The benchmark's Triton contender: `W X` as three TF32 products, the rest by PyTorch."""

import torch
import triton
import triton.language as tl

_ROWS, _COLS, _DEPTH = 128, 64, 32  # Of a block's tile.
_WARPS = 4


@triton.jit
def _product(
    w: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    m: tl.constexpr,
    n: tl.constexpr,
    k: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    down, across = tl.cdiv(m, ROWS), tl.cdiv(n, COLS)
    block = tl.program_id(0)
    # Bands of eight rows of tiles, for L2.
    tile_row, tile_col = tl.swizzle2d(block // across, block % across, down, across, 8)
    rows = (tile_row * ROWS + tl.arange(0, ROWS))[:, None]
    cols = (tile_col * COLS + tl.arange(0, COLS))[None, :]
    terms = tl.arange(0, DEPTH)
    # Lines past the edge wrap round, so only a partial last tile of k needs a mask.
    a = w + rows % m * k + terms[None, :]
    b = x + terms[:, None] * n + cols % n
    total = tl.zeros((ROWS, COLS), tl.float32)
    for _ in range(k // DEPTH):
        total = tl.dot(tl.load(a), tl.load(b), total, input_precision="tf32x3")
        a += DEPTH
        b += DEPTH * n
    if k % DEPTH != 0:
        left = terms < k % DEPTH
        last_a, last_b = tl.load(a, left[None, :], 0.0), tl.load(b, left[:, None], 0.0)
        total = tl.dot(last_a, last_b, total, input_precision="tf32x3")
    tl.store(y + rows * n + cols, total, (rows < m) & (cols < n))


def forward(W: torch.Tensor, X: torch.Tensor, A: torch.Tensor, B: torch.Tensor) -> torch.Tensor:
    (m, k), n = W.shape, X.shape[1]
    Y = W.new_empty(m, n)
    blocks = triton.cdiv(m, _ROWS) * triton.cdiv(n, _COLS)
    _product[(blocks,)](W, X, Y, m, n, k, _ROWS, _COLS, _DEPTH, num_warps=_WARPS, num_stages=3)
    return Y.addmm_(A, B.transpose(0, 1).contiguous() @ X)
