"""Casts q, k and v to FP8 in the layouts that the forward kernel reads, measuring their amax on the way."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from greenlane_kernels.geometry import Band
from greenlane_kernels.hopper.forward_pass import forward
from greenlane_kernels.launch import Strided, launch, strided
from greenlane_kernels.portable.tiles import load_rows, row_starts, store_rows

BLOCK = tl.constexpr(128)


def fp8_forward(
    q: Tensor, k: Tensor, v: Tensor, softmax_offset: Tensor | None, band: Band, scale: float, descales: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, `lse`, and the amax of q, k and v. Each is divided by its entry of `descales`."""
    q8, k8, v8, amax = quantize(q, k, v, descales)
    offset = None if softmax_offset is None else softmax_offset.contiguous()
    return *forward(q8, k8, v8, offset, band, scale, descales=descales, out_dtype=q.dtype), amax


def quantize(q: Tensor, k: Tensor, v: Tensor, descales: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    amax = torch.zeros_like(descales)
    batch, kv_heads, k_len, dim = k.shape
    q8, k8 = (x.new_empty(x.shape, dtype=torch.float8_e4m3fn) for x in (q, k))
    # FP8 products need the summed dimension to be contiguous, which for values is the length.
    v8 = k8.new_empty((batch, kv_heads, dim, triton.cdiv(k_len, BLOCK.value) * BLOCK.value))
    for index, (source, target) in enumerate(((q, q8), (k, k8), (v, v8))):
        heads, length = source.shape[1:3]
        launch(
            _quantize, q.device, batch * heads * triton.cdiv(length, BLOCK.value),
            strided(source if source.stride(3) == 1 else source.contiguous()), target, descales, amax,
            index, heads, length, DIM=dim, TRANSPOSE=target is v8, num_warps=8,
        )  # fmt: skip
    return q8, k8, v8, amax


@triton.jit(do_not_specialize=["index", "heads", "length"])
def _quantize(
    source: Strided, target: tl.tensor, descales: tl.tensor, amax: tl.tensor,
    index: tl.tensor, heads: tl.tensor, length: tl.tensor, DIM: tl.constexpr, TRANSPOSE: tl.constexpr,
) -> None:  # fmt: skip
    blocks = tl.cdiv(length, BLOCK)
    plane = tl.program_id(0) // blocks
    first = tl.program_id(0) % blocks * BLOCK
    within = tl.arange(0, BLOCK)
    rows = first + within
    if TRANSPOSE:
        # The order in which the forward kernel's threads hold each 16 keys.
        rows = first + (within & ~14) + (within & 2) * 4 + (within & 12) // 2
    tile = load_rows(row_starts(source, plane // heads, plane % heads, rows), rows < length, DIM, DIM)
    tile = tile.to(tl.float32)
    narrow = (tile * (1 / tl.load(descales + index))).to(tl.float8e4nv)
    if TRANSPOSE:
        starts = target + (plane.to(tl.int64) * DIM + tl.arange(0, DIM)) * blocks * BLOCK + first
        tl.store(starts[None, :] + within[:, None], narrow)
    else:
        store_rows(target + (plane.to(tl.int64) * length + rows) * DIM, rows < length, narrow, DIM)
    # Floats of one sign are ordered as their bits are.
    largest = tl.max(tl.abs(tile)).to(tl.int32, bitcast=True)
    tl.atomic_max(amax.to(tl.pointer_type(tl.int32)) + index, largest, sem="relaxed")
