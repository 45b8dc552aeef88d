"""Addressing, masking and the end of a softmax, shared by the kernels."""

import triton
import triton.language as tl

from greenlane_kernels.launch import Strided

LOG2_E = tl.constexpr(1.4426950408889634)
# A running maximum starts here and not at -inf, so that a row with no keys never computes inf - inf.
LOWEST = tl.constexpr(-1e30)


def padded_dim(dim: int) -> int:
    return max(16, 1 << (dim - 1).bit_length())


@triton.jit
def row_starts(x: Strided, batch: tl.tensor, head: tl.tensor, rows: tl.tensor) -> tl.tensor:
    return x.start + batch.to(tl.int64) * x.batch + head.to(tl.int64) * x.head + rows.to(tl.int64) * x.row


@triton.jit
def load_rows(starts: tl.tensor, valid: tl.tensor, DIM: tl.constexpr, BLOCK_D: tl.constexpr) -> tl.tensor:
    columns = tl.arange(0, BLOCK_D)[None, :]
    return tl.load(starts[:, None] + columns, mask=valid[:, None] & (columns < DIM), other=0.0)


@triton.jit
def store_rows(starts: tl.tensor, valid: tl.tensor, tile: tl.tensor, DIM: tl.constexpr) -> None:
    columns = tl.arange(0, tile.shape[1])[None, :]
    tl.store(starts[:, None] + columns, tile, mask=valid[:, None] & (columns < DIM))


@triton.jit
def blocks_in_reach(
    first: tl.tensor, last: tl.tensor, low: tl.tensor, high: tl.tensor, length: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The range of blocks that holds positions `first + low` to `last + high` of `length`."""
    begin = tl.maximum(first + low, 0) // BLOCK
    end = (tl.maximum(tl.minimum(last + high + 1, length), 0) + BLOCK - 1) // BLOCK
    return begin, tl.maximum(begin, end)


@triton.jit
def visible(
    queries: tl.tensor, keys: tl.tensor, low: tl.tensor, high: tl.tensor, k_len: tl.tensor
) -> tl.tensor:
    return (keys >= queries + low) & (keys <= tl.minimum(queries + high, k_len - 1))


@triton.jit
def normaliser(peak: tl.tensor, total: tl.tensor, offset: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """What to multiply a row's weighted sum by, and its `lse`, once the offset joins the denominator."""
    top = tl.maximum(peak, offset * LOG2_E)
    shrink = tl.exp2(peak - top)
    total = total * shrink + tl.exp2(offset * LOG2_E - top)
    return tl.where(total == 0, 0.0, shrink / total), top + tl.log2(total)
