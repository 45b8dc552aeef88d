"""Attention in plain PyTorch operations. It holds every logit, so memory grows with length squared."""

import math

import torch
from torch import Tensor

from greenlane_kernels.geometry import Band


def attention(
    q: Tensor, k: Tensor, v: Tensor, softmax_offset: Tensor | None, band: Band, scale: float
) -> Tensor:
    batch, heads, q_len, _ = q.shape
    kv_heads, k_len = k.shape[1:3]
    wide = torch.promote_types(q.dtype, torch.float32)
    grouped = torch.unflatten(q.to(wide), 1, (kv_heads, heads // kv_heads))
    logits = (grouped @ k.to(wide).unsqueeze(2).mT).flatten(1, 2) * scale

    diagonal = torch.arange(k_len, device=q.device) - torch.arange(q_len, device=q.device)[:, None]
    logits = logits.masked_fill((diagonal < band.low) | (diagonal > band.high), -math.inf)

    # The offset is one more key, with no value. It is always there and finite, so that a
    # query that sees nothing puts its weight on it instead of dividing zero by zero.
    lowest = torch.finfo(logits.dtype).min
    if softmax_offset is None:
        sink = logits.new_full((heads,), lowest)
    else:
        sink = softmax_offset.to(logits.dtype).clamp(min=lowest)
    logits = torch.cat([logits, sink[:, None, None].expand(batch, heads, q_len, 1)], dim=3)
    weights = torch.unflatten(logits.softmax(dim=3)[..., :k_len], 1, (kv_heads, heads // kv_heads))
    return (weights @ v.to(wide).unsqueeze(2)).flatten(1, 2).to(q.dtype)
