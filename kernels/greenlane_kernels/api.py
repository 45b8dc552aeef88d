"""The public PyTorch call."""

import math

import torch
from torch import Tensor

from greenlane_kernels import backends
from greenlane_kernels.backends import Call, Choice
from greenlane_kernels.geometry import Window, check_shapes, window_reach


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    window: Window = None,
    softmax_offset: Tensor | None = None,
    skip_softmax_threshold: float | None = None,
    scale: float | None = None,
    backend: str | None = None,
) -> Tensor:
    """Attention over tensors shaped (batch, heads, length, dim). A query that sees no key gives zeros.

    Args:
        k, v: May have another length than `q`, and fewer heads (grouped queries).
        causal: Hide later keys. Masks are aligned bottom-right: the last query sits at the last key.
        window: `n` keeps keys fewer than `n` positions away. `(left, right)` keeps that many keys
            before and after the query's own; None or -1 leaves a side open.
        softmax_offset: float32, shape (heads,): an extra, unscaled logit in the softmax's denominator.
        skip_softmax_threshold: For inference: skip a block of keys when each weighs less than this
            fraction of the heaviest key so far.
        scale: Multiplies the logits; 1 / sqrt(dim) by default.
        backend: "fused", "unfused", "flash" or "cudnn". One that cannot do the call raises
            `UnsupportedCall`. By default, what `choose_backend` picks.
    """
    call = checked_call(q, k, v, causal, window, softmax_offset, skip_softmax_threshold, scale)
    return backends.run(backends.choose(call, backend), call)


def choose_backend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    window: Window = None,
    softmax_offset: Tensor | None = None,
    skip_softmax_threshold: float | None = None,
    scale: float | None = None,
) -> Choice:
    """The back end that `attention` would pick for these arguments, and why."""
    call = checked_call(q, k, v, causal, window, softmax_offset, skip_softmax_threshold, scale)
    return backends.explain(call)


def checked_call(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool,
    window: Window,
    softmax_offset: Tensor | None,
    skip_softmax_threshold: float | None,
    scale: float | None,
) -> Call:
    _check_tensors(q, k, v, softmax_offset)
    if scale is None:
        scale = q.shape[3] ** -0.5
    elif not -math.inf < scale < math.inf:
        raise ValueError(f"scale is {scale}; it must be a finite number")
    if skip_softmax_threshold is not None:
        if not 0 <= skip_softmax_threshold < 1:
            raise ValueError(
                f"skip_softmax_threshold is {skip_softmax_threshold}; it must be at least 0 and below 1"
            )
        inputs = (q, k, v, softmax_offset)
        if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs):
            raise ValueError("skip_softmax_threshold is for inference; call under torch.no_grad()")
    reach = None if window is None else list(window_reach(window))
    return Call(q, k, v, softmax_offset, bool(causal), reach, skip_softmax_threshold, scale)


def _check_tensors(q: Tensor, k: Tensor, v: Tensor, offset: Tensor | None) -> None:
    named = [("q", q), ("k", k), ("v", v)] + ([] if offset is None else [("softmax_offset", offset)])
    for name, tensor in named:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} is a {type(tensor).__name__}; it must be a torch.Tensor")
        if tensor.device != q.device:
            raise ValueError(f"{name} is on {tensor.device} and q on {q.device}; move them to one device")
    check_shapes(q.shape, k.shape, v.shape, None if offset is None else offset.shape)
    if not q.dtype == k.dtype == v.dtype or not q.is_floating_point() or q.element_size() < 2:
        raise ValueError(
            f"q, k and v are {q.dtype}, {k.dtype} and {v.dtype}; "
            "they must share one floating-point type of 16 bits or more"
        )
    if offset is not None and offset.dtype != torch.float32:
        raise ValueError(f"softmax_offset is {offset.dtype}; it must be float32")
