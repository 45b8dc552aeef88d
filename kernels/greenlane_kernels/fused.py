"""Sends a fused call to the kernels that suit its device and shape.

`lse` is the base-2 logarithm of a row's softmax denominator: -inf where that is zero.
"""

import math

import torch
from torch import Tensor

from greenlane_kernels import hopper
from greenlane_kernels.geometry import Band
from greenlane_kernels.portable import backward as portable_backward
from greenlane_kernels.portable import forward as portable_forward

LOG2_E = math.log2(math.e)


def forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    softmax_offset: Tensor | None,
    band: Band,
    scale: float,
    skip_softmax_threshold: float | None = None,
) -> tuple[Tensor, Tensor]:
    """The output and `lse`."""
    if q.numel() == 0 or k.numel() == 0:
        return q.new_zeros(q.shape), q.new_full(q.shape[:3], -math.inf, dtype=torch.float32)
    dtype = q.dtype
    q, k, v = _readable(q), _readable(k), _readable(v)
    if softmax_offset is not None:
        softmax_offset = softmax_offset.contiguous()
    if hopper.suits(q, k, v, scale):
        return hopper.forward(q, k, v, softmax_offset, band, scale, skip_softmax_threshold)
    out, lse = portable_forward.forward(q, k, v, softmax_offset, band, scale, skip_softmax_threshold)
    return out.to(dtype), lse


def backward(
    d_out: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, band: Band, scale: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of q, k and v, and `delta`: each row's `out . d_out`."""
    if q.numel() == 0 or k.numel() == 0:
        return q.new_zeros(q.shape), k.new_zeros(k.shape), k.new_zeros(k.shape), torch.zeros_like(lse)
    dtype = q.dtype
    d_out, q, k, v, out = (_readable(x) for x in (d_out, q, k, v, out))
    lse = lse.contiguous()
    # The Hopper kernel adds up dq in whatever order its programs finish.
    if hopper.suits(q, k, v, scale) and not torch.are_deterministic_algorithms_enabled():
        return hopper.backward(d_out, q, k, v, out, lse, band, scale)
    dq, dk, dv, delta = portable_backward.backward(d_out, q, k, v, out, lse, band, scale)
    return dq.to(dtype), dk.to(dtype), dv.to(dtype), delta


def offset_gradient(softmax_offset: Tensor, lse: Tensor, delta: Tensor) -> Tensor:
    """The offset is a key whose value is zero, so its logit's gradient is `-weight * delta`."""
    weight = torch.exp2(softmax_offset[:, None] * LOG2_E - lse).masked_fill(lse == -math.inf, 0)
    return -(weight * delta).sum(dim=(0, 2))


def _readable(x: Tensor) -> Tensor:
    """Kernels take any strides but the last. Triton's interpreter multiplies bfloat16 wrongly."""
    if x.dtype == torch.bfloat16 and not x.is_cuda:
        x = x.float()
    return x if x.stride(3) == 1 else x.contiguous()
