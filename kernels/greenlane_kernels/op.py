"""The fused kernels as `torch.ops.greenlane.attention`, for autograd and `torch.compile`."""

from typing import Any

import torch
from torch import Tensor

from greenlane_kernels import fused
from greenlane_kernels.geometry import band_of


@torch.library.custom_op("greenlane::attention", mutates_args=())
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    softmax_offset: Tensor | None,
    causal: bool,
    window: list[int] | None,
    skip_softmax_threshold: float | None,
    scale: float,
) -> tuple[Tensor, Tensor]:
    """The output, and the base-2 logarithm of each row's softmax denominator (no gradient)."""
    band = band_of(q.shape[2], k.shape[2], causal, window)
    return fused.forward(q, k, v, softmax_offset, band, scale, skip_softmax_threshold)


@torch.library.custom_op("greenlane::attention_backward", mutates_args=())
def attention_backward(
    d_out: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    causal: bool,
    window: list[int] | None,
    scale: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of q, k and v, and each row's `out . d_out`."""
    band = band_of(q.shape[2], k.shape[2], causal, window)
    return fused.backward(d_out, q, k, v, out, lse, band, scale)


@attention.register_fake
def _forward_shapes(q: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return q.new_empty(q.shape), q.new_empty(q.shape[:3], dtype=torch.float32)


@attention_backward.register_fake
def _backward_shapes(d_out: Tensor, q: Tensor, k: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    delta = q.new_empty(q.shape[:3], dtype=torch.float32)
    return q.new_empty(q.shape), k.new_empty(k.shape), k.new_empty(k.shape), delta


def save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    q, k, v, softmax_offset, ctx.causal, ctx.window, ctx.skip_softmax_threshold, ctx.scale = inputs
    ctx.save_for_backward(q, k, v, softmax_offset, *output)
    ctx.mark_non_differentiable(output[1])


def gradients(ctx: Any, d_out: Tensor, _d_lse: Tensor | None) -> tuple[Tensor | None, ...]:
    if ctx.skip_softmax_threshold is not None:
        raise ValueError("skip_softmax_threshold is for inference and has no gradient")
    q, k, v, offset, out, lse = ctx.saved_tensors
    dq, dk, dv, delta = attention_backward(d_out, q, k, v, out, lse, ctx.causal, ctx.window, ctx.scale)
    d_offset = None
    if offset is not None and ctx.needs_input_grad[3]:
        d_offset = fused.offset_gradient(offset, lse, delta)
    return dq, dk, dv, d_offset, None, None, None, None


attention.register_autograd(gradients, setup_context=save_for_backward)
