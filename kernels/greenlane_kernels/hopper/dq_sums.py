"""The steps before and after the Hopper backward kernel.

dq is summed in float32, in pieces of 64 rows by 64 columns. A piece is stored in the order of the registers
that hold it, so that the kernel writes it without bank conflicts; `finish` puts it back in rows.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from greenlane_kernels.launch import Strided, launch, strided
from greenlane_kernels.portable.tiles import load_rows, row_starts

BLOCK = tl.constexpr(64)


def prepare(d_out: Tensor, out: Tensor, lse: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Zeroed sums; `lse` and `delta` side by side for each block of queries; and `delta` by itself."""
    batch, heads, q_len, dim = out.shape
    blocks = batch * heads * triton.cdiv(q_len, BLOCK.value)
    sums, statistics = lse.new_empty((blocks, BLOCK.value * dim)), lse.new_empty((blocks, 2, BLOCK.value))
    delta = torch.empty_like(lse)
    launch(
        _prepare, out.device, blocks, strided(d_out), strided(out), lse, sums, statistics, delta,
        heads, q_len, dim, num_warps=8,
    )  # fmt: skip
    return sums, statistics, delta


def finish(sums: Tensor, q: Tensor, scale: float) -> Tensor:
    dq = q.new_empty(q.shape)
    launch(_finish, q.device, len(sums), sums, dq, float(scale), *q.shape[2:])
    return dq


@triton.jit(do_not_specialize=["heads", "q_len"])
def _prepare(
    d_out: Strided, out: Strided, lse: tl.tensor, sums: tl.tensor, statistics: tl.tensor, delta: tl.tensor,
    heads: tl.tensor, q_len: tl.tensor, DIM: tl.constexpr,
) -> None:  # fmt: skip
    index = tl.program_id(0)
    blocks = tl.cdiv(q_len, BLOCK)
    plane = index // blocks
    queries = index % blocks * BLOCK + tl.arange(0, BLOCK)
    valid = queries < q_len
    slots = plane.to(tl.int64) * q_len + queries
    do_tile = load_rows(row_starts(d_out, plane // heads, plane % heads, queries), valid, DIM, DIM)
    out_tile = load_rows(row_starts(out, plane // heads, plane % heads, queries), valid, DIM, DIM)
    # Rows past the end get an infinite denominator, and so weights of zero.
    row_lse = tl.load(lse + slots, mask=valid, other=float("inf"))
    tl.store(sums + index.to(tl.int64) * BLOCK * DIM + tl.arange(0, BLOCK * DIM), 0.0)
    row_delta = tl.sum(out_tile.to(tl.float32) * do_tile.to(tl.float32), 1)
    tl.store(delta + slots, row_delta, mask=valid)
    pair = statistics + index.to(tl.int64) * 2 * BLOCK + tl.arange(0, BLOCK)
    tl.store(pair, row_lse)
    tl.store(pair + BLOCK, row_delta)


@triton.jit(do_not_specialize=["q_len"])
def _finish(sums: tl.tensor, dq: tl.tensor, scale: tl.tensor, q_len: tl.tensor, DIM: tl.constexpr) -> None:
    index = tl.program_id(0)
    blocks = tl.cdiv(q_len, BLOCK)
    stored = tl.load(sums + index.to(tl.int64) * BLOCK * DIM + tl.arange(0, BLOCK * DIM))
    # Stored by group of 8 columns, warp, row of 8, pair of columns, half of the warp's rows, column.
    stored = tl.reshape((stored * scale).to(dq.dtype.element_ty), (DIM // 8, 4, 8, 4, 2, 2))
    tile = tl.reshape(tl.permute(stored, (1, 4, 2, 0, 3, 5)), (BLOCK, DIM))
    queries = index % blocks * BLOCK + tl.arange(0, BLOCK)
    slots = (index // blocks).to(tl.int64) * q_len + queries
    tl.store(dq + slots[:, None] * DIM + tl.arange(0, DIM)[None, :], tile, mask=(queries < q_len)[:, None])
