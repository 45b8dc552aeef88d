"""The forward pass, for long queries and for decoding.

A program takes a block of rows and a share of the keys. Rows run over the query heads that share one
key head, so that a cache is read once. When rows are too few to fill the GPU, the keys are split.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from greenlane_kernels.geometry import Band
from greenlane_kernels.launch import Strided, launch, multiprocessors, strided
from greenlane_kernels.portable.tiles import (
    LOG2_E,
    LOWEST,
    blocks_in_reach,
    load_rows,
    normaliser,
    padded_dim,
    row_starts,
    store_rows,
    visible,
)

MAX_SPLITS = 128
MIN_KEYS_PER_SPLIT = 256
PROGRAMS_PER_MULTIPROCESSOR = 2


def forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    softmax_offset: Tensor | None,
    band: Band,
    scale: float,
    skip_softmax_threshold: float | None,
) -> tuple[Tensor, Tensor]:
    batch, heads, q_len, dim = q.shape
    kv_heads, k_len = k.shape[1:3]
    group = heads // kv_heads
    tuning = _tuning(q, q_len * group)
    programs = batch * kv_heads * triton.cdiv(q_len * group, tuning["BLOCK_M"])
    keys_in_reach = min(k_len, band.high + q_len) - max(0, band.low)
    room = PROGRAMS_PER_MULTIPROCESSOR * multiprocessors(q.device) // programs
    splits = max(1, min(room, keys_in_reach // MIN_KEYS_PER_SPLIT, MAX_SPLITS))

    out = q.new_empty(q.shape)
    lse = q.new_empty(q.shape[:3], dtype=torch.float32)
    part_out, part_lse = out, lse
    if splits > 1:
        part_out, part_lse = lse.new_empty((*lse.shape, splits, dim)), lse.new_empty((*lse.shape, splits))
    sizes = {"DIM": dim, "BLOCK_D": padded_dim(dim)}
    launch(
        _forward, q.device, programs * splits,
        strided(q), strided(k), strided(v), part_out, part_lse,
        lse if softmax_offset is None else softmax_offset, int(softmax_offset is not None),
        math.log2(skip_softmax_threshold) if skip_softmax_threshold else None,
        float(scale), *band, kv_heads, group, q_len, k_len, splits, **sizes, **tuning,
    )  # fmt: skip
    if splits > 1:
        launch(_merge, q.device, lse.numel(), part_out, part_lse, out, lse, splits, MAX_SPLITS, **sizes)
    return out, lse


def _tuning(q: Tensor, rows: int) -> dict[str, int]:
    """Tiles that fit in the 99 KB of shared memory of the smallest supported GPUs."""
    row_bytes = padded_dim(q.shape[3]) * q.element_size()
    if not q.is_cuda:
        return {"BLOCK_M": 16 if rows <= 16 else 64, "BLOCK_N": 64}
    if q.dtype == torch.float32:
        return {"BLOCK_M": 16, "BLOCK_N": 32, "num_warps": 4, "num_stages": 1}
    block_n = 64 if row_bytes <= 256 else 32
    if rows <= 16:
        return {"BLOCK_M": 16, "BLOCK_N": block_n, "num_warps": 4, "num_stages": 3}
    return {"BLOCK_M": 64, "BLOCK_N": block_n, "num_warps": 4, "num_stages": 3 if row_bytes <= 256 else 2}


@triton.jit(
    do_not_specialize=["has_offset", "low", "high", "kv_heads", "group", "q_len", "k_len", "splits"],
    do_not_specialize_on_alignment=["softmax_offset"],
)
def _forward(
    q: Strided, k: Strided, v: Strided, out: tl.tensor, lse: tl.tensor,
    softmax_offset: tl.tensor, has_offset: tl.tensor, log2_threshold: tl.tensor,
    scale: tl.tensor, low: tl.tensor, high: tl.tensor,
    kv_heads: tl.tensor, group: tl.tensor, q_len: tl.tensor, k_len: tl.tensor, splits: tl.tensor,
    DIM: tl.constexpr, BLOCK_D: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
) -> None:  # fmt: skip
    split = tl.program_id(0) % splits
    tile = tl.program_id(0) // splits
    row_blocks = tl.cdiv(q_len.to(tl.int64) * group, BLOCK_M).to(tl.int32)
    batch = tile // row_blocks // kv_heads
    kv_head = tile // row_blocks % kv_heads
    # Under a causal mask the last rows have the most work, so they start first.
    first_row = (row_blocks - 1 - tile % row_blocks).to(tl.int64) * BLOCK_M
    first = (first_row // group).to(tl.int32)
    rows = (first_row % group).to(tl.int32) + tl.arange(0, BLOCK_M)
    queries = first + rows // group
    heads = kv_head * group + rows % group
    last = tl.minimum(((first_row + BLOCK_M - 1) // group).to(tl.int32), q_len - 1)
    valid = queries < q_len

    begin, end = blocks_in_reach(first, last, low, high, k_len, BLOCK_N)
    share = tl.cdiv(end - begin, splits)
    begin += split * share
    end = tl.minimum(end, begin + share)

    q_tile = load_rows(row_starts(q, batch, heads, queries), valid, DIM, BLOCK_D)
    peak = tl.full([BLOCK_M], LOWEST, tl.float32)
    total = tl.zeros([BLOCK_M], tl.float32)
    acc = tl.zeros([BLOCK_M, BLOCK_D], tl.float32)
    for block in range(begin, end):
        start = block * BLOCK_N
        keys = start + tl.arange(0, BLOCK_N)
        k_tile = load_rows(row_starts(k, batch, kv_head, keys), keys < k_len, DIM, BLOCK_D)
        logits = tl.dot(q_tile, tl.trans(k_tile), input_precision="ieee") * (scale * LOG2_E)
        if (start < last + low) | (start + BLOCK_N > tl.minimum(first + high + 1, k_len)):
            seen = visible(queries[:, None], keys[None, :], low, high, k_len)
            logits = tl.where(seen, logits, float("-inf"))
        block_peak = tl.max(logits, 1)
        matters = True
        if log2_threshold is not None:
            matters = tl.max((valid & ~(block_peak - peak < log2_threshold)).to(tl.int32)) > 0
        if matters:
            v_tile = load_rows(row_starts(v, batch, kv_head, keys), keys < k_len, DIM, BLOCK_D)
            new_peak = tl.maximum(peak, block_peak)
            weights = tl.exp2(logits - new_peak[:, None])
            shrink = tl.exp2(peak - new_peak)
            total = total * shrink + tl.sum(weights, 1)
            acc = tl.dot(weights.to(v_tile.dtype), v_tile, acc * shrink[:, None], input_precision="ieee")
            peak = new_peak

    offset = tl.load(
        softmax_offset + heads, mask=valid & (has_offset != 0) & (split == 0), other=float("-inf")
    )
    factor, row_lse = normaliser(peak, total, offset)
    slots = ((batch.to(tl.int64) * kv_heads * group + heads) * q_len + queries) * splits + split
    store_rows(out + slots * DIM, valid, acc * factor[:, None], DIM)
    tl.store(lse + slots, row_lse, mask=valid)


@triton.jit(do_not_specialize=["splits"])
def _merge(
    part_out: tl.tensor, part_lse: tl.tensor, out: tl.tensor, lse: tl.tensor, splits: tl.tensor,
    MAX_SPLITS: tl.constexpr, DIM: tl.constexpr, BLOCK_D: tl.constexpr,
) -> None:  # fmt: skip
    """One row's output, from those of its splits."""
    row = tl.program_id(0).to(tl.int64)
    slots = row * splits + tl.arange(0, MAX_SPLITS)
    valid = tl.arange(0, MAX_SPLITS) < splits
    logs = tl.load(part_lse + slots, mask=valid, other=float("-inf"))
    peak = tl.maximum(tl.max(logs), LOWEST)
    weights = tl.exp2(logs - peak)
    total = tl.sum(weights)
    merged = tl.sum(load_rows(part_out + slots * DIM, valid, DIM, BLOCK_D) * weights[:, None], 0)
    columns = tl.arange(0, BLOCK_D)
    tl.store(out + row * DIM + columns, merged / tl.where(total == 0, 1.0, total), mask=columns < DIM)
    tl.store(lse + row, peak + tl.log2(total))
