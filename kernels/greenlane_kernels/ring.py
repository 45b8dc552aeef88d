"""Context parallelism: each rank keeps its queries while keys and values travel round a ring."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.function import once_differentiable

from greenlane_kernels import backends, fused
from greenlane_kernels.api import checked_call
from greenlane_kernels.geometry import Band, Window, band_of


def ring_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    window: Window = None,
    softmax_offset: Tensor | None = None,
    scale: float | None = None,
    group: dist.ProcessGroup | None = None,
) -> Tensor:
    """This rank's rows of `attention` over a sequence that is cut, in rank order, across `group`.

    Every rank must call it, and run its backward pass, with the same options. Pieces may differ in length.
    The gradient of `softmax_offset` is this rank's share: sum it as for any replicated parameter.
    """
    call = checked_call(q, k, v, causal, window, softmax_offset, None, scale)
    if reason := backends.refusal("fused", call):
        raise backends.UnsupportedCall(f"ring_attention uses the fused back end, which {reason}")
    if not dist.is_initialized():
        raise RuntimeError("ring_attention needs a process group; call torch.distributed.init_process_group")
    ring = _join(call, group)
    out: Tensor = _RingAttention.apply(q, k, v, softmax_offset, call.scale, ring)  # type: ignore[no-untyped-call]
    return out


@dataclass(frozen=True)
class _Ring:
    group: dist.ProcessGroup | None
    rank: int
    k_lens: list[int]
    bands: list[Band]  # Of this rank's queries against each rank's keys.

    def send_on(self, x: Tensor, owner: int, tag: int) -> Callable[[], Tensor]:
        """Starts to send `owner`'s piece to the next rank. Call the result for the piece before it."""
        size = len(self.k_lens)
        if size == 1:
            return lambda: x
        outgoing = x.to(_wire(x, self.group))
        incoming = outgoing.new_empty((*x.shape[:3], self.k_lens[(owner - 1) % size], x.shape[4]))
        requests = dist.batch_isend_irecv(
            [
                dist.P2POp(
                    dist.isend, outgoing, group=self.group, tag=tag, group_peer=(self.rank + 1) % size
                ),
                dist.P2POp(
                    dist.irecv, incoming, group=self.group, tag=tag, group_peer=(self.rank - 1) % size
                ),
            ]
        )

        def arrived() -> Tensor:
            for request in requests:
                request.wait()
            return incoming.to(x.device)

        return arrived

    def pieces(self, k: Tensor, v: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Each rank's stacked keys and values in turn. The next is on its way while one is used."""
        size, piece = len(self.k_lens), torch.stack([k, v]).contiguous()
        for step in range(size - 1):
            owner = (self.rank - step) % size
            arrived = self.send_on(piece, owner, tag=0)
            yield owner, piece
            piece = arrived()
        yield (self.rank + 1) % size, piece


def _wire(x: Tensor, group: dist.ProcessGroup | None) -> torch.device:
    """gloo sends only from host memory."""
    return torch.device("cpu") if dist.get_backend(group) == "gloo" else x.device


def _join(call: backends.Call, group: dist.ProcessGroup | None) -> _Ring:
    q, k = call.q, call.k
    same = [*q.shape[:2], k.shape[1], q.shape[3], call.causal, *(call.window or (-1, -1))]
    same.append(round(-math.log2(torch.finfo(q.dtype).eps)))
    mine = torch.tensor([q.shape[2], k.shape[2], *same], device=_wire(q, group))
    gathered = [torch.empty_like(mine) for _ in range(dist.get_world_size(group))]
    dist.all_gather(gathered, mine, group=group)
    table = torch.stack(gathered).tolist()
    rank = dist.get_rank(group)
    for other, row in enumerate(table):
        if row[2:] != same:
            raise ValueError(
                f"ranks {rank} and {other} must agree in batch, heads, dim, dtype, causal and window"
            )
    q_lens, k_lens = [row[0] for row in table], [row[1] for row in table]
    whole = band_of(sum(q_lens), sum(k_lens), call.causal, call.window)
    bands = [
        whole.shifted(sum(k_lens[:owner]) - sum(q_lens[:rank]), q_lens[rank], k_len)
        for owner, k_len in enumerate(k_lens)
    ]
    return _Ring(group, rank, k_lens, bands)


class _RingAttention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, q: Tensor, k: Tensor, v: Tensor, offset: Tensor | None, scale: float, ring: _Ring
    ) -> Tensor:
        total = q.new_zeros(q.shape, dtype=torch.float32)
        lse = total.new_full(q.shape[:3], -math.inf)
        if offset is not None:
            lse[:] = offset[:, None] * fused.LOG2_E
        for owner, (keys, values) in ring.pieces(k, v):
            if not ring.bands[owner].is_empty(q.shape[2], keys.shape[2]):
                part, part_lse = fused.forward(q, keys, values, None, ring.bands[owner], scale)
                share = torch.sigmoid((part_lse - lse) / fused.LOG2_E).masked_fill(part_lse == -math.inf, 0)
                total.lerp_(part.float(), share[..., None])
                lse = torch.logaddexp2(lse, part_lse)
        out = total.to(q.dtype)
        ctx.save_for_backward(q, k, v, offset, out, lse)
        ctx.scale, ctx.ring = scale, ring
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        """A piece's gradient follows it round the ring, and one more hop brings it home."""
        q, k, v, offset, out, lse = ctx.saved_tensors
        ring: _Ring = ctx.ring
        dq = torch.zeros_like(q, dtype=torch.float32)
        arrived = None
        for owner, piece in ring.pieces(k, v):
            d_piece = torch.zeros_like(piece, dtype=torch.float32)
            if not ring.bands[owner].is_empty(q.shape[2], piece.shape[3]):
                band = ring.bands[owner]
                part, d_piece[0], d_piece[1], _ = fused.backward(
                    d_out, q, piece[0], piece[1], out, lse, band, ctx.scale
                )
                dq += part
            if arrived is not None:
                d_piece += arrived()
            arrived = ring.send_on(d_piece, owner, tag=1)
        assert arrived is not None
        dk, dv = arrived().to(k.dtype)
        d_offset = None
        if offset is not None:
            d_offset = fused.offset_gradient(offset, lse, (out.float() * d_out).sum(dim=3))
        return dq.to(q.dtype), dk, dv, d_offset, None, None
